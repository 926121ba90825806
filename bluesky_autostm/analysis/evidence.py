"""Weighing each pair of peaks as the basis of a lattice.

Evidence is a log Bayes factor, "a lattice put these peaks here" against "noise, hum or topography did".
Height alone earns little, since hum is often taller than atoms. What counts is coincidence: a regular cell,
peaks of like strength, and further peaks just where the first two imply them.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .peaks import PeakMap, Peaks

# Contrast from which a peak is worth explaining: noise gives about one such in a 256 x 256 frame.
CLEAR = 10.0
_MAX_BASIS_PEAKS = 16
# Spacings, and frequencies of hum, are taken to be log-uniform over this many e-folds.
_LOG_RANGE = 4.0
# The distortion of a cell, as (share of scans, log of the ratio of its axes): calibrated, drifting, extreme.
_DISTORTIONS = np.array([(0.45, 0.04), (0.35, 0.18), (0.2, 0.55)])
_HEXAGONAL, _SQUARE, _RECTANGULAR = 0.6, 0.3, 0.1


@dataclass(frozen=True)
class Candidate:
    """`basis` is (2, 2) in bins. `strength` ranks lattices that are all real: log power, less for odd cells."""

    basis: NDArray[np.float64]
    evidence: float
    strength: float


def weigh_pairs(peak_map: PeakMap) -> list[Candidate]:
    """Every basis with evidence in its favor, the strongest first."""
    peaks = _likely_first_orders(peak_map)
    first, second = np.triu_indices(len(peaks), 1)
    a, b = peaks[first], peaks[second]
    wave_a, wave_b = (one.bins / peak_map.frame.size_nm @ [1, 1j] for one in (a, b))
    ratio = wave_b / wave_a
    plausible = (abs(np.log(abs(ratio))) < 1.1) & (abs(ratio.imag) > 0.25 * abs(ratio))
    plausible &= abs(np.log(a.power / b.power)) < 7
    a, b, ratio = a[plausible], b[plausible], ratio[plausible]
    if not len(a):
        return []
    # With b turned to make an acute angle with a, a - b is the shorter diagonal.
    b = Peaks(b.bins * np.where(ratio.real < 0, -1, 1)[:, None], b.power, b.contrast)
    ratio = abs(ratio.real) + 1j * abs(ratio.imag)
    basis = np.stack([a.bins, b.bins], axis=1)

    odds = _Odds(peak_map, basis)
    hexagonal, right_angled = _cell_density(ratio, a, b, peak_map.frame.size_nm)
    short, long = odds.implied(a.bins - b.bins), odds.implied(a.bins + b.bins)
    typical = np.sqrt(a.power * b.power)
    cell = np.logaddexp.reduce(
        [
            hexagonal(ratio)
            + short.evidence(typical, share=0.85)
            + long.evidence(typical, share=0.3, weak=True),
            hexagonal(ratio + 1)
            + long.evidence(typical, share=0.85)
            + short.evidence(typical, share=0.05, weak=True),
            right_angled
            + short.evidence(typical, share=0.4, weak=True)
            + long.evidence(typical, share=0.4, weak=True),
        ]
    )
    evidence = odds.of(a) + np.log(_first_peak_density(a.bins)) + odds.of(b) + _alike(a.power, b.power) + cell
    evidence = np.where(odds.are_aliased_harmonics(), -np.inf, evidence)
    regular = np.logaddexp(hexagonal(ratio), right_angled) + np.log(np.sum(a.bins**2, axis=1))
    third = np.clip(np.maximum(short.peaks.power, long.peaks.power) / typical, 0.05, 1)
    strength = np.log(typical) + 0.35 * regular + 0.3 * np.log(third)
    return [Candidate(basis[i], evidence[i], strength[i]) for i in np.argsort(-strength) if evidence[i] > 0]


def _likely_first_orders(peak_map: PeakMap) -> Peaks:
    """The most prominent peaks, and the most powerful: a fundamental may stand on a higher background."""
    peaks = peak_map.peaks
    peaks = peaks[_log_likelihood(peaks.contrast) + np.log(_first_peak_density(peaks.bins)) > -5]
    rank = np.minimum(np.arange(len(peaks)), np.argsort(np.argsort(-peaks.power)))
    peaks = peaks[np.argsort(rank, kind="stable")[:_MAX_BASIS_PEAKS]]
    return peaks[np.argsort(-peaks.contrast)]


def _log_likelihood(contrast: NDArray) -> NDArray:
    """Of a true peak, log-uniform in contrast, against a maximum of noise in that bin.

    On white noise, maxima above a contrast c come at exp(-2.2 - 0.78 c) a bin.
    """
    return 0.65 + 0.78 * contrast - np.log(np.maximum(contrast, 2.0))


def _first_peak_density(bins: NDArray) -> NDArray:
    """Per bin. Operators like to turn a lattice onto the axes."""
    radius = np.hypot(*bins.T)
    return (0.8 / (np.pi * radius) + 0.1 * (abs(bins).min(axis=1) < 0.5)) / (radius * _LOG_RANGE)


def _alike(power: NDArray, typical: NDArray) -> NDArray:
    """The powers of a lattice's peaks differ by e^1.5 or so, those of unrelated peaks by e^4."""
    return np.log(4 / 1.5) - abs(np.log(power / typical + 1e-30)) * (1 / 1.5 - 1 / 4)


def _cell_density(ratio, a, b, size_nm):
    """Log density per bin of the second peak, given the first, for a hexagonal and a right-angled cell."""
    wave_squared = np.sum((a.bins / size_nm) ** 2, axis=1)
    area = wave_squared * np.prod(size_nm)
    error = np.sqrt((0.01 + 0.5 / b.contrast) / (wave_squared * size_nm.min() ** 2))
    share, spread = _DISTORTIONS.T[:, :, None]
    variance = spread**2 + error**2

    def density(distance: NDArray) -> NDArray:
        return np.sum(share * np.exp(-(distance**2) / (2 * variance)) / (2 * np.pi * variance), axis=0)

    def near(ideal: complex, shape: NDArray) -> NDArray:
        # The hyperbolic distance between two cell shapes is the log of the stretch that joins them.
        stretch = np.arccosh(1 + abs(shape - ideal) ** 2 / (2 * shape.imag * ideal.imag))
        return density(stretch) / (shape.imag**2 * area)

    def hexagonal(shape):
        return np.log(_HEXAGONAL * near(np.exp(1j * np.pi / 3), shape) + 1e-30)

    shear = np.sum(
        share * np.exp(-((ratio.real / ratio.imag) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance),
        axis=0,
    )
    rectangular = shear / (1.8 * ratio.imag**2 * area)
    return hexagonal, np.log(_SQUARE * near(1j, ratio) + _RECTANGULAR * rectangular + 1e-30)


@dataclass(frozen=True)
class _Implied:
    """What was found where each basis implies a peak."""

    peaks: Peaks
    log_odds: NDArray

    def evidence(self, typical: NDArray, *, share: float, weak: bool = False) -> NDArray:
        """If such a peak shows in `share` of lattices, as a first order or as a `weak` higher one."""
        expected = typical / 10 if weak else typical
        return np.logaddexp(
            np.log(1 - share), np.log(share) + self.log_odds + _alike(self.peaks.power, expected)
        )


class _Odds:
    """How rare each basis's peaks would be without its lattice, given the stray peaks in this very image."""

    def __init__(self, peak_map: PeakMap, basis: NDArray) -> None:
        self.peak_map, self.basis = peak_map, basis
        clear = peak_map.peaks[peak_map.peaks.contrast > CLEAR][:40]
        self.stray_contrast = np.where(on_lattice(clear.bins, basis), 0, clear.contrast)

    def of(self, peaks: Peaks) -> NDArray:
        """Minus the log of the density per bin of peaks like these."""
        rows = self.peak_map.frame.shape[0]
        kx, ky = abs(peaks.bins.T)
        radius = np.maximum(np.hypot(kx, ky), 1)
        rivals = np.sum(self.stray_contrast > peaks.contrast[:, None] / 2, axis=1)
        # Steps and adsorbates make modest peaks in many an image, and tall ones in few.
        rarity = np.clip(CLEAR / np.maximum(peaks.contrast, 1), 0.03, 1)
        topography = (rivals + rarity) / (np.pi * radius**2)
        # Hum lands at any ky. The retrace removes it, unless it keeps step with the lines and lands on an axis.
        hum = (rivals + 1) / (rows * np.maximum(kx, 2)) * np.where(self.peak_map.clear_of_hum(peaks), 0.01, 1)
        in_step = (0.1 * (ky < 0.5) + 0.1 * rarity * (kx < 0.7)) / radius
        strays = (topography + hum + in_step) / _LOG_RANGE
        return -np.logaddexp(-_log_likelihood(peaks.contrast), np.log(strays))

    def implied(self, bins: NDArray) -> _Implied:
        radius = np.hypot(*bins.T)
        peaks = self.peak_map.measure(bins, np.maximum(0.6, 0.03 * radius))
        miss = np.sum((peaks.bins - bins) ** 2, axis=1)
        steady = 0.04 + 1 / np.maximum(peaks.contrast, 2) + (0.003 * radius) ** 2
        creeping = steady + (0.04 * radius) ** 2
        density = sum(
            np.exp(-miss / (2 * variance)) / (4 * np.pi * variance) for variance in (steady, creeping)
        )
        return _Implied(peaks, self.of(peaks) + np.log(density + 1e-30))

    def are_aliased_harmonics(self) -> NDArray[np.bool_]:
        """Hum's harmonics wrap around in ky, and so make a lattice with a point at one cycle a line."""
        if self.peak_map.frame.retrace:
            return np.zeros(len(self.basis), bool)
        wrap = np.array([0.0, self.peak_map.frame.shape[0]])
        index = np.rint(wrap @ np.linalg.inv(self.basis)).astype(int)
        order = abs(index).sum(axis=1)
        miss = np.hypot(*(np.einsum("ni,nij->nj", index, self.basis) - wrap).T)
        return (np.gcd(*index.T) == 1) & (order > 2) & (order <= 12) & (miss < 0.1 * order)


def on_lattice(bins: NDArray, basis: NDArray) -> NDArray[np.bool_]:
    """(..., n): whether each peak is a point of the lattice of `basis` (..., 2, 2)."""
    fraction = bins @ np.linalg.inv(basis)
    index = np.rint(fraction)
    miss = np.linalg.norm((fraction - index) @ basis, axis=-1)
    near = (miss < 0.7 + 0.03 * np.hypot(*bins.T)) & (abs(fraction - index).max(axis=-1) < 0.2)
    return near & index.any(axis=-1)


def confirms(peak_map: PeakMap, peaks: Peaks, expected_bins: NDArray, reach: NDArray) -> float:
    """The evidence of `peaks` for a lattice that was expected within `reach` (x, y) bins of them."""
    odds = _Odds(peak_map, expected_bins[None, :2]).of(peaks)
    density = sum(
        np.exp(-np.sum(((peaks.bins - expected_bins) / spread) ** 2, axis=1) / 2)
        / (4 * np.pi * spread.prod(axis=1))
        for spread in (np.full_like(reach, 0.35), reach / 2)
    )
    each = np.sort(np.logaddexp(np.log(0.2), np.log(0.8 * density + 1e-30) + odds))
    # One peak is no lattice, however tall: it counts for little more than the next.
    return float(each[:-1].sum() + min(each[-1], each[-2] + 2))
