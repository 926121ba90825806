"""The model of a map, learned from the spectra so far."""

from dataclasses import dataclass

import numpy as np

from .calibration import Calibration
from .components import Components
from .domains import find_domains
from .fitting import Fit, places_to_fit
from .grid import Array, Places, Steps
from .kernels import Kernels
from .posterior import Tile, tilings

_MOST_GROUPS = 6
_CHUNK = 2048  # places predicted at once
_PROMINENT = 2.5  # a place that stands out more than this is no witness to its domain


@dataclass(frozen=True, kw_only=True)
class Model:
    kernels: Kernels
    weights: Array  # [group, term]
    places: Places
    components: Components
    tiles: list[Tile]
    calibration: Calibration

    def scatter_variances(self, places: Places) -> Array:
        """Return [group, place]."""
        return self.kernels.scatter_variance(self.weights[: len(self.components.groups)], places)

    def predict(self) -> tuple[Array, Array]:
        """Return the mean and the standard deviation, [place, point]."""
        components, calibration = self.components, self.calibration
        mean = np.empty((self.kernels.grid.size, len(components.mean)))
        sd, widening = np.empty_like(mean), calibration.interval_factor()
        for tile in self.tiles:
            for pixels in np.array_split(tile.pixels, -(-len(tile.pixels) // _CHUNK)):
                beliefs, factors = tile.beliefs(pixels), calibration.factors(pixels)
                variances = (beliefs.variances + self.scatter_variances(pixels)) * factors[:-1] * widening**2
                variances += tile.wall_variances(pixels)
                mean[pixels] = components.mean + (beliefs.scores * components.scales) @ components.shapes
                sd[pixels] = np.sqrt(calibration.spectrum_variances(variances, factors[-1] * widening**2))

        # A measured place keeps whatever it shows beyond the prediction, unless that may be white noise.
        noise = components.white_variance
        surprise = (
            components.scores * components.scales
            - (mean[self.places] - components.mean) @ components.shapes.T
        )
        surprise_variance = np.maximum(np.mean(surprise**2, axis=0), 1e-200)
        mean[self.places] += (surprise * np.maximum(1 - noise / surprise_variance, 0)) @ components.shapes
        leftover_variance = np.maximum(np.mean(components.leftover**2, axis=1, keepdims=True), 1e-200)
        mean[self.places] += components.leftover * np.maximum(1 - noise / leftover_variance, 0)
        sd[self.places] = np.minimum(sd[self.places], np.sqrt(noise) if noise else np.inf)
        return mean, sd


def learn(
    kernels: Kernels,
    places: Places,
    values: Array,
    *,
    earlier: Model | None,
    rounds: int,
    rng: np.random.Generator,
) -> Steps[Model]:
    """Fit a model to `values` [place, point], starting from an earlier one."""
    components = Components(values)
    chosen = places_to_fit(kernels.grid, places, rng)
    weights = np.tile(kernels.prior_weights, (_MOST_GROUPS, 1))
    if earlier:
        kernels, weights = earlier.kernels, earlier.weights
    yield

    fit = Fit(kernels, places, components, chosen)
    for _ in range(rounds):
        weights = fit.improve(weights)
        yield
    plain = kernels.topography.prominence[places] < _PROMINENT
    if plain.any():
        domains = find_domains(kernels.grid, places[plain], fit.hidden_part()[plain])
        if max(domains.count, kernels.domains.count) > 1:
            yield
            kernels = kernels.with_domains(domains)
            fit = Fit(kernels, places, components, chosen)
    for _ in range(rounds):
        yield
        weights = fit.improve(weights)

    tiles = []
    errors, variances = np.empty_like(components.scores), np.empty((len(components.groups), len(places)))
    for pixels, heard in tilings(kernels.grid, places):
        yield
        tiles.append(tile := Tile(kernels, weights, components, places, pixels, heard))
        errors[tile.own], variances[:, tile.own] = tile.left_out_errors, tile.left_out_variances
    calibration = Calibration(kernels.topography, places, components, errors, variances)
    return Model(
        kernels=kernels,
        weights=weights,
        places=places,
        components=components,
        tiles=tiles,
        calibration=calibration,
    )
