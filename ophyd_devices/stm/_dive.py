"""Sums how much further Z has fallen than the changes of bias and setpoint explain."""

import copy
import math
from dataclasses import dataclass

from ._survey import CLEAN_SLOPE_PM, SLOPE_AT_1_EV_PM, Survey

Setting = tuple[float, float]  # bias_mV, setpoint_pA

LEAST_VALUE = 0.1  # mV or pA: proportions mean nothing at 0

# Z may fall this many times as fast as an ohmic junction's, which covers a current that goes as bias squared.
_ALLOWANCE = SLOPE_AT_1_EV_PM / CLEAN_SLOPE_PM
_PLAIN_FALL = 6.0  # times the noise of Z: four standard errors of a difference
_MOST_E_FOLDS = 3.0  # a greater fall in one step says no more about an edge
_CONTACT_MOHM = 0.0129  # one quantum of conductance
_LEAST_BARRIER_EV = (
    0.5  # a lower apparent one comes from a surface that yields, which the bias does not alter
)


@dataclass(frozen=True)
class Step:
    old: Setting
    new: Setting
    fall_pm: float


class Dive:
    """The depth of a dive, as it would be on a clean junction.

    Until `rescale` is given a survey, the junction is taken to be clean, which is the strictest case. With
    a lower barrier every distance grows alike, including that to the sample, so the depth is scaled down.
    """

    def __init__(self, depth_pm: float = 0.0, survey: Survey | None = None) -> None:
        self.survey = survey
        self.depth_pm = self._first_depth_pm = depth_pm
        self._steps: list[Step] = []  # since the depth was last 0

    def copy(self) -> "Dive":
        twin = copy.copy(self)
        twin._steps = list(self._steps)
        return twin

    def add(self, step: Step) -> None:
        # The sum never goes below 0: an easy stretch earns no credit for a steep one.
        self.depth_pm = max(0.0, self.depth_pm + self.excess_pm(step))
        self._steps.append(step)
        if self.depth_pm == 0:
            self._first_depth_pm, self._steps = 0.0, []

    def rescale(self, survey: Survey | None) -> None:
        """Judge the steps so far again, for this junction."""
        steps, self._steps, self.depth_pm, self.survey = self._steps, [], self._first_depth_pm, survey
        for step in steps:
            self.add(step)

    def share_to_edge(self) -> float:
        """Return the share of the bias that is left to a band edge; infinite if Z suggests none.

        It assumes the sharpest edge, at which the current is in proportion to the distance from it, and
        judges by the latest steps whose excess adds up to a factor of e, and stands out of the noise.
        """
        e_folds = 0.0
        noise_pm = self.survey.noise_pm / self.scale(self.survey.bias_mV) if self.survey else 0.0
        for step in reversed(self._steps):
            e_folds += self.excess_pm(step) / CLEAN_SLOPE_PM
            if e_folds >= max(1, _PLAIN_FALL * noise_pm / CLEAN_SLOPE_PM):
                share = abs(step.old[0]) / max(abs(self._steps[-1].new[0]), LEAST_VALUE) - 1
                return share / math.expm1(min(e_folds, _MOST_E_FOLDS)) if share > 0 else math.inf
        return math.inf

    def depth_from_steepness_pm(self) -> float:
        """Return the depth at which Z falls as steeply as it does now.

        A ramp that begins near a band edge is already part of the way down, which the sum cannot know.
        """
        return -CLEAN_SLOPE_PM * math.log(_ALLOWANCE * self.share_to_edge())

    def scale(self, bias_mV: float) -> float:
        """Return how many times further Z moves at this bias than on a clean junction."""
        if self.survey is None:
            return 1.0
        slope_pm = max(self.survey.slope_pm - self.survey.slope_error_pm, CLEAN_SLOPE_PM)
        # The bias lowers the mean barrier by half its value (Simmons, J. Appl. Phys. 34, 1793 (1963)).
        measured_eV = max((SLOPE_AT_1_EV_PM / slope_pm) ** 2, _LEAST_BARRIER_EV)
        barrier_eV = max(measured_eV + (abs(self.survey.bias_mV) - abs(bias_mV)) / 2e3, _LEAST_BARRIER_EV / 2)
        return max(slope_pm * math.sqrt(measured_eV / barrier_eV) / CLEAN_SLOPE_PM, 1.0)

    def excess_pm(self, step: Step) -> float:
        """Return the part of a step's fall that its change of setting does not explain."""
        old_scale, new_scale = self.scale(step.old[0]), self.scale(step.new[0])
        old_e_folds, new_e_folds = _e_folds_to_contact(step.old), _e_folds_to_contact(step.new)
        from_resistance = _ALLOWANCE * new_scale * max(old_e_folds - new_e_folds, 0.0)
        from_barrier = old_e_folds * max(old_scale - new_scale, 0.0)
        return (step.fall_pm - CLEAN_SLOPE_PM * (from_resistance + from_barrier)) / new_scale


def _e_folds_to_contact(setting: Setting) -> float:
    bias_mV, setpoint_pA = (max(abs(value), LEAST_VALUE) for value in setting)
    return math.log(1e3 * bias_mV / setpoint_pA / _CONTACT_MOHM)
