"""Checks on the images and sizes that callers pass in, and on which of their pixels hold data."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.ndimage import distance_transform_edt

# Heights this many times larger than the rest are in another unit, or no heights at all.
OTHER_UNIT = 1e5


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


def as_retrace(retrace: ArrayLike | None, image: NDArray) -> NDArray[np.float64] | None:
    """The backward pass of `image`, if there is one."""
    if retrace is None:
        return None
    if (backward := as_image(retrace, "retrace")).shape != image.shape:
        raise ValueError(
            f"The retrace has shape {backward.shape} and the image {image.shape}. "
            "Give both passes of one frame, in the same orientation."
        )
    return backward


def in_picometers(image: NDArray) -> NDArray:
    """Return the image without markers of missing pixels, and refuse heights that look like meters."""
    image = without_markers(image)
    if 0 < np.fmax.reduce(image, axis=None) - np.fmin.reduce(image, axis=None) < 1e-3:
        raise ValueError("The heights span under 0.001 pm, which looks like meters. Give them in pm.")
    return image


def without_markers(image: NDArray) -> NDArray:
    """Put NaN, in place, for the huge numbers with which some programs mark a missing pixel."""
    ranges = row_ranges(image)
    if (ranges > 0).any() and np.nanmax(ranges) > (limit := OTHER_UNIT * np.median(ranges[ranges > 0])):
        image[abs(image - np.nanmedian(image)) > limit] = np.nan
    return image


def row_ranges(image: NDArray) -> NDArray:
    return np.fmax.reduce(image, axis=1) - np.fmin.reduce(image, axis=1)


def scanned_rows(image: NDArray) -> slice:
    """Leave out the rows that a controller never reached, and filled with NaN or with one value."""
    return span_of(row_ranges(image) > 0)


def span_of(used: NDArray[np.bool_]) -> slice:
    """From the first True to the last."""
    at = np.flatnonzero(used)
    return slice(int(at[0]), int(at[-1]) + 1) if len(at) else slice(0, 0)


def without_blank_rows(image: NDArray) -> NDArray:
    """Return the image with NaN for the rows that hold one value, unless the image has no noise."""
    blank = row_ranges(image) == 0
    # Noise makes every scanned row vary throughout. Without noise, a bare terrace is blank and yet data.
    if blank.any() and not blank.all() and (np.diff(image[~blank]) == 0).mean() < 0.3:
        return np.where(blank[:, None], np.nan, image)
    return image


def filled(image: NDArray, missing: NDArray[np.bool_] | None = None) -> NDArray:
    """Give each missing pixel, by default each NaN, the value of the nearest other."""
    missing = np.isnan(image) if missing is None else missing
    if not missing.any():
        return image
    return image[tuple(distance_transform_edt(missing, return_distances=False, return_indices=True))]
