"""Sort defects into kinds by how their images differ, once they are turned to match."""

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import ClusterNode, linkage, to_tree
from scipy.spatial import KDTree
from scipy.spatial.distance import squareform

from .filters import directions, robust_sd, sample
from .outlines import RADIUS_PER_EXTENT, Outlines
from .result import DefectKind

_ALIKE = 0.45  # the rms difference within a kind, over the rms height; as between heights of 5 to 8
_DISTINCT = 0.25  # a smaller difference, down to this, still parts two groups...
_GAP, _LEAST_GROUP = 2.0, 3  # ...if it is this many times that within each, and each has so many members
_TURNS = 24  # steps of 15 degrees, which include the rotations of every lattice
_RINGS = (np.arange(8) + 0.5) / 8
_MOST_EXAMPLES = 150  # that are compared in pairs; the others join the kind that they are most like
_TURN_COST = 0.01  # so that round defects are not turned to match their noise
_IMAGE_PX = 33


def sort_into_kinds(outlines: Outlines, smooth_pm: NDArray, pixel_nm: NDArray) -> tuple[NDArray, NDArray]:
    """Return each defect's kind, from 0 for the commonest, and its angle against that kind, in radians.

    `smooth_pm` is the image without its pattern, and NaN where it was not judged.
    """
    radius_nm = RADIUS_PER_EXTENT * np.percentile(outlines.extent_nm, 90)
    points_nm = outlines.xy_nm[:, None, None] + radius_nm * _RINGS[:, None, None] * directions(_TURNS)
    patches = sample(smooth_pm, points_nm / pixel_nm)
    examples = _examples(patches, outlines, radius_nm)
    owners = KDTree(outlines.xy_nm).query(points_nm)[1]
    patches[owners != np.arange(len(patches))[:, None, None]] = np.nan
    noise_pm = robust_sd(smooth_pm)
    differences, turns = _differences(patches / (noise_pm or 1), examples)

    groups = np.zeros(len(examples), int)
    if len(examples) > 1:
        tree = to_tree(linkage(squareform(differences[examples], checks=False), "average"))
        for number, branch in enumerate(_cut(tree)):
            groups[branch.pre_order()] = number
    members = groups[:, None] == np.arange(groups.max() + 1)
    to_group = differences @ members / members.sum(axis=0)
    group = to_group.argmin(axis=1)
    group[examples] = groups
    most_typical = np.where(members, to_group[examples], np.inf).argmin(axis=0)
    angles = 2 * np.pi / _TURNS * turns[np.arange(len(group)), most_typical[group]]
    return np.argsort(np.argsort(-np.bincount(group), kind="stable"))[group], angles


def _cut(node: ClusterNode) -> list[ClusterNode]:
    """Split a branch whose halves are unlike, or are two tight groups with a clear gap between them."""
    if node.dist <= _DISTINCT:
        return [node]
    halves = node.left, node.right
    has_gap = all(half.count >= _LEAST_GROUP and node.dist > _GAP * half.dist for half in halves)
    parts = [*_cut(node.left), *_cut(node.right)]
    return parts if node.dist > _ALIKE or has_gap or len(parts) > 2 else [node]


def _examples(patches: NDArray, outlines: Outlines, radius_nm: float) -> NDArray:
    """Choose the defects that may found a kind. One cut by an edge may only if none of its sign is whole."""
    own_rings = radius_nm * _RINGS < RADIUS_PER_EXTENT * outlines.extent_nm[:, None]
    is_whole = ~(np.isnan(patches).any(axis=2) & own_rings).any(axis=1)
    signs = np.sign(outlines.height_pm)
    chosen = np.flatnonzero(is_whole | ~np.isin(signs, signs[is_whole]))
    return chosen[np.linspace(0, len(chosen) - 1, min(len(chosen), _MOST_EXAMPLES)).astype(int)]


def _differences(patches: NDArray, examples: NDArray) -> tuple[NDArray, NDArray]:
    """Compare each patch [ring, angle] with each example, where both are known. Heights are in noise sd.

    Returns the relative difference beyond the noise at the best turn, and that turn.
    """
    known, values = ~np.isnan(patches) * _RINGS[:, None], np.nan_to_num(patches)

    def overlap(mine: NDArray, theirs: NDArray) -> NDArray:
        turned = np.stack([np.roll(theirs[examples], turn, axis=2) for turn in range(_TURNS)], axis=1)
        return np.tensordot(mine.astype(np.float32), turned.astype(np.float32), ((1, 2), (2, 3)))

    is_known = known > 0
    energy = overlap(known * values**2, is_known) + overlap(known, values**2) + 1e-9
    squared = 2 * (energy - 2 * overlap(known * values, values) - 2 * overlap(known, is_known)) / energy
    turns = (squared + _TURN_COST * (np.arange(_TURNS) > 0)).argmin(axis=2)
    return np.sqrt(squared.min(axis=2).clip(0)), turns


def describe_kind(members: Outlines, angles: NDArray, rest_pm: NDArray, pixel_nm: NDArray) -> DefectKind:
    """Average the members of one kind. `rest_pm` is NaN where the image was not judged."""
    extent_nm, count = float(np.median(members.extent_nm)), len(angles)
    side_nm = max(2.5 * extent_nm, 6 * float(pixel_nm.max()))
    steps_nm = side_nm * ((np.arange(_IMAGE_PX) + 0.5) / _IMAGE_PX - 0.5)
    turned_nm = (steps_nm + 1j * steps_nm[:, None]) * np.exp(1j * angles)[:, None, None]
    points_nm = members.xy_nm[:, None, None] + np.stack([turned_nm.real, turned_nm.imag], axis=-1)
    images_pm = np.ma.masked_invalid(sample(rest_pm, points_nm / pixel_nm))
    area_nm2 = float(np.count_nonzero(~np.isnan(rest_pm)) * pixel_nm.prod())
    return DefectKind(
        count=count,
        density_per_nm2=count / area_nm2,
        density_sd_per_nm2=count**0.5 / area_nm2,
        height_pm=float(np.median(members.height_pm)),
        extent_nm=extent_nm,
        mean_image_pm=images_pm.mean(axis=0).astype(float).filled(np.nan),
        image_size_nm=side_nm,
    )
