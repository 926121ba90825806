"""Find an image's point defects, and sort them into kinds."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..inputs import as_image, as_size
from ..steps import median_of_three_lines
from .grid import ScaleSpace
from .kinds import describe_kind, sort_into_kinds
from .outlines import Outlines, outline_defects
from .pattern import without_pattern
from .result import Defects
from .retrace import seen_in_retrace
from .spots import find_spots
from .terraces import without_steps

# Sizes are the sd of a Gaussian spot, which is 2.35 times as wide at half its height.
_SMALLEST_NM = 0.1  # no tip shows an atom narrower
_LARGEST_NM, _LARGEST_PX = 1.2, 5  # whichever is more, so that an overview's clusters count
_LARGEST_SHARE = 0.2  # of the frame
_FINEST_PIXEL_NM = 0.08  # finer pixels are binned...
_LEAST_BINNED_PX = 64  # ...while this many are left a side
_LEAST_PX = 16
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
    image, size = as_image(z_pm), as_size(size_nm)
    retrace = None if retrace_pm is None else as_image(retrace_pm, "retrace")
    if retrace is not None and retrace.shape != image.shape:
        raise ValueError(
            f"The retrace has shape {retrace.shape} and the image {image.shape}. "
            "Give both passes of one frame."
        )
    rows, judged = _scanned_rows(image), np.zeros(image.shape, bool)
    shape = np.array(image[rows].shape[::-1])
    binning = np.minimum(_FINEST_PIXEL_NM * np.divide(image.shape[::-1], size), shape / _LEAST_BINNED_PX)
    binning = np.maximum(binning, 1).astype(int)
    pixel_nm = binning * size / image.shape[::-1]
    smallest_nm = max(_SMALLEST_NM, pixel_nm.max())
    largest_nm = max(_LARGEST_NM, _LARGEST_PX * pixel_nm.max())
    octaves = np.log2(
        max(min(largest_nm, _LARGEST_SHARE * (shape // binning * pixel_nm).min()) / smallest_nm, 1)
    )
    sizes_nm = smallest_nm * 2 ** np.arange(0, octaves + 0.01, 0.5)

    def smoothed(rest_pm: NDArray) -> NDArray:
        return ScaleSpace(np.nan_to_num(rest_pm), pixel_nm).blurred(smallest_nm / 2) + 0 * rest_pm

    outlines = Outlines(np.empty((0, 2)), *np.empty((3, 0)))
    kind, kinds = np.empty(0, np.intp), []
    if parts := _separate(image[rows], binning, pixel_nm, largest_nm):
        rest_pm, pattern_pm = parts
        searched = np.kron(~np.isnan(rest_pm), np.ones(binning[::-1], bool))
        judged[rows][: searched.shape[0], : searched.shape[1]] = searched
        spots = find_spots(rest_pm, pattern_pm, pixel_nm, sizes_nm, _ROUNDING * np.nanmax(abs(image)))
        smooth_pm = smoothed(rest_pm)
        if (
            len(spots.xy_nm)
            and retrace is not None
            and (back := _separate(retrace[rows], binning, pixel_nm, largest_nm))
        ):
            spots = spots.select(seen_in_retrace(spots, smooth_pm, smoothed(back[0]), pixel_nm))
        if len(spots.xy_nm):
            outlines = outline_defects(spots, np.nan_to_num(smooth_pm), pixel_nm)
            kind, angles = sort_into_kinds(outlines, smooth_pm, pixel_nm)
            for members in kind == np.unique(kind)[:, None]:
                alike = Outlines(*(column[members] for column in outlines))
                kinds.append(describe_kind(alike, angles[members], rest_pm, pixel_nm))
    return Defects(
        xy_px=(outlines.xy_nm / pixel_nm + 0.5) * binning - 0.5 + (0, rows.start),
        kind=kind,
        extent_nm=outlines.extent_nm,
        height_pm=outlines.height_pm.astype(float),
        significance=outlines.significance.astype(float),
        kinds=tuple(kinds),
        judged=judged,
        size_nm=(float(size[0]), float(size[1])),
    )


def _scanned_rows(image: NDArray) -> slice:
    """Controllers fill the rows that they never reached with NaN or with one value."""
    rows = np.flatnonzero(np.fmax.reduce(image, axis=1) > np.fmin.reduce(image, axis=1))
    return slice(rows[0], rows[-1] + 1) if len(rows) else slice(0, 0)


def _separate(
    image: NDArray, binning: NDArray, pixel_nm: NDArray, largest_nm: float
) -> tuple[NDArray, NDArray] | None:
    """Split a pass into what does not repeat (NaN where it cannot be judged) and what does.

    Returns None if too little of it can be judged.
    """
    if min(image[_scanned_rows(image)].shape) < _LEAST_PX:
        return None
    if binning[1] > 1:  # binning would spread a streak too thinly to be removed later
        image = median_of_three_lines(image)
    columns, rows = image.shape[::-1] // binning
    image = image[: rows * binning[1], : columns * binning[0]]
    image = image.reshape(rows, binning[1], columns, binning[0]).mean(axis=(1, 3))
    flat_pm, edges = without_steps(image, pixel_nm, widest_nm=4 * largest_nm)
    if np.count_nonzero(~edges) < _LEAST_PX**2:
        return None
    rest_pm, pattern_pm = without_pattern(flat_pm, ~edges, pixel_nm, smooth_nm=2 * largest_nm)
    return np.where(edges, np.nan, median_of_three_lines(rest_pm)), pattern_pm
