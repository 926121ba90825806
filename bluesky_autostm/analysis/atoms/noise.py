"""The spectrum of all that is not atoms, by which the fit weighs the image."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from .geometry import Spacing

_ATOMS_REACH = 1.25  # cycles a spacing; three free numbers an atom absorb the noise below about 1
_LOWEST_PEAK = 0.55  # cycles a spacing; a honeycomb has its first at 0.67
# Bragg peaks that the model has yet to fit are not noise. Power is capped at this multiple of the median
# around it, which costs true noise 0.5%.
_PEAK = 20
_RING_WIDTH = 0.06  # cycles a spacing
_MODEL_ERROR = 3e-3  # of the corrugation: no image is taken as cleaner than this


@lru_cache(maxsize=8)
def _modes(pixels: int) -> tuple[NDArray, NDArray]:
    """The vibrations of a free beam, as columns, and their frequencies in cycles a pixel.

    They are cosines but for the ends, where they let a slope or a swell pass without ringing.
    """
    bend = np.diff(np.eye(pixels), 2, axis=0)
    stiffness, modes = np.linalg.eigh(bend.T @ bend)
    modes[:, :2] = np.linalg.qr(np.vander(np.arange(pixels), 2, increasing=True))[0]
    stiffness[:2] = 0
    return modes.astype(np.float32), np.arcsin(np.minimum(abs(stiffness) ** 0.25 / 2, 1)) / np.pi


class Noise:
    """The sum of two spectra, measured on a residual.

    That of the scan lines depends on kx alone: white noise, streaks, hum, line offsets. It is read at the
    ky just past what atoms can absorb. That of the background depends on |k|: swell, steps, standing waves.
    """

    def __init__(
        self, residual: NDArray, spacing: Spacing, known_share: float, corrugation: float, *, fitted: bool
    ) -> None:
        """Until the atoms are `fitted`, peaks and rings at their scale are taken for atoms."""
        (self.down, ky), (self.along, kx) = _modes(residual.shape[0]), _modes(residual.shape[1])
        self.kx, self.ky = kx, ky[:, None]
        power = self.transform(residual) ** 2 / known_share
        power[:2, :2] = 0
        kx, ky = kx * spacing.chords_px[0], ky[:, None] * spacing.chords_px[1]
        lines = _line_spectrum(power, kx, ky) + (_MODEL_ERROR * corrugation) ** 2
        background = _ring_spectrum(power, lines, np.sqrt(kx**2 + ky**2), max(kx[2], ky[2, 0]) / 2, fitted)
        spectrum = lines + background
        # What every line repeats, such as the tip's settling after it turns, lies on the kx axis.
        spectrum[:2] = np.maximum(spectrum[:2], ndimage.median_filter(power[:2], (1, 15)))
        if fitted:  # rows or a superstructure that is left would pull the atoms out of place
            spectrum = np.maximum(spectrum, ndimage.uniform_filter(power, 3) / 4)
        self._amplitude = np.sqrt(spectrum)
        self.weight = (1 / spectrum).astype(np.float32)
        self.weight[:2, :2] = 0

    def transform(self, image: NDArray) -> NDArray:
        return self.down.T @ image @ self.along

    def image(self, modes: NDArray) -> NDArray:
        return self.down @ modes @ self.along.T

    def weigh(self, image: NDArray) -> NDArray:
        """Multiply by the inverse of the noise's covariance."""
        return self.image(self.transform(image) * self.weight)

    def sample(self, rng: np.random.Generator) -> NDArray:
        """Draw the modes of such noise."""
        return rng.standard_normal(self.weight.shape, np.float32) * self._amplitude


def _line_spectrum(power: NDArray, kx: NDArray, ky: NDArray) -> NDArray:
    lowest = np.minimum(np.sqrt(np.maximum(_ATOMS_REACH**2 - kx**2, 0.5**2)), 0.7 * ky[-1])
    band = (ky >= lowest) & (ky <= lowest + 1.5)
    rows = band.any(1)
    power, band = power[rows], band[rows]
    typical = np.sort(np.where(band, power, np.inf), axis=0)[band.sum(0) // 2, np.arange(len(kx))]
    spectrum = (np.minimum(power, _PEAK * typical) * band).sum(0) / band.sum(0)
    # Each line's offset and slope keep their own level; the rest is averaged to some 150 samples.
    width = int(150 / band.sum(0).min()) | 1
    spectrum[2:] = ndimage.uniform_filter1d(spectrum[2:], width)
    return np.maximum(spectrum, np.where(np.arange(len(kx)) < 2, spectrum[2], 0))


def _ring_spectrum(power: NDArray, lines: NDArray, k: NDArray, least_width: float, fitted: bool) -> NDArray:
    """What each ring within the atoms' reach holds beyond `lines`, and beyond chance."""
    near = k < _ATOMS_REACH
    k, power, lines = k[near], power[near], np.broadcast_to(lines, near.shape)[near]
    ring = (k / max(_RING_WIDTH, least_width)).astype(int)
    # The mean of the logarithm shrugs off peaks, as a median would; for noise the median's is 0.48 higher.
    logarithm = np.bincount(ring, np.log(power / lines + 1e-12)) / np.maximum(np.bincount(ring), 1)
    typical = np.exp(logarithm + 0.48)[ring] * lines
    power = np.where(k > _LOWEST_PEAK, np.minimum(power, _PEAK * typical), power)
    total = np.maximum(np.bincount(ring, 1 / lines**2), 1e-300)
    excess = np.bincount(ring, (power - lines) / lines**2) / total - 2 * np.sqrt(2 / total)
    spectrum = np.zeros(near.shape)
    if not fitted:  # a background weakens toward the atoms' scale, where a disordered layer has its ring
        first = int(_LOWEST_PEAK / max(_RING_WIDTH, least_width))
        excess[first:] = np.minimum.accumulate(excess[first:])
    spectrum[near] = np.maximum(excess, 0)[ring]
    return spectrum
