"""Read-backs as a slow controller gives them: sampled now and then, and late."""

import math
from collections import deque
from typing import NamedTuple

from .physics import Microscope
from .physics.sweeper import Sweeper


class Reading(NamedTuple):
    bias_mV: float
    setpoint_pA: float
    z_pm: float
    current_pA: float


class Readback:
    """Remembers the state before each recent change, so that a late sample can still show it."""

    def __init__(self, scope: Microscope) -> None:
        self._scope, self._link = scope, scope.lab.link
        self._before_changes: deque[tuple[float, Reading]] = deque()
        self._sample: tuple[float, Reading] | None = None
        self.sweeper: Sweeper | None = None  # while a sweep runs

    def note_change(self, time_s: float) -> None:
        """Call this just before the microscope is changed."""
        if self._link.readback_interval_s or self._link.readback_delay_s:
            self._forget_before(self._sampled_at_s(time_s))
            self._before_changes.append((time_s, self._measure()))

    def read(self, time_s: float) -> Reading:
        if not (self._link.readback_interval_s or self._link.readback_delay_s):
            return self._measure()
        sampled_s = self._sampled_at_s(time_s)
        if self._sample is None or self._sample[0] != sampled_s:
            self._forget_before(sampled_s)
            self._sample = sampled_s, self._before_changes[0][1] if self._before_changes else self._measure()
        return self._sample[1]

    def _sampled_at_s(self, time_s: float) -> float:
        """Return when the newest sample that has arrived by `time_s` was taken."""
        late_s, interval_s = time_s - self._link.readback_delay_s, self._link.readback_interval_s
        return math.floor(late_s / interval_s) * interval_s if interval_s else late_s

    def _forget_before(self, time_s: float) -> None:
        while self._before_changes and self._before_changes[0][0] < time_s:
            self._before_changes.popleft()

    def _measure(self) -> Reading:
        scope = self._scope
        if sweeper := self.sweeper:
            z_pm = scope.z_reading_pm + sweeper.height_pm
            return Reading(sweeper.bias_mV, scope.setpoint_pA, z_pm, sweeper.current_pA)
        return Reading(scope.bias_mV, scope.setpoint_pA, scope.z_reading_pm, scope.current_pA)
