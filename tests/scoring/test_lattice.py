import numpy as np
import pytest

from bluesky_autostm.analysis import Lattice, assess, find_lattice
from harness import real_lattices, real_tips
from harness.images import bumps, crystal, hum, passes, same_peaks
from harness.real_scans import arrays
from harness.scenes import frame_without_lattice
from sim_ioc.physics import Microscope, sample_from_image

SHAPE = (128, 128)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("angle_deg", [0, 17, 45, 90])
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


def test_simulated_steps_hum_and_ringing_are_no_lattice():
    frames = map(frame_without_lattice, range(2000, 2070))
    assert sum(assess(one.z_pm, one.size_nm, one.retrace_pm).has_lattice for one in frames) <= 1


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


@pytest.mark.parametrize("variant", list(real_lattices.VARIANTS))
def test_real_scans(scans, variant):
    right = {
        group: [real_lattices.is_right(entry, variant) for entry in entries]
        for group, entries in real_lattices.groups().items()
    }
    assert right["no lattice"] == 8 * [True]
    assert right["easy and medium"] == 6 * [True]
    if variant not in ("without the retrace", "top half"):
        assert sum(right["hard"]) >= 7


def test_hum_frozen_into_a_real_surface_is_not_its_lattice(scans):
    scope = Microscope(sample_from_image(*arrays("si111-7x7-sxm-1")[:2]), seed=1)
    scope.bias_mV, scope.setpoint_pA = 100, 400
    frame = scope.scan()
    lattice = assess(frame.z_pm, frame.size_nm, frame.retrace_pm, accept_superstructure=True).lattice
    assert lattice.constants_nm == pytest.approx((3.0, 3.6), rel=0.05)


def test_a_real_ring_of_adatoms_is_no_lattice(scans):
    scan = next(scan for name, _, scan in real_tips.labelled() if name == "neg-corral-1")
    assert not assess(*scan, accept_superstructure=True).has_lattice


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
