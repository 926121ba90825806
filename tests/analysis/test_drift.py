from dataclasses import replace

import numpy as np
import pytest

from bluesky_autostm.analysis.drift import estimate_shift
from harness import real_scans
from sim_ioc.physics import IDEAL, Environment, Microscope, Tip, make_sample

DRIFTING = Environment(drift_nm_per_min=0.3, tip_changes_per_hour=0)


def two_frames(
    seed, *, name="oxide", setting=(300, 300), environment=DRIFTING, x_nm=0, move=0.2, between=None, **surface
):
    """Return two images, their size, and the true shift. `between` acts a third into the second."""
    rng = np.random.default_rng(seed)
    sample = make_sample(name, rng)
    sample = replace(sample, surface=replace(sample.surface, **surface))
    scope = Microscope(sample, seed, environment=environment)
    scope.bias_mV, scope.setpoint_pA = setting
    raster = replace(sample.raster, center_x_nm=x_nm)
    first = scope.scan(raster)
    dx_nm, dy_nm = rng.uniform(-move, move, 2) * raster.width_nm
    second = scope.start_scan(replace(raster, center_x_nm=x_nm + dx_nm, center_y_nm=dy_nm))
    scope.scan_lines(85)
    if between:
        between(scope)
    scope.scan_lines(256)
    shift_nm = (first.true_centers_nm - second.true_centers_nm).mean(0)
    return first.z_pm, second.z_pm, raster.size_nm, shift_nm


def fit(**flaws):
    return lambda scope: setattr(scope, "tip", Tip(length_pm=150, **flaws))


@pytest.mark.parametrize(
    "case",
    [
        {},
        {"between": fit(radius_nm=1.0)},
        {"between": fit(hop_pm=30, hops_Hz=5)},
        {"environment": replace(DRIFTING, hum_pA=10, flicker=0.05)},
        {"x_nm": 44},
    ],
    ids=["drift", "tip turns blunt", "tip turns unstable", "hum and line noise", "near a step"],
)
def test_vacancies_give_the_shift_to_a_fraction_of_a_cell(case):
    errors_nm = []
    for seed in range(5):
        *frames, true_nm = two_frames(seed, **case)
        if shift := estimate_shift(*frames):
            errors_nm.append(np.hypot(*((shift.x_nm, shift.y_nm) - true_nm)))
    assert len(errors_nm) >= 4
    assert max(errors_nm) < 0.2


def test_the_standard_error_is_of_the_size_of_the_real_one():
    errors_nm, claimed_nm = [], []
    for seed in range(12):
        *frames, true_nm = two_frames(seed, move=0.02, between=fit(radius_nm=0.6))
        if shift := estimate_shift(*frames):
            errors_nm.extend((shift.x_nm, shift.y_nm) - true_nm)
            claimed_nm.append(shift.stderr_nm)
    assert len(claimed_nm) >= 11
    assert 1 / 3 < np.sqrt(np.mean(np.square(errors_nm)) / np.mean(np.square(claimed_nm))) < 3


@pytest.mark.parametrize(
    "case",
    [
        {"vacancy_share": 0},
        {"vacancy_share": 0, "environment": IDEAL},
        {"vacancy_share": 0, "x_nm": 44},
        {"vacancy_share": 0, "name": "graphene", "setting": (10, 2000)},
        {"vacancy_share": 0, "name": "graphene", "setting": (510, 50)},
        {"move": 20},
    ],
    ids=["bare", "bare and noiseless", "bare with a step", "moire", "noise", "another area"],
)
def test_no_shift_is_claimed_without_shared_defects(case):
    assert [estimate_shift(*two_frames(seed, **case)[:3]) for seed in range(4)] == 4 * [None]


def test_swapping_negates_and_scale_tilt_and_unscanned_rows_change_little():
    first, second, size_nm, _ = two_frames(0)
    shift, back = estimate_shift(first, second, size_nm), estimate_shift(second, first, size_nm)
    assert (back.x_nm, back.y_nm) == pytest.approx((-shift.x_nm, -shift.y_nm), abs=1e-3)
    second = 1e-12 * (second + np.add.outer(np.arange(256), 3 * np.arange(256)))
    second[220:] = np.nan
    again = estimate_shift(1e-12 * first, second, size_nm)
    assert (again.x_nm, again.y_nm) == pytest.approx((shift.x_nm, shift.y_nm), abs=0.05)


@pytest.mark.parametrize("scan_id", ["bscco-mat-1", "neg-adsorbates-hum-createc"])
def test_the_offset_of_a_real_retrace_is_found_in_frames_that_are_not_square(scans, scan_id):
    z_pm, _, retrace_pm = real_scans.arrays(scan_id)
    other = z_pm if retrace_pm is None else retrace_pm
    still, moved = (
        estimate_shift(z_pm[:200, 40:], crop, (216, 400))
        for crop in (other[:200, 40:], other[30:230, 15:-25])
    )
    assert (moved.x_nm - still.x_nm, moved.y_nm - still.y_nm) == pytest.approx((25, -60), abs=1.5)


@pytest.mark.parametrize("value", [0.0, np.nan])
def test_a_blank_frame_has_no_shift(value):
    assert estimate_shift(two_frames(0)[0], np.full((256, 256), value), 10) is None


@pytest.mark.parametrize(
    ("shape", "size_nm"), [((64, 32), 3), ((64,), 3), ((64, 64), 0), ((64, 64), (1, 2, 3))]
)
def test_frames_that_cannot_be_compared_are_refused(shape, size_nm):
    with pytest.raises(ValueError, match=r"same pixels|size_nm"):
        estimate_shift(np.zeros((64, 64)), np.zeros(shape), size_nm)
