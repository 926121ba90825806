"""What to search, and the optimizer that does it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from bluesky_autostm.analysis.repeats import error_of
from bluesky_autostm.model import Setting, Trial, setting_of
from bluesky_autostm.optimization import SafeOptimizer, Tuner, guarded

from .arguments import require_count, require_positive
from .run import Run

MOST_TRIALS = 500


@dataclass(frozen=True)
class SearchOptions:
    """The ranges that `search` tries, and when it stops. `tune` takes the same fields as arguments.

    Examples
    --------
    >>> SearchOptions(bias_mV=(10, 510), setpoint_pA=(50, 2000), good_enough=3).policy
    'auto'
    """

    bias_mV: Sequence[float] | None = None
    setpoint_pA: Sequence[float] | None = None
    policy: Any = "auto"
    start: Setting | None = None  # of the first trial; by default, the run's first setting
    both_polarities: bool = False
    seed: int = 0
    max_trials: int = MOST_TRIALS
    good_enough: float | None = None  # a value of the objective at which to stop looking
    hints: Sequence[Mapping[str, Any]] = ()  # outcomes of earlier runs, as `earlier_trials` gives them
    optimizer: Any = None  # with blop's protocol, in place of the ranges and the policy
    min_resistance_MOhm: float | None = None  # for this search, where it is to stay above the limits' own

    def __post_init__(self) -> None:
        require_count(max_trials=self.max_trials)
        require_positive(min_resistance_MOhm=self.min_resistance_MOhm)
        if not isinstance(self.start, Mapping | None):
            raise ValueError(f'start is {self.start!r}. Give it as {{"bias_mV": 500, "setpoint_pA": 50}}.')
        if not isinstance(self.good_enough, int | float | None):
            raise ValueError(f"good_enough is {self.good_enough!r}. Give a score, such as 3.")
        if self.optimizer is None and (self.bias_mV is None or self.setpoint_pA is None):
            raise ValueError("Give the ranges to search, such as bias_mV=(10, 510), setpoint_pA=(50, 2000).")

    def is_good_enough(self, trial: Trial) -> bool:
        if self.good_enough is None or trial.hazard or not trial.has_signal:
            return False
        return trial.objective - error_of(trial, 0) >= self.good_enough

    def make_optimizer(
        self, run: Run, start: Setting | None = None, outdated: Sequence[Trial] = ()
    ) -> SafeOptimizer:
        """Return an optimizer that holds no scores. The `outdated` trials only steer its first steps."""
        stm = run.stm
        least_MOhm = max(stm.limits.min_resistance_MOhm, self.min_resistance_MOhm or 0)
        allows = replace(stm.limits, min_resistance_MOhm=least_MOhm).allows
        optimizer = (
            self.optimizer
            or Tuner(
                self.bias_mV,  # type: ignore[arg-type]
                self.setpoint_pA,  # type: ignore[arg-type]
                policy=self.policy,
                start=start or {**run.start, **(self.start or {})},
                seed=self.seed,
                axes=run.axes.bounds,
                allowed=allows,
                both_polarities=self.both_polarities,
                history=[*self.hints, *map(outcome_of, outdated[-self.max_trials :])],
            )
        )
        aliases = {stm.bias.name: "bias_mV", stm.setpoint.name: "setpoint_pA"}
        return guarded(optimizer, allows, aliases=aliases)


def outcome_of(trial: Trial) -> dict[str, Any]:
    """Return a trial as an optimizer takes it, but for its hazard."""
    return setting_of(trial) | {
        "score": None if trial.hazard else trial.objective,
        "score_sd": trial.objective_sd,
        "effort": trial.effort,
        "has_signal": trial.has_signal,
    }
