"""Checks on what callers pass to a decomposition."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..inputs import as_image

Progress = Callable[[int, int], object]  # called with the work done and its total


def checked_image(image: ArrayLike, max_side: int) -> NDArray[np.float64]:
    """Return `image` as floats, with NaN for every pixel that is masked or not finite."""
    if isinstance(image, np.ndarray) and image.ndim == 2 and max(image.shape) > max_side:
        rows, columns = image.shape
        raise ValueError(f"{columns} x {rows} pixels is over the limit of {max_side} a side. Crop or bin it.")
    heights = as_image(image)
    if np.isnan(heights).all():
        raise ValueError("The image has no finite pixel. Pass a channel that was scanned.")
    return heights


def require_positive(**values: float) -> None:
    for name, value in values.items():
        if not 0 < value < np.inf:
            raise ValueError(f"{name} must be a finite number above 0, not {value}.")
