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
    """Scales variances up where the nearby errors were large, and down where they were small.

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
        # One wild spectrum says little about the far side of the map.
        tamed = np.minimum(self._ratios, np.quantile(self._ratios, 0.9, axis=1, keepdims=True))
        self._usual = tamed.mean(axis=1, keepdims=True) + 1e-3

    def factors(self, places: Places, *, skip: int = 0) -> Array:
        """Return [group, place]: what to multiply the variances by. `skip=1` leaves a measured place out."""
        count = min(_NEIGHBORS + skip, len(self._places))
        distances, neighbors = self._tree.query(self._coordinates(places), list(range(1 + skip, count + 1)))
        weights = 1 / (1 + distances**2) ** 1.5
        total = np.sum(self._ratios[:, neighbors] * weights, axis=2)
        return (total + _PRIOR_COUNT * self._usual) / (weights.sum(axis=1) + _PRIOR_COUNT)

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
