"""Take out of an overview what the scanner put there: tilt, bow, line offsets, streaks and dead pixels."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ..defects.filters import robust_sd
from ..steps import median_of_three_lines

_FINEST_PIXEL_NM = 0.35  # atoms need not be resolved
_MOST_PIXELS = 512  # a side
_LEAST_PIXELS = 32
_FINE_LINES_NM = 0.7  # whatever lies on the surface shows in two lines this close, or more
_BOW_CELLS = 24  # a side


def without_dead_pixels(z_pm: NDArray) -> NDArray:
    """Return the image with NaN where Z was at its end, or where an unfinished frame is padded with zeros."""
    changes = np.diff(z_pm, axis=1, append=np.nan) != 0
    for value in (0.0, np.nanmin(z_pm), np.nanmax(z_pm)):
        dead = z_pm == value
        others = ~dead & ~np.isnan(z_pm)
        # In a coarsely digitized image equal neighbors are the rule, and mean nothing.
        if np.mean(dead & ~changes) > 0.005 and (not others.any() or changes[others].mean() > 0.9):
            z_pm = np.where(dead, np.nan, z_pm)
    return z_pm


def binned(z_pm: NDArray, pixel_nm: NDArray) -> tuple[NDArray, NDArray]:
    """Return the image averaged over blocks of pixels, and the (width, height) of a block."""
    counts = np.array(z_pm.shape[::-1])
    block = np.minimum(np.ceil(_FINEST_PIXEL_NM / pixel_nm), counts // _LEAST_PIXELS)
    block = np.maximum(block, np.ceil(counts / _MOST_PIXELS)).astype(int)
    columns, rows = counts // block
    whole = z_pm[: rows * block[1], : columns * block[0]]
    return whole.reshape(rows, block[1], columns, block[0]).mean(axis=(1, 3)), pixel_nm * block


def leveled(z_pm: NDArray) -> tuple[NDArray, NDArray]:
    """Return the image with its terraces level, and the offset that was taken from each line."""
    # Unlike `level`, this takes the smoothest ground as level even where step bunches fill most of the image.
    unbowed = (z_pm - _bow(z_pm) - np.nanmean(z_pm)).astype(np.float32)
    rows = np.flatnonzero(~np.isnan(unbowed).all(axis=1))
    offsets_pm = np.full(len(z_pm), np.nan, np.float32)
    offsets_pm[rows] = np.r_[0, np.cumsum(_rises(unbowed[rows]))]
    return unbowed - offsets_pm[:, None], offsets_pm


def _rises(lines: NDArray) -> NDArray:
    """Return by how much the smoothest ground rises from each line to the next."""
    rises = np.diff(lines, axis=0)
    slopes = np.nan_to_num(np.gradient(lines, axis=1))
    roughness = ndimage.uniform_filter(slopes[1:] ** 2 + slopes[:-1] ** 2, (3, 9))
    known = ~np.isnan(rises)
    usual = 3 * np.quantile(roughness[known][::5], 0.04) + 1e-9 if known.any() else 1.0
    weights = known * (usual / np.maximum(roughness, usual)) ** 2
    rises = np.nan_to_num(rises)
    order = np.argsort(rises)
    totals = np.take_along_axis(weights, order, 1).cumsum(axis=1)
    middle = np.argmax(totals >= totals[:, -1:] / 2, axis=1, keepdims=True)
    medians = np.take_along_axis(rises, np.take_along_axis(order, middle, 1), 1)
    # The errors of medians would add up from line to line, while those of means cancel.
    weights *= abs(rises - medians) <= 4 * robust_sd(rises - medians, weights > 0.1)
    return medians[:, 0] + np.sum(weights * (rises - medians), axis=1) / (weights.sum(axis=1) + 1e-30)


def without_streaks(z_pm: NDArray, line_nm: float) -> NDArray:
    """Remove what shows in one line only. Where lines lie far apart, a short mark may be real, and stays."""
    calm = median_of_three_lines(z_pm)
    return calm if line_nm < _FINE_LINES_NM else z_pm - running_median(z_pm - calm, 5)


def running_median(lines: NDArray, width: int) -> NDArray:
    """Return the median of an odd number of pixels along the lines. Far quicker than `median_filter`."""
    padded = np.pad(lines, ((0, 0), (width // 2, width // 2)), "symmetric")
    shifted = [padded[:, first : first + lines.shape[1]] for first in range(width)]
    for last in range(width - 1, width // 2 - 1, -1):  # half of a bubble sort
        for i in range(last):
            shifted[i : i + 2] = np.minimum(*shifted[i : i + 2]), np.maximum(*shifted[i : i + 2])
    return shifted[width // 2]


def _bow(z_pm: NDArray) -> NDArray:
    """Fit the smoothest ground's slope along the lines, which is free of their offsets, and integrate it."""
    slopes = np.diff(z_pm, axis=1)
    cell = np.maximum(np.array(slopes.shape) // _BOW_CELLS, 4)
    rows, columns = slopes.shape // cell
    cells = slopes[: rows * cell[0], : columns * cell[1]].reshape(rows, cell[0], columns, cell[1])
    slope, roughness = cells.mean(axis=(1, 3)), cells.std(axis=(1, 3))
    known = ~np.isnan(slope)
    if known.sum() < 16:
        return np.zeros_like(z_pm)
    y, x = (np.array(np.nonzero(known)) + 0.5) * cell[:, None] / np.array(z_pm.shape)[:, None]
    slope, roughness = slope[known], roughness[known]
    terms = np.column_stack([np.ones_like(x), x, y])
    usual = np.quantile(roughness, 0.1) + 1e-6
    smooth = 1 / np.maximum(roughness / (1.5 * usual), 1) ** 4
    order = np.argsort(slope)
    fit = np.array([slope[order][np.searchsorted(smooth[order].cumsum(), smooth.sum() / 2)], 0, 0])
    for _ in range(6):
        misfit = slope - terms @ fit
        weights = np.sqrt(smooth) / (1 + (misfit / (2 * robust_sd(misfit, smooth > 0.3) + 1e-9)) ** 2)
        fit = np.linalg.lstsq(terms * weights[:, None], slope * weights, rcond=1e-3)[0]
    down, along = np.ogrid[: z_pm.shape[0], : z_pm.shape[1]]
    return along * (fit[0] + fit[1] * along / (2 * z_pm.shape[1]) + fit[2] * down / z_pm.shape[0])
