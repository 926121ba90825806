"""The policies of Narasimha et al., doi:10.1063/5.0185362. The defaults are the published constants."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, cast

from .policy import Choice, Decision, Observation, Policy, Situation, apart_from
from .space import Array, Space
from .surrogate import Surrogate

if TYPE_CHECKING:
    from .rbf_surrogate import RbfSurrogate


@dataclass(frozen=True)
class Stalled:
    """A `switch` for `EiUcb` that fires when the best score has stopped rising.

    Parameters
    ----------
    trials, gain
        It fires once the last `trials` have raised the best score by no more than the share `gain`.

    Examples
    --------
    >>> Stalled(trials=2)([1.0, 3.0, 2.0, 3.01])
    True
    """

    trials: int = 4
    gain: float = 0.02

    def __post_init__(self) -> None:
        if not (self.trials >= 1 and self.gain >= 0):
            raise ValueError(f"{self} needs trials of 1 or more and a gain of 0 or more.")

    def __call__(self, scores: Sequence[float]) -> bool:
        before = scores[: -self.trials]
        return len(before) > 0 and max(scores) <= max(before) + self.gain * abs(max(before))


@dataclass(frozen=True, kw_only=True)
class _Published(Policy):
    """Full frames, and a GP with a constant mean and an RBF kernel that is refitted at every trial.

    The paper fits with 150 steps of Adam, which `adam_steps=150` repeats. The default maximizes the same
    likelihood by L-BFGS, which is faster. The starting frame counts as the first trial.
    """

    adam_steps: int | None = None
    adam_rate: float = 0.1

    @abstractmethod
    def _schedule(self, scores: Sequence[float], trial: int) -> tuple[Decision, bool]:
        """Return the acquisition for the trial that follows `trial` others, and whether all are spent."""

    def __post_init__(self) -> None:
        self._require("adam_steps", self.adam_steps is None or self.adam_steps >= 1, "None, or 1 or more")
        self._require("adam_rate", 0 < self.adam_rate < math.inf, "above 0")

    def fit(
        self, space: Space, observations: Sequence[Observation], earlier: Surrogate | None = None
    ) -> "RbfSurrogate":
        from .rbf_surrogate import RbfSurrogate  # torch loads at the first decision

        return RbfSurrogate(space, observations, self.adam_steps, self.adam_rate)

    def choose(self, situation: Situation, pending: Array) -> Choice:
        scores = [observation.score for observation in situation.observations]
        decision, _ = self._schedule(scores, len(scores) + len(pending))
        # Shuffled, since values tie far from all data.
        points = situation.rng.permutation(situation.candidates[apart_from(situation, pending)])
        values = cast("RbfSurrogate", situation.surrogate).acquisition(points, decision)
        return Choice(points[values.argmax()], 1.0, decision)

    def stop_reason(self, situation: Situation) -> str:
        scores = [observation.score for observation in situation.observations]
        _, spent = self._schedule(scores, len(scores))
        return f"the policy's {len(scores)} trials are done" if spent else ""


@dataclass(frozen=True)
class Fixed(_Published):
    """One acquisition throughout.

    Parameters
    ----------
    acquisition
        "ei", "pi" or "ucb".
    parameter
        xi for "ei" and "pi", and beta for "ucb".
    trials
        How many full frames to take.

    Examples
    --------
    >>> Fixed("ucb", 500, trials=30).usual_frames
    30
    """

    name = "fixed"

    acquisition: Literal["ei", "pi", "ucb"] = "ei"
    parameter: float = 0.1
    trials: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "acquisition", str(self.acquisition).lower())
        self._require("acquisition", self.acquisition in ("ei", "pi", "ucb"), "'ei', 'pi' or 'ucb'")
        self._require("parameter", 0 <= self.parameter < math.inf, "0 or more")
        self._require("trials", self.trials >= 1, "1 or more")

    @property
    def usual_frames(self) -> float:
        return self.trials

    def _schedule(self, scores: Sequence[float], trial: int) -> tuple[Decision, bool]:
        return Decision(self.acquisition, self.parameter), trial >= self.trials


@dataclass(frozen=True, kw_only=True)
class EiUcb(_Published):
    """Explore by EI or PI until `switch`, then exploit by UCB for `ucb_trials`.

    Parameters
    ----------
    first, xi
        "ei" or "pi", and its margin in standard deviations of the scores.
    switch
        A number of trials, or a condition on the scores so far, such as `Stalled()`.
    switch_by
        A condition that never holds gives way after this many trials.
    beta, ucb_trials
        UCB is the mean plus `beta` standard deviations, and gets this many trials.

    Examples
    --------
    >>> EiUcb(switch=5, ucb_trials=3).usual_frames
    8
    """

    name = "ei_ucb"

    first: Literal["ei", "pi"] = "ei"
    xi: float = 0.1
    switch: int | Callable[[Sequence[float]], bool] = 10
    switch_by: int = 40
    beta: float = 1.0
    ucb_trials: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("first", self.first in ("ei", "pi"), "'ei' or 'pi'")
        self._require("xi", 0 <= self.xi < math.inf, "0 or more")
        countable = isinstance(self.switch, int) and self.switch >= 0
        self._require("switch", countable or callable(self.switch), "a number of trials, or a function")
        self._require("switch_by", self.switch_by >= 1, "1 or more")
        self._require("beta", 0 <= self.beta < math.inf, "0 or more")
        self._require("ucb_trials", self.ucb_trials >= 0, "0 or more")

    @property
    def usual_frames(self) -> float:
        return (self.switch_by / 4 if callable(self.switch) else self.switch) + self.ucb_trials

    def describe(self) -> dict[str, Any]:
        if callable(self.switch) and not isinstance(self.switch, Stalled):
            # A function cannot be stored: its name is, and a resumed run must be given it again.
            name = getattr(self.switch, "__name__", type(self.switch).__name__)
            return replace(self, switch=0).describe() | {"switch": name}
        return super().describe() | {"name": f"{self.first}_ucb"}

    def _schedule(self, scores: Sequence[float], trial: int) -> tuple[Decision, bool]:
        if callable(self.switch):
            counts = range(1, min(len(scores), self.switch_by) + 1)
            switch = next((count for count in counts if self.switch(scores[:count])), self.switch_by)
        else:
            switch = self.switch
        decision = Decision(self.first, self.xi) if trial < switch else Decision("ucb", self.beta)
        return decision, trial >= switch + self.ucb_trials


@dataclass(frozen=True, kw_only=True)
class BetaAnnealing(_Published):
    """UCB that explores at first, and less with every trial.

    Parameters
    ----------
    beta, decay, final_beta
        Beta starts at `beta` and is multiplied by `decay` each trial. The search ends at `final_beta`.

    Examples
    --------
    >>> BetaAnnealing().usual_frames
    52
    """

    name = "beta_annealing"

    beta: float = 1000.0
    decay: float = 0.9
    final_beta: float = 5.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("beta", 0 < self.beta < math.inf, "above 0")
        self._require("decay", 0 < self.decay < 1, "between 0 and 1")
        self._require("final_beta", 0 < self.final_beta <= self.beta, "above 0 and at most beta")

    @property
    def usual_frames(self) -> float:
        return 2 + math.floor(math.log(self.final_beta / self.beta, self.decay))

    def _schedule(self, scores: Sequence[float], trial: int) -> tuple[Decision, bool]:
        beta = self.beta * self.decay ** (trial - 1)
        return Decision("ucb", max(beta, self.final_beta)), beta < self.final_beta
