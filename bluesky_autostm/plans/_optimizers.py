"""The optimizer behind a search: our `Tuner`, or any other that speaks blop's protocol."""

import math
from collections.abc import Mapping
from typing import Any

from bluesky_autostm.optimization import Decision
from ophyd_devices.stm import Limits

_MOST_REFUSALS = 100


class Foreign:
    """Gives another optimizer the `Tuner`'s manners.

    It may name its parameters `bias_mV` and `setpoint_pA`, or after the device's signals. A suggestion
    outside the limits never reaches the instrument: it goes back as a score of 0.
    """

    def __init__(self, optimizer: Any, limits: Limits, aliases: Mapping[str, str]) -> None:
        if missing := [m for m in ("suggest", "ingest", "get_best_points") if not hasattr(optimizer, m)]:
            raise ValueError(f"optimizer has no {', '.join(missing)}. Give one that follows blop's protocol.")
        self._optimizer = optimizer
        self._limits = limits
        self._aliases = aliases
        self._suggestion: Mapping[str, Any] = {}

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
            if self._limits.allows(point["bias_mV"], point["setpoint_pA"]):
                return [point]
            self.ingest([{"_id": point["_id"], "score": 0.0, "score_sd": math.nan}])
        raise ValueError(
            f"{_MOST_REFUSALS} suggestions in a row were outside the limits. Narrow the optimizer's bounds."
        )

    def ingest(self, outcomes: list[dict[str, Any]]) -> None:
        (outcome,) = outcomes
        if outcome["score"] is not None and math.isfinite(outcome["score"]):
            self._optimizer.ingest([{"_id": outcome["_id"], "score": outcome["score"]}])
        elif hasattr(self._optimizer, "register_failures"):
            self._optimizer.register_failures([self._suggestion])

    def explain(self, _id: Any) -> Decision:
        return Decision("")

    def get_best_points(self) -> list[tuple[Any, dict[str, Any], Any]]:
        return [
            (_id, self._renamed(point), outcome) for _id, point, outcome in self._optimizer.get_best_points()
        ]

    def _renamed(self, point: Mapping[str, Any]) -> dict[str, Any]:
        renamed = {self._aliases.get(key, key): value for key, value in point.items()}
        if not {"bias_mV", "setpoint_pA"} <= renamed.keys():
            raise ValueError(
                f"The optimizer suggested {dict(point)}. Name its parameters bias_mV and setpoint_pA."
            )
        return renamed
