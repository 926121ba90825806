"""The default policy: short scans, placed by a GP that knows the junction, until the best is known."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .policy import Choice, Decision, Observation, Policy, Situation
from .scans import LEAST_EFFORT
from .space import Array, Space, log_resistance

if TYPE_CHECKING:
    from .belief import Belief

_TRIAL_COST = 0.03


@dataclass(frozen=True, kw_only=True)
class Auto(Policy):
    name = "auto"
    first_effort = LEAST_EFFORT

    confidence: float = 0.8
    step: float = 3.0
    far_step: float = 6.0
    low_resistance_MOhm: float = 100.0
    most_frames: float = 6.0

    def fit(self, space: Space, observations: Sequence[Observation]) -> "Belief":
        from .junction_gp import JunctionBelief

        return JunctionBelief(space, observations)

    def choose(self, situation: Situation) -> Choice:
        points = self._within_a_step(situation)
        belief = situation.belief.expecting(situation.pending)
        mean, sd = belief.model.marginals(belief.inputs(points))
        return Choice(points[int((mean + 2 * sd).argmax())], LEAST_EFFORT, Decision("ucb", 2.0))

    def stop_reason(self, situation: Situation) -> str:
        frames = sum(item.effort + _TRIAL_COST for item in situation.observations)
        if not any(item.has_lattice for item in situation.observations):
            return "no lattice showed at any setting" if frames >= 3 else ""
        if frames >= 2 and situation.confidence >= self.confidence:
            return "the best setting is within 10% of the optimum"
        return "further scans would gain little" if frames >= self.most_frames else ""

    def _within_a_step(self, situation: Situation) -> Array:
        log_r = log_resistance(situation.candidates)
        lowest = log_resistance(situation.harmless).min()
        far = max(lowest - math.log(self.far_step), math.log(self.low_resistance_MOhm))
        floor = min(far, lowest - math.log(self.step), log_r.max())
        return situation.candidates[np.flatnonzero(log_r >= floor)]
