"""Join the spots that are lobes of one defect, and measure each defect."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from .spots import Spots

RADIUS_PER_EXTENT = 0.7  # of the circle that holds all of a defect
_FURTHEST_LOBES_NM = 0.8  # two lattice constants
_ALIKE_LOBES, _ALIKE_FURTHER = 1.5, 1.2  # heights within this factor allow that many times the distance
_CHANCE_NEIGHBOR = 0.2  # lobes must also be closer than this share of randomly placed spots would be
_FURTHEST_RECURRING_NM = 1.2  # for lobes whose spacing recurs across the image...
_SPACING_SCATTER = 0.15  # ...to within this share
_APART = 1.3  # spacings, within which no group may grow past...
_MOST_LOBES = 6
_MISSED_LOBE = 4.0  # has at least one over this of the largest lobe's volume above half height
# In a spot's sd: its defect's top lies within the first, and all of it within the second.
_CORE_SD, _REACH_SD = 1.5, 5.0


class Outlines(NamedTuple):
    """One entry for each defect."""

    xy_nm: NDArray
    extent_nm: NDArray
    height_pm: NDArray
    significance: NDArray
    is_top_hidden: NDArray  # by the frame's edge or a step, for every lobe

    def select(self, chosen: NDArray) -> Self:
        return type(self)(*(column[chosen] for column in self))


def outline_defects(spots: Spots, smooth_pm: NDArray, pixel_nm: NDArray) -> Outlines:
    """Measure the defects that the spots make up, tallest first, in the image without its pattern."""
    area_nm2 = smooth_pm.size * pixel_nm.prod()
    link_nm = min(_FURTHEST_LOBES_NM, np.sqrt(_CHANCE_NEIGHBOR * area_nm2 / (np.pi * len(spots.xy_nm))))
    tree = KDTree(spots.xy_nm)
    links = tree.query_pairs(link_nm, output_type="ndarray")
    # Lobes that are alike may lie a little further apart.
    pairs = tree.query_pairs(_ALIKE_FURTHER * link_nm, output_type="ndarray")
    ratio = np.divide(*spots.height_pm[pairs].T)
    links = np.vstack([links, pairs[(ratio > 1 / _ALIKE_LOBES) & (ratio < _ALIKE_LOBES)]])
    for alike in map(np.flatnonzero, (spots.height_pm > 0, spots.height_pm < 0)):
        links = np.vstack([links, alike[_recurring_links(spots.xy_nm[alike])]])
    owners = _connected(links, len(spots.xy_nm))
    groups = np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners))[:-1])
    rows = [
        (
            *_measure(spots.select(group), tree, smooth_pm, pixel_nm, _ALIKE_FURTHER * link_nm),
            spots.is_top_hidden[group].all(),
        )
        for group in groups
    ]
    return Outlines(*map(np.array, zip(*sorted(rows, key=lambda row: -abs(row[2])), strict=True)))


def _recurring_links(xy_nm: NDArray) -> NDArray:
    """Return the pairs of neighbors, if most spots lie in small groups of one spacing, as lobes do."""
    none = np.empty((0, 2), int)
    if len(xy_nm) < _MOST_LOBES:
        return none
    tree = KDTree(xy_nm)
    nearest_nm = tree.query(xy_nm, k=2)[0][:, 1]
    spacing_nm = np.percentile(nearest_nm, 30)
    if (
        spacing_nm > _FURTHEST_RECURRING_NM
        or np.mean(abs(nearest_nm / spacing_nm - 1) < _SPACING_SCATTER) <= 0.5
    ):
        return none
    # Atoms in a chain or a ring are evenly spaced too, but their groups do not stand apart.
    links, loose = (
        tree.query_pairs(f * spacing_nm, output_type="ndarray") for f in (1 + _SPACING_SCATTER, _APART)
    )
    return links if np.bincount(_connected(loose, len(xy_nm))).max() <= _MOST_LOBES else none


def _connected(links: NDArray, count: int) -> NDArray:
    return connected_components(coo_array((np.ones(len(links)), links.T), (count, count)), directed=False)[1]


def _measure(
    lobes: Spots, all_spots: KDTree, smooth_pm: NDArray, pixel_nm: NDArray, link_nm: float
) -> tuple[NDArray, float, float, float]:
    """Measure what is connected to the lobes at half their height, and no nearer to any other spot.

    A like patch within `link_nm` is a lobe that the search missed.
    """
    sign, sd_nm = np.sign(lobes.height_pm[0]), lobes.sd_nm[:, None]
    reach_nm = np.maximum(_REACH_SD * sd_nm, link_nm + _CORE_SD * sd_nm)
    first = np.maximum((lobes.xy_nm - reach_nm).min(axis=0) // pixel_nm, 0).astype(int)
    last = ((lobes.xy_nm + reach_nm).max(axis=0) // pixel_nm).astype(int) + 2
    size_pm = sign * smooth_pm[first[1] : last[1], first[0] : last[0]]
    xy_nm = (np.indices(size_pm.shape).reshape(2, -1).T[:, ::-1] + first) * pixel_nm
    distances_nm = cdist(lobes.xy_nm, xy_nm)
    is_core = (distances_nm <= _CORE_SD * sd_nm).any(axis=0)
    height_pm = size_pm.ravel()[is_core].max()
    regions = ndimage.label(size_pm > height_pm / 2)[0].ravel()
    volumes = np.bincount(regions, size_pm.ravel() - height_pm / 2).clip(0)
    is_own, is_near = (
        np.bincount(regions, mask) > 0 for mask in (is_core, distances_nm.min(axis=0) < link_nm)
    )
    is_own |= is_near & (volumes > volumes[is_own].max() / _MISSED_LOBE)
    inside = np.flatnonzero((regions > 0) & is_own[regions])
    inside = inside[distances_nm[:, inside].min(axis=0) <= 1.001 * all_spots.query(xy_nm[inside])[0]]
    if not len(inside):
        return lobes.xy_nm[0], 2 * lobes.sd_nm[0], lobes.height_pm[0], lobes.significance.max()
    center_nm = np.average(xy_nm[inside], axis=0, weights=size_pm.ravel()[inside] - height_pm / 2)
    radius_nm = np.hypot(*(xy_nm[inside] - center_nm).T).max(initial=pixel_nm.max() / 2)
    return center_nm, 2 * radius_nm, sign * height_pm, lobes.significance.max()
