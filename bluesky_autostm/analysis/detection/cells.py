"""Where a lattice's peaks are likely to lie, before looking: densities per bin of the spectrum."""

import numpy as np
from numpy.typing import NDArray

from ..prepared import PreparedScan
from .peaks import Peaks

# Spacings, and frequencies of hum, are taken to be log-uniform over this many e-folds.
LOG_RANGE = 4.0
# The stretch of a cell, as (share of scans, log of the ratio of its axes): from exact to extreme drift.
_SHARES, _STRETCHES = np.array([(0.1, 0.01), (0.35, 0.04), (0.35, 0.18), (0.2, 0.55)]).T[:, :, None]
# A third of graphene's, the finest there are: stated sizes can be off by that much, but seldom more.
_FINEST_ROWS_NM = 0.07
_HEXAGONAL, _SQUARE, _RECTANGULAR = 0.55, 0.3, 0.15


def first_peak_density(bins: NDArray, frame: PreparedScan) -> NDArray:
    """Operators like to turn a lattice onto the axes, and seldom give it under three pixels a period."""
    radius = np.hypot(*bins.T)
    on_axis = abs(bins).min(axis=1) < 0.5
    undersampled = (abs(bins) / frame.shape[::-1]).max(axis=1) / 0.3
    too_fine = np.hypot(*(bins / frame.size_nm).T) * _FINEST_ROWS_NM > 1
    unlikely = 1 + undersampled**8 + 30 * too_fine
    return (0.8 / (np.pi * radius) + 0.2 * on_axis) / (radius * LOG_RANGE) / unlikely


class CellPrior:
    """Log densities of the second peak `b`, given the first. A cell's shape is b / a as a complex number."""

    def __init__(self, a: Peaks, b: Peaks, size_nm: NDArray) -> None:
        first, second = (one.bins / size_nm @ [1, 1j] for one in (a, b))
        self.shape = _folded(second / first)
        self.shapes_on_difference = [_folded((first - second) / side) for side in (first, second)]
        self._area_bins = abs(first) ** 2 * np.prod(size_nm)
        self._variance = _STRETCHES**2 + (0.01 + 0.5 / b.contrast) / (abs(first) * size_nm.min()) ** 2

    def hexagonal(self, shape: NDArray) -> NDArray:
        return np.log(_HEXAGONAL * self._near(np.exp(1j * np.pi / 3), shape) + 1e-30)

    def right_angled(self, shape: NDArray) -> NDArray:
        shear = np.exp(-((shape.real / shape.imag) ** 2) / (2 * self._variance)) / np.sqrt(
            2 * np.pi * self._variance
        )
        # The ratio of a rectangle's sides is log-uniform over 1.8 e-folds.
        rectangular = np.sum(_SHARES * shear, axis=0) / (1.8 * shape.imag**2 * self._area_bins)
        return np.log(_SQUARE * self._near(1j, shape) + _RECTANGULAR * rectangular + 1e-30)

    def _near(self, ideal: complex, shape: NDArray) -> NDArray:
        # The hyperbolic distance between two shapes is the log of the stretch that joins them.
        stretch = np.arccosh(1 + abs(shape - ideal) ** 2 / (2 * shape.imag * ideal.imag))
        density = np.exp(-(stretch**2) / (2 * self._variance)) / (2 * np.pi * self._variance)
        return np.sum(_SHARES * density, axis=0) / (shape.imag**2 * self._area_bins)


def _folded(shape: NDArray) -> NDArray:
    return abs(shape.real) + 1j * abs(shape.imag)
