"""The model of a map, learned from the spectra so far."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .calibration import Calibration
from .components import Components
from .correction import Correction
from .domains import find_domains
from .fitting import Fit, places_to_fit
from .grid import Array, Places, Steps
from .kernels import Kernels
from .posterior import Posterior, Tile, tilings

_MOST_GROUPS = 6
_OPTIMISM = 8  # about how many spectra the fit of the weights uses up
_PROMINENT = 2.5  # places that stand out more than this are left out when domains are sought


class Fitted(NamedTuple):
    """What one fit hands to the next."""

    kernels: Kernels
    weights: Array  # [group, term]

    @classmethod
    def prior(cls, kernels: Kernels) -> "Fitted":
        return cls(kernels, np.tile(kernels.prior_weights, (_MOST_GROUPS, 1)))


@dataclass(frozen=True, kw_only=True)
class Model:
    kernels: Kernels
    weights: Array  # [group, term]
    places: Places
    components: Components
    tiles: list[Tile]
    errors: Array  # [place, component]: of each spectrum's prediction from the others
    correction: Correction
    calibration: Calibration

    @property
    def fitted(self) -> Fitted:
        return Fitted(self.kernels, self.weights)

    def scatter_variances(self, places: Places) -> Array:
        """Return [group, place]."""
        return self.kernels.scatter_variance(self.weights[: len(self.components.groups)], places)

    def spectra(self, posterior: Posterior) -> Array:
        """Return the predicted spectra, [place, point]."""
        scores = posterior.scores + self.correction(posterior.scores, posterior.variances)
        return self.components.mean + (scores * self.components.scales) @ self.components.shapes

    def left_out_errors(self) -> Array:
        """Return [place, point]: each measured spectrum, less its prediction from the others."""
        components = self.components
        return (self.errors * components.scales) @ components.shapes + components.new_leftover


def learn(
    start: Fitted, places: Places, components: Components, rounds: int, rng: np.random.Generator
) -> Steps[Model]:
    """Fit a model to the spectra at `places`. `rounds` sets how long the weights are improved."""
    kernels, weights = start
    chosen = places_to_fit(kernels.grid, places, rng)
    yield

    fit = Fit(kernels, places, components, chosen)
    for _ in range(rounds):
        weights = yield from fit.improve(weights)
    yield
    plain = kernels.topography.prominence[places] < _PROMINENT
    if plain.any():
        domains = yield from find_domains(kernels.grid, places[plain], fit.hidden_part()[plain])
        if max(domains.count, kernels.domains.count) > 1:
            yield
            kernels = kernels.with_domains(domains)
            fit = Fit(kernels, places, components, chosen)
    for _ in range(rounds):
        weights = yield from fit.improve(weights)

    tiles = []
    errors, variances = np.empty_like(components.scores), np.empty((len(components.groups), len(places)))
    for pixels, indices in tilings(kernels.grid, places):
        yield
        tiles.append(tile := Tile(kernels, weights, components, pixels, indices))
        yield from tile.solve(places, errors, variances)
    yield
    correction = Correction(components, errors, variances)
    # The weights were fitted to every spectrum, so leaving one out flatters the model.
    errors = correction.errors * (1 + _OPTIMISM / len(places))
    return Model(
        kernels=kernels,
        weights=weights,
        places=places,
        components=components,
        tiles=tiles,
        errors=errors,
        correction=correction,
        calibration=Calibration(kernels.topography, places, components, errors, variances),
    )
