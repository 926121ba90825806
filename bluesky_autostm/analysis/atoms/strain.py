"""How far atoms are from their mean lattice."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csgraph

from ..lattice import reduced_basis
from .sites import Sites

_NEIGHBORS = 18  # two shells of a hexagonal lattice


def deformation(
    xy_px: NDArray, site: NDArray, sites: Sites, pixel_nm: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """Compare atoms at `xy_px` with the uniform lattice that fits them best. `site` indexes `sites`.

    Returns that lattice's cell, each atom's displacement from it, and the strain (xx, yy, xy) around each.
    """
    kind = sites.kind[site]
    neighbor = sites.spacing.neighbors(sites.xy_px[site], sites.xy_px[site], _NEIGHBORS + 1)
    # Bonds are counted between sites, which are smooth, so a stray atom cannot slip the count.
    place = sites.xy_px[site] @ np.linalg.inv(sites.cell_px) - sites.basis[kind]
    bonds = place[neighbor] - place[:, None]
    steps = np.rint(bonds)
    index, region = _count_cells(place, neighbor, abs(bonds - steps).sum(2))

    # Each sublattice of each connected region has its own origin.
    group = np.unique(region * len(sites.basis) + kind, return_inverse=True)[1]
    index, centered = _centered(index, group), _centered(xy_px, group)
    cell_px, _, rank, _ = np.linalg.lstsq(index, centered)
    if rank < 2:
        cell_px = sites.cell_px
    displacement = centered - index @ cell_px

    # Taking out what the count of cells gained around a dislocation keeps its seam from showing as strain.
    alike = group[neighbor] == group[:, None]
    slip = np.where(alike[..., None], index[neighbor] - index[:, None] - steps, 0)
    moved = (displacement[neighbor] - displacement[:, None] + slip @ cell_px) * pixel_nm
    ideal = (xy_px[neighbor] - xy_px[:, None]) * pixel_nm - moved
    moved, ideal = (part - part.mean(1, keepdims=True) for part in (moved, ideal))
    spread = ideal.mT @ ideal
    flat = np.linalg.det(spread) <= 0.01 * np.linalg.trace(spread) ** 2 / 4
    spread[flat] = np.eye(2)
    gradient = np.linalg.solve(spread, ideal.mT @ moved)
    strain = np.column_stack(
        [gradient[:, 0, 0], gradient[:, 1, 1], (gradient[:, 0, 1] + gradient[:, 1, 0]) / 2]
    )
    strain[flat] = np.nan
    return reduced_basis(*cell_px), displacement, strain


def _centered(values: NDArray, group: NDArray) -> NDArray:
    means = np.column_stack([np.bincount(group, column) for column in values.T]) / np.bincount(group)[:, None]
    return values - means[group]


def _count_cells(place: NDArray, neighbor: NDArray, doubt: NDArray) -> tuple[NDArray, NDArray]:
    """Number the cells along the surest bonds. Returns the numbers and each atom's connected region."""
    count = len(place)
    atom = np.repeat(np.arange(count), neighbor[:, 1:7].shape[1])
    bonds = coo_array((1 + doubt[:, 1:7].ravel(), (atom, neighbor[:, 1:7].ravel())), shape=(count, count))
    tree = csgraph.minimum_spanning_tree(bonds)
    _, region = csgraph.connected_components(tree, directed=False)
    roots = np.unique(region, return_index=True)[1]
    parent = csgraph.dijkstra(tree, directed=False, indices=roots, min_only=True, return_predecessors=True)[1]
    parent[roots] = roots
    index = np.rint(place - place[parent])
    while (parent != parent[parent]).any():  # each pass doubles the length of the paths summed
        index, parent = index + index[parent], parent[parent]
    return index, region
