"""`find_defects` against known truth."""

from collections import Counter

import numpy as np
import pytest

from bluesky_autostm.analysis import find_defects
from harness.defects import ADATOM, DUMBBELL, VACANCY, real_scan, scene, simulated_frame, tally

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

Y_NM, X_NM = (np.mgrid[:192, :192] + 0.5) * 15 / 192
THREE = (VACANCY, ADATOM, DUMBBELL)


def assert_all_right(defects, true_px):
    count = sum(map(len, true_px.values()))
    assert tally(defects, true_px) == Counter(true=count, found=count, reported=count, right_kind=count)


def waves(height_pm, period_nm, angles, phases):
    along = np.cos(angles) * X_NM[..., None] + np.sin(angles) * Y_NM[..., None]
    return height_pm * np.cos(2 * np.pi * along / period_nm + phases).sum(axis=2)


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({}, id="plain"),
        pytest.param({"lattice_pm": 0}, id="no lattice"),
        pytest.param({"lattice_pm": 15}, id="tall lattice"),
        pytest.param({"noise_pm": 6}, id="noisy"),
        pytest.param({"noise_pm": 0}, id="no noise"),
        pytest.param({"looks": ((25, 2, 0.38, 0.15), VACANCY)}, id="separate lobes"),
        pytest.param({"looks": ((30, 1, 0, 0.22), (25, 2, 0.19, 0.15))}, id="similar kinds"),
        pytest.param({"looks": ((200, 1, 0, 0.3), VACANCY)}, id="ten times as tall"),
    ],
)
def test_each_defect_is_found_once_and_sorted(options):
    z_pm, true_px = scene(5, **{"looks": THREE, "count": 18} | options)
    assert_all_right(find_defects(z_pm, 15), true_px)


def test_simulated_frames_with_steps_and_drift():
    total = Counter()
    for seed in range(500, 505):
        frame, true_px = simulated_frame(seed)
        total += tally(find_defects(frame.z_pm, 20, frame.retrace_pm), true_px)
    # About 3 in 100 lie on a step, and these frames hold too few to test closer than this.
    assert total["found"] > 0.93 * total["true"] > 100
    assert total["false"] < 0.03 * total["reported"] and total["right_kind"] > 0.95 * total["found"]


def lobes(x_nm, y_nm, height_pm=25):
    """A trefoil with lobes 0.85 nm apart."""
    places = x_nm + 1j * y_nm + 0.49 * np.exp(2j * np.pi * np.arange(3) / 3)
    return height_pm * np.exp(-(abs((X_NM + 1j * Y_NM)[..., None] - places) ** 2) / 0.06).sum(axis=2)


def test_a_defect_cut_by_the_edge_counts_if_its_center_is_inside():
    inside_nm = [(0.1, 7), (3, 3), (6, 14.85), (8, 4), (11, 10)]
    z_pm = scene(1)[0] + sum(lobes(*xy) for xy in [*inside_nm, (-0.3, 12), (12, -0.25)])
    defects = find_defects(z_pm, 15)
    assert defects.xy_nm[defects.xy_nm[:, 0].argsort()] == pytest.approx(np.array(inside_nm), abs=0.08)
    assert len(defects.kinds) == 1


def test_sizes_density_and_mean_image_are_the_true_ones():
    z_pm, _ = scene(1, looks=(ADATOM, DUMBBELL), count=17)
    adatom, dumbbell = find_defects(z_pm, 15).kinds
    assert adatom.height_pm == pytest.approx(40, rel=0.15)  # smoothing lowers it
    assert adatom.extent_nm == pytest.approx(2.355 * 0.2, rel=0.15)
    assert (adatom.density_per_nm2, adatom.density_sd_per_nm2) == pytest.approx((9 / 225, 3 / 225))
    # Dumbbells lie at right angles to each other, so unturned they would average to a cross.
    long, short = np.linalg.svd(np.cov(np.nonzero(dumbbell.mean_image_pm > dumbbell.height_pm / 2)))[1]
    assert long > 3 * short


@pytest.mark.parametrize(
    "disturbance",
    {
        "nothing": lambda rng: 0,
        "moire": lambda rng: waves(15, rng.uniform(2, 4), rng.random() + np.radians([0, 120, 240]), 0),
        "standing waves": lambda rng: waves(3, 1.5, *rng.uniform(0, 2 * np.pi, (2, 30))),
        "hum": lambda rng: 8 * np.sin(rng.normal(0.7, 0.01, X_NM.size).cumsum()).reshape(X_NM.shape),
        "streaks": lambda rng: (
            50 * (rng.random((192, 1)) < 0.1) * (abs(X_NM - 15 * rng.random((192, 1))) < 2)
        ),
        "tip change": lambda rng: 80.0 * (np.arange(X_NM.size) > rng.integers(X_NM.size)).reshape(X_NM.shape),
        "step": lambda rng: 100 * np.tanh((X_NM + rng.random() * Y_NM - 9 + 0.5 * np.sin(Y_NM)) / 0.1),
        "step along the lines": lambda rng: 100 * np.tanh((Y_NM - 7 + rng.random() * np.sin(X_NM / 2)) / 0.1),
        "waves beside a step": lambda rng: (
            100 * np.tanh((X_NM - 7) / 0.1)
            + 8 * np.sin(4 * X_NM) * np.exp(-abs(X_NM - 7)) * (1 + 0.8 * np.sin(3 * Y_NM + rng.random()))
        ),
        "island": lambda rng: 200.0 * (np.hypot(X_NM - 7, Y_NM - 8) < rng.uniform(3, 6)),
    }.items(),
    ids=lambda item: item[0],
)
def test_a_perfect_lattice_has_no_defect(disturbance):
    defects = find_defects(scene(1)[0] + disturbance[1](np.random.default_rng(1)), 15)
    assert len(defects) == 0 and defects.area_nm2 > 180


@pytest.mark.parametrize("mirrored", [False, True])
def test_a_spot_that_the_retrace_lacks_is_left_out(mirrored):
    z_pm, true_px = scene(2, looks=THREE, count=6)
    retrace_pm = np.pad(z_pm, ((0, 0), (5, 0)), "edge")[:, :192]  # hysteresis
    z_pm = z_pm + 40 * np.exp(-(np.hypot(X_NM - 7, Y_NM - 7) ** 2) / 0.08)
    assert len(find_defects(z_pm, 15)) == 7
    assert_all_right(find_defects(z_pm, 15, retrace_pm[:, :: -1 if mirrored else 1]), true_px)


@pytest.mark.parametrize("retrace_pm", [np.nan * X_NM, 0 * X_NM, 1e9 * np.sin(X_NM * Y_NM * 999)])
def test_a_blank_or_garbled_retrace_hides_nothing(retrace_pm):
    z_pm, true_px = scene(2, looks=THREE, count=6)
    assert_all_right(find_defects(z_pm, 15, retrace_pm), true_px)


@pytest.mark.parametrize("fill", [np.nan, 0])
def test_places_hold_with_fine_oblong_pixels_and_unscanned_rows(fill):
    z_pm, true_px = scene(3, looks=(ADATOM,), count=4, size_nm=8, pixels=384)
    z_pm = np.vstack([np.full((48, 384), fill), z_pm[::2]])
    defects = find_defects(z_pm, (8, 10))
    expected_px = true_px[ADATOM] / (1, 2) + (0, 48)
    assert np.sort(defects.xy_px, axis=0) == pytest.approx(np.sort(expected_px, axis=0), abs=0.7)
    assert defects.area_nm2 == pytest.approx(64)


@pytest.mark.parametrize("z_pm", [np.zeros((64, 64)), np.full((64, 64), np.nan), np.eye(5), np.eye(99)[:1]])
def test_nothing_is_searched_in_a_blank_or_tiny_image(z_pm):
    defects = find_defects(z_pm, 5)
    assert (defects.xy_px.shape, defects.kinds, defects.area_nm2) == ((0, 2), (), 0)


def test_a_retrace_of_another_shape_is_refused():
    with pytest.raises(ValueError, match="both passes of one frame"):
        find_defects(X_NM, 15, X_NM[1:])


@pytest.mark.parametrize(
    "scan_id",
    [
        *("tio2-rows", "si7x7-flat", "tip-comet", "cu111-faint-1", "hbn-defect-2", "neg-corral-1"),
        *("tip-double-1", "cu111-createc-1", "hopg-28", "moire-10nm-2", "neg-oscillation-nid-1"),
    ],
)
def test_real_counts_are_within_a_fifth_of_their_labels(scans, scan_id):
    arguments, labelled = real_scan(scan_id)
    assert len(find_defects(*arguments)) == pytest.approx(labelled, rel=0.2)


@pytest.mark.parametrize("marker", [-1e9, 1e30])
def test_the_marker_of_a_missing_pixel_hides_no_defect(marker):
    z_pm, _ = scene(0, looks=[ADATOM], count=5)
    z_pm[3, 100] = marker
    assert len(find_defects(z_pm, 15)) == 5


def test_heights_in_meters_are_refused():
    with pytest.raises(ValueError, match="Give them in pm"):
        find_defects(1e-12 * scene(0)[0], 15)
