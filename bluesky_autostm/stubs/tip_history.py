"""What is known of the tip."""

import math
from dataclasses import dataclass, field, replace

from bluesky_autostm.analysis.tip import TipVerdict
from bluesky_autostm.model import Trial


@dataclass(kw_only=True)
class TipHistory:
    """What plans have learned of the tip on one sample. Pass the same one to each plan of a night.

    A later plan then keeps away from settings that harmed the tip, knows the lattice that a good tip showed,
    starts near the best setting, and counts the earlier pulses against `max_pulses`.

    Examples
    --------
    >>> history = TipHistory()
    >>> RE(tune(stm, (10, 510), (50, 2000), conditioning=True, tip_history=history))  # doctest: +SKIP
    >>> RE(track(stm, duration_s=3600, conditioning=True, tip_history=history))  # doctest: +SKIP
    """

    trials: list[Trial] = field(default_factory=list)
    objective: str = ""  # the name of what the trials' objective values measure
    epoch: int = 0  # rises with every change and pulse; scores compare only within an epoch
    verdict: TipVerdict = TipVerdict.UNKNOWN  # of the latest check
    pulses: int = 0
    conditioning_s: float = 0.0  # spent on pulses, and on checking the tip in other places
    places: int = 0  # visited away from the imaged area
    checked_trials: int = 0  # how many of the trials the latest check took into account
    searched: bool = False  # a search has run to its own end
    surveyed_epoch: int = -1  # the latest in which wide scans showed no flaw

    @property
    def present_trials(self) -> list[Trial]:
        """The trials since the tip last changed, without the surveys of other places."""
        return [trial for trial in self.trials if trial.tip_epoch == self.epoch and trial.role != "survey"]

    def start_epoch(self) -> None:
        """Note that the tip has changed, or that earlier scores cannot be compared for another reason."""
        self.epoch += 1
        self.verdict = TipVerdict.UNKNOWN

    def use_objective(self, name: str) -> None:
        """Keep the hazards and lattices of earlier trials, but drop values of another objective."""
        if self.objective not in ("", name):
            self.trials = [replace(trial, objective=math.nan, has_signal=False) for trial in self.trials]
            self.start_epoch()
        self.objective = name
