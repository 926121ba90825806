"""Some of a lattice's sites, in a pattern that repeats, and quick to look up by place."""

import itertools
import math

import numpy as np
from numpy.typing import NDArray

TILE_CELLS = 251  # the pattern repeats after this many cells
_KEPT_MARGIN_NM = 3.0  # a tip at rest asks about nearly the same box again and again


class Sites:
    """`cells`, (n, 2), are those of one tile, and `vectors_nm` the cell's edges, as rows."""

    def __init__(self, cells: NDArray, vectors_nm: NDArray) -> None:
        self._cells, self._vectors_nm = cells, vectors_nm
        self._to_cells = np.linalg.inv(vectors_nm).T.tolist()
        self._kept = [0.0, 0.0, -1.0, -1.0], np.empty((0, 2)), np.empty(0, int)  # a box, and what it holds

    def cell_range(self, low_nm: NDArray, high_nm: NDArray) -> tuple[list[int], list[int]]:
        """Return the first cell, and the numbers of cells each way, of a block that covers a box."""
        (left, top), (right, bottom) = low_nm.tolist(), high_nm.tolist()
        first, counts = [], []
        for per_x, per_y in self._to_cells:
            along_x, along_y = sorted((per_x * left, per_x * right)), sorted((per_y * top, per_y * bottom))
            first.append(math.floor(along_x[0] + along_y[0]) - 1)
            counts.append(math.ceil(along_x[1] + along_y[1]) + 1 - first[-1])
        return first, counts

    def inside(self, low_nm: NDArray, high_nm: NDArray) -> tuple[NDArray, NDArray]:
        """Return the places of the sites in a box, (n, 2), and the index of each in `cells`."""
        (left, top, right, bottom), places_nm, indices = self._kept
        if not (left <= low_nm[0] and top <= low_nm[1] and high_nm[0] <= right and high_nm[1] <= bottom):
            wider_nm = low_nm - _KEPT_MARGIN_NM, high_nm + _KEPT_MARGIN_NM
            places_nm, indices = _cropped(*self._around(*wider_nm), *wider_nm)
            self._kept = np.ravel(wider_nm).tolist(), places_nm, indices
        return _cropped(places_nm, indices, low_nm, high_nm)

    def _around(self, low_nm: NDArray, high_nm: NDArray) -> tuple[NDArray, NDArray]:
        spans = (
            range(first // TILE_CELLS, (first + count) // TILE_CELLS + 1)
            for first, count in zip(*self.cell_range(low_nm, high_nm), strict=True)
        )
        tiles = np.array(list(itertools.product(*spans)))
        cells = (TILE_CELLS * tiles[:, None] + self._cells).reshape(-1, 2)
        return cells @ self._vectors_nm, np.tile(np.arange(len(self._cells)), len(tiles))


def _cropped(
    places_nm: NDArray, indices: NDArray, low_nm: NDArray, high_nm: NDArray
) -> tuple[NDArray, NDArray]:
    within = (places_nm >= low_nm) & (places_nm <= high_nm)
    chosen = within[:, 0] & within[:, 1]
    return places_nm[chosen], indices[chosen]
