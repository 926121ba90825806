"""Lifting the tip clear by Z alone, and bringing it back gently."""

import math
from contextlib import suppress
from statistics import median
from typing import Any

from ._hold import Ammeter
from ._jobs import Job
from ._junction import Junction
from ._ramp import setting_of
from ._supervisor import SETPOINT, Supervisor, require_idle
from .backend import State
from .errors import STMError, TipCrash
from .options import lacking

# Share of the Z range. Just short of the top, a withdrawal by anyone else still shows as one.
_SHORT_OF_TOP = 0.02
_SAME_HEIGHT = 0.005
_GENTLE_PA = 20.0  # far from the sample, yet clear of a preamplifier's noise and offset
_APPROACH_S = 40.0
_APPROACH_POLL_S = 0.1
_SLOW_PM_PER_S = 4.0  # as thermal drift at room temperature
# Creep goes as 1 / t or faster, so it slows by a quarter or more in a window of t / 3.
_STEADY = 0.92
_WINDOW_S = (3.0, 300.0)
_SAMPLES = 5


class Lift:
    """Brings back only a tip that it lifted itself, and that is still as it was left."""

    def __init__(self, supervisor: Supervisor, junction: Junction) -> None:
        self._supervisor, self._junction = supervisor, junction
        self._backend: Any = supervisor.backend

    def is_up(self) -> bool:
        """Whether the tip is where this device lifted it. Safe from any thread."""
        lifted = self._supervisor.lifted
        return lifted is not None and self._is_as_left(self._supervisor.read(), lifted)

    def refresh(self) -> bool:
        """Like `is_up`, but forget for good a lift that someone else has ended."""
        if not (is_up := self.is_up()):
            self._supervisor.lifted = None
        return is_up

    def lift(self) -> None:
        supervisor = self._supervisor
        if self.refresh():
            return
        self._junction.close_loop()
        state = supervisor.check()
        if state.tip == "withdrawn":  # clear already, and not this device's to bring back
            return
        require_idle(state, "lift the tip")
        if not (state.feedback and self._raise_z(state)):
            supervisor.withdraw()
        self._junction.hold = None
        if state.feedback:  # else someone else opened the loop, for a reason that is not known here
            supervisor.lifted = supervisor.read()

    def lower(self) -> None:
        """Let feedback find the sample at a low setpoint, and then ramp back to the one that was left."""
        supervisor, ramp = self._supervisor, self._junction.ramp
        state = supervisor.check()
        if not self.refresh():
            if state.feedback or self._junction.hold:
                return
            raise TipCrash(
                "The tip is not where this device lifted it: it crashed, or someone else withdrew or moved "
                "it. It stays so. Approach again from the controller."
            )
        setting = setting_of(state)
        self._junction.check_closed(setting)
        least_pA = max(_GENTLE_PA, supervisor.limits.setpoint_pA[0], supervisor.ranges.setpoint_pA[0])
        gentle_pA = min(setting[1], least_pA)
        ramp.run(Job(), state, SETPOINT, gentle_pA)
        try:
            supervisor.allow({"withdrawn": False})
            ramp.switch_feedback(True)
            self._wait_for_current(gentle_pA)
        except STMError:
            with suppress(STMError):
                if not (supervisor.junction_changed_by_hand or self.refresh()):  # it is on its way down
                    supervisor.withdraw()
            raise
        supervisor.lifted, supervisor.creeping_since_s = None, supervisor.backend.clock.now_s()
        self._junction.move(Job(), ramp.with_present_z(supervisor.check()), setting, feedback=True)

    def wait_for_creep(self, job: Job) -> None:
        """Wait with feedback on until Z is slow, or drifts at a steady rate.

        After a long lift the piezo creeps toward the sample by nanometers a second, which crashes a held tip.
        """
        supervisor, clock = self._supervisor, self._supervisor.backend.clock
        if (since_s := supervisor.creeping_since_s) is None:
            return

        def height() -> tuple[float, float]:
            return median(self._junction.ramp.surveyor.z.take(_SAMPLES)), clock.now_s()

        (z_pm, time_s), window_s, rate, steady = height(), _WINDOW_S[0], math.inf, 0
        while rate > _SLOW_PM_PER_S and steady < 2:  # twice, since a change of the tip can mimic it once
            supervisor.sleep(job, window_s)
            (earlier_pm, earlier_s), (z_pm, time_s), earlier_rate = (z_pm, time_s), height(), rate
            rate = abs(z_pm - earlier_pm) / (time_s - earlier_s)
            steady = steady + 1 if rate > _STEADY * earlier_rate else 0
            window_s = min(max((time_s - since_s) / 3, _WINDOW_S[0]), _WINDOW_S[1])
        supervisor.creeping_since_s = None

    def _raise_z(self, state: State) -> bool:
        """Hold Z near its top, and say whether that worked."""
        supervisor, ranges = self._supervisor, self._supervisor.ranges
        span_pm = ranges.z_high_pm - ranges.z_low_pm
        if lacking(self._backend, "z") or not math.isfinite(span_pm):
            return False
        z_pm = ranges.z_high_pm - _SHORT_OF_TOP * span_pm
        try:
            self._junction.open_briefly(state)
            self._backend.set_z(z_pm)
        except TipCrash:
            raise
        except STMError:
            return False
        return supervisor.until(lambda: abs(supervisor.read().z_pm - z_pm) < _SAME_HEIGHT * span_pm / 2)

    def _is_as_left(self, state: State, lifted: State) -> bool:
        if state.feedback or state.tip != lifted.tip:
            return False
        span_pm = self._supervisor.ranges.z_high_pm - self._supervisor.ranges.z_low_pm
        return state.tip == "withdrawn" or abs(state.z_pm - lifted.z_pm) < _SAME_HEIGHT * span_pm

    def _wait_for_current(self, setpoint_pA: float) -> None:
        supervisor, ammeter = self._supervisor, Ammeter(self._supervisor)
        end_s = supervisor.backend.clock.now_s() + _APPROACH_S
        while supervisor.backend.clock.now_s() < end_s:
            supervisor.check()
            if abs(ammeter.measure().value_pA) > setpoint_pA / 2:
                return
            supervisor.wait(_APPROACH_POLL_S)
        raise TipCrash(
            f"No current flowed within {_APPROACH_S:g} s of lowering the tip, so it is withdrawn. "
            "Approach again from the controller."
        )
