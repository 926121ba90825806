"""The record of which settings were harmless, and of the regions forbidden after one that was not."""

import math
from dataclasses import dataclass, replace

import numpy as np

from .space import Array, Mask, log_resistance

HAZARDS = ("unstable", "z_dive", "tip_change", "dragged", "crash")

# A forbidden region reaches this many times the resistance at which the hazard happened.
# A drag shows only well inside the range in which it can happen; its margin was tuned on simulated molecules.
_RESISTANCE_MARGIN = {"unstable": 1.2, "tip_change": 1.2, "dragged": 2.0, "crash": 2.0}
# At one resistance, a higher bias reaches more states, and holds the tip further away. So the margin
# for a drag falls as this power of the bias, over so many times the bias at which it happened.
_EASING, _MOST_EASED = 0.2, 5.0
_GAP_MARGIN = 1.05  # ratio in bias
_NEARBY = 1.3  # ratio in bias
_CLEARLY_LOWER = 1.5  # a harmless scan at this much less resistance shows that resistance is not the cause
_PLAUSIBLE = 10.0  # resistance alone is suspected first only within this factor of the least allowed


@dataclass(frozen=True, kw_only=True)
class Region:
    """Settings within a range of signed bias whose ln R lies in a range too."""

    hazard: str
    bias_mV: tuple[float, float] = (-math.inf, math.inf)
    log_r: tuple[float, float] = (-math.inf, math.inf)

    eases_above_mV: float = math.inf  # beyond this size of bias, the upper end of `log_r` falls

    def top_log_r(self, bias_mV: Array) -> Array:
        return self.log_r[1] - _EASING * np.log(
            np.clip(np.abs(bias_mV) / self.eases_above_mV, 1, _MOST_EASED)
        )

    def contains(self, points: Array) -> Mask:
        bias, log_r = points[:, 0], log_resistance(points)
        in_bias = (min(self.bias_mV) <= bias) & (bias <= max(self.bias_mV))
        return in_bias & (self.log_r[0] <= log_r) & (log_r <= self.top_log_r(bias))


def require_known(hazard: str) -> None:
    if hazard not in HAZARDS:
        raise ValueError(f"Unknown hazard {hazard!r}. Use one of {', '.join(HAZARDS)}, or '' for none.")


class HazardLog:
    """The harmless settings and forbidden regions of one run. Both outlast a tip change.

    Points are rows that begin with bias in mV and setpoint in pA. `least_log_r` is ln(R / MOhm) of the
    lowest resistance that the limits allow.
    """

    def __init__(self, least_log_r: float) -> None:
        self.least_log_r = least_log_r
        self.harmless = np.empty((0, 2))
        self.regions: list[Region] = []
        self.crashed = False

    def record(self, point: Array, hazard: str = "") -> None:
        """Note a scan at `point`, and its hazard if it had one."""
        if hazard:
            self.forbid(point, hazard)
            self.crashed |= hazard == "crash"
        else:
            self.harmless = np.vstack([self.harmless, point[:2]])

    def forbid(self, point: Array, hazard: str) -> None:
        """Forbid the widest region that explains `hazard` at `point` and agrees with the harmless scans."""
        require_known(hazard)
        self.regions.append(self._explain(point, hazard))

    def forbids(self, points: Array) -> Mask:
        """Say which points lie in a forbidden region."""
        return np.any([np.zeros(len(points), bool), *(r.contains(points) for r in self.regions)], axis=0)

    def beside_drags(self, points: Array) -> Array:
        """Return, for each bias among `points`, the setting just clear of the drags: often the best one."""
        drags = [region for region in self.regions if region.hazard == "dragged"]
        if not drags:
            return points[:0]
        beside = points[np.unique(points[:, 0], return_index=True)[1]]
        edge = np.max([region.top_log_r(beside[:, 0]) for region in drags], axis=0)
        beside[:, 1] *= 0.99 * np.exp(log_resistance(beside) - edge)
        return beside

    def too_close(self, points: Array, best: Array) -> Mask:
        """Say which points are too close to a forbidden region to try yet.

        The true edge of the danger lies somewhere between the region and the harmless scans, so a trial
        in untried territory goes at most halfway from the `best` setting to the region.
        """
        close = self.forbids(points)
        for region in self.regions:
            if 0 in region.bias_mV and region.log_r[1] == math.inf:
                halfway_mV = math.sqrt(abs(sum(region.bias_mV) * best[0]))
                close |= np.abs(points[:, 0]) < min(halfway_mV, np.abs(self.harmless[:, 0]).min())
            elif region.log_r[0] == -math.inf and region.hazard != "dragged":
                halfway = (region.log_r[1] + float(log_resistance(best))) / 2
                edge = min(halfway, log_resistance(self.harmless).min()) - 1e-9
                wider = Region(hazard=region.hazard, bias_mV=region.bias_mV, log_r=(-math.inf, edge))
                close |= wider.contains(points)
        return close

    def _explain(self, point: Array, hazard: str) -> Region:
        harmless, bias_mV, log_r = self.harmless, float(point[0]), float(log_resistance(point))
        nearby_mV = (bias_mV / _NEARBY, bias_mV * _NEARBY)
        if hazard == "z_dive":
            # A gap reaches down to zero bias, unless the sample has been seen to conduct well within it.
            conducts = Region(hazard=hazard, bias_mV=(0, nearby_mV[0])).contains(harmless).any()
            return Region(hazard=hazard, bias_mV=nearby_mV if conducts else (0, bias_mV * _GAP_MARGIN))

        below = (-math.inf, log_r + math.log(_RESISTANCE_MARGIN[hazard]))
        at_any_bias = Region(hazard=hazard, log_r=below)
        if hazard == "crash":
            return at_any_bias
        # A closer scan that dragged nothing may just have missed the loose adsorbates.
        if hazard == "dragged":
            return replace(at_any_bias, eases_above_mV=abs(bias_mV))
        # Forces follow the tip's distance, and near a gap's edge the tip is close at any resistance.
        near_a_gap = Region(hazard=hazard, bias_mV=(0, bias_mV * _GAP_MARGIN**2))
        repeated = any(region.hazard != "z_dive" for region in self.regions)
        plausible = repeated or log_r < self.least_log_r + math.log(_PLAUSIBLE)
        if not plausible and len(harmless) and not near_a_gap.contains(harmless).any():
            return near_a_gap
        clearly_lower = log_r - math.log(_CLEARLY_LOWER)
        closer = harmless[log_resistance(harmless) < clearly_lower]
        for region in (at_any_bias, Region(hazard=hazard, bias_mV=(0, nearby_mV[1]), log_r=below)):
            if not region.contains(closer).any():
                return region
        return Region(hazard=hazard, bias_mV=nearby_mV, log_r=(clearly_lower, below[1]))
