"""Some of a lattice's sites, in a pattern that repeats, and quick to look up by place."""

import itertools
import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from .surface import Box

TILE_CELLS = 251  # the pattern repeats after this many cells
_MOST_CELLS = 500_000  # in a wider view a defect is far smaller than a pixel, and is not drawn


class Sites:
    """The `cells`, (n, 2), of one tile, each with a kind and an angle. `vectors_nm` are the cell's edges."""

    def __init__(
        self, cells: NDArray, vectors_nm: NDArray, kinds: NDArray | None = None, turns: NDArray | None = None
    ) -> None:
        self._cells, self._vectors_nm = cells, vectors_nm
        self._kinds = np.zeros(len(cells), int) if kinds is None else kinds
        self._turns = np.zeros(len(cells)) if turns is None else turns
        self._to_cells = np.linalg.inv(vectors_nm).T.tolist()

    def per_nm2(self, kinds: int) -> NDArray:
        """Return the density of each of so many kinds."""
        return np.bincount(self._kinds, minlength=kinds) / (
            TILE_CELLS**2 * abs(np.linalg.det(self._vectors_nm))
        )

    def inside(self, box: Box) -> tuple[NDArray, NDArray, NDArray]:
        """Return the places, (n, 2), the kinds and the angles of the sites in a box."""
        spans = (
            range(first // TILE_CELLS, (first + count) // TILE_CELLS + 1)
            for first, count in zip(*self._cell_range(box), strict=True)
        )
        tiles = np.array(list(itertools.product(*spans)))
        places_nm = (TILE_CELLS * tiles[:, None] + self._cells).reshape(-1, 2) @ self._vectors_nm
        chosen = np.flatnonzero(box.holds(places_nm))
        which = chosen % max(len(self._cells), 1)
        return places_nm[chosen], self._kinds[which], self._turns[which]

    def all_cells(self, box: Box) -> NDArray:
        """Return every cell of the lattice in a block that covers a box. A very wide view gets none."""
        first, counts = self._cell_range(box)
        return np.add(first, np.indices(counts if self.is_drawn(box) else (0, 0)).reshape(2, -1).T)

    def is_drawn(self, box: Box) -> bool:
        return math.prod(self._cell_range(box)[1]) <= _MOST_CELLS

    def _cell_range(self, box: Box) -> tuple[list[int], list[int]]:
        first, counts = [], []
        for per_x, per_y in self._to_cells:
            along_x = sorted((per_x * box.left, per_x * box.right))
            along_y = sorted((per_y * box.top, per_y * box.bottom))
            first.append(math.floor(along_x[0] + along_y[0]) - 1)
            counts.append(math.ceil(along_x[1] + along_y[1]) + 1 - first[-1])
        return first, counts


@lru_cache(maxsize=64)
def drawn_sites(sites: Sites, box: Box) -> dict[int, tuple[NDArray, NDArray]]:
    """Return the places and angles of each kind that a box holds. A very wide view gets none.

    A tip at rest asks about the same box again and again, so the answer is kept: do not change it.
    """
    if not sites.is_drawn(box):
        return {}
    places_nm, kinds, turns = sites.inside(box)
    return {kind: (places_nm[kinds == kind], turns[kinds == kind]) for kind in sorted(set(kinds.tolist()))}
