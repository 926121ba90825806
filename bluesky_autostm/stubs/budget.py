"""Microscope time: how much is left, and what a scan will cost."""

import math

from ophyd_devices.stm import ScanSettings

from .arguments import require_positive

_ASSUMED_OVERHEAD_S = 3.0  # ramp, settling and the trip to the frame, until a trial has shown more


class CannotFinish(Exception):
    """The run has to end as inconclusive, though nothing has failed."""


class OutOfTime(CannotFinish):
    """The budget has no room for a step that the run cannot do without."""


class Budget:
    """An amount of microscope time, which starts with the first plan that it is passed to.

    Parameters
    ----------
    time_s
        The time to spend; None for no bound.
    within
        A larger budget, such as a night's, which this one may not overrun.

    Examples
    --------
    >>> night = Budget(12 * 3600)
    >>> RE(tune(stm, (10, 510), (50, 2000), budget=night))  # doctest: +SKIP
    >>> RE(track(stm, budget=night))  # doctest: +SKIP
    """

    def __init__(self, time_s: float | None = None, *, within: "Budget | None" = None) -> None:
        require_positive(time_s=time_s)
        self.time_s = math.inf if time_s is None else time_s
        self.now_s = math.nan  # the microscope's clock as last read, so it is known after the link is lost
        self._within = within
        self._began_s = math.nan
        self._overhead_s = _ASSUMED_OVERHEAD_S
        self._slowness = 1.1  # of a scan, over its nominal duration: turnarounds

    @property
    def spent_s(self) -> float:
        return 0.0 if math.isnan(self.now_s) else self.now_s - self._began_s

    @property
    def left_s(self) -> float:
        return min(self.time_s - self.spent_s, self._within.left_s if self._within else math.inf)

    @property
    def cost_of_ramp_s(self) -> float:
        return self._overhead_s

    def cost_s(self, *scans: ScanSettings) -> float:
        """Estimate what these scans take, with their ramps."""
        return sum(self._slowness * scan.duration_s + self._overhead_s for scan in scans)

    def affords(self, *scans: ScanSettings) -> bool:
        """Say whether there is time for these scans, and for the last ramp."""
        return self.cost_s(*scans) + self._overhead_s <= self.left_s

    def set_clock(self, now_s: float) -> None:
        """Note a reading of the microscope's clock."""
        self.now_s = now_s
        if math.isnan(self._began_s):
            self._began_s = now_s
        if self._within:
            self._within.set_clock(now_s)

    def learn_cost(self, scan: ScanSettings, scanning_s: float, overhead_s: float) -> None:
        """Note what a scan really took. A long overhead is a pause, and is not expected again."""
        self._slowness = max(self._slowness, scanning_s / scan.duration_s)
        self._overhead_s = max(self._overhead_s, min(overhead_s, 10 * _ASSUMED_OVERHEAD_S))
