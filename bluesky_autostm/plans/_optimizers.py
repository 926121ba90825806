"""The optimizer behind a search: our `Tuner`, or any other that speaks blop's protocol."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from bluesky_autostm.optimization import Decision
from bluesky_autostm.optimization.hazards import Region, region_of
from ophyd_devices.stm import Limits

_MOST_REFUSALS = 100


class Foreign:
    """Gives another optimizer the `Tuner`'s manners.

    It may name its parameters `bias_mV` and `setpoint_pA`, or after the device's signals. A suggestion
    outside the limits, or in a region that harmed the tip, never reaches the instrument: it goes back as
    a score of 0.
    """

    def __init__(self, optimizer: Any, limits: Limits, aliases: Mapping[str, str]) -> None:
        if missing := [m for m in ("suggest", "ingest", "get_best_points") if not hasattr(optimizer, m)]:
            raise ValueError(f"optimizer has no {', '.join(missing)}. Give one that follows blop's protocol.")
        self._optimizer = optimizer
        self._limits = limits
        self._aliases = aliases
        self._suggestion: Mapping[str, Any] = {}
        self._forbidden: list[Region] = []
        self._harmless = np.empty((0, 2))
        self._scored: list[dict[str, Any]] = []

    @property
    def stop_reason(self) -> str:
        stop, reason = getattr(self._optimizer, "should_stop", lambda: (False, None))()
        return (reason or "the optimizer is done") if stop else ""

    @property
    def confidence(self) -> float:
        return getattr(self._optimizer, "confidence", math.nan)

    def suggest(self, num_points: int) -> list[dict[str, Any]]:
        for _ in range(_MOST_REFUSALS):
            (self._suggestion,) = self._optimizer.suggest(num_points)
            point = {"effort": 1.0} | self._renamed(self._suggestion)
            if self._is_open(point):
                return [point]
            self._optimizer.ingest([{"_id": point["_id"], "score": 0.0}])
        raise ValueError(
            f"{_MOST_REFUSALS} suggestions in a row were not allowed. Narrow the optimizer's bounds."
        )

    def ingest(self, outcomes: list[dict[str, Any]]) -> None:
        (outcome,) = outcomes
        if outcome["hazard"]:
            self.forbid(outcome, outcome["hazard"])
            outcome = outcome | {"score": 0.0}  # or it would ask for the same setting again
        else:
            self._harmless = np.vstack([self._harmless, _junction(outcome)])
        if outcome["score"] is not None and math.isfinite(outcome["score"]):
            self._scored.append(outcome)
            self._optimizer.ingest([{"_id": outcome["_id"], "score": outcome["score"]}])
        elif hasattr(self._optimizer, "register_failures"):
            self._optimizer.register_failures([self._suggestion])

    def forbid(self, setting: Mapping[str, float], hazard: str) -> None:
        least_log_r = math.log(self._limits.min_resistance_MOhm)
        self._forbidden.append(
            region_of(hazard, _junction(setting), self._harmless, self._forbidden, least_log_r)
        )

    def explain(self, _id: Any) -> Decision:
        return Decision("")

    def get_best_points(self) -> list[tuple[Any, dict[str, Any], Any]]:
        best = [
            (_id, self._renamed(point), outcome) for _id, point, outcome in self._optimizer.get_best_points()
        ]
        # Its own choice may have been forbidden since; the best trial that is not then stands in.
        tried = [(each["_id"], each, each) for each in sorted(self._scored, key=lambda each: -each["score"])]
        return [each for each in (*best, *tried) if self._is_open(each[1])][:1]

    def _is_open(self, point: Mapping[str, Any]) -> bool:
        junction = _junction(point)
        closed = any(region.contains(junction[None])[0] for region in self._forbidden)
        return bool(self._limits.allows(*junction)) and not closed

    def _renamed(self, point: Mapping[str, Any]) -> dict[str, Any]:
        renamed = {self._aliases.get(key, key): value for key, value in point.items()}
        if not {"bias_mV", "setpoint_pA"} <= renamed.keys():
            raise ValueError(
                f"The optimizer suggested {dict(point)}. Name its parameters bias_mV and setpoint_pA."
            )
        return renamed


def _junction(setting: Mapping[str, Any]) -> np.ndarray:
    return np.array([setting["bias_mV"], setting["setpoint_pA"]], float)
