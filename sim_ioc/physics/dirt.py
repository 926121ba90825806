"""Dirt: lumpy patches that stand on any surface and hide its fine detail."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from .raster import Raster
from .surface import Box, Points, Probe, spots

_TILE_PATCHES = 1000  # the scattered patches repeat after this many
_HALF_WIDTH = math.sqrt(2 * math.log(2))  # of a Gaussian at half its height, in standard deviations
_LUMP_WAVES = 8
_LUMP_PERIODS_NM = (0.6, 2.5)


@dataclass(frozen=True, kw_only=True)
class Dirt:
    """How dirty a sample is. The defaults are a clean one.

    Parameters
    ----------
    middle_share
        The share of the sample's usual frame that one patch in its middle covers.
    coverage
        The share of the whole surface that scattered patches cover.
    radius_nm
        Of a scattered patch.
    height_pm
        Of all patches.
    """

    middle_share: float = 0.0
    coverage: float = 0.0
    radius_nm: float = 0.5
    height_pm: float = 120.0

    def __post_init__(self) -> None:
        if not (0 <= self.middle_share <= 1 and 0 <= self.coverage <= 1 and self.radius_nm > 0):
            raise ValueError(f"Shares of dirt run from 0 to 1, and radius_nm must be above 0; got {self}.")


class Patches:
    """One draw of where the dirt lies."""

    def __init__(self, dirt: Dirt, frame: Raster, rng: np.random.Generator) -> None:
        self._dirt = dirt
        self._middle_nm = np.array([[frame.center_x_nm, frame.center_y_nm]])
        self._middle_radius_nm = math.sqrt(dirt.middle_share * math.prod(frame.size_nm) / math.pi)
        self.tile_nm = dirt.radius_nm * math.sqrt(math.pi * _TILE_PATCHES / (dirt.coverage or 1))
        self.scattered_nm = rng.uniform(0, self.tile_nm, (_TILE_PATCHES if dirt.coverage else 0, 2))
        angles, self._phases = rng.uniform(0, 2 * math.pi, (2, _LUMP_WAVES))
        self._lengths_per_nm = 2 * math.pi / np.geomspace(*_LUMP_PERIODS_NM, _LUMP_WAVES)
        self._waves_per_nm = self._lengths_per_nm[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])

    def cover(self, points: Points, probe: Probe) -> tuple[NDArray, NDArray] | None:
        """Return how fully dirt hides each point (0 to 1) and its height there, or None if none is near."""
        nearness = None
        for centers_nm, radius_nm in self._near(points):
            spot = spots(points, centers_nm, radius_nm / _HALF_WIDTH)
            nearness = spot if nearness is None else nearness + spot
        if nearness is None or not (near := nearness > 0.1).any():  # further out no lump can reach
            return None
        sizes = np.exp(-probe.fading_per_nm(self._lengths_per_nm) * probe.distance_nm) / _LUMP_WAVES
        on_dirt = Points(points.origin_nm, points.x_nm[near], points.y_nm[near])
        lumps = 1 + on_dirt.waves(self._waves_per_nm, sizes, self._phases)
        rise = np.clip(2 * nearness[near] * lumps - 0.4, 0, 1)
        hidden, height_pm = points.zeros(), points.zeros()
        hidden[near] = share = rise**2 * (3 - 2 * rise)
        height_pm[near] = self._dirt.height_pm * share * lumps
        return hidden, height_pm

    def _near(self, points: Points) -> list[tuple[NDArray, float]]:
        """Return the centers of the patches that reach these points, in groups of one radius."""
        middle_nm, radius_nm = self._middle_nm, self._middle_radius_nm
        groups = [(middle_nm[points.box(3 * radius_nm).holds(middle_nm)], radius_nm)] if radius_nm else []
        radius_nm = self._dirt.radius_nm
        if len(scattered_nm := _scattered_in(self, points.rough_box(3 * radius_nm))):
            groups.append((scattered_nm[points.box(3 * radius_nm).holds(scattered_nm)], radius_nm))
        return [group for group in groups if len(group[0])]


@lru_cache(maxsize=16)
def _scattered_in(patches: Patches, box: Box) -> NDArray:
    return box.tiled(patches.scattered_nm, patches.tile_nm)[0]
