"""What a policy is told, and what it answers. One loop, the `Tuner`'s, serves them all."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from .hazards import HazardLog
from .space import Array, Space

if TYPE_CHECKING:
    from .belief import Belief


@dataclass(frozen=True, kw_only=True)
class Observation:
    """One scored image."""

    id: Any
    point: Array
    score: float
    score_sd: float  # 0 if not reported
    effort: float
    has_signal: bool


@dataclass(frozen=True)
class Decision:
    """Why a trial was chosen: the acquisition, and its xi or beta (NaN if it has none)."""

    acquisition: str
    parameter: float = math.nan


@dataclass(frozen=True)
class Choice:
    point: Array
    effort: float
    decision: Decision


@dataclass(frozen=True, kw_only=True)
class Situation:
    """All that a policy may base a decision on."""

    space: Space
    observations: Sequence[Observation]  # with the present tip; never empty
    belief: "Belief"  # fitted to them
    best: Observation | None  # None if all are in forbidden regions
    candidates: Array  # allowed and not forbidden; never empty
    pending: Array  # suggested, and not yet scored
    hazards: HazardLog
    earlier: Sequence[Observation]  # from earlier runs or tips: hints, which may be stale
    signal_seen: bool
    confidence: float
    rng: np.random.Generator


class Policy(ABC):
    """Says which surrogate, setting and effort the next trial gets, and when to stop."""

    name: ClassVar[str]
    first_effort: ClassVar[float] = 1.0

    @property
    @abstractmethod
    def usual_frames(self) -> float:
        """The microscope time that it usually takes, in full frames."""

    @abstractmethod
    def fit(self, space: Space, observations: Sequence[Observation]) -> "Belief":
        """Fit the surrogate."""

    @abstractmethod
    def choose(self, situation: Situation) -> Choice:
        """Pick the next trial."""

    @abstractmethod
    def stop_reason(self, situation: Situation) -> str:
        """Say in words why no more is to be gained, or return "" to go on."""

    def describe(self) -> dict[str, Any]:
        """Return the JSON-able form that `make_policy` reads. Policies are dataclasses."""
        return {"name": self.name, **asdict(self)}  # type: ignore[call-overload]

    def _require(self, field: str, holds: bool, wanted: str) -> None:
        if not holds:
            raise ValueError(
                f"{type(self).__name__}: {field} must be {wanted}; got {getattr(self, field)!r}."
            )


def points_of(observations: Sequence[Observation]) -> Array:
    return np.array([observation.point for observation in observations])
