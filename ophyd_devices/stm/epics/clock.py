"""The microscope's time, as an IOC gives it."""

import math

from ..backend import WallClock
from .link import Link
from .pvs import CLOCK_PVS

_TOO_QUICK = 0.5  # of the time that its settings ask for: no instrument measures so fast


class IocClock:
    """A simulated IOC's own clock, or else the wall clock and the time that such an IOC has skipped."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._wall = WallClock()
        self._speedup: float | None = None
        self._simulated = False
        self._skipped_s = 0.0

    @property
    def speedup(self) -> float:
        if self._speedup is None:
            self._simulated = self._link.served().issuperset(CLOCK_PVS)
            self._speedup = self._read("Sim:Speedup") if self._simulated else 1.0
        return self._speedup

    def now_s(self) -> float:
        if self.speedup and self._simulated:
            return self._read("Sim:Time")
        return self._wall.now_s() + self._skipped_s

    def sleep(self, duration_s: float) -> None:
        if math.isinf(self.speedup) and "Sim:Dwell" in self._link.served():
            self._link.write("Sim:Dwell", float(duration_s))
        else:
            self._wall.sleep(duration_s / self.speedup)

    def catch_up(self, began_s: float, duration_s: float) -> float:
        """Count a whole measurement that began at this `time.monotonic()` in full. Return the time added.

        A stand-in for a microscope may deliver at once. Drift and budgets still go by the measurement's time.
        """
        elapsed_s = self._wall.now_s() - began_s
        if (self.speedup and self._simulated) or not elapsed_s < _TOO_QUICK * duration_s:
            return 0.0
        self._skipped_s += duration_s - elapsed_s
        return duration_s - elapsed_s

    def _read(self, role: str) -> float:
        return self._link.read([role])[role].value
