import numpy as np
import pytest
from scipy.spatial import KDTree

from bluesky_autostm.analysis import assess, classify_stability, find_atoms_fft_log
from bluesky_autostm.analysis.diagnosis import TIP_KINDS
from harness import real_tips
from harness.images import HEXAGONAL, bumps, crystal, hum, in_time, passes, ringing, streaks
from harness.real_scans import arrays
from harness.scenes import microscope, scene
from sim_ioc.physics import Environment, Microscope, Raster, sample_from_image

SHAPE, SURVEY = (128, 128), (256, 256)
SURFACE, _ = crystal()
either = pytest.mark.parametrize("with_retrace", [True, False])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def findings(scan, with_retrace=True, size_nm=4, **options):
    return assess(scan[0], size_nm, scan[1] if with_retrace else None, **options).findings


def tip_kinds(*arguments, **options):
    return {finding.kind for finding in findings(*arguments, **options)} & TIP_KINDS


@either
def test_change_of_contrast_alone_is_a_tip_change_if_it_is_sudden(with_retrace, rng):
    line = np.arange(128)[:, None]
    (change,) = findings(passes(SURFACE * np.where(line < 70, 1, 0.3), 0.1, rng), with_retrace)
    assert (change.kind, change.line) == ("tip_change", pytest.approx(70, abs=2))
    assert not tip_kinds(passes(SURFACE * (0.65 - 0.35 * np.tanh((line - 70) / 8)), 0.1, rng), with_retrace)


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
def test_adsorbates_that_pass_under_the_tip_are_no_fault_of_it(with_retrace, rng):
    visits = in_time(lambda t: np.convolve(rng.random(t.size) < 0.002, np.ones(10), "same") > 0, SHAPE)
    assert not tip_kinds(passes(SURFACE, 0.2, rng) + 10 * visits, with_retrace)


@either
@pytest.mark.parametrize("hops_per_px", [0.0012, 0.005, 0.03])
def test_hopping_tip_is_unstable(hops_per_px, with_retrace, rng):
    scan = passes(SURFACE, 0.2, rng) + 10 * in_time(streaks(hops_per_px, rng), SHAPE)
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


def test_bursts_of_ringing_are_reported(rng):
    bursts = in_time(ringing(0.2, rng), SHAPE) * (np.arange(128)[:, None] % 50 < 5)
    assert [finding.kind for finding in findings(passes(SURFACE, 0.3, rng) + bursts)] == ["ringing"]


def test_simulated_feedback_oscillation_is_reported():
    scope = microscope("graphene", 0)
    scope.gain = 1500
    frame = scope.scan()
    assert {one.kind for one in findings([frame.z_pm, frame.retrace_pm], size_nm=3)} & {"hum", "ringing"}


def survey(relief, rng):
    """Both passes of a 20 nm frame with a faint lattice under `relief`."""
    return passes(crystal(size_nm=(20, 20), shape=SURVEY, constant_nm=0.4)[0] + 12 * relief, 0.3, rng)


def copies(places, offsets_px, weights):
    return sum(
        weight * bumps(np.add(places, offset), SURVEY, 2.5)
        for offset, weight in zip(offsets_px, weights, strict=True)
    )


@either
@pytest.mark.parametrize(
    ("offset_px", "weight", "words"),
    [((8, 6), 0.5, "0.8 nm away"), ((-24, 18), 1, "2.3 nm away at 143"), ((42, 56), 0.15, "5.5 nm")],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_double_tip_draws_a_ghost_of_every_feature(sign, offset_px, weight, words, with_retrace, rng):
    relief = sign * copies(rng.uniform(10, 246, (12, 2)), [(0, 0), offset_px], [1, weight])
    (finding,) = findings(survey(relief, rng), with_retrace, size_nm=20)
    assert finding.kind == "double_tip"
    assert words in finding.message
    found_px = np.divide(finding.ghost_nm, 20 / 256)
    assert min(np.hypot(*(found_px - side * np.array(offset_px))) for side in (1, -1)) < 3


@either
@pytest.mark.parametrize(
    "surface", ["adatoms", "dimers", "some pairs", "three lobes", "standing waves", "ordered layer", "grains"]
)
def test_surfaces_that_repeat_themselves_are_no_double_tip(surface, with_retrace, rng):
    places, (y, x) = rng.uniform(10, 246, (12, 2)), np.indices(SURVEY)
    single = copies(places, [(0, 0)], [1])
    relief = {
        "adatoms": lambda: single,
        "dimers": lambda: copies(places, [(0, 0), (8, 6)], [1, 1]),
        "some pairs": lambda: single + copies(places[:6], [(16, 12)], [0.5]),
        "three lobes": lambda: single + copies(places, [(0, 14), (12, -7), (-12, -7)], 3 * [0.5]),
        "standing waves": lambda: sum(np.sinc(np.hypot(x - a, y - b) / 6) for a, b in places),
        "ordered layer": lambda: bumps(100 + 22 * np.mgrid[:4, :4].reshape(2, -1).T @ HEXAGONAL, SURVEY, 2.5),
        "grains": lambda: np.where(
            x + y / 3 > 150, *(crystal(shape=SURVEY, angle_deg=a)[0] for a in (5, 35))
        ),
    }[surface]()
    assert not tip_kinds(survey(relief, rng), with_retrace, size_nm=20)


@either
def test_an_echo_of_the_loop_is_no_double_tip(with_retrace, rng):
    places = rng.uniform(10, 246, (12, 2))
    relief = np.array([copies(places, [(0, 0), (right, 0)], [1, 0.4]) for right in (12, -12)])
    assert not tip_kinds([survey(one, rng)[0] for one in relief], with_retrace, size_nm=20)


@pytest.mark.parametrize("with_tail", [4, 2])
def test_blunt_tip_smears_every_adsorbate_one_way(with_tail, rng):
    places, steps = [(50, 40), (170, 60), (70, 150), (190, 170)], np.arange(1, 20)
    tails = copies(places[:with_tail], np.outer(steps, (1.2, 1.6)), 0.25 * np.exp(-steps / 10))
    kinds = tip_kinds(survey(4 * (copies(places, [(0, 0)], [1]) + tails), rng), size_nm=20)
    assert kinds == ({"blunt_tip"} if with_tail == 4 else set())


def test_real_sound_tips_raise_no_alarm_and_most_real_flaws_are_found(scans, rng):
    flaws = {}
    for name, label, scan in real_tips.labelled():
        if label == "sound":
            for one in (scan, (*scan[:2], None), real_tips.altered(scan, rng), real_tips.altered(scan, rng)):
                assert not real_tips.kinds(one) & TIP_KINDS, name
        else:
            flaws[name] = real_tips.FINDINGS.get(label) in real_tips.kinds(scan)
    assert sum(flaws.values()) >= 7, flaws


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


def test_one_pair_of_defects_that_the_surface_repeats_is_no_double_tip(scans):
    sample = sample_from_image(*arrays("si111-7x7-sxm-1")[:2])  # tiled, so 30 nm hold each defect four times
    scope = Microscope(sample, seed=1, environment=Environment(tip_changes_per_hour=0))
    scope.bias_mV, scope.setpoint_pA = 60, 1200
    for place in range(4):
        frame = scope.scan(
            Raster(30, 30, center_x_nm=47 * place + 60, center_y_nm=-31 * place, speed_nm_per_s=130)
        )
        assert "double_tip" not in [f.kind for f in assess(frame.z_pm, 30, frame.retrace_pm).findings]
