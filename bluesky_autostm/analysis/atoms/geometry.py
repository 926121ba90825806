"""Distances in units of the atoms' spacing, which drift and oblong pixels make differ by direction."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree

from ..lattice import reduced_basis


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

    @property
    def area_px2(self) -> float:
        """The area of a square of one spacing."""
        return float(abs(np.linalg.det(self.axes_px)))

    def scaled(self, xy_px: NDArray) -> NDArray:
        return xy_px @ np.linalg.inv(self.axes_px)

    def length(self, xy_px: NDArray) -> NDArray:
        return np.linalg.norm(self.scaled(xy_px), axis=-1)

    def nearest(self, xy_px: NDArray, among_px: NDArray, within: float = np.inf) -> tuple[NDArray, NDArray]:
        """The distance to the nearest of `among_px`, and its index; inf and 0 if none is `within` reach."""
        distance, index = self._tree(among_px).query(self.scaled(xy_px), distance_upper_bound=within)
        return distance, np.where(np.isfinite(distance), index, 0)

    def _tree(self, xy_px: NDArray) -> KDTree:
        return KDTree(self.scaled(xy_px), balanced_tree=False, compact_nodes=False)  # the quickest to build

    def neighbors(self, xy_px: NDArray, among_px: NDArray, count: int) -> NDArray:
        """The indices of the nearest `count` of `among_px`, or of all if they are fewer, nearest first."""
        ranks = list(range(1, min(count, len(among_px)) + 1))
        return self._tree(among_px).query(self.scaled(xy_px), ranks)[1]

    def strongest(self, xy_px: NDArray, merit: NDArray, within: float) -> NDArray:
        """Mark the points that have no better one `within` this many spacings."""
        first, second = self._tree(xy_px).query_pairs(within, output_type="ndarray").T
        best = np.ones(len(xy_px), bool)
        best[np.where(merit[first] < merit[second], first, second)] = False
        return best


def inside(xy_px: NDArray, shape: tuple[int, ...], margin_px: ArrayLike = 0.0) -> NDArray:
    """Mark the points within a frame, whose edge is half a pixel past the outer centers, plus a margin."""
    size = np.array(shape[::-1])
    return (abs(xy_px - (size - 1) / 2) <= size / 2 + margin_px).all(1)


def translations(cell_px: NDArray, count: int) -> NDArray:
    """The `count` shortest translations of a lattice, counted in cells so that shear does not matter."""
    first, second = reduced_basis(*cell_px)
    orders = np.mgrid[-2:3, -2:3].reshape(2, -1).T
    rank = np.argsort((orders**2).sum(1) + orders.prod(1), kind="stable")
    return orders[rank[1 : count + 1]] @ np.array([first, second])


def pixel_at(image: NDArray, xy_px: NDArray) -> NDArray:
    """The values of the pixels nearest to these points."""
    column, row = np.clip(np.rint(xy_px).astype(int), 0, np.array(image.shape[::-1]) - 1).T
    return image[row, column]
