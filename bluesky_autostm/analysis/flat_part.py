"""The part of a scan that dirt, adsorbates and steps leave free."""

import numpy as np
from numpy.typing import NDArray

from .prepared import MIN_PIXELS, PreparedScan
from .steps import median_of_three_lines

# Rectangles start and end on a grid of this many cells a side.
_GRID = 16
# In variance about a plane, over the flattest rectangle's: one that is still flat, and a scan that is not.
_FLAT, _ROUGH = 1.7, 4.0


def flat_part(scan: PreparedScan, least_nm: NDArray) -> PreparedScan | None:
    """Return the largest flat rectangle of at least `least_nm` (width, height), if the whole is much rougher.

    It is chosen by the relief alone, without streaks and spikes, so that it has its fair share of the noise.
    """
    heights = median_of_three_lines(scan.trace.heights).astype(float)
    least_px = np.maximum(least_nm[::-1] / scan.size_nm[::-1] * scan.shape, MIN_PIXELS)
    if (least_px > scan.shape).any():
        return None
    rows, columns = (_Spans(length, least) for length, least in zip(scan.shape, least_px, strict=True))
    # Sums over the grid's cells, from which those over any rectangle follow.
    y, x = (np.arange(length) for length in scan.shape)
    by_row = columns.cells(heights.T).T
    cells = [
        rows.cells(one)
        for one in (
            by_row,
            by_row * y[:, None],
            columns.cells((heights * x).T).T,
            columns.cells((heights**2).T).T,
        )
    ]
    # All of these are [span of rows, span of columns].
    mean, with_y, with_x, squares = (rows.averages @ one @ columns.averages.T for one in cells)
    variance = squares - mean**2 - rows.tilt(with_y.T, mean.T).T ** 2 - columns.tilt(with_x, mean) ** 2
    area = np.outer(rows.stop - rows.start, columns.stop - columns.start)
    if variance.flat[area.argmax()] <= _ROUGH * variance.min():
        return None
    i, j = np.unravel_index(np.argmax(area * (variance <= _FLAT * variance.min())), area.shape)
    return scan.cropped(slice(rows.start[i], rows.stop[i]), slice(columns.start[j], columns.stop[j]))


class _Spans:
    """All the stretches of an axis that start and stop on the grid, and are long enough."""

    def __init__(self, length: int, least: float) -> None:
        self._marks = np.unique(np.linspace(0, length, _GRID + 1).astype(int))
        first, last = np.nonzero(self._marks - self._marks[:, None] >= least)
        self.start, self.stop = self._marks[first], self._marks[last]
        inside = (self._marks[:-1] >= self.start[:, None]) & (self._marks[1:] <= self.stop[:, None])
        self.averages = inside / (self.stop - self.start)[:, None]  # [span, cell]

    def cells(self, values: NDArray) -> NDArray:
        """Return the sum over each cell of the grid, along the first axis."""
        return np.add.reduceat(values, self._marks[:-1])

    def tilt(self, moment: NDArray, mean: NDArray) -> NDArray:
        """Return the signed RMS of the straight line that fits each span, along the last axis."""
        middle, spread = (self.start + self.stop - 1) / 2, np.sqrt(((self.stop - self.start) ** 2 - 1) / 12)
        return (moment - middle * mean) / spread
