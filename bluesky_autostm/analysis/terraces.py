"""Step edges: marking them, and bringing the terraces between them to one height."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from .spectrum import robust_sd

_STEEP_SD = 4.0  # of the slopes that atoms and noise make
_ONE_WAY = 0.6  # the share of an edge's slope that points one way: 1 for a straight step, 0 around a bump
_BLURS_PX = (1, 3)  # the second finds the steps that are no steeper than the atoms beside them


def step_edges(heights: NDArray, pixel: NDArray, *, lowest: float, widest: float) -> NDArray[np.bool_]:
    """Mark the steps that are higher than `lowest`, and the pixels that are NaN.

    An island or a pit counts as a terrace if it is more than `widest` across, in the unit of `pixel` (x, y).
    """
    along, down = _slopes(heights)
    edges = np.isnan(heights)
    along, down = np.nan_to_num(along), np.nan_to_num(down - _offsets_that_keep_steps(down))
    for blur_px in _BLURS_PX:
        edges |= _steep_regions(along, down, blur_px, pixel, lowest, widest)
        along[edges[:, 1:] | edges[:, :-1]], down[edges[1:] | edges[:-1]] = 0, 0
    return edges


def bridged(heights: NDArray, edges: NDArray[np.bool_], *, level_lines: bool) -> NDArray:
    """Return the image less its tilt and its slopes across `edges`, which brings terraces to one height.

    The other slopes are integrated again, so terraces need not be told apart. `level_lines` removes the
    lines' offsets, and with them any rows of atoms that run along the lines.
    """
    along, down = _slopes(np.where(edges, np.nan, heights))
    offsets = _row_quantile(down, 0.5)
    return _integrate(np.nan_to_num(along), np.nan_to_num(down - offsets) + (0 if level_lines else offsets))


def _slopes(heights: NDArray) -> tuple[NDArray, NDArray]:
    """Return the slopes along the lines, less the terraces' own, and the rises from line to line."""
    along, down = (np.diff(heights, axis=axis).astype(np.float32) for axis in (1, 0))
    known = ~np.isnan(along).all(axis=1)
    return along - (np.median(_row_quantile(along, 0.5)[known]) if known.any() else 0), down


def _offsets_that_keep_steps(down: NDArray) -> NDArray:
    """Return each line's offset from the last. The median alone would erase a step that runs along it."""
    low, median, high = np.hsplit(_row_quantile(down, 0.1, 0.5, 0.9), 3)
    follows_step = high - low > 2 * np.median(high - low)
    return np.where(follows_step, np.clip(np.median(median), low, high), median)


def _row_quantile(values: NDArray, *shares: float) -> NDArray:
    """Return [row, share], ignoring NaN; 0 for an empty row. Far quicker than `nanquantile`."""
    counts = np.count_nonzero(~np.isnan(values), axis=1, keepdims=True)
    return np.nan_to_num(np.take_along_axis(np.sort(values), (counts * shares).astype(int), axis=1))


def _steep_regions(
    along: NDArray, down: NDArray, blur_px: float, pixel: NDArray, lowest: float, widest: float
) -> NDArray[np.bool_]:
    """Mark the steep regions that lead from one level to another, across the frame or around an island."""
    along, down = np.pad(along, ((0, 0), (1, 1)), "edge"), np.pad(down, ((1, 1), (0, 0)), "edge")
    x_slope = ndimage.gaussian_filter(along[:, 1:] + along[:, :-1], blur_px, truncate=3) / 2
    y_slope = ndimage.gaussian_filter(down[1:] + down[:-1], blur_px, truncate=3) / 2
    steep = x_slope**2 + y_slope**2 > (_STEEP_SD * max(robust_sd(x_slope), robust_sd(y_slope))) ** 2
    regions, count = ndimage.label(steep, np.ones((3, 3)))
    is_step = np.zeros(count + 1, bool)
    for number, box in enumerate(ndimage.find_objects(regions), start=1):
        size_px = np.array([box[1].stop - box[1].start, box[0].stop - box[0].start])
        across = ((size_px - 6 * blur_px) * pixel).max()
        borders = sum(
            (span.start == 0) + (span.stop == side) for span, side in zip(box, steep.shape, strict=True)
        )
        # Half of an adsorbate at the frame's edge also rises one way, but it is short and cuts no corner.
        is_wide = across > widest
        if not (is_wide or borders > 1 or (borders and across > widest / 2)):
            continue
        inside = regions[box] == number
        slopes = x_slope[box][inside] + 1j * y_slope[box][inside]
        rows, columns = np.nonzero(inside)
        outward = np.exp(1j * np.arctan2(rows - rows.mean(), columns - columns.mean()))
        rise = max(abs(slopes.sum()), is_wide * abs((slopes / outward).sum().real))
        is_step[number] = rise > max(_ONE_WAY * abs(slopes).sum(), lowest * np.hypot(*size_px))
    return is_step[regions]


def _integrate(along: NDArray, down: NDArray) -> NDArray:
    """Return the surface whose slopes fit these best: Poisson's equation, solved by a cosine transform."""
    divergence = np.diff(along, axis=1, prepend=0, append=0) + np.diff(down, axis=0, prepend=0, append=0)
    y_part, x_part = (2 * np.cos(np.pi * np.arange(n) / n) - 2 for n in divergence.shape)
    laplacian = x_part + y_part[:, None]
    laplacian[0, 0] = np.inf
    return fft.idctn(fft.dctn(divergence.astype(np.float32)) / laplacian.astype(np.float32))
