"""Windowed Fourier spectra. Wave vectors here are in bins, which are cycles per frame."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import fft

from .inputs import as_size
from .leveling import level

# The Hann window spreads a wave's power over this many times its peak bin (1.5 an axis).
WINDOW_BINS = 2.25
# Its main lobe reaches this many bins from the peak.
LOBE_BINS = 2.0
# Exponentially distributed power has this median, for a mean of one.
MEDIAN_POWER = float(np.log(2))
# Gaussian noise has this median magnitude, for a standard deviation of one.
MEDIAN_MAGNITUDE = 0.6745
_SAMPLES = 5000  # enough for a median to 2%


def hann(length: int) -> NDArray[np.float32]:
    """A window with a sum of one, symmetric so that flipping an image only mirrors its spectrum."""
    return (np.sin(np.pi * (np.arange(length) + 0.5) / length) ** 2 * 2 / length).astype(np.float32)


def quantile(values: NDArray, share: float = 0.5) -> NDArray:
    """Along the last axis, without interpolation; several times quicker than numpy's on small arrays."""
    return np.sort(values)[..., int(share * values.shape[-1])]


def sd_about_median(values: NDArray) -> float:
    """Return the standard deviation that the median deviation from the median implies."""
    return float(1.4826 * np.median(abs(values - np.median(values)))) if values.size else 0.0


def robust_sd(values: NDArray, where: NDArray[np.bool_] | None = None) -> float:
    """Return the standard deviation about zero that the median magnitude implies, ignoring NaN."""
    stride = 1 + 2 * (values.size // (2 * _SAMPLES))
    sample = values.ravel()[::stride]
    sample = sample[~np.isnan(sample) if where is None else where.ravel()[::stride]]
    return float(quantile(abs(sample))) / MEDIAN_MAGNITUDE if sample.size else 0.0


def between_bins(before: NDArray, center: NDArray, after: NDArray) -> NDArray:
    """Return how far past the middle one of three bins a wave lies, from their amplitudes.

    Exact for one wave under a Hann window (Grandke, IEEE Trans. Instrum. Meas. 32, 350 (1983)).
    """
    return 2 * (after - before) / (before + 2 * center + after + 1e-30)


@dataclass(frozen=True)
class Spectrum:
    """A cosine of amplitude A peaks at A / 2.

    Line offsets bury the ky axis in noise, but a row of atoms along the lines shows nowhere else. So `half`
    (kx >= 0) is the spectrum without the offsets, `axis` is theirs, and each use puts back what it needs.
    """

    half: NDArray[np.complex64]
    axis: NDArray[np.complex64]
    columns: int

    @classmethod
    def of(cls, lines: NDArray, offsets: NDArray) -> "Spectrum":
        rows, columns = lines.shape
        windowed = lines * hann(columns)
        windowed *= hann(rows)[:, None]
        return cls(fft.rfft2(windowed), fft.fft(offsets * hann(rows)), columns)

    def at(self, kx: NDArray, ky: NDArray, *, with_offsets: bool) -> NDArray[np.complex64]:
        """The values at whole bins anywhere in the plane; past the edge they alias, as the scan does."""
        values = self.half[self.fold(kx, ky)]
        values = np.where(kx % self.columns > self.columns // 2, values.conj(), values)
        if with_offsets:
            values = values + self.axis[ky % len(self.axis)] * fft.fft(hann(self.columns))[kx % self.columns]
        return values

    def fold(self, kx: NDArray, ky: NDArray) -> tuple[NDArray, NDArray]:
        """The index into `half` of the bin that has the same power."""
        kx = kx % self.columns
        mirrored = kx > self.columns // 2
        return np.where(mirrored, -ky, ky) % len(self.half), np.where(mirrored, self.columns - kx, kx)

    @cached_property
    def axis_noise(self) -> NDArray:
        """The power of the line offsets' noise at each ky."""
        power = np.abs(self.axis) ** 2
        ky = np.abs(fft.fftfreq(len(power), 1 / len(power)))[:, None]
        reach = np.r_[-8:-1, 2:9] * np.maximum(1, ky / 30)
        return quantile(power[np.rint(ky + reach).astype(int) % len(power)]) / MEDIAN_POWER

    @cached_property
    def axis_waves(self) -> NDArray[np.bool_]:
        """The ky at or next to which a wave stands out of the offsets' noise."""
        wave = np.abs(self.axis) ** 2 > 5 * self.axis_noise
        return wave | np.roll(wave, 1) | np.roll(wave, -1)

    @cached_property
    def power(self) -> NDArray[np.float32]:
        """Of `half`, with the offsets put back only at `axis_waves`."""
        power = self.half.real**2 + self.half.imag**2
        ky = np.flatnonzero(self.axis_waves)
        power[ky, :2] = np.abs(self.at(np.arange(2), ky[:, None], with_offsets=True)) ** 2
        return power


def amplitude_spectrum(image: ArrayLike, size_nm: ArrayLike) -> tuple[NDArray, NDArray, NDArray]:
    """Compute the windowed Fourier spectrum of a leveled image.

    Parameters
    ----------
    image
        Heights or currents, [row, column].
    size_nm
        (width, height), or one number.

    Returns
    -------
    amplitude, kx_per_nm, ky_per_nm
        `amplitude` is [ky, kx], with zero frequency at its center. A cosine's peak is its amplitude.

    Examples
    --------
    >>> amplitude, kx_per_nm, _ = amplitude_spectrum(np.tile([5, 0, -5, 0], (64, 16)), 8)
    >>> round(amplitude.max()), float(abs(kx_per_nm[amplitude.max(axis=0).argmax()]))
    (5, 2.0)
    """
    heights = np.nan_to_num(level(image, "lines"))
    rows, columns = heights.shape
    width, height = as_size(size_nm)
    amplitude = 2 * np.abs(fft.fftshift(fft.fft2(heights * hann(columns) * hann(rows)[:, None])))
    kx, ky = fft.fftfreq(columns, width / columns), fft.fftfreq(rows, height / rows)
    return amplitude, fft.fftshift(kx), fft.fftshift(ky)
