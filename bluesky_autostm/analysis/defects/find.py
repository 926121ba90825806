"""Find an image's point defects, and sort them into kinds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..inputs import as_image, as_retrace, as_size, in_picometers, scanned_rows, without_markers
from ..steps import median_of_three_lines
from ..terraces import bridged, step_edges
from .cut_off import completed
from .filters import ScaleSpace
from .kinds import describe_kind, sort_into_kinds
from .outlines import Outlines, outline_defects
from .pattern import without_pattern
from .result import Defects
from .retrace import seen_in_retrace
from .search_grid import SearchGrid
from .spots import find_spots

_LEAST_PX = 16
_LOWEST_STEP_PM = 30.0  # steps are 136 pm on Si(001) and more elsewhere, but may look lower
_ROUNDING = 1e-6  # of the heights, in single precision


def find_defects(z_pm: ArrayLike, size_nm: ArrayLike, retrace_pm: ArrayLike | None = None) -> Defects:
    """Find each point defect of an image once, bright or dark, and sort alike ones into kinds.

    A defect is a spot that stands out from whatever repeats in the image, so no lattice need be resolved.
    Steps, standing waves, a moire, hum and streaks are not defects.

    Parameters
    ----------
    z_pm
        The heights as scanned, `[row, column]`, with NaN where there are none. They need no leveling.
    size_nm
        The width and height, or one number for both.
    retrace_pm
        The backward pass. What it does not show too is left out.

    Returns
    -------
    Defects
        Centers, sizes and kinds. A blank image, or one under 16 pixels a side, has an `area_nm2` of 0.

    Examples
    --------
    >>> y, x = np.mgrid[:64, :64]
    >>> z_pm = np.random.default_rng(0).normal(size=(64, 64))
    >>> z_pm -= 20 * np.exp(-((x - 40) ** 2 + (y - 25) ** 2) / 10)
    >>> defects = find_defects(z_pm, size_nm=8)
    >>> defects.xy_px.round().tolist(), defects.kind.tolist()
    ([[40.0, 25.0]], [0])
    """
    image, size = in_picometers(as_image(z_pm)), as_size(size_nm)
    if (retrace := as_retrace(retrace_pm, image)) is not None:
        retrace = without_markers(retrace)
    grid = SearchGrid.of(image, size)
    outlines = Outlines(np.empty((0, 2)), *np.empty((4, 0)))
    kind, kinds, flat_pm = np.empty(0, np.intp), [], np.full(image.shape, np.nan)
    if trace := _separate(image, grid):
        flat_pm = grid.to_image(trace.rest_pm + trace.pattern_pm)
        rounding_pm = _ROUNDING * np.nanmax(abs(image))
        spots = find_spots(trace.rest_pm, trace.pattern_pm, grid.pixel_nm, grid.sizes_nm, rounding_pm)
        if len(spots.xy_nm) and retrace is not None and (back := _separate(retrace, grid)):
            spots = spots.select(seen_in_retrace(spots, trace.smooth_pm, back.smooth_pm, grid.pixel_nm))
        if len(spots.xy_nm):
            outlines = outline_defects(spots, np.nan_to_num(trace.smooth_pm), grid.pixel_nm)
            outlines = completed(outlines, trace.smooth_pm, grid.pixel_nm)
        if len(outlines.xy_nm):
            kind, angles = sort_into_kinds(outlines, trace.smooth_pm, grid.pixel_nm)
            for members in kind == np.unique(kind)[:, None]:
                alike = outlines.select(members)
                kinds.append(describe_kind(alike, angles[members], trace.rest_pm, grid.pixel_nm))
    return Defects(
        xy_px=grid.to_image_px(outlines.xy_nm),
        kind=kind,
        extent_nm=outlines.extent_nm,
        height_pm=outlines.height_pm.astype(float),
        significance=outlines.significance.astype(float),
        kinds=tuple(kinds),
        flat_pm=flat_pm,
        size_nm=(float(size[0]), float(size[1])),
    )


class _Parts(NamedTuple):
    pattern_pm: NDArray  # what repeats
    rest_pm: NDArray  # what does not; NaN where that cannot be judged
    smooth_pm: NDArray  # the same, with less noise


def _separate(image: NDArray, grid: SearchGrid) -> _Parts | None:
    """Split the trace or the retrace, on the search grid. Returns None if too little can be judged."""
    z_pm = grid.resample(image)
    if min(z_pm[scanned_rows(z_pm)].shape) < _LEAST_PX:
        return None
    edges = step_edges(z_pm, grid.pixel_nm, lowest=_LOWEST_STEP_PM, widest=4 * grid.largest_nm)
    if np.count_nonzero(~edges) < _LEAST_PX**2:
        return None
    flat_pm = bridged(z_pm, edges, level_lines=True)
    rest_pm, pattern_pm = without_pattern(flat_pm, ~edges, grid.pixel_nm, smooth_nm=2 * grid.largest_nm)
    rest_pm = median_of_three_lines(rest_pm) * ~edges
    smooth_pm = ScaleSpace(rest_pm, grid.pixel_nm).blurred(grid.sizes_nm[0] / 2)
    return _Parts(pattern_pm, np.where(edges, np.nan, rest_pm), np.where(edges, np.nan, smooth_pm))
