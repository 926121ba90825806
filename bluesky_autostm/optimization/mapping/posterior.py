"""Exact Gaussian processes on the components, one for each tile of a large map."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .components import Components
from .domains import MOST_DOMAINS
from .fitting import inverse_factor
from .grid import Array, Grid, Places
from .kernels import Kernels, Pairs

_MOST_PLACES = 440  # that one tile listens to
_MOST_INSIDE = 220
_FIRST_PLACES = 80  # every tile hears these, which cover the kinds of defect
_WALL_SHARPNESS = np.array([1.0, 0.6, 0.3])  # how much of a wall's contrast its misplacement costs, by width


@dataclass(frozen=True, kw_only=True)
class Beliefs:
    """About some places, in the units of the scores."""

    scores: Array  # [place, component]
    variances: Array  # [group, place], without the scatter
    whitened: list[Array]  # for each group, [measured, place]: the covariance that the spectra have removed


class Tile:
    """The posterior over `pixels`, given the spectra with the indices `heard`."""

    def __init__(
        self,
        kernels: Kernels,
        weights: Array,
        components: Components,
        places: Places,
        pixels: Places,
        heard: Places,
    ) -> None:
        self._kernels, self._weights, self._groups = kernels, weights, components.groups
        self.pixels, self._places = pixels, places[heard]
        is_own = np.isin(self._places, pixels)
        self.own = heard[is_own]

        pairs = Pairs(kernels, self._places, self._places)
        self._factors = []
        self._solved = solved = np.empty((len(heard), len(components.scales)))
        precisions = np.empty_like(solved)
        contrasts = np.empty((MOST_DOMAINS, len(components.scales)))
        for row, group in zip(weights, self._groups, strict=False):
            factor = inverse_factor(pairs.noisy_covariance(row))
            self._factors.append(factor.astype(np.float32))
            solved[:, group] = factor.T @ (factor @ components.scores[heard, group])
            precisions[:, group] = np.sum(factor**2, axis=0)[:, None]
            amounts = (pairs.first_patterns * kernels.pattern_weights(row)).T @ solved[:, group]
            by_width = amounts[kernels.domain_patterns].reshape(len(_WALL_SHARPNESS), MOST_DOMAINS, -1)
            contrasts[:, group] = np.tensordot(_WALL_SHARPNESS, by_width, 1)
        self._contrasts = contrasts
        # What each spectrum would have been predicted to be without it, in closed form.
        self.left_out_errors = (solved / precisions)[is_own]
        self.left_out_variances = 1 / precisions[is_own][:, [group.start for group in self._groups]].T

    def beliefs(self, pixels: Places) -> Beliefs:
        pairs = Pairs(self._kernels, self._places, pixels)
        scores = np.empty((len(pixels), self._solved.shape[1]))
        variances, whitened = [], []
        for row, group, factor in zip(self._weights, self._groups, self._factors, strict=False):
            covariance = pairs.covariance(row)
            scores[:, group] = covariance.T @ self._solved[:, group]
            whitened.append(removed := factor @ covariance)
            variances.append(self._kernels.variance(row, pixels) - np.einsum("ij,ij->j", removed, removed))
        return Beliefs(scores=scores, variances=np.maximum(variances, 1e-6), whitened=whitened)

    def wall_variances(self, pixels: Places) -> Array:
        """Return [group, place]: the variance from not knowing the domain that a place is in."""
        chances = self._kernels.domains.chances[pixels]
        variances = np.maximum(chances @ self._contrasts**2 - (chances @ self._contrasts) ** 2, 0)
        return np.array([variances[:, group].mean(axis=1) for group in self._groups])


def tilings(grid: Grid, places: Places) -> Iterator[tuple[Places, Places]]:
    """Yield each tile's pixels and the spectra that it hears: its own, those around it, and the first."""
    pixels = np.arange(grid.size).reshape(grid.shape)
    if len(places) <= _MOST_PLACES:
        yield pixels.ravel(), np.arange(len(places))
        return
    points, blocks = grid.points(places), [pixels]
    while blocks:
        block = blocks.pop()
        corner, opposite = grid.points(block.flat[[0, -1]])
        outside_px = np.hypot(*np.maximum(np.maximum(corner - points, points - opposite), 0).T)
        if np.sum(outside_px == 0) > _MOST_INSIDE:
            blocks += np.array_split(block, 2, axis=int(np.argmax(block.shape)))
        else:
            outside_px[:_FIRST_PLACES] = 0
            yield block.ravel(), np.sort(np.argsort(outside_px, kind="stable")[:_MOST_PLACES])
