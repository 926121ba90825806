"""Comparing two images of one place, to learn whether its features have moved or changed."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from ..steps import median_of_three_lines
from .detail import detail_size_px, is_too_small, read_images, slopes_of, spread

# These were set on simulated molecules.
_BLUR = 0.25  # of the detail's size: it hides inner structure, which depends on the bias
_MOST_DRIFT = 0.3  # of the frame
_VISIBLE = 7.0  # a feature's or a change's slope, over the noise
_CHANGED = 0.35  # a change's slope, over the features'
_FITS = 4


@dataclass(frozen=True, kw_only=True)
class FeatureChange:
    """What `compare_features` found.

    Attributes
    ----------
    comparable
        Whether both images show features. If not, nothing is known, and `changed` is False.
    changed
        Whether a feature has moved against the others, appeared, gone or changed its shape.
    reason
        The same, in words.
    """

    comparable: bool
    changed: bool
    reason: str


def compare_features(
    before_pm: ArrayLike, after_pm: ArrayLike, size_nm: ArrayLike, *, max_drift_nm: float | None = None
) -> FeatureChange:
    """Say whether the features in two images of one frame differ by more than drift and contrast explain.

    The images may be taken at different settings, and be shifted, or slightly sheared or stretched. A lone
    feature that has moved by less than `max_drift_nm` cannot be told from drift.

    Parameters
    ----------
    before_pm, after_pm
        Images of one shape and scan direction, [row, column], with NaN where unscanned.
    size_nm
        (width, height), or one number for a square frame.
    max_drift_nm
        The largest shift along either axis that counts as drift. By default, and at most, 30% of the frame.

    Returns
    -------
    FeatureChange

    Examples
    --------
    >>> y, x = np.mgrid[0:8:64j, 0:8:64j]
    >>> def adatoms(*places):
    ...     return sum(60 * np.exp(-((x - a) ** 2 + (y - b) ** 2) / 0.2) for a, b in places)
    >>> compare_features(adatoms((2, 2), (5, 5)), 0.5 * adatoms((3, 2), (6, 5)), 8).changed
    False
    >>> compare_features(adatoms((2, 2), (5, 5)), adatoms((2, 2), (6, 5)), 8).changed
    True
    """
    if max_drift_nm is not None and not max_drift_nm >= 0:
        raise ValueError(f"max_drift_nm is {max_drift_nm}. Give a distance of 0 nm or more, or None.")
    heights, pitch_nm, _ = read_images(size_nm, before_pm=before_pm, after_pm=after_pm)
    if is_too_small(heights):
        return FeatureChange(comparable=False, changed=False, reason="too few lines were scanned to compare")
    blur_px = np.maximum(_BLUR * detail_size_px(pitch_nm)[::-1], 0.7)
    (before, before_noise), (after, after_noise) = (_outline(one, blur_px) for one in slopes_of(heights))
    for name, image, noise in (("first", before, before_noise), ("second", after, after_noise)):
        if abs(image).max() <= _VISIBLE * noise:
            return FeatureChange(comparable=False, changed=False, reason=f"the {name} image shows no feature")

    thinning, reach_px = _thinning(blur_px), _MOST_DRIFT * np.array(before.shape)
    if max_drift_nm is not None:
        reach_px = np.minimum(reach_px, max_drift_nm / pitch_nm[::-1] / thinning)
    # Each image is scaled to its own features, since contrast depends on the setting.
    before_size, after_size = abs(before).max(), abs(after).max()
    change = _unexplained(before / before_size, after / after_size, blur_px / thinning, reach_px)
    noise = np.hypot(before_noise / before_size, after_noise / after_size)
    changed = change > max(_CHANGED, _VISIBLE * noise)
    reason = "a feature has moved or changed" if changed else "the features are where they were"
    return FeatureChange(comparable=True, changed=bool(changed), reason=reason)


def _thinning(blur_px: NDArray) -> NDArray:
    return np.maximum(blur_px // 1.5, 1).astype(int)


def _outline(slopes: NDArray, blur_px: NDArray) -> tuple[NDArray, float]:
    """Return the blurred slopes, on fewer pixels, and their noise."""
    margin = min(round(2 * blur_px[1]), slopes.shape[1] // 4)  # there the blur leaves more noise
    slopes = ndimage.gaussian_filter1d(slopes, blur_px[1])[:, margin:-margin]
    slopes -= np.median(slopes)
    noise = spread(np.diff(slopes, 2, axis=0)) / np.sqrt(6 * 2 * np.sqrt(np.pi) * blur_px[0])
    # Upright hum is the same in every row, so even the calmest row of most columns shows it.
    noise = np.hypot(noise, np.quantile(np.quantile(abs(slopes), 0.1, axis=0), 0.3))
    outline = ndimage.gaussian_filter1d(median_of_three_lines(slopes), blur_px[0], axis=0, mode="constant")
    down, across = _thinning(blur_px)
    return outline[::down, ::across] - np.median(outline), noise


def _unexplained(before: NDArray, after: NDArray, blur_px: NDArray, reach_px: NDArray) -> float:
    """Fit one image to the other, and return the largest difference that is left where both have been."""
    from scipy.signal import correlate  # takes half a second to import

    match = correlate(after, before, mode="full", method="fft")
    middle, reach = np.array(before.shape) - 1, np.ceil(reach_px).astype(int)
    match = match[tuple(slice(at - far, at + far + 1) for at, far in zip(middle, reach, strict=True))]
    shift = np.unravel_index(match.argmax(), match.shape) - reach
    grid = np.indices(before.shape)
    places = grid + shift[:, None, None].astype(float)
    down = grid[0] / max(middle[0], 1) - 0.5

    for _ in range(_FITS):
        moved = ndimage.map_coordinates(after, places, mode="nearest")
        # Near an edge the blur mixes in what lies beyond, which the two images do not share.
        edge, far_edge = blur_px[:, None, None], (middle - blur_px)[:, None, None]
        both = ((np.minimum(grid, places) >= edge) & (np.maximum(grid, places) <= far_edge)).all(axis=0)
        if not both.any():
            return 0.0
        mean, difference = (before + moved) / 2, before - moved
        rises = np.gradient(mean)
        warps = np.array([np.ones_like(down), down])
        terms = [*(rise * warp for rise in rises for warp in warps), mean, ndimage.laplace(mean)]
        design = np.array(terms)[:, both].T
        # Large differences get little say, or the fit would bend the image to hide a moved feature.
        trust = 1 / (1 + (difference[both] / (0.2 * abs(mean[both]).max() + 1e-30)) ** 2)
        fit = np.linalg.lstsq(design * trust[:, None], difference[both] * trust, rcond=1e-3)[0]
        places += np.tensordot(fit[:4].reshape(2, 2), warps, 1)
    return float(abs(difference[both] - design @ fit).max())
