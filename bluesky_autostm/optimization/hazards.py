"""Regions that harmed the tip, or nearly did, and stay forbidden for the rest of a run."""

import math
from dataclasses import dataclass

import numpy as np

from .space import Array, Mask, log_resistance

HAZARDS = ("unstable", "z_dive", "tip_change", "crash")

# How far above the resistance at which it happened each hazard reaches.
_RESISTANCE_MARGIN = {"unstable": 1.25, "tip_change": 1.25, "crash": 2.0}
_BIAS_MARGIN = 1.1
_NEARBY = 1.3  # ratio in bias and in setpoint
_WELL_BELOW = 3.0  # a resistance this much lower was harmless, so resistance is not the cause


@dataclass(frozen=True)
class Region:
    """Everything under a resistance, and a rectangle of signed bias and setpoint."""

    below_log_resistance: float = -math.inf
    bias_mV: tuple[float, float] = (0.0, 0.0)
    setpoint_pA: tuple[float, float] = (0.0, math.inf)

    def contains(self, points: Array) -> Mask:
        bias, setpoint = points[:, 0], points[:, 1]
        inside = (min(self.bias_mV) <= bias) & (bias <= max(self.bias_mV))
        inside &= (self.setpoint_pA[0] <= setpoint) & (setpoint <= self.setpoint_pA[1])
        return inside | (log_resistance(points) <= self.below_log_resistance)


def region_of(hazard: str, point: Array, harmless: Array) -> Region:
    """Return what to forbid after `hazard` at `point`, given the points that were scanned without one."""
    if hazard not in HAZARDS:
        raise ValueError(f"Unknown hazard {hazard!r}. Use one of {', '.join(HAZARDS)}, or '' for none.")
    bias, setpoint = point[:2]
    if hazard == "z_dive":
        # A gap reaches down to zero bias, unless the sample has been seen to conduct nearer to it.
        ratios = harmless[:, 0] / bias
        conducts_below = np.any((ratios > 0) & (ratios < 1 / _BIAS_MARGIN))
        return Region(bias_mV=(bias / _BIAS_MARGIN if conducts_below else 0.0, bias * _BIAS_MARGIN))
    log_r = float(log_resistance(point))
    if hazard != "crash" and np.any(log_resistance(harmless) < log_r - math.log(_WELL_BELOW)):
        return Region(
            bias_mV=(bias / _NEARBY, bias * _NEARBY), setpoint_pA=(setpoint / _NEARBY, setpoint * _NEARBY)
        )
    return Region(below_log_resistance=log_r + math.log(_RESISTANCE_MARGIN[hazard]))
