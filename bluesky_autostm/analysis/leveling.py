"""Removing tilt and line offsets."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def level(image: ArrayLike) -> NDArray[np.float64]:
    """The image less its tilt and the offset of each line. NaN stays NaN."""
    heights = np.array(image, dtype=float)
    known = np.isfinite(heights)
    heights[~known] = 0
    x = np.arange(heights.shape[1]) * known
    count = np.maximum(known.sum(1, keepdims=True), 1)
    x = (x - x.sum(1, keepdims=True) / count) * known
    heights -= heights.sum(1, keepdims=True) / count
    heights -= x * (x * heights).sum() / max((x * x).sum(), 1)
    return np.where(known, heights, np.nan)
