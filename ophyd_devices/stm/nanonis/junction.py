"""Reads and writes bias, setpoint, feedback and Z, and tells whether the tip is crashed or withdrawn."""

import math
from collections.abc import Callable
from dataclasses import replace

from ..backend import SATURATED, Clock, Ranges, State, Tip
from ..errors import WriteRefused
from . import commands
from .controller import BIAS_NAME, CURRENT_NAME, Controller
from .conventions import MILLI, NANO, PICO, Conventions, from_si
from .preflight import regulated_signal, why_one_polarity

_HOLD, _SAFE_TIP, _WITHDRAWING = 3, 5, 6  # of ZCtrl.StatusGet
_NO_WAIT, _WAIT, _ABSOLUTE = 0, 1, 2
_WITHDRAW_MS = 5000
_POLL_S, _PATIENCE_S = 0.02, 15.0  # while feedback switches off, a pulse ends or the tip withdraws
_AT_TOP = 0.01  # of the Z range
_WITHDRAWN_PM = 20e3  # where that range is unknown: a rise that is far more than a tip lift
_LONGEST_SPIKE_S = 0.06  # three periods at the usual rate


class Junction:
    """The Bias, Current and Z-Controller modules, in the device's units."""

    def __init__(self, controller: Controller, conventions: Conventions, clock: Clock) -> None:
        self._controller, self._client = controller, controller.client
        self._bias_sign, self._clock = conventions.bias_sign, clock
        self._ranges: Ranges | None = None
        self._regulates_current = self._withdrew = self._feedback_was_on = False
        self._written_s = self._current_read_s = -math.inf
        self._passed_s = -math.inf  # a time known to be over, which saves asking the clock again
        self._tunneling_z_pm = math.inf  # when feedback was last seen on
        self._tip_lift_m: float | None = None  # the operator's, while it is set to 0

    def state(self, scanning: bool) -> State:
        self._sleep_until(self._written_s + self._sample_gap_s)
        (bias_V,) = self._client.numbers(commands.BIAS_GET)
        (setpoint_A,) = self._client.numbers(commands.SETPOINT_GET)
        (switched_on,) = self._client.call(commands.FEEDBACK_GET)
        z_pm = from_si(self._client.numbers(commands.Z_GET)[0], PICO)
        if (status := self._z_status()) == _WITHDRAWING:
            # Reported as "withdrawn" it would pass for safe, and as "ok" feedback could be switched back on.
            self._wait_for(lambda: self._z_status() != _WITHDRAWING, "The tip is still withdrawing")
            self._written_s = self._now_if_sampled_s()
            return self.state(scanning)
        feedback = bool(switched_on) and status != _HOLD
        return State(
            bias_mV=from_si(self._bias_sign * bias_V, MILLI),
            setpoint_pA=from_si(abs(setpoint_A), PICO),
            feedback=feedback,
            z_pm=z_pm,
            tip=self._tip(status, feedback, z_pm),
            scanning=scanning,
        )

    def current_pA(self) -> float:
        """Read a sample that was taken wholly after the last write, and that no earlier call returned."""
        period_s = self._sample_gap_s
        self._sleep_until(max(self._written_s + 2 * period_s, self._current_read_s + period_s))
        current_pA = self._current_without_spikes_pA()
        self._current_read_s = self._now_if_sampled_s()
        return current_pA

    def ranges(self) -> Ranges:
        """Read the ranges afresh. The device does so as a run starts, when the set-up may have changed."""
        self._regulates_current = False
        ranges = Ranges()
        if (piezo_m := self._client.call_optional(commands.PIEZO_RANGE_GET)) and min(map(abs, piezo_m)) > 0:
            x_nm, y_nm, z_nm = (from_si(abs(full_m), NANO) / 2 for full_m in piezo_m)
            ranges = Ranges(z_low_pm=-1e3 * z_nm, z_high_pm=1e3 * z_nm, xy_nm=min(x_nm, y_nm))
        if z_m := self._z_limits_in_force():
            ranges = replace(ranges, z_low_pm=from_si(min(z_m), PICO), z_high_pm=from_si(max(z_m), PICO))
        if ends_A := self._controller.signal_range(CURRENT_NAME):
            ranges = replace(ranges, current_pA=from_si(min(abs(end) for end in ends_A if end), PICO))
        ranges = replace(
            ranges, bias_mV=self._bias_range_mV(), why_one_polarity=why_one_polarity(self._client)
        )
        self._ranges = ranges
        return ranges

    def set_bias(self, bias_mV: float) -> None:
        self._require_current_feedback()
        self._write(commands.BIAS_SET, self._bias_sign * bias_mV / 1e3)

    def set_setpoint(self, setpoint_pA: float) -> None:
        self._require_current_feedback()
        # Wiring decides the sign that the loop needs, and the operator's setpoint has it.
        (present_A,) = self._client.numbers(commands.SETPOINT_GET)
        self._write(commands.SETPOINT_SET, math.copysign(setpoint_pA / 1e12, present_A))

    def set_feedback(self, on: bool) -> None:
        """Switch the feedback. Off holds Z where it is, without the controller's tip lift."""
        if not on:
            self._suspend_tip_lift()
        try:
            self._write(commands.FEEDBACK_SET, int(on))
            if not on and self._tip_lift_m:
                self._wait_for(
                    lambda: not self._client.call(commands.FEEDBACK_GET)[0], "Feedback is still on"
                )
        finally:
            self.restore_tip_lift()

    def restore_tip_lift(self) -> None:
        if self._tip_lift_m:
            self._client.call(commands.TIP_LIFT_SET, self._tip_lift_m)
            self._tip_lift_m = None

    def gain(self) -> float:
        gains = self._client.call_optional(commands.GAIN_GET)
        return from_si(gains[2], NANO) if gains else math.nan

    def set_gain(self, gain: float) -> None:
        self._require_current_feedback()
        proportional_m, integral_m_per_s = self._client.numbers(commands.GAIN_GET)[0], gain / 1e9
        time_constant_s = proportional_m / integral_m_per_s
        self._client.call(commands.GAIN_SET, proportional_m, time_constant_s, integral_m_per_s)

    def pulse(self, bias_mV: float, duration_s: float) -> None:
        """Pulse, unless the output would clip it: what a pulse really did cannot be read back."""
        bias_V, (before_V,) = self._bias_sign * bias_mV / 1e3, self._client.numbers(commands.BIAS_GET)
        low_mV, high_mV = self._bias_range_mV()
        if not low_mV <= bias_mV <= high_mV:
            raise WriteRefused(
                f"A pulse of {bias_mV:g} mV was not fired: the bias output spans only {low_mV:g} to "
                f"{high_mV:g} mV. Choose a larger range in the Bias module, or lower max_pulse_mV."
            )
        self._write(
            commands.BIAS_PULSE, _WAIT, duration_s, bias_V, commands.ON, _ABSOLUTE, takes_s=duration_s
        )

        def is_over() -> bool:
            (now_V,) = self._client.numbers(commands.BIAS_GET)
            return self._z_status() != _HOLD and abs(now_V - before_V) <= abs(now_V - bias_V)

        self._wait_for(is_over, "The pulse has not ended")

    def withdraw(self) -> None:
        # No waiting: a port that has gone silent must not hold up the try on the next one.
        self._client.call_urgently(commands.WITHDRAW, _NO_WAIT, _WITHDRAW_MS)
        self._withdrew = True

    def _tip(self, status: int | None, feedback: bool, z_pm: float) -> Tip:
        ranges = self._ranges or self.ranges()
        if feedback and not self._feedback_was_on:  # not merely still on: it switches off with a delay
            self._withdrew = False
        self._feedback_was_on = feedback
        # Safe tip lifts the tip itself, which must not be taken for an orderly withdrawal.
        if status == _SAFE_TIP and not self._withdrew:
            return "crashed"
        if feedback:  # the protocol reports no crash, but a current that feedback cannot lower means one
            self._tunneling_z_pm = z_pm
            saturated = self._is_saturated(self._current_without_spikes_pA())
            return "crashed" if saturated and not self._is_held() else "ok"  # a sweep may just have begun
        span_pm = ranges.z_high_pm - ranges.z_low_pm
        if math.isfinite(span_pm):
            return "withdrawn" if z_pm >= ranges.z_high_pm - _AT_TOP * span_pm else "ok"
        return "withdrawn" if self._withdrew or z_pm - self._tunneling_z_pm > _WITHDRAWN_PM else "ok"

    def _current_without_spikes_pA(self) -> float:
        """Read the current, and return a saturated value only if it lasts over separate samples."""
        gap_s = max(self._sample_gap_s, _POLL_S)
        for sample in range(1 + math.ceil(_LONGEST_SPIKE_S / gap_s)):
            if sample:
                self._clock.sleep(gap_s)
            current_pA = from_si(self._client.numbers(commands.CURRENT_GET)[0], PICO)
            if not self._is_saturated(current_pA):
                break
        return current_pA

    def _is_saturated(self, current_pA: float) -> bool:
        return abs(current_pA) >= SATURATED * (self._ranges or self.ranges()).current_pA

    def _is_held(self) -> bool:
        return self._z_status() == _HOLD or not self._client.call(commands.FEEDBACK_GET)[0]

    def _z_status(self) -> int | None:
        return (self._client.call_optional(commands.Z_STATUS_GET) or [None])[0]

    def _bias_range_mV(self) -> tuple[float, float]:
        """Read the output's range. One that excludes the present bias belongs to some other signal."""
        ends_V = self._controller.signal_range(BIAS_NAME)
        if not ends_V or not ends_V[0] <= self._client.numbers(commands.BIAS_GET)[0] <= ends_V[1]:
            return -math.inf, math.inf
        low_mV, high_mV = sorted(from_si(self._bias_sign * end, MILLI) for end in ends_V)
        return low_mV, high_mV

    def _z_limits_in_force(self) -> list[float] | None:
        """Return the Z limits unless they are disabled, when they may still read as their last values."""
        limits_m = self._client.call_optional(commands.Z_LIMITS_GET)
        if not limits_m or not min(limits_m) < max(limits_m):
            return None
        if enabled := self._client.call_optional(commands.Z_LIMITS_ENABLED_GET):
            return limits_m if enabled[0] else None
        return limits_m if min(limits_m) <= self._client.numbers(commands.Z_GET)[0] <= max(limits_m) else None

    def _suspend_tip_lift(self) -> None:
        """Set the lift to 0. It would cut the current, by which the device checks that closing is safe."""
        (lift_m,) = self._client.call_optional(commands.TIP_LIFT_GET) or (0.0,)
        if lift_m:
            self._tip_lift_m = lift_m  # before the write, whose reply may be lost
            if self._client.call_optional(commands.TIP_LIFT_SET, 0.0) is None:
                self._tip_lift_m = None

    def _require_current_feedback(self) -> None:
        """Guard plans that skip the preflight: on an AFM the setpoint may be in Hz."""
        if not self._regulates_current:
            finding = regulated_signal(self._client)
            if finding.level == "error":
                raise WriteRefused(finding.message)
            self._regulates_current = True

    def _write(self, command: commands.Command, *arguments: float, takes_s: float = 0.0) -> None:
        """Send a command that changes Z or the current, which makes the published sample stale."""
        self._client.call(command, *arguments, takes_s=takes_s)
        self._written_s = self._now_if_sampled_s()

    @property
    def _sample_gap_s(self) -> float:
        """A time within which a new sample is certain to be published, with a margin for jitter."""
        return 1.05 * self._controller.sample_period_s

    def _now_if_sampled_s(self) -> float:
        return self._clock.now_s() if self._sample_gap_s else -math.inf

    def _sleep_until(self, time_s: float) -> None:
        if time_s > self._passed_s:
            if (left_s := time_s - self._clock.now_s()) > 0:
                self._clock.sleep(min(left_s, 2 * self._sample_gap_s))
            self._passed_s = time_s

    def _wait_for(self, is_done: Callable[[], bool], complaint: str) -> None:
        for _ in range(round(_PATIENCE_S / _POLL_S)):
            if is_done():
                return
            self._clock.sleep(_POLL_S)
        raise WriteRefused(f"{complaint} after {_PATIENCE_S:g} s. Check the controller.")
