import numpy as np
import pytest

from bluesky_autostm.analysis import Lattice, assess, find_lattice
from harness import real_lattices
from harness.images import bumps, crystal, hum, passes, same_peaks
from harness.real_scans import arrays
from harness.scenes import frame_without_lattice, shortened
from sim_ioc.physics import Microscope, sample_from_image

SHAPE = (128, 128)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("angle_deg", [0, 17, 45])
@pytest.mark.parametrize("width", [0.15, 0.28])
@pytest.mark.parametrize(
    ("kind", "named", "constants_nm", "cell_deg"),
    [
        ("hexagonal", "hexagonal", (0.25, 0.25), 60),
        ("honeycomb", "hexagonal", (0.25, 0.25), 60),
        ("square", "square", (0.25, 0.25), 90),
        ("rectangular", "rectangular", (0.25, 0.375), 90),
    ],
)
def test_kind_constants_and_peaks_are_found(kind, named, constants_nm, cell_deg, width, angle_deg, rng):
    surface, peaks = crystal(kind, angle_deg=angle_deg, width=width)
    trace, retrace = passes(surface, 0.5, rng)
    quality = assess(trace, 4, retrace)
    assert same_peaks(quality.peaks_per_nm, peaks, 0.15 / 4)  # of a bin
    assert quality.lattice.kind == named
    assert quality.lattice.constants_nm == pytest.approx(constants_nm, rel=0.01)
    assert quality.lattice.angle_deg == pytest.approx(cell_deg, abs=1)
    assert quality.superstructure is None
    assert quality.findings == ()


@pytest.mark.parametrize("shear", [0.2, 0.4, 0.8])
def test_sheared_lattice_keeps_its_three_peaks(shear, rng):
    surface, peaks = crystal(shear=shear)
    assert same_peaks(assess(passes(surface, 1, rng)[0], 4).peaks_per_nm, peaks, 0.05)


def test_lattice_is_found_under_everything_at_once(rng):
    shape = (96, 192)
    surface, peaks = crystal(shape=shape)
    y, x = np.indices(shape)
    surface += 80 * (x + 0.7 * y > 150) + 0.5 * x - y + 15 * bumps([(30, 40), (120, 20)], shape, 3)
    scan = passes(surface, 1, rng) + 3 * hum(37.3, shape) + 5 * rng.normal(size=(2, 96, 1))
    scan += 40 * (rng.random(scan.shape) < 0.002)
    scan[:, 75:] = scan[:, 74, 50:] = np.nan
    assert same_peaks(assess(scan[0], 4, scan[1]).peaks_per_nm, peaks, 0.08)


@pytest.mark.parametrize("strength", [0.4, 0.8, 3])
@pytest.mark.parametrize(("period", "turned_deg"), [(2, 0), (3, 0), (4.7, 11)])
def test_atoms_and_superstructure_are_both_reported(period, turned_deg, strength, rng):
    geometry = {"size_nm": (7, 7), "shape": (192, 192), "width": 0.3}
    atoms, peaks = crystal(**geometry)
    waves, wave_peaks = crystal(constant_nm=0.25 * period, angle_deg=17 + turned_deg, **geometry)
    trace, retrace = passes(atoms + strength * waves, 0.5, rng)
    quality = assess(trace, 7, retrace)
    assert same_peaks(quality.peaks_per_nm, peaks, 0.03)
    assert same_peaks(quality.superstructure.peaks_per_nm, wave_peaks, 0.03)


def test_moire_without_atoms_scores_nothing(rng):
    moire, _ = crystal(constant_nm=3, size_nm=(20, 20))
    quality = assess(passes(moire, 0.1, rng)[0], 20)
    assert (quality.has_lattice, quality.score) == (False, 0)
    assert quality.superstructure.constants_nm == pytest.approx((3, 3), rel=0.01)
    assert "superstructure" in quality.reason


def test_find_lattice_takes_sizes_in_pixels(rng):
    surface, peaks = crystal()
    assert same_peaks(find_lattice(passes(surface, 1, rng)[0], 128).peaks_per_nm, peaks * 4 / 128, 1e-3)


@pytest.mark.parametrize("cycles_a_line", [14.3, 20, 25.5, 31.37, 47.71])
@pytest.mark.parametrize("with_retrace", [True, False])
def test_hum_with_harmonics_is_no_lattice(cycles_a_line, with_retrace, rng):
    trace, retrace = hum(cycles_a_line, SHAPE, (1, 0.8, 0.6, 0.5)) + passes(np.zeros(SHAPE), 0.1, rng)
    quality = assess(trace, 4, retrace if with_retrace else None)
    assert (quality.has_lattice, quality.score) == (False, 0)
    assert quality.peaks_per_nm.shape == (0, 2)
    assert quality.reason.startswith("no lattice: ")


def test_stripes_are_no_lattice(rng):
    y, x = np.indices(SHAPE)
    trace, retrace = passes(np.sign(np.sin(0.5 * x + 0.3 * y)), 0.3, rng)
    assert not assess(trace, 4, retrace).has_lattice


def test_rows_are_reported_and_are_scored_when_named(rng):
    y, x = np.indices(SHAPE) * 8 / 128
    trace, retrace = passes(np.sqrt(2) * np.cos(2 * np.pi * (1.2 * x - 0.9 * y)), 0.25, rng)
    blind, named = assess(trace, 8, retrace), assess(trace, 8, retrace, spacing_nm=0.65)
    assert (blind.rows.spacing_nm, blind.rows.rotation_deg) == pytest.approx((2 / 3, 53.1), rel=0.01)
    assert (blind.has_signal, blind.score) == (False, 0)
    assert (named.has_signal, named.has_lattice, named.findings) == (True, False, ())
    assert named.score == pytest.approx(4, rel=0.07)


@pytest.mark.parametrize("cycles_a_line", [24, 24.004, 24.01, 24.3, 24.5])
def test_hum_of_the_named_spacing_is_no_rows(cycles_a_line, rng):
    trace, retrace = 3 * hum(cycles_a_line, SHAPE) + passes(np.zeros(SHAPE), 1, rng)
    for spacing_nm in (0.1, 0.125, 0.16, 0.21, 0.27, 0.33):
        quality = assess(trace, 4, retrace, spacing_nm=spacing_nm)
        assert (quality.rows, quality.score) == (None, 0)


@pytest.mark.parametrize("bend", [0.03, 0.06, 0.12])
def test_peaks_that_a_change_of_drift_has_split_are_one_lattice(bend, rng):
    _, peaks = crystal(angle_deg=10)
    y, x = np.indices((192, 192)) * 8 / 192
    x = x + bend * abs(y - 4)
    surface = sum(np.cos(2 * np.pi * (kx * x + ky * y)) for kx, ky in peaks)
    quality = assess(passes(surface, 4, rng)[0], 8)
    assert same_peaks(quality.peaks_per_nm, peaks, 0.05 + 5 * bend)
    assert quality.superstructure is None


def test_lines_of_8192_pixels_hold_their_lattice(rng):
    surface, peaks = crystal(size_nm=(200, 1.6), shape=(64, 8192))
    trace, retrace = passes(surface, 1, rng)
    assert same_peaks(assess(trace, (200, 1.6), retrace).peaks_per_nm, peaks, 0.03)


def test_simulated_steps_hum_and_ringing_are_no_lattice():
    frames = map(frame_without_lattice, range(2000, 2030))
    assert sum(assess(one.z_pm, one.size_nm, one.retrace_pm).has_lattice for one in frames) == 0


def test_spacing_picks_its_lattice_and_refuses_another(rng):
    atoms, _ = crystal(width=0.3)
    waves, wave_peaks = crystal(constant_nm=0.7, angle_deg=3, width=0.3)
    image = passes(atoms + waves, 0.5, rng)[0]
    assert same_peaks(assess(image, 4, spacing_nm=0.72).peaks_per_nm, wave_peaks, 0.03)
    refused = assess(image, 4, spacing_nm=0.4)
    assert not refused.has_lattice
    assert "0.4 nm" in refused.reason


def test_material_reports_a_miscalibrated_scanner(rng):
    image = passes(crystal()[0], 0.5, rng)[0]
    assert assess(image, 4, material="hopg").findings == ()
    stretched = assess(image, 6, material="HOPG")
    assert stretched.has_lattice
    assert [finding.kind for finding in stretched.findings] == ["calibration"]


def test_hints_find_fainter_lattices(rng):
    surface, peaks = crystal("square")
    images = [passes(surface, 15, rng)[0] for _ in range(30)]
    blind, spaced, expected = (
        sum(assess(image, 4, **hint).has_lattice for image in images)
        for hint in ({}, {"spacing_nm": 0.25}, {"expected": Lattice(peaks)})
    )
    assert blind < spaced < expected


@pytest.mark.parametrize("angle_deg", range(0, 60, 3))
def test_exact_hexagon_has_equal_sides(angle_deg):
    lattice = Lattice(crystal(angle_deg=angle_deg, shape=(8, 8))[1])
    assert (*lattice.constants_nm, lattice.angle_deg) == pytest.approx((0.25, 0.25, 60))


@pytest.mark.parametrize("variant", ["as they are", "without the retrace"])
def test_real_scans(scans, variant):
    groups = real_lattices.groups()
    verdicts = {one["id"]: real_lattices.verdict(one, variant) for group in groups.values() for one in group}
    assert {name for name, word in verdicts.items() if word != "right"} <= {"febr2-au111-sxm-1", "hopg-nid-5"}


def test_hum_frozen_into_a_real_surface_is_not_its_lattice(scans):
    scope = Microscope(sample_from_image(*arrays("si111-7x7-sxm-1")[:2]), seed=1)
    scope.bias_mV, scope.setpoint_pA = 30, 1000
    frames = [scope.scan(shortened(scope.sample.raster, effort)) for effort in (1 / 16, 1 / 8, 1 / 4, 1)]
    *short, full = (
        assess(one.z_pm, one.size_nm, one.retrace_pm, accept_superstructure=True) for one in frames
    )
    assert full.lattice.constants_nm == pytest.approx((3.0, 3.6), rel=0.05)
    assert all(one.lattice.constants_nm[0] > 0.9 for one in short if one.lattice)  # the hum's is 0.4 nm


def test_real_rows_are_scored_when_named(scans):
    assert "spacing_nm=0.6" in assess(*arrays("tio2-rows")).reason
    named = assess(*arrays("tio2-rows"), spacing_nm=0.65)
    assert named.has_signal
    assert named.rows.rotation_deg == pytest.approx(90, abs=3)


def test_a_real_ring_of_adatoms_is_no_lattice(scans):
    assert not assess(*arrays("neg-corral-1"), accept_superstructure=True).has_lattice


@pytest.mark.parametrize("size_nm", [50, 75])
def test_an_alias_of_the_atoms_is_no_lattice(size_nm, rng):
    surface, _ = crystal("square", constant_nm=0.543, size_nm=(size_nm, size_nm), width=0.33)
    trace, retrace = passes(surface, 0.3, rng)
    quality = assess(trace, size_nm, retrace, accept_superstructure=True)
    assert not quality.has_lattice
    assert "too coarse" in quality.reason


def test_real_charge_density_wave_is_a_superstructure(scans):
    quality = assess(*arrays("tase2-npy-1"))
    ratios = np.divide(quality.superstructure.constants_nm, quality.lattice.constants_nm)
    assert ratios == pytest.approx(3, rel=0.05)


def test_material_does_not_promote_the_harmonics_of_a_miscalibrated_lattice(rng):
    surface, peaks = crystal(constant_nm=0.246 * np.sqrt(3), width=0.2)
    quality = assess(passes(surface, 0.1, rng)[0], 4, material="graphene")
    assert same_peaks(quality.peaks_per_nm, peaks, 0.03)
    assert [finding.kind for finding in quality.findings] == ["calibration"]


def test_material_finds_the_atoms_under_a_stronger_root_three_pattern(rng):
    atoms, peaks = crystal(constant_nm=0.246, width=0.3)
    pattern, _ = crystal(constant_nm=0.246 * np.sqrt(3), angle_deg=47, width=0.3)
    quality = assess(passes(atoms + 2 * pattern, 0.3, rng)[0], 4, material="graphene")
    assert same_peaks(quality.peaks_per_nm, peaks, 0.03)
    assert quality.superstructure.constants_nm == pytest.approx((0.426, 0.426), rel=0.01)
