import itertools

import numpy as np
import pytest

from bluesky_autostm.optimization import short_scan


def peaks(period_nm):
    return np.eye(2) / period_nm


def test_full_effort_leaves_the_frame_alone():
    assert short_scan(3, 2, 250, 100, 1, peaks(0.2)) == (3, 2, 250, 100)


@pytest.mark.parametrize("effort", [1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2])
@pytest.mark.parametrize("side", [128, 256, 400, 1024])
def test_time_follows_effort_at_the_same_pixel_pitch(effort, side):
    width_nm, _, pixels, lines = short_scan(4, 4, side, side, effort, peaks(0.213))
    assert width_nm * lines / (4 * side) == pytest.approx(max(effort, 4 / side), rel=0.09)
    assert width_nm / pixels == pytest.approx(4 / side)
    assert pixels % 16 == 0


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize(("size_nm", "period_nm"), [(3, 0.213), (10, 0.213), (10, 0.543), (5, 0.36)])
def test_the_lattice_stays_resolved(size_nm, period_nm, known):
    width_nm, height_nm, _, lines = short_scan(
        size_nm, size_nm, 256, 256, 1 / 16, peaks(period_nm) if known else None
    )
    assert period_nm / (height_nm / lines) > 2.5
    assert min(width_nm, height_nm) / period_nm > 4


def test_a_run_has_six_shapes_of_short_scan():
    cases = itertools.product(np.linspace(0.01, 0.7, 50), (None, peaks(0.2), peaks(1.2)))
    assert len({short_scan(3, 3, 256, 256, effort, known)[2:] for effort, known in cases}) == 6


def test_a_scan_that_must_find_the_signal_is_never_under_a_sixteenth():
    assert short_scan(3, 3, 256, 256, 1 / 64) == short_scan(3, 3, 256, 256, 1 / 16)


@pytest.mark.parametrize("effort", [0, 1.5, float("nan")])
def test_an_impossible_effort_is_refused(effort):
    with pytest.raises(ValueError, match="share of a full frame"):
        short_scan(3, 3, 256, 256, effort)
