"""Corrects the model's variances by the errors that it makes on spectra that it is not shown."""

import numpy as np
from scipy.spatial import KDTree
from scipy.special import ndtri

from .components import Components
from .grid import Array, Places
from .topography import Topography

_NEIGHBORS = 8
_PRIOR_COUNT = 0.6  # the whole map's error counts as this many neighbors
_COVERAGE = 0.9


class Calibration:
    """Scales variances up where nearby spectra differ much or had large errors, and down elsewhere.

    `errors` [place, component] and their stated `variances` [group, place] are leave-one-out. The leftover
    of the components is treated as one more group, the last.
    """

    def __init__(
        self, topography: Topography, places: Places, components: Components, errors: Array, variances: Array
    ) -> None:
        self._topography, self._components = topography, components
        self._places, self._variances = places, variances
        self._spacing_px = np.sqrt(topography.grid.size / len(places))
        self._tree = KDTree(self._coordinates(places))

        leftover = components.new_leftover
        self.leftover_variance = np.mean(leftover**2, axis=0)
        squares = (errors * components.scales) ** 2
        by_group = np.array([squares[:, group].sum(axis=1) for group in components.groups])
        self._ratios = np.vstack(
            [
                by_group / (variances * components.group_variances[:, None]),
                np.sum(leftover**2, axis=1) / max(self.leftover_variance.sum(), 1e-200),
            ]
        )
        self._values = components.scores * (components.scales / np.linalg.norm(components.scales))
        activity = self._activity(*self._neighbors(places, skip=1))
        self._usual = _usual_ratios(self._ratios, activity)
        self._ratios /= self._usual @ activity

    def factors(self, places: Places, *, skip: int = 0) -> Array:
        """Return [group, place]: what to multiply the variances by. `skip=1` leaves a measured place out."""
        neighbors, weights = self._neighbors(places, skip)
        total = np.sum(self._ratios[:, neighbors] * weights, axis=2)
        local = (total + _PRIOR_COUNT) / (weights.sum(axis=1) + _PRIOR_COUNT)
        return local * (self._usual @ self._activity(neighbors, weights))

    def spectrum_variances(self, variances: Array, leftover: Array) -> Array:
        """Return [place, point] from variances [group, place] and the leftover's factor [place]."""
        return variances.T @ self._components.group_spectra() + np.outer(leftover, self.leftover_variance)

    def interval_factor(self, errors: Array) -> float:
        """Return what the standard deviations need for 90% intervals to hold 90% of the left-out values."""
        factors = self.factors(self._places, skip=1)
        variances = self.spectrum_variances(self._variances * factors[:-1], factors[-1])
        varies = variances.max(axis=0) > 1e-12 * variances.max()
        if not varies.any() or not errors.any():
            return 1.0
        sizes = np.abs(errors[:, varies]) / np.sqrt(variances[:, varies])
        return float(np.quantile(sizes, _COVERAGE) / ndtri((1 + _COVERAGE) / 2))

    def _coordinates(self, places: Places) -> Array:
        """Neighbors are close and stand out alike, since a defect's error is not the terrace's."""
        topography = self._topography
        points = topography.grid.points(places) / self._spacing_px
        return np.column_stack([points, 1.5 * np.log1p(topography.prominence[places])])

    def _neighbors(self, places: Places, skip: int) -> tuple[Places, Array]:
        """Return [place, neighbor]: the nearest measured places, and their weights."""
        ranks = list(range(1 + skip, min(_NEIGHBORS + skip, len(self._places)) + 1))
        distances, neighbors = self._tree.query(self._coordinates(places), ranks)
        return neighbors, 1 / (1 + distances**2) ** 1.5

    def _activity(self, neighbors: Places, weights: Array) -> Array:
        """Return [2, place]: ones, and how much the neighbors' spectra differ from each other."""
        values, weights = self._values[neighbors], weights / weights.sum(axis=1, keepdims=True)
        deviations = values - np.einsum("pn,pnc->pc", weights, values)[:, None]
        return np.array([np.ones(len(weights)), np.einsum("pn,pnc->p", weights, deviations**2)])


def _usual_ratios(ratios: Array, activity: Array) -> Array:
    """Fit each group's ratios as a constant plus a multiple of the activity, by their likelihood."""
    # One wild spectrum says little about the far side of the map.
    ratios = np.minimum(ratios, np.quantile(ratios, 0.95, axis=1, keepdims=True)) + 1e-3
    amounts = np.full((len(ratios), 2), 0.5)
    for _ in range(12):
        usual = amounts @ activity
        amounts *= ((ratios / usual**2) @ activity.T + 1e-9) / ((1 / usual) @ activity.T + 1e-9)
    # Calm neighbors are no proof of a calm place.
    amounts[:, 0] = np.maximum(amounts[:, 0], 0.03 * ratios.mean(axis=1))
    return amounts
