"""What is known of the tip."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from bluesky_autostm.analysis.tip import TipVerdict
from bluesky_autostm.model import Trial
from ophyd_devices.stm import ScanSettings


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
    first_here: int = 0  # the first of the trials that were taken in the present area
    frame: ScanSettings | None = None  # the latest full frame
    objective: str = ""  # the name of what the trials' objective values measure
    epoch: int = 0  # scores compare only within an epoch; it rises with a new tip, area or objective
    verdict: TipVerdict = TipVerdict.UNKNOWN  # of the latest check
    unchecked: str = ""  # why that check could not be finished, if so
    pulses: int = 0
    pulsed_nm: list[complex] = field(default_factory=list)  # where each pulse was fired
    conditioning_s: float = 0.0  # spent on pulses, and on checking the tip in other places
    places: int = 0  # visited away from the imaged area
    flat_nm: list[complex] = field(default_factory=list)  # known flat places, in which to check the tip
    checked_trials: int = 0  # how many of the trials the latest check took into account
    searched: bool = False  # a search has run to its own end
    surveyed_epoch: int = -1  # the latest in which wide scans showed no flaw
    areas_of_trials: dict[int, int] = field(default_factory=dict)  # by index, for full frames with a flaw

    @property
    def present_trials(self) -> list[Trial]:
        """The trials since the tip last changed, without the surveys of other places."""
        return [trial for trial in self.trials if trial.tip_epoch == self.epoch and trial.role != "survey"]

    def start_epoch(self) -> None:
        """Note that the tip has changed, or that earlier scores cannot be compared for another reason."""
        self.epoch += 1
        self.verdict = TipVerdict.UNKNOWN

    def forget_scores(self) -> None:
        """Make the next search start afresh. The tip is the same, so its verdict and survey still hold."""
        if self.surveyed_epoch == self.epoch:
            self.surveyed_epoch += 1
        self.epoch += 1

    def begin_run(self, objective: str, axes: Mapping[str, float], frame: ScanSettings) -> None:
        """Keep the hazards of earlier trials, and drop whatever a run with these choices cannot use."""
        if self.objective not in ("", objective):
            self.trials = [replace(trial, objective=math.nan, has_signal=False) for trial in self.trials]
            self.start_epoch()
        if any(trial.axes.keys() != axes.keys() for trial in self.trials):
            self.trials = [replace(trial, axes=axes) for trial in self.trials]
            self.start_epoch()
        if self.frame and not _is_same_area(self.frame, frame):
            self.first_here, self.searched = len(self.trials), False
            self.start_epoch()
        self.objective, self.frame = objective, frame


def _is_same_area(first: ScanSettings, second: ScanSettings) -> bool:
    apart_nm = math.hypot(first.center_x_nm - second.center_x_nm, first.center_y_nm - second.center_y_nm)
    sizes = ((scan.width_nm, scan.height_nm, scan.pixels, scan.angle_deg) for scan in (first, second))
    return apart_nm < first.width_nm / 2 and all(map(math.isclose, *sizes))
