"""The bounds within which a user allows the tip to be pulsed."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, Self

from .arguments import require_count, require_positive


@dataclass(frozen=True, kw_only=True)
class Conditioning:
    """The bounds on tip conditioning. A pulse marks the sample and can ruin a tip.

    Parameters
    ----------
    max_pulses, max_time_s
        Totals for one run, or for all the runs that share a `TipHistory`.
    first_mV, step_mV, max_mV
        Pulses begin at `first_mV`, grow by `step_mV` up to `max_mV`, and alternate in sign.
    pulse_s
        The length of each pulse.
    distance_nm
        How far from the edge of the imaged area to pulse.
    good_score
        The least value of the objective that you know a good tip to reach on this sample.

    Examples
    --------
    >>> RE(condition_tip(stm, Conditioning(max_pulses=5), material="graphene"))  # doctest: +SKIP
    """

    max_pulses: int = 20
    first_mV: float = 2500.0
    step_mV: float = 500.0
    max_mV: float = 5000.0
    pulse_s: float = 0.05
    max_time_s: float = 7200.0
    distance_nm: float = 100.0
    good_score: float | None = None

    def __post_init__(self) -> None:
        require_count(max_pulses=self.max_pulses)
        require_positive(**asdict(self))
        if self.first_mV > self.max_mV:
            raise ValueError(
                f"Conditioning: first_mV, {self.first_mV:g}, is over max_mV, {self.max_mV:g}. Lower first_mV."
            )

    @classmethod
    def from_argument(cls, argument: Any) -> Self | None:
        """Read a plan's `conditioning`: False, True, a `Conditioning` or a mapping of its fields."""
        if isinstance(argument, cls):
            return argument
        if isinstance(argument, bool | None):
            return cls() if argument else None
        names = [item.name for item in fields(cls)]
        if isinstance(argument, Mapping) and set(argument) <= set(names):
            return cls(**argument)
        raise ValueError(f"conditioning is {argument!r}. Give True, False, or bounds among {names}.")
