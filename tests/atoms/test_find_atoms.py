import json
from functools import partial

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from bluesky_autostm.analysis import Lattice
from bluesky_autostm.analysis.atoms import Atoms, DecompositionError, find_atoms
from bluesky_autostm.analysis.atoms.geometry import pixel_at
from bluesky_autostm.views.atoms import atoms_figure
from harness.surfaces import (
    LATTICES,
    draw,
    glass_surface,
    grain_surface,
    layer_of,
    match,
    obstructed,
    paper_surface,
    pooled,
    rough_surface,
    roughen,
    scattered_surface,
    streaks,
)
from sim_ioc.physics import Microscope, make_sample, true_atoms_px, true_vacancies_px

SHAPE = (128, 160)


def compare(found, true, spacing=10, shape=SHAPE):
    return match(found, true, shape, spacing / 4, spacing / 2)


def assert_right(found, true, spacing=10, shape=SHAPE, rms=0.02):
    result = compare(found, true, spacing, shape)
    assert (result.missed, result.spurious) == (0, 0)
    assert not result.true or result.rms_px < rms * spacing
    return result


def sites(**options):
    return rough_surface(0, shape=SHAPE, vacancies=0, **options).xy_px


def scan_of(xy, strength=1.0):
    image = draw(xy, np.broadcast_to(strength, len(xy)), 9 * np.eye(2), SHAPE)
    return roughen(image, np.random.default_rng(0), 0.003, 10, 0.4)


@pytest.fixture(scope="module")
def surface():
    return rough_surface(0, shape=SHAPE)


@pytest.fixture(scope="module")
def atoms(surface):
    return find_atoms(surface.image, (4.0, 3.2))


def test_the_papers_test_is_solved_near_the_noise_limit():
    surfaces = [paper_surface(seed) for seed in range(5)]
    found = [find_atoms(surface.image) for surface in surfaces]
    total = pooled(match(a.xy_px, s.xy_px, (64, 64), 1, 3) for a, s in zip(found, surfaces, strict=True))
    assert (total.missed, total.spurious) == (0, 0)
    assert total.rms_px < 0.065
    assert found[0].sigma_px == pytest.approx(2.25, abs=0.02)
    assert np.median(found[0].strength) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("options", "rms"),
    [
        ({}, 0.02),
        ({"lattice": "square", "angle_deg": 0}, 0.023),
        ({"lattice": "honeycomb", "spacing_px": 12}, 0.025),
        ({"shear": 0.4}, 0.02),
        ({"stretch": 0.5, "spacing_px": 14}, 0.02),
        ({"spacing_px": 4, "shape": (80, 80)}, 0.03),
        ({"spacing_px": 60, "shape": (400, 400)}, 0.01),
        ({"jitter": 0.08}, 0.025),
        ({"shape": (64, 600)}, 0.02),  # several tiles
    ],
)
def test_atoms_vacancies_and_errors_of_a_rough_surface(options, rms):
    surface = rough_surface(3, **{"shape": SHAPE} | options)
    atoms, where = find_atoms(surface.image), (surface.spacing_px, surface.image.shape)
    result = assert_right(atoms.xy_px, surface.xy_px, *where, rms)
    assert_right(atoms.vacancies_px, surface.vacancies_px, *where, rms=0.2)
    assert 1 / 1.5 < np.std(result.error_px / atoms.uncertainty_px[result.index]) < 1.5
    assert not atoms.adatom.any()


def test_only_centers_inside_the_frame_are_given_and_cut_atoms_are_among_them(surface, atoms):
    assert ((atoms.xy_px >= -0.5) & (atoms.xy_px <= np.array(SHAPE[::-1]) - 0.5)).all()
    assert match(atoms.xy_px, surface.xy_px, SHAPE, 2.5, margin_px=0.5).missed == 0


@pytest.mark.parametrize("unit", [1e-12, 1e9])
def test_unit_offset_and_tilt_change_nothing(surface, atoms, unit):
    other = find_atoms((surface.image + 1e3 + np.arange(SHAPE[1])) * unit)
    assert other.xy_px == pytest.approx(atoms.xy_px, abs=0.01)
    assert other.strength / unit == pytest.approx(atoms.strength, rel=0.01)


def test_a_perfect_lattice_along_the_axes_is_exact():
    xy = sites(lattice="square", jitter=0, angle_deg=0)
    assert_right(find_atoms(draw(xy, np.ones(len(xy)), 9 * np.eye(2), SHAPE)).xy_px, xy, rms=0.003)


def test_displaced_atoms_are_not_snapped_to_the_lattice():
    xy = sites(jitter=0)
    xy[::23] += (2.5, 1)
    atoms = find_atoms(scan_of(xy))
    result = assert_right(atoms.xy_px, xy)
    moved = compare(atoms.xy_px, xy[::23]).index
    assert atoms.displacement_px[moved].mean(0) == pytest.approx((2.5, 1), abs=0.25)
    assert np.median(abs(atoms.displacement_px[result.index])) < 0.2


def test_adatoms_in_a_hollow_and_on_top_are_marked():
    xy = sites(lattice="square", jitter=0, angle_deg=20)
    first, second = (np.argsort(np.hypot(*(xy - point).T)) for point in ((50, 60), (110, 70)))
    hollow, strength = xy[first[:4]].mean(0), np.ones(len(xy) + 1)
    strength[second[0]] = 2
    atoms = find_atoms(scan_of(np.vstack([xy, hollow]), strength))
    assert_right(atoms.xy_px[atoms.adatom], np.array([hollow, xy[second[0]]]), rms=0.05)


def test_bare_ground_around_an_island_has_no_atoms_and_no_vacancies():
    xy = sites()
    xy = xy[np.hypot(*(xy - (80, 64)).T) < 45]
    atoms = find_atoms(scan_of(xy))
    assert_right(atoms.xy_px, xy)
    assert not len(atoms.vacancies_px)


def test_local_strain_is_recovered_and_shear_is_set_apart():
    def stretch(xy):
        return np.maximum(xy - 128, 0) * (0.01, 0)

    atoms = find_atoms(rough_surface(1, shape=(128, 256), shear=0.1, jitter=0, displace=stretch).image)
    x = atoms.xy_px[:, 0]
    step = np.nanmean(atoms.strain[x > 148], axis=0) - np.nanmean(atoms.strain[x < 108], axis=0)
    assert step == pytest.approx([0.01, 0, 0], abs=0.002)
    assert np.nanmean(atoms.strain[:, 2]) == pytest.approx(0, abs=0.001)
    assert atoms.uniform_strain[2] == pytest.approx(0.05, abs=0.003)


@pytest.mark.parametrize(("spacing_px", "width"), [(9, 0.3), (9, 0.36), (5, 0.3)])
def test_a_disordered_layer_is_found_whole(spacing_px, width):
    surface = glass_surface(4, shape=SHAPE, spacing_px=spacing_px, width=width)
    atoms = find_atoms(surface.image)
    result = compare(atoms.xy_px, surface.xy_px, spacing_px)
    assert result.missed + result.spurious <= 0.01 * result.true
    assert not atoms.adatom.any() and not atoms.unjudged.any()


@pytest.mark.parametrize("angles_deg", [(5, 35), (0, 12, 40)])
def test_every_grain_is_found(angles_deg):
    surface = grain_surface(1, angles_deg, shape=SHAPE)
    atoms = find_atoms(surface.image)
    assert_right(atoms.xy_px, surface.xy_px, rms=0.03)
    assert not atoms.adatom.any()


def test_every_grain_has_its_own_vacancies():
    xy = grain_surface(1, shape=SHAPE).xy_px
    gone = [np.hypot(*(xy - point).T).argmin() for point in ((35, 60), (125, 60))]
    atoms = find_atoms(layer_of(np.delete(xy, gone, 0), 0, SHAPE, 10).image)
    assert compare(atoms.vacancies_px, xy[gone]).missed == 0


@pytest.mark.parametrize(("lattice", "offset"), [("hexagonal", 1 / 3), ("square", 1 / 2)])
@pytest.mark.parametrize("height", [0.5, 0.3])
def test_a_dim_sublattice_is_neither_dropped_nor_a_defect(lattice, offset, height):
    cell = 18 * LATTICES[lattice][0] @ [[0.99, 0.15], [-0.15, 0.99]]
    cells = np.mgrid[-12:14, -12:14].reshape(2, -1).T
    xy = np.vstack([cells, cells + offset]) @ cell
    image = 36 * draw(xy, np.repeat([1, height], len(cells)), 2.4**2 * np.eye(2), SHAPE)
    atoms = find_atoms(image + np.random.default_rng(0).normal(0, 0.03, SHAPE))
    assert_right(atoms.xy_px, xy, rms=0.03)
    assert not len(atoms.vacancies_px) and not atoms.adatom.any()


def test_spots_on_rows_are_atoms_and_the_rows_are_not():
    x = np.arange(SHAPE[1])
    spots = np.column_stack([np.arange(15, 150, 10), np.random.default_rng(1).permutation(14) * 7 + 18])
    image = np.cos(2 * np.pi * x / 10) + 200 * draw(spots, np.ones(14), 9 * np.eye(2), SHAPE)
    assert_right(find_atoms(image + 0.2 * streaks(np.random.default_rng(0), SHAPE)).xy_px, spots, rms=0.07)


@pytest.mark.parametrize("layer", [partial(rough_surface, vacancies=0), glass_surface])
@pytest.mark.parametrize(
    ("obstacle", "height"), [("step", 3), ("step", 30), ("adsorbate", 10), ("bad lines", 2)]
)
def test_an_obstacle_is_marked_and_the_atoms_around_it_are_found(layer, obstacle, height):
    surface, distance = obstructed(layer(5, shape=SHAPE), obstacle, height)
    atoms = find_atoms(surface.image)
    assert atoms.unjudged[distance < 0.01].mean() > 0.95 and not atoms.unjudged[distance > 2.5].any()
    assert not pixel_at(atoms.unjudged, atoms.xy_px).any()
    clear = surface.xy_px[pixel_at(distance, surface.xy_px) > 2.5]
    assert compare(atoms.xy_px, clear, surface.spacing_px).missed == 0
    assert compare(atoms.xy_px, surface.xy_px, surface.spacing_px).spurious <= 2
    assert not atoms.adatom.any() and (layer is glass_surface or not len(atoms.vacancies_px))


def test_the_unjudged_part_is_stored_and_drawn(surface):
    image = obstructed(surface, "adsorbate", 4)[0].image
    atoms = find_atoms(image)
    assert np.array_equal(Atoms.from_record(atoms.to_record()).unjudged, atoms.unjudged)
    overlay = atoms_figure(image, 4.0, atoms).axes[0].images[-1].get_array()
    assert atoms.unjudged.any() and np.array_equal(overlay[..., 3] > 0, atoms.unjudged)


def test_scattered_adatoms_need_no_lattice():
    for count in (2, 60):
        surface = scattered_surface(1, count, shape=SHAPE)
        atoms = find_atoms(surface.image)
        assert_right(atoms.xy_px, surface.xy_px, rms=0.035)
        assert atoms.cell_px is None and atoms.adatom.all() and np.isnan(atoms.strain).all()


@pytest.mark.parametrize("seed", range(3))
def test_noise_steps_and_blank_images_have_no_atoms(seed):
    rng = np.random.default_rng(seed)
    white = rng.normal(size=(96, 96))
    y, x = np.indices(white.shape)
    step = white + 50 * (x + 3 * np.sin(y / 5) > 40)
    for image in (
        white,
        streaks(rng, white.shape, 4),
        gaussian_filter(white, 2),
        white**3,
        step,
        x + 0.3 * y,
    ):
        atoms = find_atoms(image)
        assert atoms.xy_px.shape == atoms.vacancies_px.shape == (0, 2)


@pytest.mark.parametrize("blank", [np.nan, 0.0])
def test_unscanned_rows_hold_neither_atoms_nor_vacancies(surface, blank):
    image = surface.image.copy()
    image[:20], image[60:85], image[100] = blank, blank, blank
    atoms = find_atoms(image)

    def rows(xy, *spans):
        return xy[np.any([(xy[:, 1] > low) & (xy[:, 1] < high) for low, high in spans], axis=0)]

    assert not len(rows(np.vstack([atoms.xy_px, atoms.vacancies_px]), (-1, 19), (61, 83)))
    assert compare(atoms.xy_px, rows(surface.xy_px, (22, 57), (87, 128))).missed == 0
    assert compare(atoms.xy_px, surface.xy_px).spurious == 0


def test_spikes_are_not_atoms(surface):
    spikes = np.random.default_rng(0).random(SHAPE) < 0.005
    assert_right(find_atoms(surface.image + 0.1 * spikes).xy_px, surface.xy_px)


@pytest.mark.parametrize(("sample", "setting"), [("graphene", (10, 2000)), ("oxide", (300, 300))])
def test_the_simulators_atoms_and_vacancies_are_found(sample, setting):
    scope = Microscope(make_sample(sample), seed=0)
    scope.bias_mV, scope.setpoint_pA = setting
    scope.wait(5)
    frame = scope.scan()
    atoms = find_atoms(frame.z_pm)
    # The feedback lags by about a pixel.
    assert_right(atoms.xy_px, true_atoms_px(scope, frame), 14, atoms.shape, rms=0.1)
    assert_right(atoms.vacancies_px, true_vacancies_px(scope, frame), 14, atoms.shape, rms=0.12)


def test_lengths_in_nm_follow_the_frames_size(surface, atoms):
    assert atoms.lattice.constants_nm == pytest.approx((0.25, 0.25), rel=0.005)
    table = atoms.table()
    assert table["y_nm"] == pytest.approx((table["y_px"] + 0.5) * 0.025)
    assert {len(column) for column in table.values()} == {len(atoms)}


def test_a_given_lattice_is_used(surface, atoms, monkeypatch):
    monkeypatch.setattr("bluesky_autostm.analysis.atoms.proposals.find_lattice", None)
    assert_right(find_atoms(surface.image, (4.0, 3.2), lattice=atoms.lattice).xy_px, surface.xy_px)


def test_a_wrong_lattice_does_not_make_atoms_of_noise():
    noise = np.random.default_rng(0).normal(size=SHAPE)
    with pytest.raises(DecompositionError, match="No atom of that lattice"):
        find_atoms(noise, (4.0, 3.2), lattice=Lattice([[4, 1], [-1, 4]]))


def test_the_residual_is_the_noise(surface, atoms):
    noise = np.diff(
        surface.image - draw(surface.xy_px, np.ones(len(surface.xy_px)), 9 * np.eye(2), SHAPE), axis=1
    ).std()
    residual = atoms.residual(surface.image)
    assert 0.7 * noise < residual.std() < 1.1 * noise
    assert residual[:, :3].std() < 1.3 * residual.std()


@pytest.mark.parametrize("empty", [False, True])
def test_a_record_holds_everything_and_is_drawn(surface, atoms, empty, tmp_path):
    atoms = find_atoms(np.zeros(SHAPE)) if empty else atoms
    record = atoms.to_record()
    json.dumps({key: value for key, value in record.items() if np.ndim(value) == 0}, allow_nan=False)
    again = Atoms.from_record({key: value for key, value in record.items() if np.size(value)})
    np.testing.assert_equal(vars(again), vars(atoms))
    figure = atoms_figure(surface.image, (4.0, 3.2), again)
    figure.savefig(tmp_path / "atoms.png", dpi=40)
    assert len(figure.axes[0].lines[-1].get_xdata()) == len(atoms)


def test_progress_counts_the_tiles():
    calls = []
    find_atoms(
        rough_surface(0, shape=(48, 400), spacing_px=8).image, progress=lambda *call: calls.append(call)
    )
    assert calls == [(0, 2), (1, 2), (2, 2)]


@pytest.mark.parametrize(
    ("image", "size_nm", "error", "message"),
    [
        (np.zeros((20, 20, 3)), None, ValueError, "2-D"),
        (np.full((20, 20), np.nan), None, ValueError, "no finite pixel"),
        (np.zeros((2, 5000)), None, ValueError, "limit of 4096"),
        (np.zeros((20, 20)), -3, ValueError, "size_nm"),
        (np.eye(4, 200), None, DecompositionError, "Only 4 lines"),
    ],
)
def test_bad_input_is_named(image, size_nm, error, message):
    with pytest.raises(error, match=message):
        find_atoms(image, size_nm)


def test_a_faint_lattice_has_honest_errors_and_a_fainter_one_raises(monkeypatch):
    y, x = np.indices(SHAPE)
    peaks = np.array([[0.2, 0.05], [-0.05, 0.2]])
    waves = sum(np.cos(2 * np.pi * (kx * x + ky * y)) for kx, ky in peaks)
    image = 0.3 * waves + np.random.default_rng(0).normal(size=SHAPE)
    atoms = find_atoms(image, SHAPE[::-1], lattice=Lattice(peaks))
    assert np.nanstd(atoms.displacement_px) == pytest.approx(np.median(atoms.uncertainty_px), rel=0.3)
    assert len(atoms.vacancies_px) < 0.005 * len(atoms)
    monkeypatch.setattr("bluesky_autostm.analysis.atoms.find._VAGUEST", 0.05)
    with pytest.raises(DecompositionError, match="too faintly"):
        find_atoms(image, SHAPE[::-1], lattice=Lattice(peaks))
