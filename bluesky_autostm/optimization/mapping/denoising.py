"""Separates a set of spectra into a few shapes and noise.

The noise of dI/dV grows with the current, and a lock-in or a derivative colors it. So its size at each point
and its spectrum along the sweep are estimated first, and the shapes are sought where it has been made white.
"""

from typing import NamedTuple

import numpy as np
from scipy.fft import dct, idct
from scipy.ndimage import gaussian_filter1d

from .grid import Array

_MOST_SHAPES = 24
_FEWEST_TO_SEE_NOISE = 16  # spectra, and points
_MOST_UNSAMPLED = 1.8  # samples may show this much less noise than there is, as of a hum in another phase
_TINY = 1e-30


class Denoised(NamedTuple):
    mean: Array  # [point]
    amounts: Array  # [place, shape], in orthonormal columns
    shapes: Array  # [shape, point]
    noise_shares: Array  # [shape]: of the amounts' variance
    leftover_noise_share: float  # of what the shapes leave


def denoise(values: Array, noises: Array | None) -> Denoised:
    """Split `values` [place, point] into `mean + amounts @ shapes`, and a leftover.

    `noises` are samples of their noise, if there are any.
    """
    count, points = values.shape
    mean, most = (
        values.mean(axis=0),
        min(_MOST_SHAPES, max(1, count // 4), points if points < _FEWEST_TO_SEE_NOISE else points // 2),
    )
    centered = values - mean
    if min(count - 1, points) < _FEWEST_TO_SEE_NOISE or not centered.any():
        amounts = _principal(centered, most)[1]
        return Denoised(mean, amounts, amounts.T @ centered, np.zeros(most), 0.0)

    is_known = noises is not None and bool(np.ptp(noises, axis=0).all())
    if noises is not None and is_known:
        white = _whitened_by(centered, noises - noises.mean(axis=0))
    else:
        white = _evened(dct(_evened(centered / centered.std(), most), norm="ortho"), most)
    energies, amounts = _principal(white, most)
    # The noise's mean and largest eigenvalue, from the median one, by the Marchenko-Pastur law.
    energies = energies[: count - 1]
    ratio = len(energies) / max(count - 1, points)
    floor = np.median(energies) / (1 - 0.34 * ratio)
    if is_known:
        floor = max(count, points)  # the whitened noise has a variance of 1
    edge = floor * (1 + ratio**0.5) ** 2
    kept = int(np.clip(np.sum(energies > (_MOST_UNSAMPLED if is_known else 1.1) * edge), 1, most))
    amounts = amounts[:, :kept]

    shapes = amounts.T @ centered
    noise = np.sum(dct(centered - amounts @ shapes, norm="ortho") ** 2, axis=0) / (count - 1 - kept)
    return Denoised(
        mean=_smoothed(mean, noise / count),
        amounts=amounts,
        shapes=_smoothed(shapes, noise),
        noise_shares=np.minimum(edge / (energies[:kept] + _TINY), 1),
        leftover_noise_share=min(floor / (energies[kept:].mean() + _TINY), 1),
    )


def _principal(centered: Array, most: int) -> tuple[Array, Array]:
    """Return all sums of squares along the principal axes, largest first, and the `most` leading scores."""
    is_wide = centered.shape[0] <= centered.shape[1]
    # The smaller Gram matrix is several times quicker than a singular value decomposition.
    energies, vectors = np.linalg.eigh(centered @ centered.T if is_wide else centered.T @ centered)
    leading = vectors[:, ::-1][:, :most]
    return np.maximum(energies[::-1], 0), leading if is_wide else np.linalg.qr(centered @ leading)[0]


def _whitened_by(centered: Array, noises: Array) -> Array:
    sd = np.sqrt(gaussian_filter1d(np.mean(noises**2, axis=0), 4))
    power = gaussian_filter1d(np.mean(dct(noises / sd, norm="ortho") ** 2, axis=0), 0.8)
    return dct(centered / sd, norm="ortho") / np.sqrt(power + 0.03)


def _evened(centered: Array, most: int) -> Array:
    """Scale the columns to equal noise, as what the leading components leave shows it."""
    amounts = _principal(centered, most)[1]
    left = np.mean((centered - amounts @ (amounts.T @ centered)) ** 2, axis=0)
    # Those components took their share of the noise. Where they took nearly all, it is taken to be the usual.
    spared = 1 - np.sum(np.linalg.qr(centered.T @ amounts)[0] ** 2, axis=1)
    usual = left.sum() / max(spared.sum(), 1) + 1e-12
    return centered / np.sqrt(
        (gaussian_filter1d(left, 2) + 0.15 * usual) / (gaussian_filter1d(spared, 2) + 0.15)
    )


def _smoothed(curves: Array, noise: Array) -> Array:
    """Apply a Wiener filter along the sweep, with each curve's own power spectrum."""
    waves = dct(curves, norm="ortho")
    power = gaussian_filter1d(waves**2 / (gaussian_filter1d(noise, 2) + _TINY * np.max(waves**2) + 1e-300), 3)
    # Noise alone often reaches twice its mean power, so the gain stays low until then.
    return idct(waves / (1 + (2.5 / np.maximum(power, 1e-3)) ** 3), norm="ortho")
