"""Windowed Fourier spectra."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .leveling import level


def amplitude_spectrum(image: ArrayLike, size_nm: ArrayLike) -> tuple[NDArray, NDArray, NDArray]:
    """`(amplitude[ky, kx], kx_per_nm, ky_per_nm)`, zero at the center. A cosine's peak is its amplitude."""
    heights = np.nan_to_num(level(image))
    rows, columns = heights.shape
    width, height = np.broadcast_to(size_nm, 2)
    window = np.outer(np.hanning(rows + 2)[1:-1], np.hanning(columns + 2)[1:-1])
    amplitude = np.abs(np.fft.fftshift(np.fft.fft2(heights * window))) * 2 / window.sum()
    kx = np.fft.fftshift(np.fft.fftfreq(columns, width / columns))
    return amplitude, kx, np.fft.fftshift(np.fft.fftfreq(rows, height / rows))
