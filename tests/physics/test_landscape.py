"""The landscape: what it holds, that truth and images agree on it, and that it shows a bad tip."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from sim_ioc.physics import IDEAL, Microscope, Raster, Tip, make_sample, true_area, true_defects
from sim_ioc.physics.surface import Points, spots

SAMPLE = make_sample("landscape")
PLACES_NM = np.random.default_rng(0).uniform(-1000, 1000, (80, 2))


def make(seed=0, sample=SAMPLE, **tip):
    return Microscope(sample, seed, Tip(**tip), IDEAL)


@pytest.fixture(scope="module")
def areas():
    scope = make()
    return [true_area(scope, place_nm, 10) for place_nm in PLACES_NM]


def test_it_has_clean_terraces_steps_bunches_and_dirt_and_each_seed_has_others(areas):
    assert 0.1 < np.mean([area.is_clean for area in areas]) < 0.5
    assert max(area.steps for area in areas) >= 4
    assert max(area.dirt_share for area in areas) > 0.3
    assert [true_area(make(), place_nm) for place_nm in PLACES_NM[:4]] == areas[:4]
    assert [true_area(make(1), place_nm) for place_nm in PLACES_NM[:4]] != areas[:4]


def test_frames_show_the_steps_that_truth_counts(areas):
    scope = make(sample=replace(SAMPLE, adsorbates=None))
    for (x_nm, y_nm), area in zip(PLACES_NM[:15], areas, strict=False):
        z_pm = scope.scan(Raster(10, 10, x_nm, y_nm, pixels=96, lines=96, speed_nm_per_s=5)).z_pm
        rows, columns = np.indices(z_pm.shape) / 9.6
        assert np.ptp(z_pm - 1.5 * columns + rows) / 280 == pytest.approx(area.steps, abs=0.8)


def test_the_stated_densities_are_those_of_any_large_square():
    defects = true_defects(make(), (700, -400), 200)
    assert {kind: (defects.kind == kind).sum() / 200**2 for kind in defects.per_nm2} == pytest.approx(
        defects.per_nm2, rel=0.06
    )


def test_a_blunt_tip_widens_the_adsorbates_and_a_double_one_repeats_them():
    flat = replace(
        SAMPLE.surface.terraces, wide_nm=(9e3, 9e3), narrow_odds=0, bunch_odds=0, island_threshold=9
    )
    sample = replace(
        SAMPLE,
        surface=replace(SAMPLE.surface, terraces=replace(flat, tilt_pm_per_nm=(0, 0))),
        adsorbates=replace(SAMPLE.adsorbates, dirty_threshold=9),
    )

    def bumps(**tip):
        z_pm = make(sample=sample, **tip).scan(Raster(100, 100, speed_nm_per_s=50)).z_pm
        tall = z_pm - np.median(z_pm) > 70
        return ndimage.label(tall)[1], tall.sum()

    sharp, blunt, double = bumps(), bumps(radius_nm=1.5), bumps(second_weight=0.8, second_offset_nm=(3, 2))
    assert blunt[0] == pytest.approx(sharp[0], abs=1)
    assert blunt[1] > 1.4 * sharp[1]
    assert double[0] == pytest.approx(2 * sharp[0], abs=3)


def test_a_crash_leaves_debris_in_a_clean_square(areas):
    scope = make()
    scope.move_to(*next(place for place, area in zip(PLACES_NM, areas, strict=True) if area.is_clean))
    scope.crash()
    assert true_area(scope).debris_share > 0.01


@pytest.mark.parametrize("size_nm", [2, 40])
def test_spots_are_gaussians_in_narrow_and_wide_views(size_nm):
    rng = np.random.default_rng(0)
    places_nm, centers_nm = rng.uniform(0, size_nm, (2, 300, 2))
    exact = np.exp(-((places_nm[:, None] - centers_nm) ** 2).sum(-1) / (2 * 0.3**2)).sum(1)
    assert spots(Points(np.zeros(2), *places_nm.T), centers_nm, 0.3) == pytest.approx(
        exact, rel=0.02, abs=0.02
    )
