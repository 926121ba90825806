"""The default policy: short scans, each chosen to remove doubt, until the best setting is known."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from ..policy import Choice, Decision, Observation, Policy, Situation, apart_from, points_of
from ..scans import LEAST_BLIND_EFFORT, LEAST_EFFORT
from ..space import Array, Mask, Space, log_resistance
from ..surrogate import Surrogate
from . import blind_search
from .next_scan import USUAL_OVERHEAD, most_informative
from .surrogate import JunctionSurrogate

_USUAL_FRAMES = 1.5
_BLIND_CREDIT = 1.3  # frames that a blind search counts for, at most
_MOST_CREDIT = 0.3  # frames that one trial counts for, however long: a search needs many settings
# A search that lasts is a noisy one, in which the last few percent of confidence cost the most.
_PATIENCE = (1 / 4, 3 / 8, 2 / 3)  # shares of `most_frames`...
_DOUBT_ALLOWED = (1.0, 2.5, 2.5)  # ...and the doubt that is accepted then, in units of 1 - `confidence`
_TIE = 0.25  # the data cannot tell two settings apart if each is this likely to be the better
_NEAR, _SAME = 0.2, 0.16  # distances in ln V and ln I
_HINTED_TRIALS, _MOST_HINTS = 8, 64
_LOW_RANGE = 20.0  # resistance is also low within this factor of the least that is allowed


@dataclass(frozen=True, kw_only=True)
class Auto(Policy):
    """Take the short scan that removes the most doubt for its time, and stop when little is left.

    Parameters
    ----------
    confidence
        Stop once the best setting is this likely to score within 10% of the optimum. After a quarter of
        `most_frames` up to 2.5 times the doubt is accepted, and over the last third the demand falls to 0.
    least_frames, most_frames
        Microscope time, in full frames, for a box like 10-510 mV by 50-2000 pA. A smaller box gets less;
        a second polarity and further axes get more.
    step, far_step
        The most by which resistance may fall under the lowest yet scanned: `step` below
        `low_resistance_MOhm` or near the limits, and `far_step` above.
    bias_step
        The same for the magnitude of the bias, so that a gap's edge is met before its depths.

    Examples
    --------
    >>> from bluesky_autostm.optimization import Tuner
    >>> tuner = Tuner((10, 510), (50, 2000), policy=Auto(confidence=0.99, step=2))
    """

    name = "auto"
    first_effort = LEAST_BLIND_EFFORT

    confidence: float = 0.95
    least_frames: float = 0.0
    most_frames: float = 6.0
    step: float = 4.0
    far_step: float = 10.0
    low_resistance_MOhm: float = 100.0
    bias_step: float = 3.0

    def __post_init__(self) -> None:
        self._require("confidence", 0 < self.confidence <= 1, "above 0 and at most 1")
        self._require("least_frames", 0 <= self.least_frames < math.inf, "0 or more")
        self._require("most_frames", self.least_frames < self.most_frames < math.inf, "above least_frames")
        for step in ("step", "far_step", "bias_step"):
            self._require(step, 1.2 <= getattr(self, step) < math.inf, "a ratio of 1.2 or more")
        self._require("low_resistance_MOhm", 0 < self.low_resistance_MOhm < math.inf, "above 0")

    @property
    def usual_frames(self) -> float:
        return max(self.least_frames + 0.3, _USUAL_FRAMES)

    def fit(
        self, space: Space, observations: Sequence[Observation], earlier: Surrogate | None = None
    ) -> JunctionSurrogate:
        return JunctionSurrogate(space, observations, cast(JunctionSurrogate | None, earlier))

    def fit_hints(self, space: Space, hints: Sequence[Observation]) -> JunctionSurrogate | None:
        hints = hints[-_MOST_HINTS:]
        return JunctionSurrogate(space, hints) if any(hint.has_signal for hint in hints) else None

    def choose(self, situation: Situation, pending: Array) -> Choice:
        space, points = situation.space, situation.candidates
        tried = np.vstack([points_of(situation.observations), pending])
        reachable = self._within_reach(situation)
        if (apart := reachable & apart_from(situation, pending)).any():
            reachable = apart
        effort = LEAST_EFFORT if situation.signal_seen else LEAST_BLIND_EFFORT

        def toward(goal: int, why: str) -> Choice:
            nearest = space.distances(points[reachable], points[[goal]]).argmin()
            return Choice(points[reachable][nearest], effort, Decision(why))

        def distance(rows: Array, goal: int) -> float:
            return space.distances(rows, points[[goal]]).min()

        if situation.earlier and len(tried) < _HINTED_TRIALS:
            earlier_best = int(situation.earlier.marginals(points)[0].argmax())
            if distance(tried, earlier_best) > 2 * _NEAR:
                return toward(earlier_best, "earlier_best")
        if not situation.signal_seen:
            return blind_search.search_blindly(situation, reachable, tried)
        demand = self._demand(situation)
        if situation.eligible and self._confidence(situation) >= demand:
            best = self.recommend(situation)
            if reachable[best] and not _was_repeated(situation, best):
                return toward(best, "repeat")
        leader = int(situation.chances.argmax())
        sure = situation.chances[leader] >= demand > self._confidence(situation)
        if (sure and reachable[leader]) or distance(points[reachable], leader) > _NEAR:
            return toward(leader, "likely_best")
        return most_informative(situation, reachable, leader)

    def recommend(self, situation: Situation) -> int:
        """Return the tried setting likeliest to be good, or one of higher resistance that is as good."""
        count = len(situation.eligible)
        draws, chances = situation.draws[:, :count], situation.chances[:count]
        leader = np.argmax(chances + 0.1 * draws.mean(axis=0))  # early on, all chances can be 0
        tied = np.mean(draws >= draws[:, [leader]], axis=0) >= _TIE
        tied &= chances >= min(chances[leader], self.confidence)
        return int(np.where(tied, log_resistance(situation.candidates[:count]), -np.inf).argmax())

    def stop_reason(self, situation: Situation) -> str:
        if not situation.signal_seen:
            spent = len(situation.observations) >= len(blind_search.EFFORTS)
            return "no signal showed at any setting" if spent else ""
        progress, confidence = _progress(situation), self._confidence(situation)
        if progress < self.least_frames or confidence < self._demand(situation):
            return ""
        # One score can be luck, and only a repeat shows whether the stated errors are true.
        if progress < self.most_frames and not _was_repeated(situation, self.recommend(situation)):
            return ""
        if confidence < self.confidence:
            return "further scans would gain too little for their time"
        return "the best setting is very likely within 10% of the optimum"

    def _demand(self, situation: Situation) -> float:
        """Return the confidence that suffices after the time spent so far."""
        frames = np.maximum(self.most_frames * np.array([*_PATIENCE, 1]), self.least_frames)
        demands = [*(1 - (1 - self.confidence) * np.array(_DOUBT_ALLOWED)), 0]
        return float(np.interp(_progress(situation), frames, demands))

    def _confidence(self, situation: Situation) -> float:
        return float(situation.chances[self.recommend(situation)]) if situation.eligible else 0.0

    def within_steps(self, points: Array, harmless: Array, least_log_r: float) -> Mask:
        """Say which points are at most one step, in resistance and in bias, below the `harmless` ones.

        Both are rows of bias in mV and setpoint in pA. `least_log_r` is the least allowed ln(R / MOhm).
        """
        log_r, lowest = log_resistance(points), log_resistance(harmless).min()
        low = max(math.log(self.low_resistance_MOhm), least_log_r + math.log(_LOW_RANGE))
        floor = min(max(lowest - math.log(self.far_step), low), lowest - math.log(self.step))
        log_v, least = np.log(np.abs(points[:, 0])), np.log(np.abs(harmless[:, 0]).min())
        return _one_step(log_r, lowest, floor) & _one_step(log_v, least, least - math.log(self.bias_step))

    def _within_reach(self, situation: Situation) -> Mask:
        """Say which candidates are one step from what was harmless, and clear of what was not."""
        points, hazards = situation.candidates, situation.hazards
        best = points[self.recommend(situation)] if situation.eligible else situation.observations[0].point
        reach = self.within_steps(points, hazards.harmless, hazards.least_log_r)
        reach &= ~hazards.too_close(points, best)
        return reach if reach.any() else log_resistance(points) == log_resistance(points).max()


def _was_repeated(situation: Situation, candidate: int) -> bool:
    """Say whether a setting that is nearly as likely to be good as this one has been scanned twice."""
    tried = situation.candidates[: len(situation.eligible)]
    repeated = np.sum(situation.space.distances(tried, tried) < _SAME, axis=1) > 1
    return bool(np.any(repeated & (situation.chances[: len(tried)] >= 0.8 * situation.chances[candidate])))


def _one_step(values: Array, lowest: float, floor: float) -> Mask:
    """Say which values lie above `floor`, or come next under `lowest`: the limits may exclude a wide band."""
    lower = values[values < lowest - 0.1]
    return values >= min(floor, lower.max() if len(lower) else floor)


def _progress(situation: Situation) -> float:
    """Return the frames spent, scaled to a box of the usual size. A long blind search counts only in part."""
    observations, size = situation.observations, situation.space.size
    frames = np.minimum([item.effort + USUAL_OVERHEAD for item in observations], _MOST_CREDIT) / size
    found = int(np.argmax([item.has_signal for item in observations]))
    return float(min(frames[:found].sum(), _BLIND_CREDIT) + frames[found:].sum())
