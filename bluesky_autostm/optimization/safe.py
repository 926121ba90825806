"""The one protocol through which plans see an optimizer, and the function that gives it to any."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from .external import ExternalOptimizer
from .policy import Decision
from .space import Allowed
from .tuner import SurrogateMap, Tuner


class SafeOptimizer(Protocol):
    """An optimizer that stays within the limits, and out of regions that harmed the tip or the sample."""

    @property
    def stop_reason(self) -> str:
        """Why the search should end, or "" while it should go on."""

    @property
    def confidence(self) -> float:
        """The chance that the best point scores within 10% of the optimum; NaN if unknown."""

    def suggest(self, num_points: int | None = None) -> list[dict[str, Any]]:
        """Return the next trials: `_id`, the settings, and `effort`, a share of a full frame's time."""

    def ingest(self, points: Iterable[Mapping[str, Any]]) -> None:
        """Learn from outcomes, as `Tuner.ingest` describes them."""

    def forbid(self, setting: Mapping[str, float], hazard: str) -> None:
        """Keep out of the region about `setting`, as after `hazard` there."""

    def forget_scores(self) -> None:
        """Stop trusting the scores so far, because the tip has changed. Forbidden regions stay."""

    def get_best_points(self) -> list[tuple[Any, dict[str, float], dict[str, float]]]:
        """Return `[(_id, setting, outcome)]` for the best tried setting that is safe, or `[]`."""

    def explain(self, _id: Any) -> Decision:
        """Say why a suggestion was made."""

    def map(self) -> SurrogateMap | None:
        """Return the expected score over bias and setpoint, or None if there is no such model."""

    def describe(self) -> dict[str, Any]:
        """Return what a run's start document says of the search, as JSON-able values.

        `policy` (a name, or "external") and `first_effort` are always there. A `Tuner` adds
        `policy_description`, `map_axes`, `allowed_share` and `usual_frames`.
        """

    def close(self) -> None:
        """Answer every suggestion that is still open. The optimizer can be used again afterwards."""


def guarded(optimizer: Any, allowed: Allowed, *, aliases: Mapping[str, str] | None = None) -> SafeOptimizer:
    """Add limit and hazard checks to an optimizer.

    Parameters
    ----------
    optimizer
        A `Tuner`, or any object with blop's `suggest`, `ingest` and `get_best_points`.
    allowed
        Given arrays of bias in mV and setpoint in pA, says which pairs the instrument accepts, as
        `stm.limits.allows` does.
    aliases
        Maps another optimizer's parameter names to "bias_mV" and "setpoint_pA".

    Returns
    -------
    SafeOptimizer
        It shares its state with `optimizer`, which so learns from the search.

    Examples
    --------
    >>> safe = guarded(Tuner((10, 510), (50, 2000)), lambda bias_mV, setpoint_pA: bias_mV <= 100)
    >>> safe.suggest(1)[0]["bias_mV"] <= 100
    True
    """
    if isinstance(optimizer, Tuner):
        optimizer.restrict(allowed)  # it plans within the limits, which wastes no suggestion
        return optimizer
    return ExternalOptimizer(optimizer, allowed, aliases or {})
