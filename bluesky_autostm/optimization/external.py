"""Limit and hazard checks for an optimizer that follows blop's protocol and knows nothing of an STM."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .hazards import HazardLog
from .policy import Decision
from .space import OUTCOME_KEYS, Allowed, Array, log_resistance

_MOST_REFUSALS = 100
_JUNCTION = ("bias_mV", "setpoint_pA")


@dataclass(frozen=True)
class _Scored:
    id: Any
    setting: dict[str, float]
    score: float
    has_signal: bool
    suggested: bool  # by the optimizer, which has then been told the score


class ExternalOptimizer:
    """Makes a `SafeOptimizer` of another package's optimizer.

    A suggestion outside the limits or in a forbidden region never reaches the instrument. It is answered
    with a score below all others, as is one that met a hazard, so that the optimizer looks elsewhere.

    The optimizer is told `_id` and `score`, and any further keys of an outcome that it lists in an
    attribute `outcome_keys`. It never hears of outcomes that it did not ask for.
    """

    def __init__(self, optimizer: Any, allowed: Allowed, aliases: Mapping[str, str]) -> None:
        if missing := [m for m in ("suggest", "ingest", "get_best_points") if not hasattr(optimizer, m)]:
            raise ValueError(f"optimizer has no {', '.join(missing)}. Give one that follows blop's protocol.")
        self._optimizer = optimizer
        self._allowed = allowed
        self._aliases = aliases
        self._hazards = HazardLog(_least_log_r(allowed))
        self._open: dict[Any, Mapping[str, Any]] = {}  # suggestions as the optimizer made them
        self._scored: list[_Scored] = []  # with the present tip
        self._told: list[float] = []
        self._failed: list[dict[str, float]] = []  # refused before the first score
        self._stuck = ""

    @property
    def stop_reason(self) -> str:
        if self._hazards.crashed:
            return "the tip crashed"
        if self._stuck:
            return self._stuck
        stop, reason = getattr(self._optimizer, "should_stop", lambda: (False, None))()
        return (reason or "the optimizer is done") if stop else ""

    @property
    def confidence(self) -> float:
        return getattr(self._optimizer, "confidence", math.nan)

    def suggest(self, num_points: int | None = None) -> list[dict[str, Any]]:
        return [self._next_safe() for _ in range(1 if num_points is None else num_points)]

    def ingest(self, points: Iterable[Mapping[str, Any]]) -> None:
        for outcome in points:
            _id, score, hazard = outcome.get("_id"), outcome.get("score"), outcome.get("hazard")
            setting = self._setting({**self._open.get(_id, {}), **outcome})
            if hazard:
                self._hazards.record(_junction(setting), hazard)
                self._reject(_id, setting)
            elif score is None or not math.isfinite(score):
                self._fail(_id)
            else:
                self._hazards.record(_junction(setting))
                has_signal = outcome.get("has_signal", outcome.get("has_lattice")) in (True, None)
                self._scored.append(_Scored(_id, setting, score, has_signal, _id in self._open))
                self._told.append(score)
                keys = getattr(self._optimizer, "outcome_keys", ())
                self._answer(_id, {key: outcome[key] for key in ("score", *keys) if key in outcome})

    def forbid(self, setting: Mapping[str, float], hazard: str) -> None:
        self._hazards.forbid(_junction(setting), hazard)

    def forget_scores(self) -> None:
        """The optimizer keeps its scores, but none of them is offered as the best any more."""
        self._scored, self._stuck = [], ""

    def get_best_points(self) -> list[tuple[Any, dict[str, float], dict[str, float]]]:
        """Return the optimizer's own choice, or the best trial if that choice is unsafe or out of date."""
        safe = [trial for trial in self._scored if self._is_safe(trial.setting)]
        safe = [trial for trial in safe if trial.has_signal] or safe
        if not safe:
            return []
        best = max(safe, key=lambda trial: trial.score)
        if best.suggested:
            chosen = [_id for _id, _, _ in self._optimizer.get_best_points()]
            best = next((trial for trial in safe if trial.suggested and trial.id in chosen), best)
        return [(best.id, best.setting, {"score": best.score})]

    def explain(self, _id: Any) -> Decision:
        return Decision("")

    def map(self) -> None:
        return None

    def describe(self) -> dict[str, Any]:
        return {"policy": "external", "first_effort": 1.0}

    def close(self) -> None:
        for _id in list(self._open):
            self._fail(_id)

    def _next_safe(self) -> dict[str, Any]:
        for _ in range(_MOST_REFUSALS):
            (suggestion,) = self._optimizer.suggest(1)
            _id = suggestion["_id"]
            self._open[_id] = suggestion
            if self._is_safe(setting := self._setting(suggestion)):
                return {"_id": _id, **setting, "effort": suggestion.get("effort", 1.0)}
            self._reject(_id, setting)
        reason = f"{_MOST_REFUSALS} suggestions in a row were not allowed"
        if not (best := self.get_best_points()):
            raise ValueError(f"{reason}. Narrow the optimizer's bounds.")
        self._stuck = reason  # the search ends after one more look at the best setting
        return {"_id": f"repeat {len(self._told)}", **best[0][1], "effort": 1.0}

    def _reject(self, _id: Any, setting: dict[str, float]) -> None:
        """Answer with a score below all so far."""
        if self._told:
            lowest = min(self._told)
            self._answer(_id, {"score": lowest - (max(self._told) - lowest or abs(lowest) or 1.0)})
        elif setting in self._failed:  # a failure taught it nothing, and 0 is low for most objectives
            self._answer(_id, {"score": 0.0})
        else:  # before the first score, their scale is unknown
            self._failed.append(setting)
            self._fail(_id)

    def _fail(self, _id: Any) -> None:
        """Report that a suggestion has no score. An optimizer that needs one gets the lowest so far."""
        if _id in self._open and hasattr(self._optimizer, "register_failures"):
            self._optimizer.register_failures([self._open.pop(_id)])
        else:
            self._answer(_id, {"score": min(self._told, default=0.0)})

    def _answer(self, _id: Any, outcome: Mapping[str, Any]) -> None:
        if self._open.pop(_id, None):
            self._optimizer.ingest([{"_id": _id, **outcome}])

    def _is_safe(self, setting: Mapping[str, float]) -> bool:
        junction = _junction(setting)
        if not (np.isfinite(junction).all() and junction[0] != 0 and junction[1] > 0):
            return False
        return bool(np.all(self._allowed(*junction[:, None])) and not self._hazards.forbids(junction[None]))

    def _setting(self, point: Mapping[str, Any]) -> dict[str, float]:
        outcome_keys = {*OUTCOME_KEYS, *getattr(self._optimizer, "outcome_keys", ())}
        setting = {self._aliases.get(key, key): point[key] for key in point if key not in outcome_keys}
        if not setting.keys() >= set(_JUNCTION):
            raise ValueError(
                f"The optimizer suggested {dict(point)}. Name its parameters bias_mV and setpoint_pA."
            )
        return setting


def _junction(setting: Mapping[str, float]) -> Array:
    return np.array([setting[name] for name in _JUNCTION], float)


def _least_log_r(allowed: Allowed) -> float:
    """Return ln(R / MOhm) of the lowest allowed resistance, from a grid wider than any STM's range."""
    bias_mV = np.geomspace(1, 1e4, 97)
    grid = np.stack(np.meshgrid([*-bias_mV, *bias_mV], np.geomspace(0.1, 1e6, 85)), axis=-1).reshape(-1, 2)
    return float(log_resistance(grid).min(where=allowed(*grid.T), initial=math.inf))
