"""Loosely bound molecules on a flat metal: how they look, and how a close tip drags them."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from .surface import Points, Probe, Terraces, spots

_TILE_NM = 60.0  # the pattern of molecules repeats after this
_CLOSEST_NM = 1.9  # between the centers of two molecules, as they land
_BODY_SD_NM = 0.38
_LOBE_SD_NM = 0.05
_SHARP_BLUR_NM = 0.19  # the blur at which lobes have their stated height
_REACH_NM = 2.5  # beyond this a molecule adds no height
_GRIP_NM = 0.55  # the tip pulls at a molecule whose center is this near
_BINDING_SPREAD = 1.5  # the most firmly bound molecule holds down to a resistance lower by this factor
_SLIPS_HZ = 30.0  # how often a molecule in the grip slips, at a factor of e below its threshold
_MEAN_DRAG_NM = 0.7
_SITE_NM = 0.3  # a molecule that is let go settles about this far away


class Drag(NamedTuple):
    """A molecule follows the tip between these two ticks of a line, and leaves this surface behind."""

    first_tick: int
    last_tick: int
    after: "Molecules"


@dataclass(frozen=True, kw_only=True, eq=False)
class Molecules:
    """Flat molecules, each a broad body with a ring of lobes. The lobes are one orbital's.

    That orbital is the sample's second sublattice, so they stand out at a bias where it carries the current.
    Sliding a molecule takes a threshold force, which the tip reaches at a certain gap.
    """

    centers_nm: NDArray
    angles: NDArray
    thresholds_MOhm: NDArray  # each slips at the gap of a metal junction of less than this resistance
    body_pm: float
    lobe_pm: float  # if the orbital carried all the current
    lobes: int
    ring_nm: float  # the lobes' distance from the center
    terraces: Terraces

    def height_pm(self, points: Points, probe: Probe) -> NDArray:
        height_pm = self.terraces.height_pm(points, probe)
        centers_nm, which = self._near(points, _REACH_NM + 3 * probe.blur_nm)
        if not len(which):
            return height_pm
        angles = self.angles[which, None] + math.tau * np.arange(self.lobes) / self.lobes
        lobes_nm = centers_nm[:, None] + self.ring_nm * np.stack([np.cos(angles), np.sin(angles)], -1)
        for places_nm, own_sd_nm, size_pm in (
            (centers_nm, _BODY_SD_NM, self.body_pm),
            (lobes_nm.reshape(-1, 2), _LOBE_SD_NM, self.lobe_pm * probe.shares[1]),
        ):
            # A more distant or blunter tip spreads the same volume more widely.
            sd_nm = math.hypot(own_sd_nm, probe.blur_nm)
            lower = (math.hypot(own_sd_nm, _SHARP_BLUR_NM) / sd_nm) ** 2
            height_pm = height_pm + probe.contrast * size_pm * lower * spots(points, places_nm, sd_nm)
        return height_pm

    @property
    def safe_MOhm(self) -> float:
        """The resistance of a metal junction at whose gap, and any wider one, no molecule moves."""
        return float(self.thresholds_MOhm.max())

    def drag(self, line: Points, tick_s: float, gap_MOhm: float, rng: np.random.Generator) -> Drag | None:
        """Return the first drag, if any, while the tip runs along one line and back."""
        centers_nm, which = self._near(line, _GRIP_NM)
        path_nm = line.origin_nm + np.column_stack([line.x_nm.ravel(), line.y_nm.ravel()])
        gripped = np.linalg.norm(path_nm[:, None] - centers_nm, axis=-1) < _GRIP_NM
        rates_Hz = _SLIPS_HZ * np.log(np.maximum(self.thresholds_MOhm[which] / gap_MOhm, 1)) ** 2
        ticks, slipped = np.nonzero(rng.random(gripped.shape) < gripped * rates_Hz * tick_s)
        if not len(ticks):
            return None
        first, molecule = int(ticks[0]), which[slipped[0]]
        traveled_nm = np.cumsum(np.linalg.norm(np.diff(path_nm[first:], axis=0), axis=1))
        last = first + int(np.searchsorted(traveled_nm, rng.exponential(_MEAN_DRAG_NM)))
        moved_nm, turned = self.centers_nm.copy(), self.angles.copy()
        heading, turned[molecule] = rng.uniform(0, math.tau, 2)
        settling_nm = _SITE_NM * np.array([math.cos(heading), math.sin(heading)])
        moved_nm[molecule] = (moved_nm[molecule] + path_nm[last] - path_nm[first] + settling_nm) % _TILE_NM
        return Drag(first, last, replace(self, centers_nm=moved_nm, angles=turned))

    def _near(self, points: Points, margin_nm: float) -> tuple[NDArray, NDArray]:
        """Return the centers of the molecules near some points, and their indices."""
        return points.box(margin_nm).tiled(self.centers_nm, _TILE_NM)


def deposit(tries_per_nm2: float, safe_MOhm: float, seed: int) -> tuple[NDArray, NDArray, NDArray]:
    """Return the centers, angles and thresholds of scattered molecules. One that lands on another is lost."""
    rng = np.random.default_rng(seed)
    centers_nm = rng.uniform(0, _TILE_NM, (round(tries_per_nm2 * _TILE_NM**2), 2))
    stays = np.ones(len(centers_nm), bool)
    for earlier, later in sorted(KDTree(centers_nm, boxsize=_TILE_NM).query_pairs(_CLOSEST_NM)):
        stays[later] &= not stays[earlier]
    count = int(stays.sum())
    return (
        centers_nm[stays],
        rng.uniform(0, math.tau, count),
        safe_MOhm / _BINDING_SPREAD ** rng.random(count),
    )
