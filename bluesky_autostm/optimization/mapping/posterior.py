"""Exact Gaussian processes on the components, one for each tile of a large map."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .components import Components
from .domains import MOST_DOMAINS
from .fitting import inverse_factor
from .grid import Array, Grid, Places, Steps
from .kernels import Kernels, Pairs

_MOST_PLACES = 440  # whose spectra one tile is fitted to
_MOST_INSIDE = 220
_FIRST_PLACES = 80  # every tile is fitted to these, since they cover the kinds of defect
_WALL_SHARPNESS = np.array([1.0, 0.6, 0.3])  # how much of a wall's contrast its misplacement costs, by width


@dataclass(frozen=True, kw_only=True)
class Posterior:
    """About some places, in the units of the scores."""

    scores: Array  # [place, component]
    variances: Array  # [group, place], without the scatter
    whitened: list[Array]  # for each group, [measured, place]: the covariance that the spectra have removed


class Tile:
    """The posterior over `pixels`, given the spectra with these `indices`. Call `solve` first."""

    def __init__(
        self, kernels: Kernels, weights: Array, components: Components, pixels: Places, indices: Places
    ) -> None:
        self._kernels, self._weights, self._components = kernels, weights, components
        self.pixels, self._indices = pixels, indices
        self._factors: list[Array] = []
        self._solved = np.empty((len(indices), len(components.scales)))
        self._contrasts = np.empty((MOST_DOMAINS, len(components.scales)))

    def solve(self, places: Places, errors: Array, variances: Array) -> Steps[None]:
        """Condition on the spectra, and fill in the tile's own part of the last two arguments.

        They are each spectrum's `errors` [place, component] when it is predicted from the others, and their
        stated `variances` [group, place].
        """
        kernels, scores = self._kernels, self._components.scores[self._indices]
        self._places = places[self._indices]
        is_own = np.isin(self._places, self.pixels)
        pairs, own = Pairs(kernels, self._places, self._places), self._indices[is_own]
        for index, group in enumerate(self._components.groups):
            yield
            factor = inverse_factor(pairs.noisy_covariance(self._weights[index]))
            self._factors.append(factor.astype(np.float32))
            self._solved[:, group] = solved = factor.T @ (factor @ scores[:, group])
            variances[index, own] = 1 / np.sum(factor[:, is_own] ** 2, axis=0)
            errors[own, group] = solved[is_own] * variances[index, own, None]

            amounts = (pairs.first_patterns * kernels.pattern_weights(self._weights[index])).T @ solved
            by_width = amounts[kernels.domain_patterns].reshape(len(_WALL_SHARPNESS), MOST_DOMAINS, -1)
            self._contrasts[:, group] = np.tensordot(_WALL_SHARPNESS, by_width, 1)

    def posterior(self, pixels: Places) -> Steps[Posterior]:
        pairs = Pairs(self._kernels, self._places, pixels)
        scores = np.empty((len(pixels), self._solved.shape[1]))
        variances = []
        whitened: list[Array] = []
        for row, group, factor in zip(self._weights, self._components.groups, self._factors, strict=False):
            yield
            covariance = pairs.covariance(row)
            scores[:, group] = covariance.T @ self._solved[:, group]
            whitened.append(removed := factor @ covariance)
            variances.append(self._kernels.variance(row, pixels) - np.einsum("ij,ij->j", removed, removed))
        return Posterior(scores=scores, variances=np.maximum(variances, 1e-6), whitened=whitened)

    def wall_variances(self, pixels: Places) -> Array:
        """Return [group, place]: the variance from not knowing the domain that a place is in."""
        chances = self._kernels.domains.chances[pixels]
        variances = np.maximum(chances @ self._contrasts**2 - (chances @ self._contrasts) ** 2, 0)
        return np.array([variances[:, group].mean(axis=1) for group in self._components.groups])


def tilings(grid: Grid, places: Places) -> Iterator[tuple[Places, Places]]:
    """Yield each tile's pixels and the spectra to fit it to: its own, those around it, and the first."""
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
