"""The microscope's time, as an IOC gives it."""

import math

from ..backend import WallClock
from .link import Link
from .pvs import SIMULATOR_PVS


class IocClock:
    """A simulated IOC's own clock, or else the wall clock."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._wall = WallClock()
        self._speedup: float | None = None
        self._simulated = False

    @property
    def speedup(self) -> float:
        if self._speedup is None:
            self._simulated = self._link.served().issuperset(SIMULATOR_PVS)
            self._speedup = self._read("Sim:Speedup") if self._simulated else 1.0
        return self._speedup

    def now_s(self) -> float:
        return self._read("Sim:Time") if self.speedup and self._simulated else self._wall.now_s()

    def sleep(self, duration_s: float) -> None:
        if math.isinf(self.speedup):
            self._link.write("Sim:Dwell", float(duration_s))
        else:
            self._wall.sleep(duration_s / self.speedup)

    def _read(self, role: str) -> float:
        return self._link.read([role])[role].value
