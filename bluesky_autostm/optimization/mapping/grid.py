"""The places of a map. Inside this package a place is one number: its index in the flattened grid."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt

Array = NDArray[np.floating]
Places = NDArray[np.integer]
Mask = NDArray[np.bool_]

_Result = TypeVar("_Result")
Steps = Generator[None, None, _Result]  # long work that pauses often, so that it can be spread over decisions


def finish(steps: Steps[_Result]) -> _Result:
    """Do all the steps at once, and return their result."""
    try:
        while True:
            next(steps)
    except StopIteration as stop:
        return stop.value


def robust_sd(values: Array) -> float:
    """Return the standard deviation of the bulk of the values, from their median deviation."""
    return 1.4826 * float(np.median(np.abs(values - np.median(values))))


def weighted_quantile(values: Array, weights: Array, share: float) -> float:
    order = np.argsort(values)
    total = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(total, share * total[-1])]])


@dataclass(frozen=True)
class Grid:
    rows: int
    columns: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    @property
    def size(self) -> int:
        return self.rows * self.columns

    @property
    def side_px(self) -> int:
        return max(self.shape)

    def points(self, places: Places) -> Places:
        """Return [place, (row, column)]."""
        return np.stack(np.divmod(places, self.columns), axis=-1)

    def offsets(self, first: Places, second: Places) -> Places:
        """Return [first, second]: where each pair's offset lies in a table laid out like `all_offsets`."""
        width = 2 * self.columns - 1
        center = (self.rows - 1) * width + self.columns - 1
        return np.subtract.outer(self.points(first) @ (width, 1) + center, self.points(second) @ (width, 1))

    def all_offsets(self) -> tuple[Array, Array]:
        """Return the rows and the columns of every offset between two places, flattened."""
        down, across = np.mgrid[1 - self.rows : self.rows, 1 - self.columns : self.columns]
        return down.ravel().astype(np.float32), across.ravel().astype(np.float32)

    def nearest(self, places: Places) -> tuple[Places, Array]:
        """Return, for every pixel, the index of the nearest of `places` and the distance to it."""
        index = np.full(self.size, -1)
        index[places] = np.arange(len(places))
        distance_px, nearest = distance_transform_edt(index.reshape(self.shape) < 0, return_indices=True)
        return index.reshape(self.shape)[tuple(nearest)].ravel(), distance_px.ravel()

    def areas(self, places: Places) -> Array:
        """Return the share of the grid that each place stands for. Chosen places are not a fair sample."""
        return np.bincount(self.nearest(places)[0], minlength=len(places)) / self.size
