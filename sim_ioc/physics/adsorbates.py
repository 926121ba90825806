"""Clusters on a landscape: a few everywhere, and crowds of them in its dirty regions."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .field import Field
from .surface import Points, Probe, spots

_TILE_NM = 211.0  # the possible places repeat after this; the regions that choose among them never do
_REGION_NM = 70.0
_SIZES = ((0.35, 130.0), (0.9, 320.0))  # the sd in nm and the height in pm, of small and of large ones
_LARGE_SHARE = 0.25  # of those in a dirty region; the few elsewhere are all small, and so all alike
_HIDING_PM = 40.0  # this much of a cluster hides what lies under it
_KEPT_MARGIN_NM = 4.0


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
        self._kept: tuple[NDArray, NDArray, NDArray, NDArray] | None = None  # a box, and the clusters in it

    def cover(self, points: Points, probe: Probe) -> tuple[NDArray, NDArray] | None:
        """Return how fully they hide each point (0 to 1) and their height there, or None if none is near."""
        # A round apex touches a bump of height h from sqrt(2 R h) away, so a blunt one draws it wider.
        sds_nm = [
            math.hypot(sd_nm, math.sqrt(probe.distance_nm * height_pm / 1e3)) for sd_nm, height_pm in _SIZES
        ]
        centers_nm, sizes = self._near(points, 4.5 * sds_nm[-1])
        if not len(sizes):
            return None
        height_pm = points.zeros()
        for size, (sd_nm, (_, tall_pm)) in enumerate(zip(sds_nm, _SIZES, strict=True)):
            height_pm += tall_pm * np.minimum(spots(points, centers_nm[sizes == size], sd_nm), 1.5)
        return np.minimum(height_pm / _HIDING_PM, 1) ** 2, height_pm

    def _near(self, points: Points, margin_nm: float) -> tuple[NDArray, NDArray]:
        low_nm, high_nm = points.low_nm - margin_nm, points.high_nm + margin_nm
        if not self._kept or (low_nm < self._kept[0]).any() or (high_nm > self._kept[1]).any():
            found = self._within(points, margin_nm + _KEPT_MARGIN_NM)
            self._kept = low_nm - _KEPT_MARGIN_NM, high_nm + _KEPT_MARGIN_NM, *found
        centers_nm, sizes = self._kept[2:]
        near = points.reaches(centers_nm, margin_nm)
        return centers_nm[near], sizes[near]

    def _within(self, points: Points, margin_nm: float) -> tuple[NDArray, NDArray]:
        adsorbates, (tile_nm, chances, is_large) = self._adsorbates, self._tile
        centers_nm = points.tiled(tile_nm, _TILE_NM, margin_nm)
        near = np.flatnonzero(points.reaches(centers_nm, margin_nm))
        if not len(near):
            return centers_nm[near], near
        centers_nm, which = centers_nm[near], near % len(tile_nm)
        region = self._region(Points(centers_nm[0], *(centers_nm - centers_nm[0]).T))
        is_stray = chances[which] < adsorbates.clean_per_nm2 / adsorbates.dirty_per_nm2
        is_crowded = chances[which] < 3 * (region - adsorbates.dirty_threshold)
        present = is_stray | is_crowded
        return centers_nm[present], (is_large[which] & ~is_stray)[present].astype(int)

    @cached_property
    def _tile(self) -> tuple[NDArray, NDArray, NDArray]:
        rng, count = (
            np.random.default_rng([self._adsorbates.seed, 5]),
            round(self._adsorbates.dirty_per_nm2 * _TILE_NM**2),
        )
        return rng.uniform(0, _TILE_NM, (count, 2)), rng.random(count), rng.random(count) < _LARGE_SHARE
