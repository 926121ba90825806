"""Choosing where a short scan has most to see."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from ..inputs import as_size
from ..steps import median_of_three_lines
from .detail import detail_size_px, is_too_small, local_mean, read_images, slopes_of, spread

_TALL = 0.01  # detail with this share of the strongest detail's power counts half as much


def find_feature_window(z_pm: ArrayLike, size_nm: ArrayLike, window_nm: ArrayLike) -> tuple[float, float]:
    """Return the center of the window, within an image, that holds the most fine detail.

    Several features count for more than one tall one, such as a step or a lump of dirt, and features near the
    window's middle for more than those at its edge.

    Parameters
    ----------
    z_pm
        The image, [row, column], with NaN where unscanned.
    size_nm, window_nm
        Each (width, height), or one number for a square.

    Returns
    -------
    tuple of float
        (x, y) in nm from the image's top left corner. The window lies within the image where it fits.

    Examples
    --------
    >>> y, x = np.mgrid[0.05:10:0.1, 0.05:10:0.1]
    >>> adatom = 60 * np.exp(-((x - 7) ** 2 + (y - 3) ** 2) / 0.1)
    >>> np.round(find_feature_window(adatom, 10, 4))
    array([7., 3.])
    """
    size, window = as_size(size_nm), as_size(window_nm)
    interest = feature_map(z_pm, size)
    pitch_nm = size / interest.shape[::-1]
    if not interest.any():
        return float(size[0] / 2), float(size[1] / 2)

    for share in (0.8, 0.3):  # one box after the other makes a window with soft edges
        box_px = np.rint(share * np.minimum(window, size) / pitch_nm).astype(int) | 1
        interest = ndimage.uniform_filter(interest, box_px[::-1], mode="constant")
    margin_nm = np.minimum(window, size) / 2
    x_nm = (np.arange(interest.shape[1]) + 0.5) * pitch_nm[0]
    y_nm = (np.arange(interest.shape[0]) + 0.5) * pitch_nm[1]
    fits_x, fits_y = (
        abs(at_nm - side / 2) <= side / 2 - margin + pitch
        for at_nm, side, margin, pitch in zip((x_nm, y_nm), size, margin_nm, pitch_nm, strict=True)
    )
    row, column = np.unravel_index(np.where(np.outer(fits_y, fits_x), interest, -1).argmax(), interest.shape)
    x, y = np.clip((x_nm[column], y_nm[row]), margin_nm, size - margin_nm)
    return float(x), float(y)


def feature_map(z_pm: ArrayLike, size_nm: ArrayLike) -> NDArray:
    """Return how plainly each pixel lies on a feature, from 0 to 1. A tall feature counts as any other."""
    heights, pitch_nm, kept = read_images(size_nm, z_pm=z_pm)
    interest = np.zeros((len(kept), heights.shape[-1] - 1))
    if not is_too_small(heights):
        detail_px = detail_size_px(pitch_nm)
        curvature = ndimage.gaussian_filter1d(slopes_of(heights[0]), detail_px[0] / 8, order=1)
        detail = median_of_three_lines(curvature)
        power = np.maximum(local_mean(detail**2, detail_px / 2), 0)
        interest[kept] = power / (power + 4 * spread(detail) ** 2 + _TALL * power.max() + 1e-30)
    return np.pad(interest, ((0, 0), (0, 1)))
