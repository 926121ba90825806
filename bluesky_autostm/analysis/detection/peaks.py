"""Peaks of the spectrum, and how far each stands out of its own surroundings."""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from numpy.typing import NDArray

from ..prepared import PreparedScan
from ..spectrum import MEDIAN_POWER, quantile

# A wave needs this many periods in the frame to be told from a bump.
MIN_CYCLES = 2.3
# Contrast from which a peak is worth explaining: noise gives about one such in a 256 x 256 frame.
CLEAR = 10.0
# In cycles a pixel. Nearer to Nyquist, hum's peak is its own mirror image.
_MAX_FREQUENCY = 0.46
_MAX_CANDIDATES = 120
_MAX_FEATURES = 120
# Offsets of the background's samples, in bins: clear of the window's main lobe.
_REACH = np.r_[-9.5:-2, 2.5:10]
# Power this far below the strongest peak is leakage and rounding, also in a noiseless image.
_DYNAMIC_RANGE = 1e-8


@dataclass(frozen=True)
class Peaks:
    """`bins` is (n, 2); `contrast` is power over background, which noise takes past c with odds exp(-c)."""

    bins: NDArray[np.float64]
    power: NDArray[np.float64]
    contrast: NDArray[np.float64]

    def __getitem__(self, index: NDArray | slice) -> "Peaks":
        return Peaks(self.bins[index], self.power[index], self.contrast[index])

    def __len__(self) -> int:
        return len(self.power)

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

    def above_noise(self, bins: NDArray) -> NDArray:
        """The power less its column's noise; zero on the ky axis, which line offsets fill."""
        row, kx = self._fold(*np.moveaxis(bins.astype(np.int32), -1, 0))
        return (self.power[row, kx] - self._column_level[kx] / MEDIAN_POWER) * (kx > 0)

    def clear_of_hum(self, peaks: Peaks) -> NDArray[np.bool_]:
        """Whether the retrace vouches for each peak: nothing as strong in its column is in one pass only."""
        if self.frame.retrace is None:
            return np.zeros(len(peaks), bool)
        kx, ky = abs(np.rint(peaks.bins.T).astype(int))
        rows, columns = self.frame.shape
        return (
            (self._unshared[self._fold(kx, ky)[1]] < peaks.power)
            & (ky < 0.38 * rows)
            & (kx > 0)
            & (kx < 0.38 * columns)
        )

    @cached_property
    def _unshared(self) -> NDArray:
        """The strongest power in each column that one pass has far more of than the other."""
        forward, backward = (one.spectrum.power for one in self.frame.passes)
        return (np.maximum(forward, backward) - 2 * self.power).max(axis=0)

    def background(self, bins: NDArray) -> NDArray:
        """The highest of four backgrounds, since what is not a lattice is extended in some direction.

        Noise in time streaks along ky, a step along the radius, and standing waves make a ring.
        """
        radius = np.maximum(np.hypot(*bins.T), 1)[:, None]
        # Drift and creep widen a peak in proportion to its distance from the center.
        reach = (_REACH * np.maximum(1, radius / 30))[..., None]
        directions = np.stack(np.broadcast_arrays([0.0, 1.0], [1.0, 0.0], bins / radius))[:, :, None]
        lines = quantile(self.power_at(bins[:, None] + reach * directions), 0.45).max(axis=0) / MEDIAN_POWER
        wave = (bins / self.frame.size_nm) @ [1, 1j]
        turned = wave[:, None] * np.exp(1j * reach[..., 0] / radius)
        ring = self.power_at(np.stack([turned.real, turned.imag], axis=-1) * self.frame.size_nm)
        # Under five cycles, a lattice's own six peaks fill most of their ring.
        background = np.maximum(lines, quantile(ring, 0.3) / 0.4 * np.clip((radius[:, 0] / 4.8) ** 4, 0.2, 1))
        kx, ky = np.rint(bins.T).astype(int)
        offsets = self._offset_noise[np.minimum(abs(kx), 2), ky % len(self.power)]
        return np.maximum(background, offsets) + self._floor

    def measure(self, bins: NDArray, reach: NDArray | float) -> Peaks:
        """The strongest bin within `reach` bins of each position."""
        steps = np.array([(x, y) for x in (0, -1, 1) for y in (0, -1, 1)]) * 1.0
        near = bins[:, None] + steps * np.reshape(reach, (-1, 1, 1))
        return self._peaks(np.rint(near[np.arange(len(bins)), self.power_at(near).argmax(axis=1)]))

    def _peaks(self, bins: NDArray) -> Peaks:
        amplitude = np.sqrt(
            self.power_at(bins[:, None] + [(0, 0), (-1, 0), (0, -1), (1, 0), (0, 1)]), dtype=float
        )
        center, before, after = amplitude[:, :1], amplitude[:, 1:3], amplitude[:, 3:]
        # Exact for one wave under a Hann window (Grandke, IEEE Trans. Instrum. Meas. 32, 350 (1983)).
        shift = np.clip(2 * (after - before) / (before + 2 * center + after + 1e-30), -0.6, 0.6)
        power = (center[:, 0] / np.prod(np.sinc(shift) / (1 - shift**2), axis=1)) ** 2
        return Peaks(bins + shift, power, center[:, 0] ** 2 / self.background(bins))

    @cached_property
    def _column_level(self) -> NDArray:
        return quantile(self.power[:: max(1, len(self.power) // 64)].T) + self._floor

    @cached_property
    def _maxima(self) -> NDArray[np.float64]:
        """The bins of local maxima well above their column's level: a sieve cheap enough for every bin."""
        rows, columns = self.frame.shape
        power = self.power
        padded = np.concatenate([power[-1:], power, power[:1]])
        tallest = np.maximum(np.maximum(padded[:-2], padded[2:]), power)
        tallest[:, 1:-1] = np.maximum(np.maximum(tallest[:, :-2], tallest[:, 2:]), tallest[:, 1:-1])
        tallest[:, 0] = np.maximum(tallest[:, 0], np.maximum(tallest[:, 1], tallest[-np.arange(rows), 1]))
        row, kx = np.nonzero(power >= np.maximum(tallest, 4 * self._column_level))
        ky = (row + rows // 2) % rows - rows // 2
        keep = (np.hypot(kx, ky) >= MIN_CYCLES - 0.5) & ((kx > 0) | (ky > 0))
        keep &= (kx < _MAX_FREQUENCY * columns) & (abs(ky) < _MAX_FREQUENCY * rows)
        return np.column_stack([kx, ky])[keep].astype(float)

    @cached_property
    def features(self) -> tuple[NDArray, NDArray]:
        """Bins and power of the most powerful maxima, be they sharp peaks or the crests of a streak."""
        power = self.power_at(self._maxima)
        real = np.flatnonzero(power > CLEAR * self._column_level[self._maxima[:, 0].astype(int)])
        tallest = real[np.argsort(-power[real])[:_MAX_FEATURES]]
        return self._maxima[tallest], power[tallest]

    @cached_property
    def peaks(self) -> Peaks:
        """Maxima above their background, one of each +/- pair, the most prominent first."""
        bins = self._maxima
        if len(bins) > _MAX_CANDIDATES:
            stride = np.maximum(1, np.hypot(*bins.T) / 30)[:, None, None]
            around = self.power_at(bins[:, None] + stride * [(0, 4), (0, -4), (4, 0), (-4, 0)])
            rough = quantile(around) + self._column_level[bins[:, 0].astype(int)]
            bins = bins[np.argsort(rough / self.power_at(bins))[:_MAX_CANDIDATES]]
            # On a steep slope a fundamental can be the most powerful peak and not among the most prominent.
            bins = np.unique(np.r_[bins, self.features[0][:20]] @ [1, 1j])[:, None].view(float)
        peaks = self._peaks(bins)
        peaks = peaks[(peaks.contrast > 2.5) & (np.hypot(*peaks.bins.T) >= MIN_CYCLES)]
        # A smeared peak has several maxima: keep the strongest.
        shadowed = coincide(peaks.bins, peaks.bins, 0.05) & (peaks.power > peaks.power[:, None])
        peaks = peaks[np.flatnonzero(~shadowed.any(axis=1))]
        return peaks[np.argsort(-peaks.contrast)]

    @cached_property
    def clear(self) -> Peaks:
        return self.peaks[self.peaks.contrast > CLEAR]


def coincide(bins: NDArray, others: NDArray, tolerance: float = 0.04) -> NDArray[np.bool_]:
    """(n, m): whether two peaks are the same +/- pair, to 1.2 bins or `tolerance` of their length."""
    first, second = (bins @ [1, 1j])[:, None], others @ [1, 1j]
    return np.minimum(abs(first - second), abs(first + second)) < np.maximum(1.2, tolerance * abs(first))


def on_lattice(bins: NDArray, basis: NDArray) -> NDArray[np.bool_]:
    """(..., n): whether each peak is a point of the lattice of `basis` (..., 2, 2)."""
    fraction = bins @ np.linalg.inv(basis)
    index = np.rint(fraction)
    error = fraction - index
    miss = error @ basis
    near = np.hypot(miss[..., 0], miss[..., 1]) < 0.75 + 0.03 * np.hypot(*bins.T)
    return near & (np.maximum(abs(error[..., 0]), abs(error[..., 1])) < 0.25) & index.any(axis=-1)


def are_sidebands(bins: NDArray, peaks: NDArray) -> NDArray[np.bool_]:
    """(..., n): whether each is in the column of one of `peaks` (..., m, 2), where line jitter puts it."""
    return abs(abs(bins[:, :1]) - abs(peaks[..., None, :, 0])).min(axis=-1) < 0.75
