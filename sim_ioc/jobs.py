"""What a controller carries on with by itself: a scan, a sweep, or a move of the idle tip."""

import math
from abc import ABC, abstractmethod

import numpy as np

from .physics import Microscope, Raster, SweepPlan
from .physics.sweeper import Sweeper


class Job(ABC):
    """A scan or a sweep: steps of equal length, and the state of the faults that can strike it."""

    name: str
    steps: int
    step_s: float
    is_frozen = is_stale = is_blanked = False

    @property
    @abstractmethod
    def done(self) -> int: ...

    @property
    @abstractmethod
    def is_over(self) -> bool: ...

    @abstractmethod
    def run(self, count: int) -> None: ...

    @abstractmethod
    def end(self) -> None: ...


class ScanJob(Job):
    name = "scan"

    def __init__(self, scope: Microscope, raster: Raster) -> None:
        self._scope, self.frame = scope, scope.start_scan(raster)
        self.steps, self.step_s = raster.lines, raster.line_time_s

    @property
    def done(self) -> int:
        return self._scope.lines_done

    @property
    def is_over(self) -> bool:
        return not self._scope.scanning

    def run(self, count: int) -> None:
        self._scope.scan_lines(count)

    def end(self) -> None:
        self._scope.stop_scan()
        if self.is_blanked:
            for image in self.frame.images:
                image.fill(np.nan)


class SweepJob(Job):
    name = "sweep"
    restores_bias = restores_feedback = True

    def __init__(self, scope: Microscope, plan: SweepPlan) -> None:
        self.sweeper = Sweeper(scope, plan)
        self.steps, self.step_s = plan.ticks, plan.point_time_s

    @property
    def done(self) -> int:
        return self.sweeper.ticks_done

    @property
    def is_over(self) -> bool:
        return self.sweeper.is_over

    def run(self, count: int) -> None:
        self.sweeper.run(count)

    def end(self) -> None:
        self.sweeper.finish(self.restores_bias, self.restores_feedback)
        if self.is_blanked:
            self.sweeper.spectrum.currents_pA.fill(np.nan)
            self.sweeper.spectrum.harmonics_pA.fill(complex(np.nan, np.nan))


class Move:
    """The idle tip on its way to a place."""

    def __init__(self, scope: Microscope, target_nm: tuple[float, float], speed_nm_per_s: float) -> None:
        self._scope, self.target_nm, self._speed_nm_per_s = scope, target_nm, speed_nm_per_s

    @property
    def left_s(self) -> float:
        return math.dist(self._scope.sent_nm, self.target_nm) / self._speed_nm_per_s

    def run(self, duration_s: float) -> bool:
        """Go on for at most this long, and say whether the tip has arrived."""
        scope, left_s = self._scope, self.left_s
        if (spent_s := min(duration_s, left_s)) > 0:
            x_nm, y_nm = scope.sent_nm + spent_s / left_s * (self.target_nm - scope.sent_nm)
            scope.glide_to(x_nm, y_nm, spent_s)
        if has_arrived := left_s <= duration_s + 1e-9:
            scope.move_to(*self.target_nm)  # to the last digit
        return has_arrived
