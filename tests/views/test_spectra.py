"""Spectra, their places and their maps, drawn from curves whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest

from bluesky_autostm.model import Frame
from bluesky_autostm.views import sweeps
from bluesky_autostm.views.style import new_figure
from bluesky_autostm.views.targets import draw_measured_map, draw_targets, is_spread_out, telling_biases
from harness.composed import PEAKS_MV, judged
from harness.documents import frame_data, lattice
from tests.views.test_figures import labeled


@pytest.fixture
def ax():
    return new_figure()[1][0]


def test_a_mean_holds_only_good_spectra_of_one_kind_and_one_tip(ax):
    rows = [("clean", None, {"tip_epoch": epoch}) for epoch in (0, 0, 1, 1)]
    for fields in (*[{"tip_epoch": 0}] * 3, {"tip_epoch": 1}, {"tip_epoch": -1}, {"is_good": False}):
        rows.append(("defect", PEAKS_MV[0], {"kind": 0, **fields}))
    rows.append(("defect", PEAKS_MV[1], {"kind": 1, "tip_epoch": 1}))
    means = sweeps.kind_means([judged(n, role, peak, **more) for n, (role, peak, more) in enumerate(rows, 1)])

    assert [(mean.kind, mean.tip_epoch, mean.count) for mean in means] == [(0, 0, 3), (0, 1, 1), (1, 1, 1)]
    assert [np.median(mean.clean.didv_nS) for mean in means] == pytest.approx([0.2, 0.3, 0.3], abs=0.01)
    assert [mean.peak_mV for mean in means] == pytest.approx([120, 120, -240], abs=3)
    sweeps.draw_kinds(ax, means)
    assert list(labeled(ax)) == ["kind 0", "clean surface"]
    assert (ax.get_title("left"), len(ax.collections)) == ("Each kind's mean, tip state 0", 2)  # with errors


def test_a_narrowed_sweep_keeps_its_own_biases():
    whole = judged(1, "point", PEAKS_MV[0]).spectrum
    curves = {key: value[50:][::-1] for key, value in vars(whole).items() if np.ndim(value)}
    bias_mV, table = sweeps.didv_table([replace(whole, **curves), whole])
    assert bias_mV[np.nanargmax(table, axis=1)] == pytest.approx([120, 120], abs=5)
    assert np.isnan(table).sum(axis=1).tolist() == [50, 0]


def test_places_are_marked_on_a_turned_image_and_only_one_that_never_succeeded_is_crossed_out(ax):
    frame = replace(Frame.from_data(frame_data(lattice(0))), center_nm=(10, 20), angle_deg=90)
    retaken = {"kind": 0, "target": 0, "x_nm": 10.0, "y_nm": 21.0}
    failed = {"kind": 0, "target": 1, "x_nm": 10.5, "y_nm": 20.0, "is_good": False}
    attempts = [retaken | {"is_good": False}, retaken, failed]
    draw_targets(ax, frame, [judged(n, "defect", **each).verdict for n, each in enumerate(attempts, 1)], "")
    assert labeled(ax)["kind 0"].get_xydata().tolist() == [pytest.approx([1, 0])]
    assert labeled(ax)["no good spectrum"].get_xydata().tolist() == [pytest.approx([0, -0.5])]


def test_a_grid_is_mapped_where_it_varies_and_a_missing_place_stays_blank(ax):
    places = [(x, y) for y in range(4) for x in range(4)][1:]
    grid = [judged(n, "point", 120 if x == 3 else None, x_nm=x, y_nm=y) for n, (x, y) in enumerate(places, 1)]
    verdicts, (bias_mV, table) = [e.verdict for e in grid], sweeps.didv_table([e.spectrum for e in grid])
    assert is_spread_out(verdicts)
    assert not is_spread_out([replace(verdict, y_nm=2 * verdict.x_nm) for verdict in verdicts])
    (point,) = telling_biases(table)
    assert bias_mV[point] == pytest.approx(120, abs=5)
    draw_measured_map(ax, None, verdicts, table[:, point], "")
    cells = ax.images[0].get_array().filled(np.nan)[37::75, 37::75]
    expected = np.tile([0.2, 0.2, 0.2, 0.68], (4, 1))
    expected[0, 0] = np.nan
    np.testing.assert_allclose(cells, expected, atol=0.04)
    assert ax.images[0].get_extent() == pytest.approx([-0.5, 3.5, 3.5, -0.5])
