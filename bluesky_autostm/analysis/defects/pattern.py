"""Remove what repeats across an image (lattice, moire, hum) and its smooth background."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from .filters import ScaleSpace, robust_sd

_PEAK_POWER = 6.0  # over the spectrum nearby; noise and randomly placed defects stay below it
_NEARBY_BINS = 15
_PEAK_WIDTH_BINS = (7, 3)  # (y, x): drift and creep spread a peak along the slow axis
_OUTLIER_SD = 2.0  # what lies further from the fit pulls on it no harder
_ROUNDS = 4
_PADDING = 1.12  # so that opposite edges of the frame need not match


def without_pattern(
    flat_pm: NDArray, judged: NDArray[np.bool_], pixel_nm: NDArray, smooth_nm: float
) -> tuple[NDArray, NDArray]:
    """Return what is left of the image (0 where it is not `judged`), and the repeating part.

    The pattern may hold any wave near a sharp peak of the spectrum, so it follows drift and needs no
    lattice. It is fitted with Huber's loss, so that defects leave no copies of themselves in it.
    """
    rows, columns = flat_pm.shape
    shape = [fft.next_fast_len(int(_PADDING * side), real=True) for side in flat_pm.shape]
    rest = _without_plane(flat_pm, judged)
    rest = judged * (rest - ScaleSpace(_clipped(rest, judged), pixel_nm).blurred(smooth_nm))
    passband = _sharp_peaks(_clipped(rest, judged), shape)
    pattern = np.zeros_like(rest)
    for _ in range(_ROUNDS):
        for _ in range(2 * passband.any()):
            waves = fft.irfft2(fft.rfft2(_clipped(rest, judged), shape) * passband, shape)[:rows, :columns]
            pattern += waves
            rest -= judged * waves
        # Crowded defects of one sign would lift the background even so; here they count for nothing.
        pull = rest * (_clipped(rest, judged) == rest)
        offsets = pull.mean(axis=1, keepdims=True)
        rest -= judged * (offsets + ScaleSpace(pull - offsets, pixel_nm).blurred(smooth_nm))
    return rest, pattern


def _clipped(rest: NDArray, judged: NDArray) -> NDArray:
    limit = _OUTLIER_SD * robust_sd(rest, judged)
    return np.clip(rest, -limit, limit) * judged


def _without_plane(image: NDArray, judged: NDArray) -> NDArray:
    down, across = (np.linalg.qr(np.vander(np.linspace(-1, 1, side), 2))[0] for side in image.shape)
    rest = image
    for number in range(_ROUNDS):
        pull = _clipped(rest, judged) if number else rest
        rest = rest - (down @ (down.T @ pull @ across) @ across.T).astype(np.float32)
    return rest


def _sharp_peaks(image: NDArray, shape: list[int]) -> NDArray:
    """Return a filter, in the layout of `rfft2`, that passes the spectrum's sharp peaks."""
    window = np.outer(*(np.hanning(side + 2)[1:-1] for side in image.shape)).astype(np.float32)
    power = ndimage.uniform_filter(abs(fft.fft2(image * window, shape)) ** 2, 3, mode="wrap")
    log_power = np.log(np.maximum(power, 1e-9 * power.max() + 1e-30))
    nearby = log_power
    for _ in range(2):  # the second time without the peaks themselves
        nearby = ndimage.uniform_filter(np.minimum(log_power, nearby + 1), _NEARBY_BINS, mode="wrap")
    # Power rises toward the origin in any image, so a peak must also stand out from its own ring.
    ky, kx = (fft.fftfreq(side) * min(shape) for side in shape)
    rings = np.rint(np.hypot(kx, ky[:, None])).astype(int)
    ring_means = np.bincount(rings.ravel(), log_power.ravel()) / np.maximum(np.bincount(rings.ravel()), 1)
    peaks = log_power > np.maximum(nearby, ring_means[rings]) + np.log(_PEAK_POWER)
    widened = ndimage.maximum_filter(peaks, _PEAK_WIDTH_BINS, mode="wrap").astype(np.float32)
    return ndimage.uniform_filter(widened, 3, mode="wrap")[:, : shape[1] // 2 + 1]
