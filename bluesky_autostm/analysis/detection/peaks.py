"""Peaks of the spectrum, and how far each stands out of its own surroundings."""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from numpy.typing import NDArray

from ..prepared import PreparedScan
from ..spectrum import LOBE_BINS, MEDIAN_POWER, between_bins, quantile

# A wave needs this many periods in the frame to be told from a bump.
MIN_CYCLES = 2.3
# White noise gives about one peak of this contrast in a 256 x 256 frame, and one of that in 200 bins.
CLEAR, FAINT = 10.0, 4.0
# Drift and creep move or split a peak by this share of its distance from the center (real graphite).
SMEAR = 0.04
# In cycles a pixel: from where hum's streak overlaps its own mirror image, and the finest wave looked at.
_OWN_MIRROR, _MAX_FREQUENCY = 0.38, 0.46
# Power this far below the strongest peak is leakage and rounding, also in a noiseless image.
_DYNAMIC_RANGE = 1e-8
# The most prominent maxima and the most powerful are measured, this many of each. It only bounds the time.
_MOST_MAXIMA = 40
# Offsets of the background's samples, in bins: clear of the window's main lobe.
_AROUND = np.r_[-9.5:-LOBE_BINS, LOBE_BINS + 0.5 : 10]
_NEIGHBORS = np.array([(0, 0), (-1, 0), (0, -1), (1, 0), (0, 1), (-1, -1), (-1, 1), (1, -1), (1, 1)])


@dataclass(frozen=True)
class Peaks:
    """`bins` is (..., 2); `contrast` is power over background, which noise takes past c with odds exp(-c)."""

    bins: NDArray[np.float64]
    power: NDArray[np.float64]
    contrast: NDArray[np.float64]

    def __getitem__(self, index: NDArray | slice | int | tuple | None) -> "Peaks":
        return Peaks(self.bins[index], self.power[index], self.contrast[index])

    def __len__(self) -> int:
        return len(self.power)

    def joined(self, other: "Peaks") -> "Peaks":
        """Return (n, m + k) peaks from these (n, m) and another (n, k)."""
        return Peaks(*(np.concatenate([vars(self)[name], vars(other)[name]], axis=1) for name in vars(self)))

    @property
    def cells(self) -> float:
        """How many cells the frame holds, if these are a lattice's first orders."""
        return float(abs(np.linalg.det(self.bins[:2])))


class PeakMap:
    """The power that trace and retrace have in common.

    Hum is fixed in time, so its peak mirrors in the retrace, and the lesser of the two powers loses it.
    """

    def __init__(self, frame: PreparedScan) -> None:
        self.frame = frame
        spectra = [one.spectrum for one in frame.passes]
        self.power = reduce(np.minimum, [spectrum.power for spectrum in spectra])
        # What line offsets add at |kx| = 0, 1 and beyond.
        on_axis = reduce(np.minimum, [spectrum.axis_noise for spectrum in spectra])
        self._offset_noise = np.array([on_axis, on_axis * spectra[0].axis_waves / 4, 0 * on_axis])
        self._floor = _DYNAMIC_RANGE * float(self.power.max()) + 1e-30
        self._fold = spectra[0].fold

    def power_at(self, bins: NDArray) -> NDArray:
        whole = np.rint(bins).astype(np.int32)
        return self.power[self._fold(whole[..., 0], whole[..., 1])]

    def is_in_both_passes(self, peaks: Peaks) -> NDArray[np.bool_]:
        """Whether the retrace vouches for each peak: nothing as strong in its column is in one pass only."""
        if self.frame.retrace is None:
            return np.zeros(peaks.power.shape, bool)
        kx, ky = np.moveaxis(abs(np.rint(peaks.bins).astype(int)), -1, 0)
        # On the axes and at the edges of the spectrum, a peak is its own mirror image.
        off_edges = (abs(peaks.bins) < _OWN_MIRROR * np.array(self.frame.shape[::-1])).all(-1)
        return (self._unshared[self._fold(kx, ky)[1]] < peaks.power) & (kx > 0) & off_edges

    @cached_property
    def _unshared(self) -> NDArray:
        """The strongest power in each column that one pass has far more of than the other."""
        forward, backward = (one.spectrum.power for one in self.frame.passes)
        return (np.maximum(forward, backward) - 2 * self.power).max(axis=0)

    def measure(self, bins: NDArray) -> Peaks:
        """Return the strongest bin near each of (n, 2) positions."""
        reach = np.maximum(0.6, SMEAR * np.hypot(*bins.T))
        near = bins[:, None] + _NEIGHBORS * reach[:, None, None]
        return self._peaks(np.rint(near[np.arange(len(bins)), self.power_at(near).argmax(axis=1)]))

    def _peaks(self, bins: NDArray) -> Peaks:
        amplitude = np.sqrt(self.power_at(bins[:, None] + _NEIGHBORS[:5]), dtype=float)
        shift = between_bins(amplitude[:, 1:3], amplitude[:, :1], amplitude[:, 3:]).clip(-0.6, 0.6)
        power = (amplitude[:, 0] / np.prod(np.sinc(shift) / (1 - shift**2), axis=1)) ** 2
        background = self._background(bins)
        contrast = amplitude[:, 0] ** 2 / background

        # A change of drift splits a peak along ky, so its parts are pooled. The mean of n bins of noise
        # exceeds m with odds exp(-n (m - 1 - ln m)), by Chernoff's bound.
        reach = LOBE_BINS + 2 * SMEAR * np.hypot(*bins.T)
        along = np.linspace(-1, 1, 9) * reach[:, None]
        parts = self.power_at(bins[:, None] + along[..., None] * (0, 1)) + 1e-30
        mean = np.maximum(parts.mean(axis=1) / background, 1)
        pooled = np.minimum(reach, 9) * (mean - 1 - np.log(mean))
        pooled *= parts.max(axis=1) <= parts[:, parts.shape[1] // 2]
        middle = np.sum(np.rint(along) * parts, axis=1) / parts.sum(axis=1)
        shift[:, 1] = np.where(pooled > contrast, middle, shift[:, 1])
        return Peaks(bins + shift, power, np.maximum(contrast, pooled))

    def _background(self, bins: NDArray) -> NDArray:
        """The highest of four backgrounds, since what is not a lattice is extended in some direction.

        Noise in time streaks along ky, a step along the radius, and standing waves make a ring.
        """
        size_nm, radius = self.frame.size_nm, np.maximum(np.hypot(*bins.T), 1)[:, None]
        reach = _AROUND * np.maximum(1, SMEAR * radius)
        directions = np.stack(np.broadcast_arrays([0.0, 1.0], [1.0, 0.0], bins / radius))[:, :, None]
        lines = quantile(self.power_at(bins[:, None] + reach[..., None] * directions), 0.45).max(axis=0)
        turned = (bins / size_nm @ [1, 1j])[:, None] * np.exp(1j * reach / radius)
        # A lattice's own peaks fill part of their ring, and under five cycles most of it.
        ring = quantile(self.power_at(turned[..., None].view(float) * size_nm), 0.3) / 0.4
        ring *= np.clip((radius[:, 0] / 4.8) ** 4, 0.2, 1)
        kx, ky = np.rint(bins.T).astype(int)
        offsets = self._offset_noise[np.minimum(abs(kx), 2), ky % len(self.power)]
        return np.maximum(np.maximum(lines / MEDIAN_POWER, ring), offsets) + self._floor

    @cached_property
    def column_noise(self) -> NDArray:
        return quantile(self.power[:: max(1, len(self.power) // 64)].T) / MEDIAN_POWER + self._floor

    def _maxima(self) -> NDArray[np.float64]:
        """The bins of local maxima above their column's noise: a sieve cheap enough for every bin."""
        rows, columns = self.frame.shape
        row, kx = np.nonzero(self.power > (FAINT - 1) * self.column_noise)
        ky = (row + rows // 2) % rows - rows // 2
        keep = (np.hypot(kx, ky) >= MIN_CYCLES - 0.5) & ((kx > 0) | (ky > 0))
        keep &= (kx < min(_MAX_FREQUENCY * columns, columns // 2)) & (abs(ky) < _MAX_FREQUENCY * rows)
        kx, ky, power = kx[keep], ky[keep], self.power[row, kx][keep]
        for right, down in _NEIGHBORS[1:]:
            keep = power >= self.power[(ky + down) * np.where(kx + right < 0, -1, 1), abs(kx + right)]
            kx, ky, power = kx[keep], ky[keep], power[keep]
        return np.column_stack([kx, ky]).astype(float)

    @cached_property
    def peaks(self) -> Peaks:
        """Maxima, be they sharp or the crests of a streak: one of each +/- pair, the most prominent first."""
        bins = self._maxima()
        if len(bins) > 2 * _MOST_MAXIMA:
            power = self.power_at(bins)
            stride = 2 * LOBE_BINS * np.maximum(1, SMEAR * np.hypot(*bins.T))[:, None, None]
            around = quantile(self.power_at(bins[:, None] + stride * _NEIGHBORS[1:5]))
            prominence = power / (around + self.column_noise[bins[:, 0].astype(int)])
            bins = bins[np.union1d(*(np.argsort(-key)[:_MOST_MAXIMA] for key in (prominence, power)))]
        # A split peak has several maxima: keep the strongest.
        power, (kx, ky) = self.power_at(bins), bins.T
        smear = SMEAR * np.hypot(kx, ky)
        near = np.hypot((kx[:, None] - kx) / (1 + smear), (ky[:, None] - ky) / (1 + 2 * smear)) < 1
        peaks = self._peaks(bins[~(near & (power > power[:, None])).any(axis=1)])
        peaks = peaks[np.hypot(*peaks.bins.T) >= MIN_CYCLES]
        return peaks[np.argsort(-peaks.contrast)]

    @cached_property
    def above_noise(self) -> Peaks:
        """The maxima that are not noise, though the relief around them may leave them no contrast."""
        noise = self.column_noise[np.rint(abs(self.peaks.bins[:, 0])).astype(int)]
        return self.peaks[(self.peaks.contrast > CLEAR) | (self.peaks.power > CLEAR * noise)]

    @cached_property
    def clear(self) -> Peaks:
        return self.peaks[self.peaks.contrast > CLEAR]


def coincide(bins: NDArray, others: NDArray) -> NDArray[np.bool_]:
    """Return (n, m): whether two peaks are the same +/- pair, to within about a bin or their smear."""
    first, second = (bins @ [1, 1j])[:, None], others @ [1, 1j]
    return np.minimum(abs(first - second), abs(first + second)) < np.maximum(1.2, SMEAR * abs(first))


def on_lattice(bins: NDArray, basis: NDArray) -> NDArray[np.bool_]:
    """Return (..., n): whether each peak is a point of the lattice of `basis` (..., 2, 2)."""
    fraction = bins @ np.linalg.inv(basis)
    index = np.rint(fraction)
    error = fraction - index
    miss = error @ basis
    near = np.hypot(miss[..., 0], miss[..., 1]) < 0.75 + 0.75 * SMEAR * np.hypot(*bins.T)
    return near & (np.maximum(abs(error[..., 0]), abs(error[..., 1])) < 0.25) & index.any(axis=-1)


def are_sidebands(bins: NDArray, peaks: NDArray) -> NDArray[np.bool_]:
    """Return (..., n): whether each is in the column of one of `peaks` (..., m, 2), where jitter puts it."""
    return abs(abs(bins[:, :1]) - abs(peaks[..., None, :, 0])).min(axis=-1) < 0.75
