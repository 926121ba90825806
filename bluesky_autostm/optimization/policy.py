"""What a policy is told, and what it answers. One loop, the `Tuner`'s, serves them all."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from .hazards import HazardLog
from .space import Array, Mask, Space
from .surrogate import Surrogate

_BATCH_SPACING = 0.3  # in ln V and ln I


@dataclass(frozen=True, kw_only=True)
class Observation:
    """One scored image."""

    id: Any
    point: Array
    score: float
    score_sd: float  # 0 if not reported
    effort: float
    has_signal: bool
    overhead: float = math.nan  # frames spent on ramps and settling


@dataclass(frozen=True)
class Decision:
    """Why a trial was chosen.

    Attributes
    ----------
    acquisition
        The rule that chose it, such as "start", "ei", "ucb" or "doubt".
    parameter
        Its xi or beta; for "doubt", the chance that the likeliest best is not good; otherwise NaN.
    """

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
    eligible: Sequence[Observation]  # those that may be recommended: allowed, and not forbidden
    candidates: Array  # settings that may be tried, beginning with those of `eligible`; never empty
    surrogate: Surrogate  # fitted to the observations
    earlier: Surrogate | None  # fitted to the scores of earlier runs or tips, which may be out of date
    hazards: HazardLog
    rng: np.random.Generator

    @property
    def signal_seen(self) -> bool:
        return any(observation.has_signal for observation in self.observations)

    @cached_property
    def draws(self) -> Array:
        """Landscapes that agree with the observations, as [draw, candidate]."""
        return self.surrogate.draws(self.candidates)

    @cached_property
    def good(self) -> Mask:
        """Which candidates score within 10% of the best, in each of `draws`."""
        return self.surrogate.is_good(self.draws)

    @cached_property
    def chances(self) -> Array:
        """The chance that each candidate scores within 10% of the best."""
        return self.good.mean(axis=0)


class Policy(ABC):
    """Says which surrogate, setting and effort the next trial gets, and when to stop."""

    name: ClassVar[str]
    first_effort: ClassVar[float] = 1.0

    @property
    @abstractmethod
    def usual_frames(self) -> float:
        """The microscope time that it usually takes, in full frames."""

    @abstractmethod
    def fit(
        self, space: Space, observations: Sequence[Observation], earlier: Surrogate | None = None
    ) -> Surrogate:
        """Fit the surrogate. `earlier` is what `fit_hints` returned."""

    def fit_hints(self, space: Space, hints: Sequence[Observation]) -> Surrogate | None:
        """Fit the scores of earlier runs or tips, if the policy has a use for them."""
        return None

    @abstractmethod
    def choose(self, situation: Situation, pending: Array) -> Choice:
        """Pick the next trial. `pending` are the points that were suggested and have no outcome yet."""

    def recommend(self, situation: Situation) -> int:
        """Return the index of the best of `situation.eligible`, which is not empty."""
        return int(situation.surrogate.marginals(points_of(situation.eligible))[0].argmax())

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


def apart_from(situation: Situation, pending: Array) -> Mask:
    """Say which candidates are far enough from the pending points for a batch to spread out."""
    distances = situation.space.distances(situation.candidates, pending).min(axis=1, initial=math.inf)
    return distances >= min(_BATCH_SPACING, distances.max())


def points_of(observations: Sequence[Observation]) -> Array:
    return np.array([observation.point for observation in observations])
