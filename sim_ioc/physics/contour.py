"""What a given tip feels of the sample."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from .dirt import Patches
from .junction import Junction
from .surface import Mark, Points, Probe, Surface, marks_pm
from .tip import Tip

_FURTHEST_NM = 2.0  # beyond this no current is left for the distance to matter
_SAME_PLACE_NM = 0.002  # over this the contour changes by a fraction of a pm


def probe_at(junction: Junction, gap_nm: float, tip: Tip) -> Probe:
    """Return the tip as the surface sees it, across the vacuum gap."""
    return Probe(
        decay_per_nm=junction.decay_per_nm * junction.magnification,
        distance_nm=min(gap_nm / junction.magnification, _FURTHEST_NM) + tip.radius_nm,
        shares=junction.shares,
        contrast=junction.contrast,
    )


@dataclass
class Ground:
    """A mounted surface, with all that lies on it."""

    surface: Surface
    tilt_pm_per_nm: tuple[float, float]
    dirt: Patches | None
    marks: list[Mark] = field(default_factory=list)
    _at_rest: tuple[tuple[float, ...], float] | None = None

    def contour_pm(self, points: Points, tip: Tip, junction: Junction, gap_nm: float) -> NDArray:
        """Return the z at which this tip would touch the surface, as the current at this gap tells it."""
        probe = probe_at(junction, gap_nm, tip)
        height_pm = self._under_apex_pm(points, probe)
        if tip.second_weight:  # the two apexes' currents add
            second = Points(points.origin_nm + tip.second_offset_nm, points.x_nm, points.y_nm)
            per_pm = junction.decay_per_nm / 1e3
            lead = np.clip(per_pm * (self._under_apex_pm(second, probe) - height_pm), -80, 80)
            height_pm += np.log((1 + tip.second_weight * np.exp(lead)) / (1 + tip.second_weight)) / per_pm
        if any(self.tilt_pm_per_nm):
            height_pm += points.project(np.array(self.tilt_pm_per_nm))
        return height_pm + tip.length_pm

    def at_rest_pm(self, x_nm: float, y_nm: float, tip: Tip, junction: Junction, gap_nm: float) -> float:
        """Return the contour at one place. Ramps and waits ask all the time, so a like answer is reused."""
        now = x_nm, y_nm, gap_nm, junction.shares[0] / 10, tip.length_pm, tip.radius_nm, len(self.marks)
        if not self._at_rest or math.dist(now, self._at_rest[0]) > _SAME_PLACE_NM:
            here = Points(np.array([x_nm, y_nm]), np.zeros(1), np.zeros(1))
            self._at_rest = now, float(self.contour_pm(here, tip, junction, gap_nm)[0])
        return self._at_rest[1]

    def _under_apex_pm(self, points: Points, probe: Probe) -> NDArray:
        if self.dirt and (cover := self.dirt.cover(points, probe)):
            hidden, dirt_pm = cover
            height_pm = self.surface.height_pm(points, replace(probe, contrast=probe.contrast * (1 - hidden)))
            height_pm += dirt_pm
        else:
            height_pm = self.surface.height_pm(points, probe)
        return height_pm + marks_pm(self.marks, points, probe) if self.marks else height_pm
