"""The ask-and-tell loop that every policy runs in."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from .hazards import HazardLog, require_known
from .policies import make_policy
from .policy import Choice, Decision, Observation, Policy, Situation, points_of
from .space import MAP_SIDE, Allowed, Array, Mask, Space
from .surrogate import Surrogate

_SIGNIFICANT = 3.5  # standard errors at which a score shows a signal, where the outcome does not say
_FUTILE_RADIUS = 0.5  # in ln V and ln I, about a setting that keeps losing frames
_USUAL_TRIALS = 24
_READ_BACK = 0.02  # a read-back may lie this share outside the box


@dataclass(frozen=True, kw_only=True)
class SurrogateMap:
    """The expected score over the box, with further axes at their best.

    Attributes
    ----------
    bias_mV, setpoint_pA
        The axes.
    mean, sd, allowed
        As [setpoint, bias]: the score, its standard deviation, and whether the setting may be tried.
    """

    bias_mV: Array
    setpoint_pA: Array
    mean: Array
    sd: Array
    allowed: Mask


class Tuner:
    """Suggests settings, and learns from their scores. It speaks blop's optimizer protocol.

    Parameters
    ----------
    bias_mV, setpoint_pA
        The ranges to search, as (lowest, highest). Equal ends fix a setting.
    policy
        "auto", "ei_ucb", "pi_ucb", "beta_annealing", a `Policy`, or a policy's description.
    start
        The first trial, or the nearest allowed setting to it. By default, the highest resistance.
    axes
        Further settings to search, by name.
    allowed
        Given arrays of bias and setpoint, says which pairs the instrument accepts.
    both_polarities
        Search the mirror image of the bias range too, or both sides of one that straddles zero.
    history
        Outcomes of earlier runs, each with its setting. `auto` tries their best setting first, and trusts
        their shape as far as the new scores agree with it. Those with a hazard are left out: another tip
        met them. For the same tip, pass them to `forbid`.
    seed
        Seeds the few random choices.

    Examples
    --------
    >>> tuner = Tuner(bias_mV=(10, 510), setpoint_pA=(50, 2000))
    >>> (trial,) = tuner.suggest(1)
    >>> trial
    {'_id': 0, 'bias_mV': 510.0, 'setpoint_pA': 50.0, 'effort': 0.0625}
    >>> tuner.ingest([{"_id": trial["_id"], "score": 1.2, "score_sd": 0.1}])
    >>> tuner.get_best_points()[0][1]
    {'bias_mV': 510.0, 'setpoint_pA': 50.0}
    """

    def __init__(
        self,
        bias_mV: Sequence[float],
        setpoint_pA: Sequence[float],
        *,
        policy: str | Mapping[str, Any] | Policy = "auto",
        start: Mapping[str, float] | None = None,
        seed: int | None = 0,
        axes: Mapping[str, Sequence[float]] | None = None,
        allowed: Allowed | None = None,
        both_polarities: bool = False,
        history: Iterable[Mapping[str, Any]] = (),
    ) -> None:
        self.policy = make_policy(policy)
        self._allowed = [allowed] if allowed else []
        self._make_space = partial(Space, bias_mV, setpoint_pA, axes or {}, both_polarities=both_polarities)
        self._space = self._make_space(self._allowed)
        if unknown := set(start or {}) - set(self._space.names):
            raise ValueError(f"start has {sorted(unknown)}, which is not among {list(self._space.names)}.")
        self._start = self._space.point(start or {}, self._space.highest_resistance())
        self._rng = np.random.default_rng(seed)

        self._choices: dict[Any, Choice] = {}
        self._pending: list[int] = []
        self._observations: list[Observation] = []
        self._hazards = HazardLog(self._space.least_log_r)
        self._losses: Counter[tuple[float, ...]] = Counter()
        self._cached: Situation | None = None
        usable = [row for row in history if not row.get("hazard")]
        if unplaced := [dict(row) for row in usable if not {"bias_mV", "setpoint_pA"} <= set(row)]:
            raise ValueError(f"{unplaced[0]} in history needs its bias_mV and setpoint_pA.")
        earlier = [self._observe(row, self._space.point(row, self._start), 1.0) for row in usable]
        self._earlier = [observation for observation in earlier if observation]
        self._earlier_fit: Surrogate | None = None

    @property
    def policy_description(self) -> dict[str, Any]:
        """The policy's name and constants, from which `make_policy` rebuilds it."""
        return self.policy.describe()

    @property
    def allowed_share(self) -> float:
        """The part of the box, on logarithmic axes, that `allowed` accepts."""
        return self._space.allowed_share

    @property
    def map_axes(self) -> dict[str, list[float]]:
        """The axes of every `map` of this run."""
        bias_mV, setpoint_pA = self._space.map_axes
        return {"bias_mV": bias_mV.tolist(), "setpoint_pA": setpoint_pA.tolist()}

    def describe(self) -> dict[str, Any]:
        """Return what a run's start document says of the search, as JSON-able values."""
        return {
            "policy": self.policy_description["name"],
            "policy_description": self.policy_description,
            "map_axes": self.map_axes,
            "allowed_share": self.allowed_share,
            "usual_frames": self.policy.usual_frames,
            "first_effort": self.policy.first_effort,
        }

    def restrict(self, allowed: Allowed) -> None:
        """Also keep to `allowed`, in place of any earlier restriction. The tuner's own limits still hold."""
        self._space = self._make_space([*self._allowed, allowed])
        self._hazards.least_log_r, self._cached = self._space.least_log_r, None

    def close(self) -> None:
        """Drop the suggestions that are still open. The tuner can be used again afterwards."""
        self._pending = []

    def suggest(self, num_points: int | None = None) -> list[dict[str, Any]]:
        """Choose the next trials.

        Parameters
        ----------
        num_points
            How many; by default one. A batch spreads out.

        Returns
        -------
        list of dict
            Each has `_id`, the settings, and `effort`, a share of a full frame's time.

        Raises
        ------
        ValueError
            If every setting is forbidden, which `stop_reason` says beforehand.
        """
        return [self._offer(self._choose()) for _ in range(1 if num_points is None else num_points)]

    def register_suggestions(self, suggestions: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """Make trials of the caller's own settings, and return them with an `_id` and an `effort` of 1."""
        points = self._rows([self._space.point(setting, self._start) for setting in suggestions])
        if len(refused := points[~self._is_open(points)]):
            raise ValueError(
                f"{self._space.setting(refused[0])} is outside the limits, or forbidden after a hazard. "
                "Choose another setting."
            )
        return [self._offer(Choice(point, 1.0, Decision("manual"))) for point in points]

    def ingest(self, points: Iterable[Mapping[str, Any]]) -> None:
        """Learn from outcomes. If one is refused, none is taken.

        Parameters
        ----------
        points
            Each has `score`, which is None or NaN for a lost frame, and either a suggestion's `_id` or its
            own settings. Optional are `score_sd`, the settings as read back, `effort` as spent, `overhead`
            (ramps and settling, in full frames), `has_signal` (or `has_lattice`) and `hazard`.
        """
        outcomes = list(points)
        read = [self._read(outcome) for outcome in outcomes]
        for outcome, (point, news) in zip(outcomes, read, strict=True):
            self._pending = [number for number in self._pending if number != outcome.get("_id")]
            if hazard := outcome.get("hazard"):
                self._hazards.record(point, hazard)
            elif news:
                self._observations.append(news)
                self._hazards.record(point)
            else:
                self._losses[tuple(point)] += 1
        self._cached = None

    def register_failures(self, suggestions: Iterable[Mapping[str, Any]]) -> None:
        """Treat suggestions as lost frames."""
        self.ingest([{**suggestion, "score": None} for suggestion in suggestions])

    def forbid(self, setting: Mapping[str, float], hazard: str) -> None:
        """Keep out of the region about `setting` for the rest of the run, as after `hazard` there."""
        self._hazards.forbid(self._space.point(setting, self._start), hazard)
        self._cached = None

    def forget_scores(self) -> None:
        """Start afresh after a tip change. Older scores become hints, and forbidden regions stay."""
        if 2 * len(self._observations) >= min(len(self._earlier), _USUAL_TRIALS):  # else too brief
            self._earlier, self._earlier_fit = self._observations, None
        self._observations, self._cached = [], None

    def explain(self, _id: Any) -> Decision:
        """Say why a suggestion was made."""
        return self._choices[_id].decision if _id in self._choices else Decision("")

    def get_best_points(self) -> list[tuple[Any, dict[str, float], dict[str, float]]]:
        """Return `[(_id, setting, outcome)]` for the tried setting that the policy recommends.

        The outcome is the model's `score` and `score_sd` there.
        The list is empty until a setting that is allowed, and not forbidden, has a score.
        """
        situation = self._situation()
        if not (situation and situation.eligible):
            return []
        best = situation.eligible[self.policy.recommend(situation)]
        (score,), (sd,) = situation.surrogate.predict(best.point[None])
        setting = self._space.setting(self._space.clip(best.point[None])[0])
        return [(best.id, setting, {"score": float(score), "score_sd": float(sd)})]

    @property
    def confidence(self) -> float:
        """The model's chance that the best point scores within 10% of the optimum."""
        situation = self._situation()
        if not (situation and situation.eligible and situation.signal_seen):
            return 0.0
        return float(situation.chances[self.policy.recommend(situation)])

    @property
    def stop_reason(self) -> str:
        """Why no more is to be gained, or "" while some is."""
        if self._hazards.crashed:
            return "the tip crashed"
        if situation := self._situation():
            return self.policy.stop_reason(situation)
        return "" if len(self._candidates(self._start)) else "every setting is forbidden, to spare the tip"

    @property
    def done(self) -> bool:
        """Advice only: the tuner goes on working after it."""
        return bool(self.stop_reason)

    def should_stop(self) -> tuple[bool, str | None]:
        return self.done, self.stop_reason or None

    def map(self) -> SurrogateMap:
        """Return the surrogate on a fixed grid; its mean and sd are NaN before the first score."""
        situation = self._situation()
        best = self.get_best_points()
        points = self._space.map_points(self._space.point(best[0][1]) if best else self._start)
        mean, sd = situation.surrogate.predict(points) if situation else np.full((2, len(points)), np.nan)
        bias_mV, setpoint_pA = self._space.map_axes
        shape = (MAP_SIDE, MAP_SIDE)
        return SurrogateMap(
            bias_mV=bias_mV.copy(),
            setpoint_pA=setpoint_pA.copy(),
            mean=mean.reshape(shape),
            sd=sd.reshape(shape),
            allowed=self._is_open(points).reshape(shape),
        )

    def _offer(self, choice: Choice) -> dict[str, Any]:
        number = len(self._choices)
        self._choices[number] = choice
        self._pending.append(number)
        return {"_id": number, **self._space.setting(choice.point), "effort": choice.effort}

    def _choose(self) -> Choice:
        if situation := self._situation():
            pending = self._rows([self._choices[number].point for number in self._pending])
            return self.policy.choose(situation, pending)
        return Choice(self._opening(), self.policy.first_effort, Decision("start"))

    def _opening(self) -> Array:
        """Return the open point nearest the start; for a batch, others of no lower resistance."""
        start = self._space.clip(self._start[None])
        points = np.vstack([start[self._is_open(start)], self._candidates(start[0])])
        if not len(points):
            raise ValueError(
                "Every allowed setting is forbidden, so none can be suggested. Widen the ranges."
            )
        features = self._space.features(points)
        first = np.square(features - self._space.features(start)).sum(1).argmin()
        if not self._pending:
            return points[first]
        log_r = features[:, 0] - features[:, 1]
        return self._rng.choice(points[log_r >= min(log_r[first], log_r.max() - 1)])

    def _situation(self) -> Situation | None:
        """Fit the surrogate, once for each change in what is known. None if there is nothing to decide."""
        if self._cached or not self._observations:
            return self._cached
        observations, tried = tuple(self._observations), points_of(self._observations)
        self._earlier_fit = self._earlier_fit or self.policy.fit_hints(self._space, self._earlier)
        surrogate = self.policy.fit(self._space, observations, self._earlier_fit)
        clipped = self._space.clip(tried)
        eligible = np.isclose(clipped, tried, rtol=_READ_BACK).all(1) & self._is_open(clipped)
        with_signal = eligible & [observation.has_signal for observation in observations]
        eligible = with_signal if with_signal.any() else eligible
        highest = clipped[np.where(eligible, surrogate.marginals(tried)[0], -np.inf).argmax()]
        candidates = np.vstack([clipped[eligible], self._candidates(highest)])
        if len(candidates):
            self._cached = Situation(
                space=self._space,
                observations=observations,
                eligible=list(compress(observations, eligible)),
                candidates=candidates,
                surrogate=surrogate,
                earlier=self._earlier_fit,
                hazards=self._hazards,
                rng=self._rng,
            )
        return self._cached

    def _candidates(self, around: Array) -> Array:
        points = self._space.candidates(around)
        points = np.vstack([points, self._space.clip(self._hazards.beside_drags(points))])
        points = points[self._is_open(points)]
        # A lost frame is tried again. The surroundings of a setting that keeps losing them are passed over.
        futile = self._rows([np.array(point) for point, count in self._losses.items() if count > 1])
        fresh = np.all(self._space.distances(points, futile) > _FUTILE_RADIUS, axis=1)
        return points[fresh] if fresh.any() else points

    def _is_open(self, points: Array) -> Mask:
        return self._space.allows(points) & ~self._hazards.forbids(points)

    def _rows(self, points: Sequence[Array]) -> Array:
        return np.reshape(points, (-1, len(self._space.names)))

    def _read(self, outcome: Mapping[str, Any]) -> tuple[Array, Observation | None]:
        """Return an outcome's point, and its score unless it was lost or met a hazard."""
        choice, hazard = self._choices.get(outcome.get("_id")), outcome.get("hazard")
        if choice is None and not {"bias_mV", "setpoint_pA"} <= set(outcome):
            raise ValueError(f"{dict(outcome)} needs the _id of a suggestion, or bias_mV and setpoint_pA.")
        if "score" not in outcome and not hazard:
            raise ValueError(f"{dict(outcome)} has no score. For a lost frame, give a score of None.")
        point = self._space.point(outcome, choice.point if choice else self._start)
        if hazard:
            require_known(hazard)
            return point, None
        return point, self._observe(outcome, point, choice.effort if choice else 1.0)

    @staticmethod
    def _observe(outcome: Mapping[str, Any], point: Array, effort: float) -> Observation | None:
        keys = ("score", "score_sd", "effort", "overhead")
        score, sd, spent, overhead = np.array([outcome.get(key) for key in keys], float)
        if not math.isfinite(score) or sd == math.inf:
            return None
        if sd < 0:
            raise ValueError(f"score_sd is a standard error, 0 or more; got {sd:g}.")
        sd, has_signal = np.nan_to_num(sd), outcome.get("has_signal", outcome.get("has_lattice"))
        return Observation(
            id=outcome.get("_id"),
            point=point,
            score=float(score),
            score_sd=float(sd),
            effort=float(spent) if spent > 0 else effort,
            overhead=float(overhead) if overhead >= 0 else math.nan,
            has_signal=bool(abs(score) > _SIGNIFICANT * sd if has_signal is None else has_signal),
        )
