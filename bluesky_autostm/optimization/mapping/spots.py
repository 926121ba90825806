"""Bumps and pits that stand out in a topography, and their kinds."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist, squareform

from .grid import Array, Places, robust_sd

_SIGNIFICANT = 4.5  # times the background's roughness at the spot's scale
_FAINTEST = 0.04  # of the strongest spot; below this, a noiseless image shows only rounding and ripples
_LONGEST = 4.0  # ratio of the two curvatures; a longer spot is part of a step or a wave
_WHOLE = 0.5  # this power of the width favors a whole defect over its lobes
_MOST_SPOTS = 600
_MOST_KINDS = 6


@dataclass(frozen=True, kw_only=True)
class Spots:
    """Sorted so that each spot is the one least like all before it."""

    centers_px: Array  # [spot, (row, column)]
    widths_px: Array
    heights: Array  # signed, as a share of the strongest
    kinds: Places
    distinct: int  # this many of the first spots are unlike each other

    def __len__(self) -> int:
        return len(self.kinds)


def find_spots(height: Array) -> Spots:
    """Find the extremes of differences of Gaussians, at scales from a pixel to a tenth of the image."""
    count = max(2, int(np.log(max(height.shape) / 8) / np.log(1.5)) + 1)
    widths_px = 0.7 * 1.5 ** np.arange(count)
    blur = ndimage.gaussian_filter
    responses = np.array([blur(height, width) - blur(height, 2 * width) for width in widths_px])
    least = 1e-3 * np.abs(responses).max() + 1e-9
    roughness = np.array([max(robust_sd(response), least) for response in responses])

    found = np.vstack([_extremes(*scale) for scale in zip(responses, roughness, widths_px, strict=True)])
    found = _without_echoes(found)
    if not len(found):
        none = np.zeros(0)
        return Spots(
            centers_px=found[:, :2], widths_px=none, heights=none, kinds=none.astype(int), distinct=0
        )

    looks = np.array([ndimage.map_coordinates(r, found[:, :2].T, order=2, mode="nearest") for r in responses])
    unlike = _unlikeness(looks.T, roughness)
    order, novelty = _most_novel_first(unlike)
    return Spots(
        centers_px=found[order, :2],
        widths_px=found[order, 2],
        heights=found[order, 3] / np.abs(found[:, 3]).max(),
        kinds=_kinds(unlike)[order],
        distinct=int(np.sum(novelty > 1)),
    )


def _extremes(response: Array, roughness: float, width_px: float) -> Array:
    """Return [spot, (row, column, width, signed response)]."""
    size = np.abs(response)
    # At the edge, the filter sees the image's mirror image, and the lattice no longer cancels.
    inset_px = np.minimum.outer(*(np.minimum(np.arange(n), np.arange(n)[::-1]) for n in size.shape))
    least = _SIGNIFICANT * roughness * (1 + np.exp(-inset_px / width_px))
    row, column = np.nonzero((size == ndimage.maximum_filter(size, 3)) & (size > least))
    padded = np.pad(response, 1, mode="edge")

    def at(down: int, across: int) -> Array:
        return padded[row + 1 + down, column + 1 + across]

    down, across = at(1, 0) + at(-1, 0) - 2 * at(0, 0), at(0, 1) + at(0, -1) - 2 * at(0, 0)
    twist = (at(1, 1) + at(-1, -1) - at(1, -1) - at(-1, 1)) / 4
    # Lowe's test of roundness, from the Hessian's trace and determinant.
    is_round = _LONGEST * (down + across) ** 2 < (_LONGEST + 1) ** 2 * (down * across - twist**2)
    with np.errstate(divide="ignore", invalid="ignore"):
        rows = row + np.clip((at(-1, 0) - at(1, 0)) / (2 * down), -0.5, 0.5)
        columns = column + np.clip((at(0, -1) - at(0, 1)) / (2 * across), -0.5, 0.5)
    return np.column_stack([rows, columns, np.full(len(row), width_px), at(0, 0)])[is_round]


def _without_echoes(found: Array) -> Array:
    """Keep each spot at its strongest scale, and drop the moat that the filter digs around it."""
    found = found[np.argsort(-np.abs(found[:, 3]) * found[:, 2] ** _WHOLE, kind="stable")]
    kept: list[Array] = []
    while len(found) and len(kept) < _MOST_SPOTS:
        kept.append(spot := found[0])
        distance_px = np.hypot(*(found[:, :2] - spot[:2]).T)
        reach_px, share = np.maximum(found[:, 2], spot[2]), found[:, 3] / spot[3]
        is_moat = (share < 0) & (share > -0.45) & (distance_px < 5.5 * reach_px)
        is_faint = np.abs(found[:, 3]) < _FAINTEST * abs(kept[0][3])
        found = found[~((distance_px < 0.5 + 1.5 * reach_px) | is_moat | is_faint)]
    return np.reshape(kept, (-1, 4))


def _unlikeness(looks: Array, roughness: Array) -> Array:
    """Return [spot, spot]. Above 1, two spots differ by more than the background and 30% can explain."""
    looks = looks / roughness
    looks *= 0.7 ** np.arange(looks.shape[1])  # at large scales, the neighbors are mixed in
    sizes = np.linalg.norm(looks, axis=1)
    return cdist(looks, looks) / np.hypot(0.3 * np.add.outer(sizes, sizes) / 2, 4.0)


def _most_novel_first(unlike: Array) -> tuple[Places, Array]:
    order, novelty, gap = [], [], np.full(len(unlike), np.inf)
    for _ in unlike:
        order.append(spot := int(gap.argmax()))
        novelty.append(gap[spot])
        gap = np.minimum(gap, unlike[spot])
        gap[spot] = -1
    return np.array(order), np.array(novelty)


def _kinds(unlike: Array) -> Places:
    if len(unlike) == 1:
        return np.zeros(1, int)
    tree = linkage(squareform(unlike, checks=False), "average")
    kinds = fcluster(tree, 1.0, "distance")
    return (kinds if kinds.max() <= _MOST_KINDS else fcluster(tree, _MOST_KINDS, "maxclust")) - 1
