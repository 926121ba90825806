"""How far atoms are from their mean lattice."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csgraph

from ..lattice import reduced_basis
from .geometry import Spacing, translations

_NEIGHBORS = 18  # two shells of a hexagonal lattice
_BONDS = 6  # the nearest of them, along which cells are counted
_BOND_ERROR = 0.4  # spacings


def deformation(
    xy_px: NDArray, cell_px: NDArray, spacing: Spacing, pixel_nm: NDArray
) -> tuple[NDArray | None, NDArray, NDArray]:
    """Compare atoms with the uniform lattice, close to `cell_px`, that fits them best.

    Returns that lattice's cell, each atom's displacement from it, and the strain (xx, yy, xy) around each.
    These are NaN for atoms that the lattice does not repeat, and the cell is None if it repeats none.
    """
    steps_px = translations(cell_px, _NEIGHBORS)
    miss, neighbor = spacing.nearest(xy_px[:, None] + steps_px, xy_px, _BOND_ERROR)
    bonded = miss < _BOND_ERROR
    placed = bonded[:, :_BONDS].sum(1) >= 2
    bonded &= placed[:, None] & placed[neighbor]
    # Each sublattice of each connected region is a group with its own origin.
    index, group = _count_cells(xy_px @ np.linalg.inv(cell_px), neighbor, np.where(bonded, miss, np.inf))
    placed &= np.bincount(group)[group] > _BONDS
    index, centered = _centered(index, group), _centered(xy_px, group)
    fitted_px, _, rank, _ = np.linalg.lstsq(index[placed], centered[placed])
    displacement, strain = np.full((len(xy_px), 2), np.nan), np.full((len(xy_px), 3), np.nan)
    if rank < 2:
        return None, displacement, strain
    displacement[placed] = (centered - index @ fitted_px)[placed]

    # Strain comes from each atom's own bonds, so a dislocation's seam in the count is not in it.
    weight = bonded[placed, :, None]
    ideal = np.rint(steps_px @ np.linalg.inv(cell_px)) @ fitted_px * pixel_nm
    moved = (xy_px[neighbor] - xy_px[:, None])[placed] * pixel_nm - ideal
    ideal = weight * (ideal - (weight * ideal).sum(1, keepdims=True) / (1 + weight.sum(1, keepdims=True)))
    spread = ideal.mT @ ideal
    flat = np.linalg.det(spread) <= 0.01 * np.linalg.trace(spread) ** 2 / 4
    spread[flat] = np.eye(2)
    gradient = np.linalg.solve(spread, ideal.mT @ moved)
    gradient[flat] = np.nan
    strain[placed] = np.column_stack(
        [gradient[:, 0, 0], gradient[:, 1, 1], (gradient[:, 0, 1] + gradient[:, 1, 0]) / 2]
    )
    return reduced_basis(*fitted_px), displacement, strain


def _centered(values: NDArray, group: NDArray) -> NDArray:
    means = np.column_stack([np.bincount(group, column) for column in values.T]) / np.bincount(group)[:, None]
    return values - means[group]


def _count_cells(place: NDArray, neighbor: NDArray, miss: NDArray) -> tuple[NDArray, NDArray]:
    """Number the cells along the surest bonds. Returns the numbers and each atom's connected group."""
    atom, bond = np.nonzero(np.isfinite(miss[:, :_BONDS]))
    bonds = coo_array((1 + miss[atom, bond], (atom, neighbor[atom, bond])), shape=(len(place),) * 2)
    tree = csgraph.minimum_spanning_tree(bonds)
    _, group = csgraph.connected_components(tree, directed=False)
    roots = np.unique(group, return_index=True)[1]
    parent = csgraph.dijkstra(tree, directed=False, indices=roots, min_only=True, return_predecessors=True)[1]
    parent[roots] = roots
    index = np.rint(place - place[parent])
    while (parent != parent[parent]).any():  # each pass doubles the length of the paths summed
        index, parent = index + index[parent], parent[parent]
    return index, group
