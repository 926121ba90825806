"""Removing tilt and line offsets."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .inputs import as_image

_SAMPLES = 8000


def level(image: ArrayLike) -> NDArray[np.float64]:
    """The image less its tilt and the offset of each line. NaN stays NaN.

    Outliers count for less, so that an adsorbate casts little shadow along its line. Rows of atoms that run
    exactly along the lines go with the offsets.
    """
    heights = as_image(image)
    known = ~np.isnan(heights)
    if not known.any():
        return heights
    heights[~known] = 0
    count = np.maximum(known.sum(axis=1, keepdims=True), 1)
    x = np.arange(heights.shape[1]) * known
    x = (x - x.sum(axis=1, keepdims=True) / count) * known
    limit = np.inf
    for _ in range(3):
        fitted = np.clip(heights, -limit, limit)
        heights -= known * fitted.sum(axis=1, keepdims=True) / count
        heights -= x * np.vdot(x, fitted) / max(np.vdot(x, x), 1)
        limit = 3 * float(np.median(abs(heights[known][:: 1 + known.size // _SAMPLES]))) or np.inf
    heights[~known] = np.nan
    return heights
