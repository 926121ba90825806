"""What a given tip feels of the sample."""

import numpy as np
from numpy.typing import NDArray

from .junction import Junction
from .surface import Mark, Points, Probe, Surface, marks_pm
from .tip import Tip

_FURTHEST_NM = 2.0  # beyond this no current is left for the distance to matter


def contour_pm(
    surface: Surface, marks: list[Mark], points: Points, tip: Tip, junction: Junction, gap_nm: float
) -> NDArray:
    """Return the z at which this tip would touch the surface, as the current at this gap tells it."""
    distance_nm = min(gap_nm, _FURTHEST_NM) + tip.radius_nm
    probe = Probe(decay_per_nm=junction.decay_per_nm, distance_nm=distance_nm, shares=junction.shares)

    def under_apex(places: Points) -> NDArray:
        height_pm = surface.height_pm(places, probe)
        return height_pm + marks_pm(marks, places, probe) if marks else height_pm

    height_pm = under_apex(points)
    if tip.second_weight:  # the two apexes' currents add
        second_pm = under_apex(Points(points.origin_nm + tip.second_offset_nm, points.x_nm, points.y_nm))
        per_pm = junction.decay_per_nm / 1e3
        lead = np.clip(per_pm * (second_pm - height_pm), -80, 80)
        height_pm += np.log((1 + tip.second_weight * np.exp(lead)) / (1 + tip.second_weight)) / per_pm
    return height_pm + tip.length_pm
