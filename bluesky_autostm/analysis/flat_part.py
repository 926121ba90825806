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
    # All of these are [span of rows, span of columns].
    by_row, squares = columns.mean(heights), rows.mean(columns.mean(heights**2).T).T
    variance = squares - rows.mean(by_row.T).T ** 2
    variance -= rows.tilt(by_row.T).T ** 2 + rows.mean(columns.tilt(heights).T).T ** 2
    area = np.outer(rows.stop - rows.start, columns.stop - columns.start)
    if variance.flat[area.argmax()] <= _ROUGH * variance.min():
        return None
    i, j = np.unravel_index(np.argmax(area * (variance <= _FLAT * variance.min())), area.shape)
    return scan.cropped(slice(rows.start[i], rows.stop[i]), slice(columns.start[j], columns.stop[j]))


class _Spans:
    """All the stretches of an axis that start and stop on the grid, and are long enough."""

    def __init__(self, length: int, least: float) -> None:
        self._marks = np.unique(np.linspace(0, length, _GRID + 1).astype(int))
        self._first, self._last = np.nonzero(self._marks - self._marks[:, None] >= least)
        self.start, self.stop = self._marks[self._first], self._marks[self._last]

    def mean(self, values: NDArray) -> NDArray:
        """Return the mean over each span, along the last axis."""
        totals = np.pad(np.add.reduceat(values, self._marks[:-1], axis=1).cumsum(axis=1), ((0, 0), (1, 0)))
        return (totals[:, self._last] - totals[:, self._first]) / (self.stop - self.start)

    def tilt(self, values: NDArray) -> NDArray:
        """Return the signed RMS of the straight line that fits each span, along the last axis."""
        moment = self.mean(values * np.arange(values.shape[1]))
        middle, spread = (self.start + self.stop - 1) / 2, np.sqrt(((self.stop - self.start) ** 2 - 1) / 12)
        return (moment - middle * self.mean(values)) / spread
