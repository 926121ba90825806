"""Getting an image ready: spikes, gaps and binning."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.ndimage import median_filter, uniform_filter1d

from ..inputs import filled, without_blank_rows
from ..leveling import split_lines
from ..spectrum import sd_about_median
from .errors import DecompositionError

MIN_SIDE = 12


def scanned_part(image: NDArray) -> tuple[NDArray, NDArray]:
    """The part that holds data, and its corner (x, y). Controllers fill the rest with NaN or one value."""
    image = without_blank_rows(image)
    rows, columns = (np.flatnonzero(np.isfinite(image).any(axis)) for axis in (1, 0))
    if min(len(rows), len(columns)) < MIN_SIDE:
        raise DecompositionError(
            f"Only {len(rows)} lines of {len(columns)} pixels were scanned, too few to tell atoms from "
            f"noise. Scan at least {MIN_SIDE} of each."
        )
    return image[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1], np.array([columns[0], rows[0]])


def without_spikes(image: NDArray) -> NDArray:
    """Replace one or two pixels that stand out of their line and of no line beside it, as no atom does."""
    heights = filled(image)
    excess = heights - median_filter(heights, (1, 5), mode="mirror")
    beside = np.pad(excess, ((1, 1), (0, 0)))
    echo = np.maximum(beside[:-2] * np.sign(excess), beside[2:] * np.sign(excess))
    spike = abs(excess) > np.maximum(3 * sd_about_median(np.diff(heights, 2)), 4 * echo)
    return image - excess * spike


def without_plane(image: NDArray) -> NDArray:
    """Remove offset and tilt only. Leveling each line would also remove a lattice's rows along x."""
    lines, offsets = split_lines(image.copy())
    return np.where(np.isnan(image), np.nan, lines + offsets[:, None])


def _triangular(values: NDArray, box_px: NDArray) -> NDArray:
    """Filter the rows and then the columns, each as rows: striding down a large image is slow."""
    for width in np.maximum(np.rint(box_px).astype(int) | 1, 3):
        for _ in range(2):
            values = uniform_filter1d(values, width, mode="constant")
        values = np.ascontiguousarray(values.T)
    return values


def coverage(known: NDArray, box_px: NDArray) -> NDArray:
    """The share of each pixel's surroundings that is `known` and inside the frame."""
    if not known.all():
        return _triangular(known.astype(np.float32), box_px)
    down, along, point = (
        _triangular(np.ones_like(part, np.float32), box_px)
        for part in (known[:, :1], known[:1], known[:1, :1])
    )
    return down * (along / point)


def smoothed(image: NDArray, box_px: NDArray) -> NDArray:
    """A triangular average, reaching `box_px` (x, y) to each side, of the pixels that are not NaN."""
    known = np.isfinite(image)
    return _triangular(np.where(known, image, 0), box_px) / np.maximum(coverage(known, box_px), 1e-4)


def without_background(image: NDArray, box_px: NDArray) -> NDArray:
    """Remove what is coarser than `box_px`; twice, since once leaves a slope's ends and a swell's bend."""
    for _ in range(2):
        image = image - smoothed(image, box_px)
    return image


def binned(image: NDArray, factor_xy: NDArray) -> NDArray:
    """Average blocks of pixels, which keeps independent noise independent. Half-empty blocks are NaN."""
    across, down = factor_xy
    rows, columns = image.shape[0] // down, image.shape[1] // across
    blocks = image[: rows * down, : columns * across].reshape(rows, down, columns, across)
    count = np.isfinite(blocks).sum((1, 3))
    return np.nansum(blocks, (1, 3)) / np.where(2 * count > across * down, count, np.nan)


def unbinned_px(xy_px: NDArray, factor_xy: NDArray) -> NDArray:
    return (xy_px + 0.5) * factor_xy - 0.5


def binned_px(xy_px: NDArray, factor_xy: NDArray) -> NDArray:
    return (xy_px + 0.5) / factor_xy - 0.5


def without_line_offsets(image: NDArray) -> NDArray:
    """Shift each line to meet the one before, but keep rows of atoms that run along the lines.

    Those make the jumps from line to line periodic, and so stand out of the jumps' spectrum.
    """
    jumps = fft.dct(np.median(np.diff(image, axis=0), axis=1))
    limit = 4 * median_filter(abs(jumps), 21, mode="mirror")
    limit[: 1 + len(image) // 50] = np.inf
    offsets = fft.idct(np.clip(jumps, -limit, limit)).cumsum()
    return image - np.append(0, offsets).astype(image.dtype)[:, None]
