"""How often noise, hum and topography make a peak where there is no lattice."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .cells import LOG_RANGE
from .peaks import CLEAR, PeakMap, Peaks, on_lattice

_HARMONICS = np.array([(m, n) for m in range(1, 8) for n in range(-7, 8) if np.gcd(m, n) == 1 and n])


def log_likelihood(contrast: NDArray) -> NDArray:
    """Of a true peak, log-uniform in contrast, against a maximum of noise in that bin.

    As measured on white noise, maxima above a contrast c come at exp(-2.2 - 0.78 c) a bin.
    """
    return 0.65 + 0.78 * contrast - np.log(np.maximum(contrast, 2.0))


class Strays:
    """The peaks that each of n bases leaves unexplained: the more there are, the less another means."""

    def __init__(self, peak_map: PeakMap, basis: NDArray) -> None:
        self._peak_map = peak_map
        clear = peak_map.clear[:40]
        self._contrast = np.where(on_lattice(clear.bins, basis), 0, clear.contrast)

    def log_odds(self, peaks: Peaks, *, mirrored: ArrayLike = False) -> NDArray:
        """Against each of n peaks being where it is by accident. `mirrored`: it mirrors another in ky."""
        rows = self._peak_map.frame.shape[0]
        kx, ky = abs(peaks.bins.T)
        radius = np.maximum(np.hypot(kx, ky), 1)
        rivals = np.sum(self._contrast > peaks.contrast[:, None] / 2, axis=1)
        # Steps and adsorbates make modest peaks in many an image, and tall ones in few.
        rarity = np.clip(CLEAR / np.maximum(peaks.contrast, 1), 0.03, 1)
        topography = (rivals + rarity) / (np.pi * radius**2)
        # Hum lands at any ky. The retrace removes it, unless it keeps step with the lines: on an axis.
        hum = (rivals + 1) / (rows * np.maximum(kx, 2))
        # Two tones that swap places in the retrace show in both passes, and always as mirror images.
        hum *= np.where(self._peak_map.clear_of_hum(peaks), np.where(mirrored, 10, 0.01), 1)
        in_step = (0.06 * (ky < 0.5) + 0.06 * rarity * (kx < 0.7)) / radius
        return -np.logaddexp(
            -log_likelihood(peaks.contrast), np.log((topography + hum + in_step) / LOG_RANGE)
        )


def are_aliased_harmonics(basis: NDArray, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """Whether both peaks are harmonics of one tone: they lie on a line that wraps around the spectrum."""
    period = np.array(shape[::-1])
    miss = (_HARMONICS @ basis + period / 2) % period - period / 2
    # As wide as leaves one true lattice in 200 mistaken: a tone's frequency wanders.
    tolerance = (0.3 + 0.03 * abs(_HARMONICS).sum(axis=1)) * np.clip(np.sqrt(period.prod()) / 128, 1, 3)
    return (np.linalg.norm(miss, axis=2) < tolerance).any(axis=1)
