"""Learns the kernels' weights from the spectra."""

import numpy as np
from scipy.linalg import lapack
from scipy.spatial import KDTree

from .components import Components
from .grid import Array, Grid, Places, Steps
from .kernels import Kernels, Pairs

_MOST_PLACES = 320  # more would tell little more about the weights
_PRIOR_STRENGTH = 0.025  # in degrees of freedom; keeps a term from being switched off for good


def inverse_factor(covariance: Array) -> Array:
    """Return the inverse of the lower Cholesky factor."""
    return lapack.dtrtri(np.linalg.cholesky(covariance), lower=True)[0]


class Fit:
    """Maximizes the marginal likelihood of each group of components, on at most a few hundred spectra."""

    def __init__(self, kernels: Kernels, places: Places, components: Components, chosen: Places) -> None:
        self._kernels, self._places, self._components, self._chosen = kernels, places, components, chosen
        self._pairs = Pairs(kernels, places[chosen], places[chosen])
        self._solved = np.zeros_like(components.scores[chosen])

    def improve(self, weights: Array) -> Steps[Array]:
        """Return better weights [group, term], by one step of MacKay's fixed-point rule for the evidence."""
        self._weights, weights = weights, weights.copy()
        for row, group in zip(weights, self._components.groups, strict=False):
            yield
            factor = inverse_factor(self._pairs.noisy_covariance(row))
            precision = factor.T @ factor
            self._solved[:, group] = solved = precision @ self._components.scores[self._chosen, group]
            explained = row**2 * np.maximum(self._pairs.traces(solved @ solved.T), 0)
            freedom = row * np.maximum(self._pairs.traces(precision), 0) * solved.shape[1]
            better = (explained + _PRIOR_STRENGTH * self._kernels.prior_weights) / (freedom + _PRIOR_STRENGTH)
            row[:] = np.clip(better, row / 20, row * 20)
        return weights

    def hidden_part(self) -> Array:
        """Return [place, component]: what the topography did not explain, in the data's unit."""
        components, pairs = self._components, self._pairs
        if len(self._chosen) < len(self._places):
            pairs = Pairs(self._kernels, self._places, self._places[self._chosen])
        hidden = components.scores.copy()
        for row, group in zip(self._weights, components.groups, strict=False):
            hidden[:, group] -= pairs.topographic_covariance(row) @ self._solved[:, group]
        return hidden * components.scales


def places_to_fit(grid: Grid, places: Places, rng: np.random.Generator) -> Places:
    """Return indices into `places`. Of many: the first, which cover the kinds, and close neighbors."""
    if len(places) <= _MOST_PLACES:
        return np.arange(len(places))
    points = grid.points(places)
    neighbors = KDTree(points).query(points[rng.permutation(len(places))], 3)[1]
    candidates = np.concatenate([np.arange(_MOST_PLACES // 5), neighbors.ravel()])
    return candidates[np.sort(np.unique(candidates, return_index=True)[1])[:_MOST_PLACES]]
