"""Distances in units of the atoms' spacing, which drift and oblong pixels make differ by direction."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree


@dataclass(frozen=True)
class Spacing:
    """The ellipse on which an atom's nearest neighbors lie: r = u @ `axes_px` for unit vectors u."""

    axes_px: NDArray

    @property
    def metric_px2(self) -> NDArray:
        return self.axes_px.T @ self.axes_px

    @property
    def xy_px(self) -> NDArray:
        """The ellipse's half-widths along x and y."""
        return np.sqrt(self.metric_px2.diagonal())

    @property
    def chords_px(self) -> NDArray:
        """Its radii along x and y: less than `xy_px` if it is sheared."""
        return np.linalg.inv(self.metric_px2).diagonal() ** -0.5

    def scaled(self, xy_px: NDArray) -> NDArray:
        return xy_px @ np.linalg.inv(self.axes_px)

    def length(self, xy_px: NDArray) -> NDArray:
        return np.linalg.norm(self.scaled(xy_px), axis=-1)

    def nearest(self, xy_px: NDArray, among_px: NDArray) -> tuple[NDArray, NDArray]:
        """The distance to the nearest of `among_px`, and its index."""
        return KDTree(self.scaled(among_px)).query(self.scaled(xy_px))

    def neighbors(self, xy_px: NDArray, among_px: NDArray, count: int) -> NDArray:
        """The indices of the nearest `count` of `among_px`, or of all if they are fewer, nearest first."""
        ranks = list(range(1, min(count, len(among_px)) + 1))
        return KDTree(self.scaled(among_px)).query(self.scaled(xy_px), ranks)[1]

    def strongest(self, xy_px: NDArray, merit: NDArray, within: float) -> NDArray:
        """Mark the points that have no better one `within` this many spacings."""
        first, second = KDTree(self.scaled(xy_px)).query_pairs(within, output_type="ndarray").T
        best = np.ones(len(xy_px), bool)
        best[np.where(merit[first] < merit[second], first, second)] = False
        return best


def inside(xy_px: NDArray, shape: tuple[int, ...], margin_px: ArrayLike = 0.0) -> NDArray:
    """Mark the points within a frame, whose edge is half a pixel past the outer centers, plus a margin."""
    size = np.array(shape[::-1])
    return (abs(xy_px - (size - 1) / 2) <= size / 2 + margin_px).all(1)


def pixel_at(image: NDArray, xy_px: NDArray) -> NDArray:
    """The values of the pixels nearest to these points."""
    column, row = np.clip(np.rint(xy_px).astype(int), 0, np.array(image.shape[::-1]) - 1).T
    return image[row, column]


def robust_sd(values: NDArray) -> float:
    """The standard deviation that normal data of the same median absolute deviation would have."""
    return float(1.4826 * np.median(abs(values - np.median(values)))) if values.size else 0.0
