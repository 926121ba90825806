"""The whole map from a model: its mean, blended with a model of the logarithm, and its error bars."""

from collections.abc import Iterator

import numpy as np

from .components import Components
from .grid import Array, Places, finish
from .model import Fitted, Model, learn
from .posterior import Tile

_CHUNK = 1024  # places predicted at once
_LINEAR_BELOW = 0.25  # of the spectra's rms; the logarithm is an inverse sinh, which passes through zero


def predict(start: Fitted, places: Places, values: Array, noises: Array | None) -> tuple[Array, Array]:
    """Return the mean and the standard deviation, [place, point], given `values` at `places`."""
    size = start.kernels.grid.size
    if len(places) < 3:
        # Too few to tell how much spectra vary: by as much as their size, for all that is known.
        mean = np.tile(values.mean(axis=0), (size, 1))
        mean[places] = values
        return mean, np.full_like(mean, np.sqrt(np.mean(values**2)) or 1.0)

    # Its own random numbers, so that looking at the map does not change the run.
    rng = np.random.default_rng(0)
    model = finish(learn(start, places, Components(values, noises), 3, rng))
    logarithm = _Logarithm(model, values, noises, rng)
    errors = model.left_out_errors()
    change = logarithm.errors - errors
    # Spectra that vary by factors are better mapped as logarithms. The left-out spectra say by how much.
    gain, spread = -np.sum(errors * change), np.sum(change**2)
    share = float(np.clip(gain / spread, 0, 1)) if spread else 0.0
    widening = model.calibration.interval_factor(errors + share * change)

    mean = np.empty((size, values.shape[1]))
    sd = np.empty_like(mean)
    for index, tile, pixels in _chunks(model):
        posterior = finish(tile.posterior(pixels))
        factors = model.calibration.factors(pixels) * widening**2
        variances = (posterior.variances + model.scatter_variances(pixels)) * factors[:-1]
        variances += tile.wall_variances(pixels)
        sd[pixels] = np.sqrt(model.calibration.spectrum_variances(variances, factors[-1]))
        mean[pixels] = model.spectra(posterior)
        if share > 0.05:
            mean[pixels] += share * (logarithm.spectra(index, pixels) - mean[pixels])

    mean[places] += _without_noise(model, values - mean[places])
    return mean, sd


class _Logarithm:
    """A second model, of the spectra's logarithm, that answers in their own unit."""

    def __init__(self, model: Model, values: Array, noises: Array | None, rng: np.random.Generator) -> None:
        self._unit = _LINEAR_BELOW * np.sqrt(np.mean(values**2)) or 1.0
        logarithms = np.arcsinh(values / self._unit)
        margin = 0.1 * np.ptp(logarithms, axis=0)
        self._bounds = logarithms.min(axis=0) - margin, logarithms.max(axis=0) + margin
        components = Components(logarithms, None if noises is None else noises / np.hypot(values, self._unit))
        self._model = finish(learn(model.fitted, model.places, components, 2, rng))
        self.errors = values - self._undo(logarithms - self._model.left_out_errors())

    def spectra(self, tile_index: int, pixels: Places) -> Array:
        return self._undo(self._model.spectra(finish(self._model.tiles[tile_index].posterior(pixels))))

    def _undo(self, logarithms: Array) -> Array:
        return self._unit * np.sinh(np.clip(logarithms, *self._bounds))


def _chunks(model: Model) -> Iterator[tuple[int, Tile, Places]]:
    for index, tile in enumerate(model.tiles):
        for start in range(0, len(tile.pixels), _CHUNK):
            yield index, tile, tile.pixels[start : start + _CHUNK]


def _without_noise(model: Model, surprises: Array) -> Array:
    """Return what measured spectra show beyond their prediction, less what may be noise."""
    components = model.components

    def kept(values: Array, variances: Array, noise: Array | float) -> Array:
        return values * np.maximum(1 - noise / np.maximum(variances, 1e-200), 0)

    along = surprises @ components.shapes.T
    rest = surprises - along @ components.shapes
    along = kept(along, np.mean(along**2, axis=0), 1.5 * model.correction.noise_shares * components.scales**2)
    rest = kept(rest, np.sum(rest**2, axis=1, keepdims=True), 2 * components.leftover_noise)
    return along @ components.shapes + rest
