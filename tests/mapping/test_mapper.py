"""`SpectrumMapper` on small surfaces with a known truth. The statistics are in benchmarks/mapping.py."""

import numpy as np
import pytest
from scipy.interpolate import RBFInterpolator

from bluesky_autostm.optimization import SpectrumMapper
from bluesky_autostm.optimization.mapping import posterior
from harness.spectral_surfaces import Surface, real_grid, surface


def small(family, seed=0, **options):
    return surface(family, seed, **{"side": 32, "points": 32} | options)


def mapped(grid, count, **options):
    mapper = SpectrumMapper(grid.z_pm, seed=0, **options)
    grid.measure(mapper, count)
    return mapper


def until_done(grid, most, **options):
    mapper = SpectrumMapper(grid.z_pm, seed=0, **options)
    for _ in range(most):
        grid.measure(mapper, 1)
        if mapper.done:
            return mapper
    pytest.fail(f"not done after {most} spectra: {mapper.progress}")


def error_of_splines(grid, step):
    """Of a regular grid of places, with an interpolation on position."""
    places = np.indices(grid.z_pm.shape).transpose(1, 2, 0)
    chosen = np.s_[step // 2 :: step, step // 2 :: step]
    values = grid.measured[chosen].reshape(-1, grid.measured.shape[-1])
    splines = RBFInterpolator(places[chosen].reshape(-1, 2), values)
    return grid.error(splines(places.reshape(-1, 2)).reshape(grid.truth.shape))


@pytest.mark.parametrize("family", ["defects", "domains", "waves"])
def test_six_percent_beat_an_interpolation_of_eleven_with_true_error_bars(family):
    grid = small(family)
    prediction = mapped(grid, 60).predict()
    assert prediction.measured.sum() == 60
    assert grid.error(prediction.mean) < error_of_splines(grid, 3)
    assert 0.85 < grid.coverage(prediction) < 0.95


def test_a_topography_that_tells_nothing_does_no_harm():
    grid = small("blind")
    assert grid.error(mapped(grid, 64).predict().mean) < error_of_splines(grid, 4)


def test_it_stops_at_the_requested_error_and_has_seen_the_rare_defect():
    grid = small("rare", side=40)
    mapper = until_done(grid, 120, target_error=0.2)
    mean = mapper.predict().mean
    assert mapper.progress.outcome == "reached"
    assert grid.error(mean) < 0.2
    pit = np.unravel_index(np.argmin(grid.z_pm - np.median(grid.z_pm, axis=0)), grid.z_pm.shape)
    assert np.abs(mean[pit] - grid.truth[pit]).max() < 0.2 * np.ptp(grid.truth[pit])


@pytest.mark.parametrize("noise", [0.0, 0.1])
def test_a_uniform_surface_is_called_so_early(noise):
    mapper = until_done(small("uniform", noise=noise), 60)
    assert mapper.progress.outcome == "uniform"
    assert np.median(mapper.predict().sd) == pytest.approx(noise, abs=0.01)


def test_a_quantity_is_mapped_although_some_spectra_lack_it():
    grid = small("puddles")
    truth = grid.truth[..., 20]
    mapper = mapped(grid, 50, quantity=lambda spectrum: spectrum[20] if spectrum[0] < 1.53 else None)
    assert np.std(mapper.predict_quantity().mean - truth) < 0.4 * truth.std()
    assert mapper.predict().mean.shape == grid.truth.shape


def test_a_maximum_is_found():
    grid = small("blind", noise=0.003)
    mapper = until_done(grid, 120, quantity=lambda spectrum: spectrum[8:14].sum(), goal="maximum")
    truth = grid.truth[..., 8:14].sum(axis=-1)
    assert truth[mapper.best[0]] > truth.max() - 0.25 * truth.std()


def test_travel_is_shorter_when_it_costs():
    grid, lengths_px = small("puddles"), []
    for cost in (0, 0.02):
        mapper, places = SpectrumMapper(grid.z_pm, travel_cost=cost), []
        for _ in range(40):
            places.append(mapper.suggest())
            grid.measure(mapper, 1)
        lengths_px.append(np.hypot(*np.diff(places, axis=0).T).sum())
    assert lengths_px[1] < 0.8 * lengths_px[0]


def test_units_tilt_and_looking_at_the_map_change_nothing():
    grid = small("defects")
    first = mapped(grid, 12)
    other = Surface(1e-12 * (grid.z_pm + 3 * np.arange(32)) + 1e-7, 1e-15 * grid.truth, 1e-15 * grid.measured)
    second = mapped(other, 6)
    second.predict()
    other.measure(second, 6)
    assert np.array_equal(first.predict().measured, second.predict().measured)
    np.testing.assert_allclose(1e15 * second.predict().mean, first.predict().mean, atol=0.1)


def test_tiles_predict_as_well_as_one_process(monkeypatch):
    grid = small("blind")
    mapper = SpectrumMapper(grid.z_pm, quantity=lambda _: None)  # so that it plans nothing
    for place in np.ndindex(11, 11):
        mapper.ingest(3 * np.array(place), grid.measured[3 * place[0], 3 * place[1]])
    whole = grid.error(mapper.predict().mean)
    for name, value in {"_MOST_PLACES": 80, "_MOST_INSIDE": 40, "_FIRST_PLACES": 5}.items():
        monkeypatch.setattr(posterior, name, value)
    assert grid.error(mapper.predict().mean) == pytest.approx(whole, rel=0.15)


@pytest.mark.parametrize("shape", [(1, 2), (1, 17), (4, 4)])
def test_a_flat_little_grid_is_measured_once_everywhere_and_then_again(shape):
    values = np.random.default_rng(0).normal(size=(*shape, 3))
    grid = Surface(np.zeros(shape), values, values)
    mapper = mapped(grid, grid.z_pm.size)
    assert mapper.progress.outcome == "complete"
    grid.measure(mapper, 2)
    np.testing.assert_allclose(mapper.predict().mean, values, atol=1e-6)


def test_pending_and_skipped_places_are_not_suggested():
    mapper = SpectrumMapper(small("defects").z_pm)
    first = mapper.suggest()
    assert mapper.suggest() == first
    second = mapper.suggest(pending=[first])
    mapper.skip(first)
    assert mapper.suggest() == second != first


@pytest.mark.parametrize(
    ("z_pm", "options", "words"),
    [
        (np.zeros(9), {}, "row, column"),
        (np.full((4, 4), np.nan), {}, "NaN"),
        (np.ma.masked_all((4, 4)), {}, "NaN"),
        (np.zeros((600, 600)), {}, "512 x 512"),
        ("scan.sxm", {}, "real numbers"),
        (np.eye(4), {"target_error": 25}, "such as 0.25"),
        (np.eye(4), {"goal": "maximum"}, "needs a quantity"),
        (np.eye(4), {"travel_cost": -1}, "travel time"),
    ],
)
def test_a_bad_topography_or_option_is_refused(z_pm, options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        SpectrumMapper(z_pm, **options)


@pytest.mark.parametrize(
    ("place", "spectrum", "words"),
    [
        ((-1, 0), [1, 2], "outside the grid"),
        ((0.5, 1), [1, 2], "whole numbers"),
        ((1, 1), [1, 2, 3], "earlier ones have 2"),
        ((1, 1), [1, np.inf], "NaN or infinite"),
        ((1, 1), [[1, 2]], "one row"),
        ((1, 1), [1j, 2], "real numbers"),
    ],
)
def test_a_bad_spectrum_is_refused_and_changes_nothing(place, spectrum, words):
    mapper = SpectrumMapper(np.eye(4))
    mapper.ingest((0, 0), [1, 2])
    with pytest.raises((ValueError, TypeError), match=words):
        mapper.ingest(place, spectrum)
    assert mapper.predict().measured.sum() == 1


def test_eight_percent_of_the_real_gapped_grid(scans):
    grid = real_grid("grid-gapped-30")
    prediction = mapped(grid, 72).predict()
    assert grid.error(prediction.mean) < 0.5  # a GP on position gives 0.6
    assert 0.83 < grid.coverage(prediction) < 0.97
