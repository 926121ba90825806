"""Clusters on a landscape: a few everywhere, and crowds of them in its dirty regions."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from .field import Field
from .surface import Box, Points, Probe, spots

_TILE_NM = 211.0  # the possible places repeat after this; the regions that choose among them never do
_REGION_NM = 70.0
_SIZES = ((0.35, 130.0), (0.9, 320.0))  # the sd in nm and the height in pm, of small and of large ones
_LARGE_SHARE = 0.25  # of those in a dirty region; the few elsewhere are all small, and so all alike
_HIDING_PM = 40.0  # this much of a cluster hides what lies under it


@dataclass(frozen=True, kw_only=True)
class Adsorbates:
    clean_per_nm2: float = 0.0012
    dirty_per_nm2: float = 0.06
    dirty_threshold: float = 0.7  # the surface is dirty where a smooth field of sd 1 exceeds this
    seed: int = 0


class Clusters:
    """One draw of where the adsorbates lie."""

    def __init__(self, adsorbates: Adsorbates) -> None:
        self._adsorbates = adsorbates
        self._region = Field(_REGION_NM, (adsorbates.seed, 4), waves=8)

    def cover(self, points: Points, probe: Probe) -> tuple[NDArray, NDArray] | None:
        """Return how fully they hide each point (0 to 1) and their height there, or None if none is near."""
        # A round apex touches a bump of height h from sqrt(2 R h) away, so a blunt one draws it wider.
        sds_nm = [
            math.hypot(sd_nm, math.sqrt(probe.distance_nm * height_pm / 1e3)) for sd_nm, height_pm in _SIZES
        ]
        groups = _clusters_in(self, points.rough_box(4.5 * sds_nm[-1]))
        if not any(map(len, groups)):
            return None
        height_pm = points.zeros()
        for centers_nm, sd_nm, (_, tall_pm) in zip(groups, sds_nm, _SIZES, strict=True):
            if len(centers_nm):
                height_pm += tall_pm * np.minimum(spots(points, centers_nm, sd_nm), 1.5)
        return np.minimum(height_pm / _HIDING_PM, 1) ** 2, height_pm

    def inside(self, box: Box) -> tuple[NDArray, NDArray]:
        """Return the centers of the small ones in a box, and of the large ones."""
        adsorbates, (tile_nm, chances, is_large) = self._adsorbates, self._tile
        centers_nm, which = box.tiled(tile_nm, _TILE_NM)
        if not len(which):
            return centers_nm, centers_nm
        region = self._region(Points(centers_nm[0], *(centers_nm - centers_nm[0]).T))
        is_stray = chances[which] < adsorbates.clean_per_nm2 / adsorbates.dirty_per_nm2
        is_crowded = ~is_stray & (chances[which] < 3 * (region - adsorbates.dirty_threshold))
        return centers_nm[is_stray | is_crowded & ~is_large[which]], centers_nm[is_crowded & is_large[which]]

    @cached_property
    def _tile(self) -> tuple[NDArray, NDArray, NDArray]:
        rng, count = (
            np.random.default_rng([self._adsorbates.seed, 5]),
            round(self._adsorbates.dirty_per_nm2 * _TILE_NM**2),
        )
        return rng.uniform(0, _TILE_NM, (count, 2)), rng.random(count), rng.random(count) < _LARGE_SHARE


_clusters_in = lru_cache(maxsize=16)(Clusters.inside)
