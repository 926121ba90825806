"""How often noise, hum and relief make a peak where there is no lattice. Densities are per bin."""

import numpy as np
from numpy.typing import NDArray

from .peaks import CLEAR, PeakMap, Peaks, are_sidebands, on_lattice
from .priors import LOG_RANGE, normal

# As measured on white noise, maxima above a contrast c come at exp(-2.2 - 0.78 c) a bin. Against a true
# peak that is log-uniform in contrast, this gives the log odds 0.65 + 0.78 c - ln c.
_NOISE_OFFSET, _NOISE_SLOPE = 0.65, 0.78
# Estimates: the share of hum that a retrace fails to expose, and of scans with hum in step with the lines.
_UNEXPOSED, _IN_STEP = 0.03, 0.06
# Strays count within about this many e-folds of a peak's wavelength.
_SAME_SCALE = 0.6
_HARMONICS = np.array([(m, n) for m in range(1, 8) for n in range(-7, 8) if np.gcd(m, n) == 1 and n])
# In bins, of a frame of 128 lines or fewer, by which harmonics miss their ratio. Set on synthetic hum.
_TONE_TOLERANCE = 0.4 + 0.07 * abs(_HARMONICS).sum(axis=1)


def log_odds(peak_map: PeakMap, peaks: Peaks, bases: NDArray) -> NDArray:
    """Return (n, m): the log odds against each of the m peaks of n lattices being there by accident.

    The more peaks a lattice leaves unexplained, the less one more means.
    """
    others = peak_map.above_noise
    kx, ky = abs(peaks.bins[..., 0]), abs(peaks.bins[..., 1])
    radius = np.maximum(np.hypot(kx, ky), 1)
    is_stray = ~(on_lattice(others.bins, bases) | are_sidebands(others.bins, bases))[:, None]
    nearness = (
        LOG_RANGE * is_stray * normal(np.log(np.hypot(*others.bins.T) / radius[..., None]), _SAME_SCALE**2)
    )
    as_prominent = np.sum(
        nearness * (others.contrast > np.maximum(peaks.contrast / 2, CLEAR)[..., None]), axis=-1
    )
    as_powerful = np.sum(nearness * (others.power > peaks.power[..., None] / 2), axis=-1)
    # Steps and adsorbates make modest peaks in many an image, and tall ones in few. In a crowd of
    # peaks, the ways to pick a pair grow as the square of their number.
    rarity = CLEAR / np.maximum(peaks.contrast, CLEAR)
    relief = (as_prominent + (as_powerful + 1) * rarity * (1 + as_powerful * rarity)) / (np.pi * radius**2)
    # Hum lands at any ky, or on an axis if it keeps step with the lines.
    hum = (as_prominent + 1) / (peak_map.frame.shape[0] * np.maximum(kx, 2))
    hum *= np.where(peak_map.is_in_both_passes(peaks), _UNEXPOSED, 1)
    hum += _IN_STEP * ((ky < 0.5) + rarity * (kx < 0.5)) / radius
    over_noise = _NOISE_OFFSET + _NOISE_SLOPE * peaks.contrast - np.log(np.maximum(peaks.contrast, 2))
    return -np.logaddexp(-over_noise, np.log((relief + hum) / LOG_RANGE))


def tone_odds(peak_map: PeakMap, pairs: Peaks) -> NDArray:
    """Return the log odds that hum made both peaks. Its harmonics lie on a line that wraps around."""
    period = np.array(peak_map.frame.shape[::-1])
    miss = (_HARMONICS @ pairs.bins + period / 2) % period - period / 2
    # A tone's frequency wanders further in a longer scan.
    tolerance = _TONE_TOLERANCE * np.clip(np.sqrt(period.prod()) / 128, 1, 3)
    are_harmonics = (np.linalg.norm(miss, axis=2) < tolerance).any(axis=1)
    in_both = peak_map.is_in_both_passes(pairs).all(axis=1)
    # One true lattice in a hundred lies so. Only a retrace can speak for it, and only for the main pattern.
    may_be_real = in_both & (pairs.power.max(axis=1) >= peak_map.clear.power.max(initial=0) / 2)
    # Two tones that swap places in the retrace show in both passes, and always as mirror images.
    are_mirrored = in_both & (np.ptp(abs(pairs.bins), axis=1) < 0.5).all(axis=1)
    # Remove the evidence that these peaks gained from appearing in both passes.
    peaks = np.select([are_harmonics & may_be_real, are_harmonics, are_mirrored], [3, np.inf, 2])
    return -peaks * np.log(_UNEXPOSED)
