"""What the peaks of a real lattice are like, before looking. Densities are per bin of the spectrum.

The constants are round estimates from the real scans that docs/measurements/scoring.md lists as developed on.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .peaks import SMEAR, Peaks

# Spacings, and the frequencies of hum, are log-uniform over this many e-folds.
LOG_RANGE = 4.0
# The log ratio of the powers of two first orders, and of two unrelated peaks (Laplace scales).
ALIKE, _UNRELATED = 1.4, 4.0
# A diagonal of the cell has about this share of a first order's power.
HIGHER_ORDER = 0.1
# The shares of lattices that lack a first order and a diagonal, however little the noise.
LACKING = (0.03, 0.4)
# The log of the stretch of a cell, in equal shares of scans: well calibrated, usual, and under heavy drift.
_STRETCHES = np.array([0.02, 0.12, 0.55])
# The standard deviation of the log ratio of a rectangle's sides.
_ASPECT = 0.4
# The share of lattices that the operator has turned onto an axis, and the log odds for such a reading.
_ALIGNED = 0.2
ALIGNED_ODDS = 1.0
# Few operators give a period less than this many pixels.
_LEAST_PIXELS = 3.0
# A clear peak lies within this many bins of where it belongs.
_PLACE_SD = 0.2
# The share of a known lattice's peaks that a later scan does not show.
_ABSENT = 0.2


@dataclass(frozen=True)
class Cell:
    """A kind of cell and its `share` of all lattices.

    `ideal` is the ratio of its first two waves as complex numbers, or None for any rectangle.
    """

    ideal: complex | None
    share: float

    def log_density(self, first: NDArray, second: NDArray, size_nm: NDArray) -> NDArray:
        """Return the density of the second wave, given the first. Waves are complex, in cycles/nm."""
        shape, length = second / first, abs(first)
        height = abs(shape.imag)
        variance = _STRETCHES[:, None] ** 2 + (_PLACE_SD / length / size_nm.min()) ** 2
        if self.ideal is None:
            # Under heavy drift any cell could pass for a sheared rectangle, so none does.
            density = 2 * normal(shape.real / height, variance[:2]) * normal(np.log(abs(shape)), _ASPECT**2)
        else:
            # The hyperbolic distance between two shapes is the log of the stretch that joins them.
            apart = abs(shape.real + 1j * height - self.ideal) ** 2 / (2 * height * self.ideal.imag)
            density = _round_normal(np.arccosh(1 + apart) ** 2, variance)
        return np.log(self.share * density.mean(axis=0) / ((height * length) ** 2 * size_nm.prod()) + 1e-30)


HEXAGONAL, OBTUSE_HEXAGONAL = Cell(np.exp(1j * np.pi / 3), 0.55), Cell(np.exp(2j * np.pi / 3), 0.55)
SQUARE, RECTANGULAR = Cell(1j, 0.3), Cell(None, 0.15)


def log_first_peak(bases: NDArray, shape: tuple[int, ...]) -> NDArray:
    """Return the density of the first peak of each basis (n, 2, 2)."""
    radius, on_axis = np.hypot(*bases[:, 0].T), abs(bases[:, 0]).min(axis=1) < 0.5
    density = ((1 - _ALIGNED) / (np.pi * radius) + _ALIGNED * on_axis) / (radius * LOG_RANGE)
    return np.log(density / (1 + (_LEAST_PIXELS * abs(bases / shape[::-1]).max(axis=(1, 2))) ** 12))


def log_near(found: Peaks, implied_bins: NDArray) -> NDArray:
    """Return the density of an implied peak where it was found, in a scan without creep or with it."""
    steady = _PLACE_SD**2 + 1 / np.maximum(found.contrast, 2)
    variance = np.array([steady, steady + SMEAR**2 * np.sum(implied_bins**2, axis=-1)])
    miss = np.sum((found.bins - implied_bins) ** 2, axis=-1)
    return np.log(_round_normal(miss, variance).mean(axis=0) + 1e-30)


def log_expected(miss: NDArray, reach: NDArray, log_odds: NDArray) -> NDArray:
    """Return the evidence of peaks that `miss` their expected places, in a scan without drift or with it."""
    density = (normal(miss, 3 * _PLACE_SD**2).prod(axis=1) + normal(miss, reach**2 / 4).prod(axis=1)) / 2
    return np.logaddexp(np.log(_ABSENT), np.log((1 - _ABSENT) * density + 1e-30) + log_odds)


def log_alike(power: NDArray, expected: NDArray) -> NDArray:
    """Return the log odds that a peak of this power belongs where `expected` is due."""
    return np.log(_UNRELATED / ALIKE) - abs(np.log(power / expected + 1e-30)) * (1 / ALIKE - 1 / _UNRELATED)


def log_weaker(power: NDArray, expected: NDArray) -> NDArray:
    """Return the log probability that a peak has less than this power, where `expected` is due."""
    margin = np.log(power / expected) / ALIKE
    return np.where(margin < 0, margin - np.log(2), np.log1p(-np.exp(-abs(margin)) / 2))


def normal(value: NDArray, variance: NDArray | float) -> NDArray:
    return np.exp(-(value**2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)


def _round_normal(squared_distance: NDArray, variance: NDArray) -> NDArray:
    return np.exp(-squared_distance / (2 * variance)) / (2 * np.pi * variance)
