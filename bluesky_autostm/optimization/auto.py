"""The default policy: short scans, placed by a GP that knows the junction, until the best is known."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .policy import Choice, Decision, Observation, Policy, Situation, points_of
from .scans import LEAST_EFFORT
from .space import Array, Mask, Space, log_resistance

if TYPE_CHECKING:
    from .belief import Belief

# Tuned on the landscapes and samples of benchmarks/race.py, with seeds below 1000.
_OVERHEAD = 0.03  # frames that a trial spends on ramping and settling
_MOST_CREDIT = 0.2  # frames that one trial counts for, however long: a search needs many settings
_EFFORTS, _PRECISION = (LEAST_EFFORT, 1 / 8, 1 / 4), 0.15
_BLIND_EFFORTS = 35 * [LEAST_EFFORT] + 5 * [1 / 4] + [1.0]  # until a signal shows; then the search gives up
_BLIND_CREDIT = 1.3  # frames that a blind search counts for, at most
_DESCENT_TRIALS = 6  # a blind search first heads for low resistance, where contrast is likeliest
_COVERED, _COVERAGE_POINTS = 0.5, 300  # a trial speaks for this far in ln V and ln I
_REFINING_BETA = 1.75
_EXPLORING_FRAMES, _EXPLORING_BETAS = (0.5, 2.1), (2.1, 5.0)  # rises, so that no false maximum lasts
_SEPARATING_FRAMES = 1.3  # from then on, scans near the best may be longer, and some try to beat it...
_CHALLENGE_XI = 0.12  # ...by about this share
_HINTED_TRIALS, _HINTED_VISITS = 8, 2  # an earlier best gets two visits, in the first eight trials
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
    bias_step
        The same for the magnitude of the bias, so that a gap's edge is met before its depths.
    """

    name = "auto"
    first_effort = LEAST_EFFORT

    confidence: float = 0.95
    least_frames: float = 3.3
    most_frames: float = 6.0
    step: float = 4.0
    far_step: float = 10.0
    low_resistance_MOhm: float = 100.0
    bias_step: float = 3.0

    def __post_init__(self) -> None:
        self._require("confidence", 0 < self.confidence <= 1, "above 0 and at most 1")
        self._require("least_frames", 0 < self.least_frames < math.inf, "above 0")
        self._require("most_frames", self.least_frames < self.most_frames < math.inf, "above least_frames")
        for step in ("step", "far_step", "bias_step"):
            self._require(step, 1.2 <= getattr(self, step) < math.inf, "a ratio of 1.2 or more")
        self._require("low_resistance_MOhm", 0 < self.low_resistance_MOhm < math.inf, "above 0")

    @property
    def usual_frames(self) -> float:
        return self.least_frames + 0.3

    def fit(self, space: Space, observations: Sequence[Observation]) -> "Belief":
        from .junction_gp import JunctionBelief

        return JunctionBelief(space, observations)

    def choose(self, situation: Situation) -> Choice:
        points, trial = self._within_reach(situation), len(_tried(situation))
        if (hinted := self._follow_hint(situation, points)) is not None:
            return Choice(hinted, LEAST_EFFORT, Decision("earlier_best"))
        if not situation.signal_seen and trial >= _DESCENT_TRIALS:
            return _search_blindly(situation, points, trial)

        progress, exploring = _progress(situation), trial % 2 == 1
        belief = situation.belief.expecting(situation.pending)
        best = situation.best if progress > _SEPARATING_FRAMES and not exploring else None
        effort = _effort_to_separate(best, belief) if best else LEAST_EFFORT
        if best and trial % 4 == 0:
            index = belief.lead(points, best.point, _CHALLENGE_XI).argmax()
            return Choice(points[index], effort, Decision("pi", _CHALLENGE_XI))
        beta = np.interp(progress, _EXPLORING_FRAMES, _EXPLORING_BETAS) if exploring else _REFINING_BETA
        return _highest_bound(belief, points, float(beta), effort)

    def stop_reason(self, situation: Situation) -> str:
        if not situation.signal_seen:
            spent = len(situation.observations) >= len(_BLIND_EFFORTS)
            return "no signal showed at any setting" if spent else ""
        progress = _progress(situation)
        demand = np.interp(progress, (self.least_frames, self.most_frames), (self.confidence, 0))
        if progress < self.least_frames or situation.confidence < demand:
            return ""
        if situation.confidence >= self.confidence:
            return "the best setting is very likely within 10% of the optimum"
        return "further scans would gain too little for their time"

    def _within_reach(self, situation: Situation) -> Array:
        """Keep the candidates that are one step from what was harmless, and clear of what was not."""
        points, harmless = situation.candidates, situation.hazards.harmless
        best = (situation.best or situation.observations[0]).point
        log_r, lowest = log_resistance(points), log_resistance(harmless).min()
        low = max(math.log(self.low_resistance_MOhm), situation.space.least_log_r + math.log(_LOW_RANGE))
        floor = min(max(lowest - math.log(self.far_step), low), lowest - math.log(self.step))
        bias, least_bias = np.abs(points[:, 0]), np.abs(harmless[:, 0]).min()
        reach = _one_step(log_r, lowest, floor) & _one_step(bias, least_bias, least_bias / self.bias_step)
        reach &= ~situation.hazards.too_close(points, best)
        return points[reach] if reach.any() else points[log_r == log_r.max()]

    def _follow_hint(self, situation: Situation, points: Array) -> Array | None:
        """Head for what earlier runs found best. Their scores never enter this run's model."""
        space, hints = situation.space, situation.earlier[-_MOST_HINTS:]
        tried = _tried(situation)
        if len(tried) >= _HINTED_TRIALS or not any(hint.has_signal for hint in hints):
            return None
        earlier = self.fit(space, hints)
        goal = situation.candidates[earlier.predict(situation.candidates)[0].argmax()]

        def distances(rows: Array) -> Array:
            return np.linalg.norm(space.features(rows) - space.features(goal[None]), axis=1)

        visits = np.sum(distances(tried) < _NEAR)
        return points[distances(points).argmin()] if visits < _HINTED_VISITS else None


def _one_step(values: Array, lowest: float, floor: float) -> Mask:
    """Say which values lie above `floor`, or come next under `lowest`: the limits may exclude a wide band."""
    lower = values[values < lowest - 0.01 * abs(lowest)]
    return values >= min(floor, lower.max() if len(lower) else floor)


def _tried(situation: Situation) -> Array:
    return np.vstack([points_of(situation.observations), situation.pending])


def _progress(situation: Situation) -> float:
    """Return the frames spent, scaled to a box of the usual size. A long blind search counts only in part."""
    observations, size = situation.observations, situation.space.size
    frames = np.minimum([item.effort + _OVERHEAD for item in observations], _MOST_CREDIT) / size
    found = int(np.argmax([item.has_signal for item in observations]))
    return float(min(frames[:found].sum(), _BLIND_CREDIT) + frames[found:].sum())


def _highest_bound(belief: "Belief", points: Array, beta: float, effort: float) -> Choice:
    mean, sd = belief.targets(points)
    return Choice(points[(mean + beta * sd).argmax()], effort, Decision("ucb", beta))


def _search_blindly(situation: Situation, points: Array, trial: int) -> Choice:
    """Cover the box evenly, which a GP's variance does not: it favors the edges."""
    effort = _BLIND_EFFORTS[trial % len(_BLIND_EFFORTS)]
    if effort > LEAST_EFFORT:  # for a faint signal, which needs a low resistance
        log_r = log_resistance(points)
        points = points[log_r <= np.quantile(log_r, 0.25)]
    if trial % 4 == 0:  # follow up scores that are too weak to count as a signal
        return _highest_bound(situation.belief.expecting(situation.pending), points, _REFINING_BETA, effort)
    points = situation.rng.permutation(points)[:_COVERAGE_POINTS]
    features = situation.space.features(np.vstack([points, _tried(situation)])) / _COVERED
    covers = np.exp(-0.5 * np.square(features[:, None] - features[: len(points)]).sum(-1))
    uncovered = np.prod(1 - covers[len(points) :], axis=0)
    return Choice(points[(covers[: len(points)] @ uncovered).argmax()], effort, Decision("coverage"))


def _effort_to_separate(best: Observation, belief: "Belief") -> float:
    """Return the least effort that measures a score like the best one to `_PRECISION`."""
    (score,), _ = belief.predict(best.point[None])
    enough = (e for e in _EFFORTS if best.score_sd * math.sqrt(best.effort / e) <= _PRECISION * score)
    return next(enough, _EFFORTS[-1])
