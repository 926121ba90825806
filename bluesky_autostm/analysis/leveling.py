"""Removing tilt and line offsets."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from .inputs import as_image

Leveling = Literal["background", "lines", "plane", "none"]


def level(image: ArrayLike, method: Leveling = "background") -> NDArray[np.float64]:
    """Remove the tilt of an image, and the offsets between its lines.

    Parameters
    ----------
    image
        Heights or currents, [row, column]. NaN stays NaN.
    method
        "background" makes the flattest ground level, so steps keep their height and adsorbates cast no
        shadow along their lines. "plane" removes that ground's tilt alone. "lines" gives every line the
        same mean, which shows the most detail but turns terraces into a sawtooth. "none" changes nothing.
        "background" and "lines" also remove rows of atoms that run exactly along the lines.

    Returns
    -------
    numpy.ndarray
        A new image in the same unit.

    Examples
    --------
    >>> y, x = np.indices((64, 64))
    >>> leveled = level(200 * (x + y > 70) + 3 * x - 2 * y)
    >>> round(leveled[-1, -1] - leveled[0, 0])
    200
    """
    if method not in get_args(Leveling):
        raise ValueError(f"There is no leveling {method!r}. Choose one of {', '.join(get_args(Leveling))}.")
    heights = as_image(image)
    scanned = ~np.isnan(heights).all(axis=1)
    if method == "none" or not scanned.any():
        return heights
    if method == "lines" or min(scanned.sum(), heights.shape[1]) < 3:
        return _by_lines(heights)
    slope, rises = _background(heights[scanned])
    rows = np.flatnonzero(scanned)
    offsets = np.r_[0, np.cumsum(rises)]
    if method == "plane":
        offsets = np.polyval(np.polyfit(rows, offsets, 1), rows)
    heights[scanned] -= offsets[:, None] + slope * np.arange(heights.shape[1])
    return heights - np.nanmedian(heights)


def _background(heights: NDArray) -> tuple[float, NDArray]:
    """Return the ground's slope along the lines, and its rise from each line to the next."""
    slopes, rises = np.gradient(heights, axis=1), np.diff(heights, axis=0)
    unknown = np.isnan(slopes)
    if unknown.all():
        return 0.0, np.zeros(len(rises))
    slope = float(np.nanmedian(slopes))
    slopes[unknown] = slope
    # Roughness along the lines is free of their offsets. It is averaged so that a lattice weighs evenly.
    roughness = ndimage.uniform_filter((slopes - slope) ** 2, np.maximum(np.array(heights.shape) // 12, 3))
    usual = 3 * np.quantile(roughness[~unknown], 0.04) + 1e-9 * roughness.max() or 1.0
    weights = ~unknown / np.maximum(roughness / usual, 1) ** 3
    slope = float(np.average(slopes, weights=weights))

    weights = np.minimum(weights[1:], weights[:-1]) * ~np.isnan(rises)
    rises = np.nan_to_num(rises)
    trust = weights
    # A step that runs nearly along the lines is smooth along them, but rises unlike the rest of its line.
    for _ in range(4):
        rise = np.sum(trust * rises, axis=1) / (trust.sum(axis=1) + 1e-300)
        misfit = abs(rises - rise[:, None])
        scale = (
            6 * np.sum(trust * misfit, axis=1, keepdims=True) / (trust.sum(axis=1, keepdims=True) + 1e-300)
        )
        trust = weights / (1 + np.minimum(misfit / (np.median(scale) or 1.0), 1e9) ** 4)
    return slope, rise


def _by_lines(heights: NDArray) -> NDArray:
    """Outliers count for less, so that an adsorbate casts little shadow along its line."""
    known, limit = ~np.isnan(heights), np.inf
    for _ in range(3):
        fitted = np.clip(heights, -limit, limit)
        heights = heights - (fitted - split_lines(fitted.copy())[0])
        limit = 3 * float(np.median(abs(heights[known][:: 1 + heights.size // 8000]))) or np.inf
    return heights


def split_lines(image: NDArray) -> tuple[NDArray, NDArray]:
    """Return the lines about their own means, and those offsets, both less the least-squares plane.

    `image` is overwritten. Gaps are bridged, since an edge would streak across the spectrum.
    """
    rows, columns = image.shape
    gaps = np.isnan(image)
    x, y = np.arange(columns) - (columns - 1) / 2, np.arange(rows) - (rows - 1) / 2
    scanned = ~gaps.all(axis=1)
    for row in np.flatnonzero(gaps.any(axis=1) & scanned):
        image[row] = np.interp(x, x[~gaps[row]], image[row, ~gaps[row]])
    offsets = image.mean(axis=1)
    image -= offsets[:, None]
    image[~scanned] = 0
    image -= x * (image.sum(axis=0) @ x / (max(x @ x, 1) * scanned.sum()))
    image[~scanned] = 0
    offsets = np.interp(y, y[scanned], offsets[scanned])
    return image, offsets - offsets.mean() - y * (offsets @ y / max(y @ y, 1))
