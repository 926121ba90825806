"""The default policy: short scans, placed by a GP that knows the junction, until the best is known."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import numpy as np

from .policy import Choice, Decision, Observation, Policy, Situation, points_of
from .scans import LEAST_EFFORT
from .space import Array, Space, log_resistance

if TYPE_CHECKING:
    from .junction_gp import JunctionBelief

# Tuned on the landscapes and samples of benchmarks/race.py, with seeds below 1000.
_OVERHEAD = 0.03  # frames that a trial spends on ramping and settling
_MOST_CREDIT = 0.2  # frames that one trial counts for, however long: a search needs many settings
_EFFORTS = np.array([LEAST_EFFORT, 1 / 8, 1 / 4])
_EFFORT_DISCOUNTS = np.array([1.0, 0.88, 0.75])  # two short scans can also try two settings
_BLIND_EFFORTS = 20 * [LEAST_EFFORT] + 8 * [1 / 4] + [1.0]  # until a lattice shows; then the search gives up
_REFINING_BETA = 1.75
_EXPLORING_FRAMES, _EXPLORING_BETAS = (0.5, 2.1), (2.1, 5.0)  # rises, so that no false maximum lasts
_CHALLENGE_FRAMES, _CHALLENGE_XI = 1.3, 0.12  # from then on, also try what may clearly beat the best
_HINTED_TRIALS, _HINTED_VISITS = 8, 2
_MOST_HINTS = 150
_NEAR = 0.15  # in ln V and ln I
_LOW_RANGE = 20.0  # resistance is also low within this factor of the least that is allowed


@dataclass(frozen=True, kw_only=True)
class Auto(Policy):
    """Alternate between refining the best setting and looking for a better one, in short scans.

    Parameters
    ----------
    confidence
        Stop once the best setting is this likely to score within 10% of the optimum. The demand falls
        after `least_frames`, and reaches 0 at `most_frames`.
    least_frames, most_frames
        Microscope time, in full frames, for a box like 10-510 mV by 50-2000 pA. A smaller box gets less;
        a second polarity and further axes get more.
    step, far_step
        The most by which resistance may fall under the lowest yet scanned: `step` below
        `low_resistance_MOhm` or near the limits, and `far_step` above.
    """

    name = "auto"
    first_effort = LEAST_EFFORT

    confidence: float = 0.95
    least_frames: float = 3.3
    most_frames: float = 6.0
    step: float = 4.0
    far_step: float = 10.0
    low_resistance_MOhm: float = 100.0

    def __post_init__(self) -> None:
        self._require("confidence", 0 < self.confidence <= 1, "above 0 and at most 1")
        self._require("least_frames", 0 < self.least_frames < math.inf, "above 0")
        self._require("most_frames", self.least_frames < self.most_frames < math.inf, "above least_frames")
        self._require("step", 1.2 <= self.step < math.inf, "a ratio of 1.2 or more")
        self._require("far_step", 1.2 <= self.far_step < math.inf, "a ratio of 1.2 or more")
        self._require("low_resistance_MOhm", 0 < self.low_resistance_MOhm < math.inf, "above 0")

    @property
    def usual_frames(self) -> float:
        return self.least_frames + 0.3

    def fit(self, space: Space, observations: Sequence[Observation]) -> "JunctionBelief":
        from .junction_gp import JunctionBelief

        return JunctionBelief(space, observations)

    def choose(self, situation: Situation) -> Choice:
        points = self._within_reach(situation)
        if (hinted := self._follow_hint(situation, points)) is not None:
            return Choice(hinted, LEAST_EFFORT, Decision("earlier_best"))

        trial = len(situation.observations) + len(situation.pending)
        belief = cast("JunctionBelief", situation.belief).expecting(situation.pending)
        mean, sd = belief.targets(points)
        progress = _progress(situation)
        if trial % 4 == 0 and progress > _CHALLENGE_FRAMES and situation.best:
            decision = Decision("pi", _CHALLENGE_XI)
            index = belief.lead(points, situation.best.point, _CHALLENGE_XI).argmax()
        else:
            exploring_beta = float(np.interp(progress, _EXPLORING_FRAMES, _EXPLORING_BETAS))
            decision = Decision("ucb", exploring_beta if trial % 2 else _REFINING_BETA)
            index = (mean + decision.parameter * sd).argmax()

        if not situation.lattice_seen:
            return Choice(points[index], _BLIND_EFFORTS[trial % len(_BLIND_EFFORTS)], decision)
        information = np.log1p(sd[index] ** 2 / belief.noise(_EFFORTS)) * _EFFORT_DISCOUNTS
        return Choice(
            points[index], float(_EFFORTS[(information / (_EFFORTS + _OVERHEAD)).argmax()]), decision
        )

    def stop_reason(self, situation: Situation) -> str:
        if not situation.lattice_seen:
            return "no lattice showed at any setting" * (len(situation.observations) >= len(_BLIND_EFFORTS))
        progress = _progress(situation)
        demand = np.interp(progress, (self.least_frames, self.most_frames), (self.confidence, 0))
        if progress < self.least_frames or situation.confidence < demand:
            return ""
        if situation.confidence >= self.confidence:
            return "the best setting is very likely within 10% of the optimum"
        return "further scans would gain too little for their time"

    def _within_reach(self, situation: Situation) -> Array:
        """Keep the candidates that are one step from what was harmless, and clear of what was not."""
        points = situation.candidates
        wary = np.any([region.is_near(points, situation.harmless) for region in situation.forbidden], axis=0)
        if not wary.all():
            points = points[~np.broadcast_to(wary, len(points))]
        log_r, lowest = log_resistance(points), log_resistance(situation.harmless).min()
        low = max(math.log(self.low_resistance_MOhm), log_r.min() + math.log(_LOW_RANGE))
        floor = min(max(lowest - math.log(self.far_step), low), lowest - math.log(self.step), log_r.max())
        return points[log_r >= floor]

    def _follow_hint(self, situation: Situation, points: Array) -> Array | None:
        """Head for what earlier runs found best. Their scores never enter this run's model."""
        space, hints = situation.space, situation.earlier[-_MOST_HINTS:]
        tried = np.vstack([points_of(situation.observations), situation.pending])
        if len(tried) >= _HINTED_TRIALS or not any(hint.has_lattice for hint in hints):
            return None
        earlier = self.fit(space, hints)
        goal = situation.candidates[earlier.predict(situation.candidates)[0].argmax()]

        def distances(rows: Array) -> Array:
            return np.linalg.norm(space.features(rows) - space.features(goal[None]), axis=1)

        return (
            None if np.sum(distances(tried) < _NEAR) >= _HINTED_VISITS else points[distances(points).argmin()]
        )


def _progress(situation: Situation) -> float:
    """Return the frames spent, scaled to a box of the usual size."""
    frames = sum(min(item.effort + _OVERHEAD, _MOST_CREDIT) for item in situation.observations)
    return frames / situation.space.size
