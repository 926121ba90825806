"""Checks on the images and sizes that callers pass in."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def as_image(image: ArrayLike, name: str = "image") -> NDArray[np.float64]:
    """The image as a new float array, with NaN for whatever is masked or not finite."""
    try:
        heights = np.ma.filled(np.ma.asarray(image).astype(float, casting="same_kind"), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The {name} must be a 2-D array of real numbers, [row, column]: {error}") from None
    if heights.ndim != 2 or heights.size == 0:
        raise ValueError(
            f"The {name} has shape {heights.shape}. Give one whole frame: a 2-D array, [row, column]."
        )
    heights[np.isinf(heights)] = np.nan
    return heights


def as_size(size_nm: ArrayLike) -> NDArray[np.float64]:
    """(width, height) from one number or two."""
    try:
        size = np.broadcast_to(np.asarray(size_nm, dtype=float), 2)
    except (TypeError, ValueError):
        size = np.full(2, np.nan)
    if not (np.isfinite(size) & (size > 0)).all():
        raise ValueError(
            f"size_nm is {size_nm!r}. Give the frame's (width, height) in nm, or one positive number."
        )
    if size.max() < 1e-3:
        raise ValueError(f"size_nm is {size_nm!r}, which looks like meters. Give it in nm.")
    return size
