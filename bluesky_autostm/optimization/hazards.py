"""Regions that harmed the tip, or nearly did, and stay forbidden for the rest of a run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .space import Array, Mask, log_resistance

HAZARDS = ("unstable", "z_dive", "tip_change", "crash")

# How far above the resistance at which it happened each hazard reaches.
_RESISTANCE_MARGIN = {"unstable": 1.2, "tip_change": 1.2, "crash": 2.0}
_GAP_MARGIN = 1.05
_NEARBY = 1.3  # ratio in bias
_CLEARLY_LOWER = 1.5  # a harmless scan at this much less resistance clears resistance of the blame
_PLAUSIBLE = 10.0  # resistance alone is suspected first only within this factor of the least allowed


@dataclass(frozen=True, kw_only=True)
class Region:
    """Settings within a range of signed bias whose ln R lies in a range too."""

    hazard: str
    bias_mV: tuple[float, float] = (-math.inf, math.inf)
    log_r: tuple[float, float] = (-math.inf, math.inf)

    def contains(self, points: Array) -> Mask:
        bias, log_r = points[:, 0], log_resistance(points)
        in_bias = (min(self.bias_mV) <= bias) & (bias <= max(self.bias_mV))
        return in_bias & (self.log_r[0] <= log_r) & (log_r <= self.log_r[1])

    def is_near(self, points: Array, harmless: Array, best: Array) -> Mask:
        """Say which points are too near to try yet: the true edge lies somewhere short of the harmless ones.

        Untried ground is entered only halfway from the best setting to the region.
        """
        if 0 in self.bias_mV and self.log_r[1] == math.inf:
            halfway_mV = math.sqrt(abs(sum(self.bias_mV) * best[0]))
            return np.abs(points[:, 0]) < min(halfway_mV, np.abs(harmless[:, 0]).min())
        if self.log_r[0] == -math.inf and self.log_r[1] < math.inf:
            halfway = (self.log_r[1] + float(log_resistance(best))) / 2
            edge = min(halfway, log_resistance(harmless).min()) - 1e-9
            return replace(self, log_r=(-math.inf, edge)).contains(points)
        return self.contains(points)


def region_of(
    hazard: str, point: Array, harmless: Array, earlier: Sequence[Region], least_log_r: float
) -> Region:
    """Return the widest region that explains `hazard` at `point` and agrees with the harmless scans."""
    if hazard not in HAZARDS:
        raise ValueError(f"Unknown hazard {hazard!r}. Use one of {', '.join(HAZARDS)}, or '' for none.")
    bias_mV, log_r = float(point[0]), float(log_resistance(point))
    nearby_mV = (bias_mV / _NEARBY, bias_mV * _NEARBY)
    if hazard == "z_dive":
        # A gap reaches down to zero bias, unless the sample has been seen to conduct well within it.
        conducts = Region(hazard=hazard, bias_mV=(0, nearby_mV[0])).contains(harmless).any()
        return Region(hazard=hazard, bias_mV=nearby_mV if conducts else (0, bias_mV * _GAP_MARGIN))

    margin, clearly = math.log(_RESISTANCE_MARGIN[hazard]), math.log(_CLEARLY_LOWER)
    at_any_bias = Region(hazard=hazard, log_r=(-math.inf, log_r + margin))
    if hazard == "crash":
        return at_any_bias
    # Forces follow the tip's distance, and near a gap's edge the tip is close at any resistance.
    near_a_gap = Region(hazard=hazard, bias_mV=(0, bias_mV * _GAP_MARGIN**2))
    repeated = any(region.hazard != "z_dive" for region in earlier)
    plausible = repeated or log_r < least_log_r + math.log(_PLAUSIBLE)
    if not plausible and len(harmless) and not near_a_gap.contains(harmless).any():
        return near_a_gap
    closer = harmless[log_resistance(harmless) < log_r - clearly]
    for region in (at_any_bias, replace(at_any_bias, bias_mV=(0, nearby_mV[1]))):
        if not region.contains(closer).any():
            return region
    return Region(hazard=hazard, bias_mV=nearby_mV, log_r=(log_r - clearly, log_r + margin))
