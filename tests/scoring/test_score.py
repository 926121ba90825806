import json

import numpy as np
import pytest

from bluesky_autostm.analysis import Lattice, assess, level
from harness.images import bumps, crystal, hum, in_time, passes, ringing, streaks
from harness.position_error import position_error
from harness.scenes import microscope, shortened
from sim_ioc.physics import LATTICE_SAMPLES, true_peaks_per_nm

SHAPE = (128, 128)
SURFACE, PEAKS = crystal(width=0.33)
either = pytest.mark.parametrize("with_retrace", [True, False])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def score(scan, with_retrace=True, size_nm=4, **options):
    return assess(scan[0], size_nm, scan[1] if with_retrace else None, **options).score


@either
@pytest.mark.parametrize("noise", [0.05, 0.5, 3])
def test_score_is_lattice_rms_over_noise_rms(noise, with_retrace, rng):
    assert score(passes(SURFACE, noise, rng), with_retrace) == pytest.approx(1 / noise, rel=0.07)


@either
@pytest.mark.parametrize("fault", ["hum", "ringing", "streaks", "spikes"])
def test_score_falls_with_each_fault(fault, with_retrace, rng):
    added = {
        "hum": hum(43.3, SHAPE),
        "ringing": in_time(ringing(0.3, rng), SHAPE),
        "streaks": 3 * in_time(streaks(0.01, rng), SHAPE),
        "spikes": 10 * (rng.random((2, *SHAPE)) < 0.003),
    }[fault]
    scan = passes(SURFACE, 0.3, rng)
    scores = np.array([score(scan + size * added, with_retrace) for size in (0, 0.5, 1, 2)])
    assert (scores[1:] < 0.9 * scores[:-1]).all()


def test_score_falls_when_the_passes_disagree_but_not_with_hysteresis(rng):
    u = np.arange(128) / 128
    y = 4 * u[:, None]

    def scanned(behind_px):
        x = 4 * (u - behind_px / 128)
        return sum(np.cos(2 * np.pi * (kx * x + ky * y)) for kx, ky in PEAKS) / np.sqrt(1.5)

    lag_px = 0.7 + 8 * u * (1 - u)
    trace, retrace = np.array([scanned(lag_px), scanned(-lag_px)]) + passes(np.zeros(SHAPE), 0.1, rng)
    assert score([trace, retrace]) == pytest.approx(10, rel=0.1)
    assert score([trace, np.roll(retrace, 1, axis=0)]) < 6


@pytest.mark.parametrize("cycles_a_line", [14, 14.5, 14.004, 43.3])
def test_loud_hum_scores_the_same_at_any_phase(cycles_a_line, rng):
    # A tone in step with the lines cancels between the passes at one phase, and doubles at another.
    results = []
    for start in np.arange(8) / 8 / cycles_a_line:
        tone = in_time(
            lambda t, start=start: sum(
                size * np.cos(2 * np.pi * n * cycles_a_line * (t + start) + n**2)
                for n, size in ((1, 1), (2, 0.3), (3, 0.4))
            ),
            SHAPE,
        )
        trace, retrace = passes(SURFACE, 0.1, rng) + tone
        results.append(assess(trace, 4, retrace, expected=Lattice(PEAKS)))
    scores = [one.score for one in results]
    assert max(scores) < 1.2 * min(scores)
    assert np.std(scores) < 2 * min(one.score_sd for one in results)


def test_stripes_on_the_surface_are_not_hum(rng):
    stripes = 2 * np.cos(2 * np.pi * 9 * np.arange(128) / 128)
    assert score(passes(SURFACE + stripes, 0.2, rng)) == pytest.approx(5, rel=0.1)


@pytest.mark.parametrize("expected", [None, Lattice(PEAKS)])
@pytest.mark.parametrize("middle_px", [(64, 64), (30, 50)])
def test_a_scan_partly_on_dirt_scores_the_lattice_that_it_sees(middle_px, expected, rng):
    cover = np.clip(3 * bumps([middle_px], SHAPE, 20) - 0.8, 0, 1)
    lumps = 40 + 15 * bumps(rng.uniform(0, 128, (80, 2)), SHAPE, 4)
    scan = passes(SURFACE * (1 - cover) + lumps * cover, 0.25, rng)
    assert score(scan, expected=expected) == pytest.approx(4, rel=0.15)


def test_a_superstructure_is_scored_on_request_until_atoms_show(rng):
    moire, _ = crystal(constant_nm=2.5, size_nm=(10, 10), width=0.33)
    trace, retrace = passes(moire, 0.25, rng)
    assert assess(trace, 10, retrace).score == 0
    first = assess(trace, 10, retrace, accept_superstructure=True)
    assert (first.is_superstructure, first.score) == (True, pytest.approx(4, rel=0.2))

    def later(surface, expected):
        trace, retrace = passes(surface, 0.25, rng)
        return assess(trace, 10, retrace, expected=expected, accept_superstructure=True)

    assert later(moire / 4, first.lattice).score == pytest.approx(first.score / 4, rel=0.15)
    atoms = later(moire + crystal(constant_nm=0.35, size_nm=(10, 10), angle_deg=40)[0], first.lattice)
    assert not atoms.is_superstructure
    assert atoms.lattice.constants_nm == pytest.approx((0.35, 0.35), rel=0.03)
    assert not later(moire, atoms.lattice).has_lattice


def test_defects_and_topography_are_not_noise(rng):
    y, x = np.indices(SHAPE)
    relief = 30 * np.sin(x / 40 + y / 55) - 3 * bumps(rng.uniform(0, 128, (6, 2)), SHAPE, 2.5)
    assert score(passes(SURFACE + relief, 0.1, rng)) == pytest.approx(10, rel=0.1)


@either
@pytest.mark.parametrize(
    ("size_nm", "shape"), [((0.75, 0.75), (64, 64)), ((3, 3), (64, 64)), ((1.5, 1.5), (32, 128))]
)
def test_a_sixteenth_of_a_frame_scores_the_same_blind(size_nm, shape, with_retrace, rng):
    surface, _ = crystal(size_nm=size_nm, shape=shape, width=0.33)
    scores = [score(passes(surface, 0.5, rng), with_retrace, size_nm) for _ in range(5)]
    assert np.mean(scores) == pytest.approx(2, rel=0.12)


@pytest.mark.parametrize("name", LATTICE_SAMPLES)
def test_short_scans_are_unbiased_and_know_their_scatter(name):
    scope = microscope(name, seed=3, toward_start=0.3)
    frame = scope.scan()
    full = assess(frame.z_pm, frame.size_nm, frame.retrace_pm)
    frames = [scope.scan(shortened(frame.raster, 1 / 16)) for _ in range(20)]
    short = [assess(one.z_pm, one.size_nm, one.retrace_pm, expected=full.lattice) for one in frames]
    scores = [one.score for one in short]
    assert np.mean(scores) == pytest.approx(full.score, rel=0.15)
    assert 0.5 < np.std(scores, ddof=1) / np.mean([one.score_sd for one in short]) < 2


def test_higher_scores_place_atoms_better():
    scores, errors = [], []
    for toward_start in (0.0, 0.2, 0.4, 0.7):
        scope = microscope("graphene", 0, toward_start)
        frame = scope.scan()
        expected = Lattice(true_peaks_per_nm(scope, frame))
        scores.append(assess(frame.z_pm, frame.size_nm, frame.retrace_pm, expected=expected).score)
        errors.append(position_error(scope, frame))
    assert scores == sorted(scores, reverse=True)
    assert errors == sorted(errors)


def test_expected_lattice_is_measured_down_to_nothing(rng):
    for height in (0.4, 0.2, 0.1, 0.05, 0):
        scans = [passes(height * SURFACE, 1, rng) for _ in range(6)]
        results = [assess(trace, 4, retrace, expected=Lattice(PEAKS)) for trace, retrace in scans]
        sd = np.mean([one.score_sd for one in results])
        assert sd < 0.04
        assert np.mean([one.score for one in results]) == pytest.approx(height, abs=1.5 * sd)
    assert not any(one.has_lattice for one in results)


@pytest.mark.parametrize("shear", [0.05, 0.15, 0.5])
def test_expected_lattice_is_followed_through_drift(shear, rng):
    sheared, _ = crystal(width=0.33, shear=shear)
    assert score(passes(sheared, 0.5, rng), expected=Lattice(PEAKS)) == pytest.approx(2, rel=0.1)


@either
def test_hum_on_an_expected_peak_scores_nothing(with_retrace, rng):
    expected = Lattice(crystal("square", angle_deg=0)[1])
    scan = 10 * hum(32, SHAPE) + passes(np.zeros(SHAPE), 1, rng)
    quality = assess(scan[0], 4, scan[1] if with_retrace else None, expected=expected)
    assert not quality.has_lattice
    assert quality.score < 2 * quality.score_sd


@either
def test_noiseless_lattice_scores_high_but_finite(with_retrace):
    assert 50 < score([SURFACE, SURFACE], with_retrace) <= 200


@pytest.mark.parametrize("scale", [1e-12, -1, 1e200])
def test_only_the_published_peak_has_the_unit_of_height(scale, rng):
    trace, retrace = passes(SURFACE, 0.3, rng)
    plain, scaled = assess(trace, 4, retrace), assess(scale * trace, 4, scale * retrace)
    assert plain.bragg_pm == pytest.approx(np.sqrt(2 / 3), rel=0.03)  # three waves of unit RMS together
    assert (scaled.score, scaled.peak_variance, scaled.bragg_pm / abs(scale)) == pytest.approx(
        (plain.score, plain.peak_variance, plain.bragg_pm), rel=1e-3
    )


@pytest.mark.parametrize("filler", [np.nan, 0.0, np.inf])
def test_unscanned_rows_are_left_out(filler, rng):
    scan = 500 + passes(SURFACE, 0.5, rng)
    scan[:, :50] = filler
    assert score(scan) == pytest.approx(2, rel=0.07)


def test_a_missing_pixel_marker_does_no_harm(rng):
    scan = passes(SURFACE, 0.5, rng)
    scan[0, 60, 60] = 3.4e38
    assert score(scan) == pytest.approx(2, rel=0.07)


@pytest.mark.parametrize(
    ("image", "words"),
    [
        (np.full(SHAPE, np.nan), "no pixel"),
        (np.full(SHAPE, 3.0), "flat"),
        (np.add(*np.indices(SHAPE)), "flat"),
        (SURFACE[:3, :5], "only 3 lines"),
    ],
)
def test_empty_frames_have_a_reason(image, words):
    quality = assess(image, 4)
    assert (quality.has_lattice, quality.score) == (False, 0)
    assert words in quality.reason


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"z_pm": SURFACE[0]}, "2-D"),
        ({"z_pm": [["a"]]}, "real numbers"),
        ({"z_pm": SURFACE + 1j}, "real numbers"),
        *[({"size_nm": size}, "size_nm") for size in (None, 0, (4, -4), (1, 2, 3), np.nan, "big")],
        ({"size_nm": 4e-9}, "meters"),
        ({"retrace_pm": SURFACE[1:]}, "retrace has shape"),
        ({"retrace_pm": SURFACE * 1e-12}, "one unit"),
        ({"expected": PEAKS}, r"\.lattice"),
        ({"spacing_nm": 2.46e-10}, "spacing_nm"),
        ({"material": "cheese"}, "graphene"),
    ],
)
def test_bad_input_names_its_cause(arguments, words):
    with pytest.raises(ValueError, match=words):
        assess(**{"z_pm": SURFACE, "size_nm": 4, **arguments})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(40))
def test_odd_frames_give_finite_results(seed):
    rng = np.random.default_rng(seed)
    shape, size_nm = tuple(rng.choice([8, 9, 17, 33, 64], 2)), 10 ** rng.uniform(-0.5, 1, 2)
    surface, peaks = crystal(size_nm=size_nm, shape=shape)
    scan = np.round(passes(surface, rng.choice([0, 0.3, 5]), rng), rng.choice([0, 6]))
    scan[rng.random(scan.shape) < rng.choice([0, 0.4])] = np.nan
    before = scan.copy()
    expected = Lattice(peaks) if seed % 2 else None
    quality = assess(scan[0], size_nm, scan[1] if seed % 3 else None, expected=expected)
    json.dumps(quality.to_dict(), allow_nan=False)
    assert quality.score >= 0
    assert quality.score_sd > 0
    np.testing.assert_array_equal(scan, before)


@pytest.mark.parametrize("slope", [0.2, 1, 5])
def test_level_keeps_steps_and_casts_no_shadows(slope, rng):
    y, x = np.indices(SHAPE)
    surface = 200 * (y > 64 + slope * (x - 64)) + 150 * bumps([(20, 20), (40, 20), (60, 20)], SHAPE, 4)
    surface += rng.normal(size=SHAPE)
    assert np.std(level(surface + 3 * x - y + 20 * rng.normal(size=(128, 1))) - surface) < 2
    assert np.std(level(surface + 3 * x - y, "plane") - surface) < 2
    np.testing.assert_array_equal(level(surface, "none"), surface)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["background", "lines", "plane"])
@pytest.mark.parametrize("image", [np.ones((1, 1)), np.ones((9, 9)), np.where(np.eye(9), 1, np.nan)])
def test_level_makes_blank_images_zero(image, method):
    np.testing.assert_allclose(level(image, method), 0 * image, atol=1e-9)


@pytest.mark.parametrize("method", ["background", "lines"])
def test_level_removes_tilt_and_offsets_and_keeps_gaps(method, rng):
    y, x = np.indices(SHAPE)
    image = SURFACE + 3 * x - y + 20 * rng.normal(size=(128, 1))
    image[100:] = np.nan
    leveled = level(image, method)
    assert np.isnan(leveled[100:]).all()
    assert np.std(leveled[:100] - SURFACE[:100]) < 0.1
