"""Weighing each pair of peaks as the basis of a lattice.

Evidence is a log Bayes factor, "a lattice put these peaks here" against "noise, hum or topography did".
Height alone earns little, since hum is often taller than atoms. What counts is coincidence: a regular cell,
peaks of like strength, and further peaks just where the first two imply them.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .cells import CellPrior, first_peak_density
from .clutter import doubt
from .peaks import PeakMap, Peaks
from .strays import Strays, are_aliased_harmonics, log_likelihood

_MAX_BASIS_PEAKS = 14


@dataclass(frozen=True)
class Candidate:
    """`basis` is (2, 2) in bins. `strength` ranks real lattices: log power, less for odd cells."""

    basis: NDArray[np.float64]
    evidence: float
    strength: float


def weigh_pairs(peak_map: PeakMap) -> list[Candidate]:
    """Every basis with evidence in its favor, the strongest first."""
    a, b = _pairs(peak_map)
    if not len(a):
        return []
    basis = np.stack([a.bins, b.bins], axis=1)
    strays, cells = Strays(peak_map, basis), CellPrior(a, b, peak_map.frame.size_nm)
    typical = np.sqrt(a.power * b.power)
    short, long = (_Implied.at(a.bins + sign * b.bins, typical, peak_map, strays) for sign in (-1, 1))
    hexagonal, right_angled = cells.hexagonal(cells.shape), cells.right_angled(cells.shape)
    # Line offsets can hide a first order on the ky axis, which leaves the other one and a diagonal.
    hidden = np.logaddexp(*(cells.right_angled(shape) for shape in cells.shapes_on_difference))
    hidden = np.where(abs(short.peaks.bins[:, 0]) < 1, hidden, -np.inf)
    cell = np.logaddexp.reduce(
        [
            hexagonal + short.first_order(0.85) + long.higher_order(0.3),
            cells.hexagonal(cells.shape + 1) + long.first_order(0.85) + short.higher_order(0.05),
            right_angled + short.higher_order(0.3) + long.higher_order(0.3),
            hidden + short.first_order(0.7),
        ]
    )
    evidence = np.log(first_peak_density(a.bins, peak_map.frame)) + strays.log_odds(a)
    mirrored = (abs(abs(a.bins) - abs(b.bins)) < 0.3).all(axis=1)
    evidence += cell + strays.log_odds(b, mirrored=mirrored) + _alike(a.power, b.power)
    third = np.maximum(short.peaks.power, long.peaks.power)
    if (hopeful := evidence > 0).any():
        middle = np.sort([a.power, b.power, third], axis=0)[1]
        evidence[hopeful] -= doubt(peak_map, basis[hopeful], middle[hopeful])
    if peak_map.frame.retrace is None:
        evidence[are_aliased_harmonics(basis, peak_map.frame.shape)] = -np.inf

    regularity = np.logaddexp.reduce([hexagonal, right_angled, hidden]) + np.log(np.sum(a.bins**2, axis=1))
    strength = np.log(typical) + 0.35 * regularity + 0.3 * np.log(np.clip(third / typical, 0.05, 1))
    # A stronger peak midway between the two makes them diagonals of a larger cell.
    strength -= 2 * (
        np.maximum(*(peak_map.power_at((a.bins + sign * b.bins) / 2) for sign in (-1, 1))) > typical
    )
    return [Candidate(basis[i], evidence[i], strength[i]) for i in np.argsort(-strength) if evidence[i] > 0]


def confirms(peak_map: PeakMap, peaks: Peaks, expected_bins: NDArray, reach: NDArray) -> float:
    """The evidence of `peaks` for a lattice that was expected within `reach` (x, y) bins of them."""
    miss = peaks.bins - expected_bins
    density = np.mean(
        [
            np.exp(-np.sum((miss / spread) ** 2, axis=1) / 2) / (2 * np.pi * spread.prod(axis=1))
            for spread in (np.full_like(reach, 0.35), reach / 2)
        ],
        axis=0,
    )
    log_odds = Strays(peak_map, peaks.bins[None, :2]).log_odds(peaks)
    each = np.sort(np.logaddexp(np.log(0.2), np.log(0.8 * density + 1e-30) + log_odds))
    # One peak is no lattice, however tall: it counts for little more than the next.
    return float(each[:-1].sum() + min(each[-1], each[-2] + 2))


def _pairs(peak_map: PeakMap) -> tuple[Peaks, Peaks]:
    """Pairs of likely first orders: the more prominent one, and the other at an acute angle to it."""
    peaks = peak_map.peaks
    peaks = peaks[
        log_likelihood(peaks.contrast) + np.log(first_peak_density(peaks.bins, peak_map.frame)) > -5
    ]
    # The most prominent and the most powerful: a fundamental may stand on a higher background.
    rank = np.minimum(np.arange(len(peaks)), np.argsort(np.argsort(-peaks.power)))
    peaks = peaks[np.sort(np.argsort(rank, kind="stable")[:_MAX_BASIS_PEAKS])]
    a, b = (peaks[index] for index in np.triu_indices(len(peaks), 1))
    shape = (b.bins / peak_map.frame.size_nm @ [1, 1j]) / (a.bins / peak_map.frame.size_nm @ [1, 1j])
    b = Peaks(b.bins * np.where(shape.real < 0, -1, 1)[:, None], b.power, b.contrast)
    plausible = (abs(np.log(abs(shape))) < 1.1) & (abs(shape.imag) > 0.25 * abs(shape))
    plausible &= abs(np.log(a.power / b.power)) < 7
    return a[plausible], b[plausible]


def _alike(power: NDArray, typical: NDArray) -> NDArray:
    """The powers of a lattice's peaks differ by e^0.4 with a round tip, or e^1.7; unrelated ones by e^4."""
    difference = abs(np.log(power / typical + 1e-30))
    round_tip, other = np.log(0.25 / 0.4) - difference / 0.4, np.log(0.75 / 1.7) - difference / 1.7
    return np.logaddexp(round_tip, other) + np.log(4) + difference / 4


@dataclass(frozen=True)
class _Implied:
    """What was found where each basis implies a peak."""

    peaks: Peaks
    log_odds: NDArray
    typical_power: NDArray

    @classmethod
    def at(cls, bins: NDArray, typical_power: NDArray, peak_map: PeakMap, strays: Strays) -> "_Implied":
        radius = np.hypot(*bins.T)
        peaks = peak_map.measure(bins, np.maximum(0.6, 0.03 * radius))
        miss = np.sum((peaks.bins - bins) ** 2, axis=1)
        steady = 0.04 + 1 / np.maximum(peaks.contrast, 2) + (0.003 * radius) ** 2
        variance = np.array([steady, steady + (0.04 * radius) ** 2])  # without creep, and with it
        density = np.mean(np.exp(-miss / (2 * variance)) / (2 * np.pi * variance), axis=0)
        return cls(peaks, strays.log_odds(peaks) + np.log(density + 1e-30), typical_power)

    def first_order(self, share: float, weaker: float = 1.0) -> NDArray:
        """The evidence, if such a peak shows in `share` of all lattices."""
        shows = self.log_odds + _alike(self.peaks.power, self.typical_power / weaker)
        return np.logaddexp(np.log(1 - share), np.log(share) + shows)

    def higher_order(self, share: float) -> NDArray:
        return self.first_order(share, weaker=10.0)
