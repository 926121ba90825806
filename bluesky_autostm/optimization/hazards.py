"""Regions that harmed the tip, or nearly did, and stay forbidden for the rest of a run."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from .space import Array, Mask, log_resistance

HAZARDS = ("unstable", "z_dive", "tip_change", "crash")

# How far above the resistance at which it happened each hazard reaches.
_RESISTANCE_MARGIN = {"unstable": 1.2, "tip_change": 1.2, "crash": 2.0}
_BIAS_MARGIN = 1.05
_NEARBY = 1.3  # ratio in bias and in setpoint
_WELL_BELOW = 3.0  # a resistance this much lower was harmless, so resistance is not the cause


class Region(ABC):
    @abstractmethod
    def contains(self, points: Array) -> Mask: ...

    def is_near(self, points: Array, harmless: Array) -> Mask:
        """Say which points lie nearer to the region than to harmless ones: its true edge is between."""
        return self.contains(points)


@dataclass(frozen=True)
class _LowResistance(Region):
    log_r: float

    def contains(self, points: Array) -> Mask:
        return log_resistance(points) <= self.log_r

    def is_near(self, points: Array, harmless: Array) -> Mask:
        return log_resistance(points) < (self.log_r + log_resistance(harmless).min()) / 2


@dataclass(frozen=True)
class _Gap(Region):
    """From zero bias to `bias_mV`, at any setpoint."""

    bias_mV: float

    def contains(self, points: Array) -> Mask:
        ratios = points[:, 0] / self.bias_mV
        return (ratios > 0) & (ratios <= 1)

    def is_near(self, points: Array, harmless: Array) -> Mask:
        # The other polarity's edge is unknown too, but tells more than nothing.
        halfway_mV = math.sqrt(abs(self.bias_mV) * np.abs(harmless[:, 0]).min())
        return np.abs(points[:, 0]) < halfway_mV


@dataclass(frozen=True)
class _Patch(Region):
    """Within the given ratios of one setting."""

    bias_mV: float
    setpoint_pA: float
    bias_ratio: float
    setpoint_ratio: float

    def contains(self, points: Array) -> Mask:
        ratios = points[:, :2] / (self.bias_mV, self.setpoint_pA)
        reach = np.array([self.bias_ratio, self.setpoint_ratio])
        return np.all((ratios >= 1 / reach) & (ratios <= reach), axis=1)


def region_of(hazard: str, point: Array, harmless: Array) -> Region:
    """Return what to forbid after `hazard` at `point`, given the points that were scanned without one."""
    if hazard not in HAZARDS:
        raise ValueError(f"Unknown hazard {hazard!r}. Use one of {', '.join(HAZARDS)}, or '' for none.")
    bias, setpoint = point[:2].tolist()
    if hazard == "z_dive":
        # A gap reaches down to zero bias, unless the sample has been seen to conduct well within it.
        if _Gap(bias / _NEARBY).contains(harmless).any():
            return _Patch(bias, setpoint, _NEARBY, math.inf)
        return _Gap(bias * _BIAS_MARGIN)
    log_r = float(log_resistance(point))
    if hazard != "crash" and _LowResistance(log_r - math.log(_WELL_BELOW)).contains(harmless).any():
        return _Patch(bias, setpoint, _NEARBY, _NEARBY)
    return _LowResistance(log_r + math.log(_RESISTANCE_MARGIN[hazard]))
