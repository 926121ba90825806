import numpy as np
import pytest
from scipy.spatial import KDTree

from bluesky_autostm.analysis import assess, classify_stability, find_atoms_fft_log
from harness.images import HEXAGONAL, bumps, crystal, hum, in_time, passes, ringing, streaks
from harness.scenes import microscope, scene

SHAPE = (128, 128)
SURFACE, _ = crystal()
either = pytest.mark.parametrize("with_retrace", [True, False])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def findings(scan, with_retrace=True, size_nm=4, **options):
    return assess(scan[0], size_nm, scan[1] if with_retrace else None, **options).findings


@either
@pytest.mark.parametrize("lines", [40.0, 40.3, 90.8])
def test_tip_change_is_placed_at_its_line(lines, with_retrace, rng):
    scan = passes(SURFACE, 0.3, rng) + 10 * in_time(lambda t: t > lines, SHAPE)
    scan[:, :10] = np.nan
    (change,) = findings(scan, with_retrace)
    assert change.kind == "tip_change"
    assert change.line == pytest.approx(lines, abs=1.5)


@either
@pytest.mark.parametrize("slope", [0.06, 0.3, 3])
def test_steps_adsorbates_and_one_bad_line_are_no_fault_of_the_tip(slope, with_retrace, rng):
    y, x = np.indices(SHAPE)
    relief = 20 * np.tanh(y - 64 - slope * (x - 64)) + 15 * bumps([(30, 20), (100, 110)], SHAPE, 3)
    scan = passes(SURFACE + relief, 0.3, rng)
    scan[:, 10] += 30
    assert findings(scan, with_retrace) == ()


@either
def test_hopping_tip_is_unstable(with_retrace, rng):
    scan = passes(SURFACE, 0.2, rng) + 10 * in_time(streaks(0.005, rng), SHAPE)
    assert [finding.kind for finding in findings(scan, with_retrace)] == ["unstable"]


def test_sound_simulated_tips_raise_no_alarm():
    for seed in range(2000, 2060):
        scope, raster = scene(seed)
        frame = scope.scan(raster)
        kinds = {finding.kind for finding in findings([frame.z_pm, frame.retrace_pm], size_nm=frame.size_nm)}
        assert kinds <= {"hum", "ringing"}, seed


@either
@pytest.mark.parametrize("line_time_s", [0.4, 0.731])
def test_hum_is_given_in_hertz(line_time_s, with_retrace, rng):
    scan = passes(SURFACE, 0.3, rng) + hum(50 * line_time_s, SHAPE)
    (finding,) = findings(scan, with_retrace, line_time_s=line_time_s)
    assert (finding.kind, finding.frequency_Hz) == ("hum", pytest.approx(50, abs=0.5))
    assert findings(scan, with_retrace)[0].frequency_Hz is None


@either
def test_ringing_is_told_from_hum(with_retrace, rng):
    scan = passes(SURFACE, 0.3, rng) + in_time(ringing(0.3, rng), SHAPE)
    (finding,) = findings(scan, with_retrace, line_time_s=0.256)  # a pixel a millisecond
    assert (finding.kind, finding.frequency_Hz) == ("ringing", pytest.approx(300, rel=0.05))


def test_simulated_feedback_oscillation_is_reported():
    scope = microscope("graphene", 0)
    scope.gain = 1500
    frame = scope.scan()
    assert {one.kind for one in findings([frame.z_pm, frame.retrace_pm], size_nm=3)} & {"hum", "ringing"}


@pytest.mark.parametrize("second_weight", [0, 0.6])
def test_double_tip_shows_on_defects(second_weight, rng):
    shape, places = (256, 256), rng.uniform(20, 220, (8, 2))
    defects = bumps(places, shape, 3) + second_weight * bumps(np.add(places, (16, 12)), shape, 3)
    scan = passes(crystal(size_nm=(10, 10), shape=shape)[0] + 8 * defects, 0.3, rng)
    messages = [finding.message for finding in findings(scan, size_nm=10)]
    assert len(messages) == bool(second_weight)
    assert all("0.8 nm away at 37 degrees" in message for message in messages)


def test_strip_variance_is_that_of_the_relative_contrast(rng):
    contrast = np.repeat([1, 1, 1, 0.4, 0.4], 40)[:, None]
    surface, _ = crystal(size_nm=(4, 6), shape=(200, 128))
    steady, fading = (
        assess(passes(surface * one, 0.1, rng)[0], (4, 6)).peak_variance for one in (1, contrast)
    )
    assert steady < 1e-3
    assert fading == pytest.approx(contrast.var() / contrast.mean() ** 2, rel=0.1)


def test_stability_classes_are_high_steady_peaks_and_the_rest():
    good = classify_stability([9, 10, 11, 2, 3, np.nan, 0], [0.01, 0.02, 0.01, 0.4, 0.3, np.nan, 0])
    assert good.tolist() == [True, True, True, False, False, False, False]
    assert classify_stability([5], [0.1]).tolist() == [True]
    assert classify_stability([], []).size == 0


def test_fft_and_log_finder_lands_on_the_atoms(rng):
    found = find_atoms_fft_log(passes(crystal(angle_deg=0, constant_nm=0.4)[0], 1, rng)[0])
    sites = np.mgrid[-20:20, -20:20].reshape(2, -1).T @ HEXAGONAL * 12.8
    inner = sites[((sites > 8) & (sites < 120)).all(axis=1)]
    assert KDTree(found).query(inner)[0].max() < 2
    assert len(found) == pytest.approx(128**2 / (12.8**2 * np.sqrt(0.75)), rel=0.15)
    assert find_atoms_fft_log(rng.normal(size=SHAPE)).shape == (0, 2)
