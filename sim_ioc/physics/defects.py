"""A crystal with several kinds of point defect, each with its own look. The looks are modeling choices."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from .crystal import Crystal
from .sites import TILE_CELLS, Sites, drawn_sites
from .surface import Box, Points, Probe, spots


@dataclass(frozen=True, kw_only=True)
class DefectKind:
    """Equal lobes on a circle around a lattice site, turned by any rotation of the lattice."""

    name: str
    height_pm: float  # of one lobe, at the crystal's `wave_distance_nm`; negative if dark
    lobes: int = 1
    radius_nm: float = 0.0  # of the circle
    lobe_sd_nm: float = 0.0  # before the tip blurs it
    hides_lattice: bool = False


VACANCY = DefectKind(name="vacancy", height_pm=-25, hides_lattice=True)
DUMBBELL = DefectKind(name="dumbbell", height_pm=25, lobes=2, radius_nm=0.28)  # as on FeSe
TREFOIL = DefectKind(name="trefoil", height_pm=-14, lobes=3, radius_nm=0.36, lobe_sd_nm=0.1)  # as on Bi2Se3


@dataclass(frozen=True, kw_only=True)
class DefectiveCrystal(Crystal):
    """A crystal whose defects lie on random sites, with equal chances for each of `kinds`."""

    kinds: tuple[DefectKind, ...] = (VACANCY, DUMBBELL, TREFOIL)
    defects_per_nm2: float = 0.08  # as drawn; those too close to another are then left out
    least_distance_nm: float = 1.5  # between the centers of two defects

    @property
    def kind_names(self) -> tuple[str, ...]:
        return tuple(kind.name for kind in self.kinds)

    def defects_nm(self, low_nm: NDArray, high_nm: NDArray, kind: int) -> NDArray:
        """Return the centers, (n, 2), of the defects of `kinds[kind]` in a box."""
        centers_nm, kinds, _ = self.defects.inside(Box(*low_nm, *high_nm))
        return centers_nm[kinds == kind]

    def _detail_pm(self, points: Points, probe: Probe) -> NDArray:
        height_pm = lattice_pm = super()._detail_pm(points, probe)
        blur_nm = probe.blur_nm
        margin_nm = max(kind.radius_nm + 5 * (kind.lobe_sd_nm + blur_nm) for kind in self.kinds)
        # A blunter or more distant tip spreads the same volume more widely.
        strength = probe.contrast * min(self.wave_distance_nm / probe.distance_nm, 1.5)
        for kind, lobes_nm in _lobes(self.defects, self.kinds, points.rough_box(margin_nm)):
            shape = spots(points, lobes_nm, math.hypot(kind.lobe_sd_nm, blur_nm))
            height_pm = height_pm + strength * kind.height_pm * shape
            if kind.hides_lattice:
                height_pm -= np.minimum(shape, 1) * lattice_pm
        return height_pm

    @cached_property
    def defects(self) -> Sites:
        rng, shape = np.random.default_rng([self.seed, 1]), (TILE_CELLS, TILE_CELLS)
        cells = np.argwhere(rng.random(shape) < self.defects_per_nm2 * abs(np.linalg.det(self.vectors_nm)))
        # The neighboring tiles count too, so that the least distance holds across the seams.
        repeated = np.vstack([cells + TILE_CELLS * np.subtract(tile, 1) for tile in np.ndindex(3, 3)])
        pairs = KDTree(repeated @ self.vectors_nm).query_pairs(self.least_distance_nm, output_type="ndarray")
        cells = np.delete(cells, (pairs % max(len(cells), 1)).max(axis=1), axis=0)
        kinds = rng.integers(len(self.kinds), size=len(cells))
        rotations = rng.integers(round(360 / self.cell_angle_deg), size=shape)[tuple(cells.T)]
        turns = np.radians(self.rotation_deg + self.cell_angle_deg * rotations)
        return Sites(cells, self.vectors_nm, kinds, turns)


@lru_cache(maxsize=16)
def _lobes(sites: Sites, kinds: tuple[DefectKind, ...], box: Box) -> list[tuple[DefectKind, NDArray]]:
    """Return each kind that a box holds, with the places of all its lobes."""
    found = []
    for number, (centers_nm, turns) in drawn_sites(sites, box).items():
        kind = kinds[number]
        angles = turns[:, None] + math.tau * np.arange(kind.lobes) / kind.lobes
        lobes_nm = centers_nm[:, None] + kind.radius_nm * np.dstack([np.cos(angles), np.sin(angles)])
        found.append((kind, lobes_nm.reshape(-1, 2)))
    return found
