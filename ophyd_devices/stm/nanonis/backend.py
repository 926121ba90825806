"""Moving values over the Nanonis TCP protocol."""

import logging
import math
from dataclasses import astuple, replace

from ..backend import Clock, Finding, Images, Ranges, ScanSettings, State, Tip
from ..errors import LinkLost, WriteRefused
from . import commands
from .client import Client
from .controller import CURRENT_NAME, Controller, ControllerClock
from .conventions import MILLI, NANO, PICO, Conventions, from_si
from .essentials import essential_findings, ports_finding, regulated_signal
from .frames import Frames
from .options import ScanOptions

logger = logging.getLogger(__package__)

_SAFE_TIP, _WITHDRAWING = 5, 6  # of ZCtrl.StatusGet
_NO_WAIT, _WAIT, _ABSOLUTE = 0, 1, 2
_WITHDRAW_MS = 5000
_SCAN_SLICE_S = 0.25
_AT_TOP = 0.01  # of the Z range
_SATURATED = 0.98  # of the preamplifier's range
_SATURATED_READS = 3  # a single one may be a spike


class NanonisBackend:
    """A Nanonis controller. `clock` replaces the controller's own, which is normally the wall clock."""

    def __init__(
        self, client: Client, conventions: Conventions | None = None, clock: Clock | None = None
    ) -> None:
        self.source = f"nanonis://{client.host}:{','.join(map(str, client.ports))}"
        self.client = client
        self.conventions = conventions or Conventions()
        self.controller = Controller(client)
        self.clock = clock or ControllerClock(self.controller)
        self.frames = Frames(self.controller, self.conventions, self.clock)
        self._options = ScanOptions(self.controller)
        self._ranges: Ranges | None = None
        self._ports: Finding | None = None
        self._withdrew = self._feedback_was_on = False
        self._regulates_current = False

    def state(self) -> State:
        (bias_V,) = self._numbers(commands.BIAS_GET)
        (setpoint_A,) = self._numbers(commands.SETPOINT_GET)
        feedback = bool(self.client.call(commands.FEEDBACK_GET)[0])
        z_pm = from_si(self._numbers(commands.Z_GET)[0], PICO)
        return State(
            bias_mV=from_si(self.conventions.bias_sign * bias_V, MILLI),
            setpoint_pA=from_si(abs(setpoint_A), PICO),
            feedback=feedback,
            z_pm=z_pm,
            tip=self._tip(feedback, z_pm),
            scanning=self.frames.running(),
        )

    def current_pA(self) -> float:
        return from_si(self._numbers(commands.CURRENT_GET)[0], PICO)

    def ranges(self) -> Ranges:
        ranges = Ranges()
        if (piezo_m := self.client.ask(commands.PIEZO_RANGE_GET)) and min(map(abs, piezo_m)) > 0:
            x_nm, y_nm, z_nm = (from_si(abs(full_m), NANO) / 2 for full_m in piezo_m)
            ranges = Ranges(z_low_pm=-1e3 * z_nm, z_high_pm=1e3 * z_nm, xy_nm=min(x_nm, y_nm))
        if (z_m := self.client.ask(commands.Z_LIMITS_GET)) and min(z_m) < max(z_m):
            ranges = replace(ranges, z_low_pm=from_si(min(z_m), PICO), z_high_pm=from_si(max(z_m), PICO))
        signal = self.controller.signal(CURRENT_NAME)
        ends_A = None if signal is None else self.client.ask(commands.SIGNAL_RANGE_GET, signal)
        if reach_A := [abs(end) for end in ends_A or () if abs(end) > 0]:
            ranges = replace(ranges, current_pA=from_si(min(reach_A), PICO))
        self._ranges = ranges
        return ranges

    def inspect(self) -> list[Finding]:
        self.controller.forget()
        self._regulates_current = False
        return essential_findings(self.controller, self.frames)

    def set_bias(self, bias_mV: float) -> None:
        self._require_current_feedback()
        self.client.call(commands.BIAS_SET, self.conventions.bias_sign * bias_mV / 1e3)

    def set_setpoint(self, setpoint_pA: float) -> None:
        self._require_current_feedback()
        # Wiring decides the sign that the loop needs, and the operator's setpoint has it.
        (present_A,) = self._numbers(commands.SETPOINT_GET)
        self.client.call(commands.SETPOINT_SET, math.copysign(setpoint_pA / 1e12, present_A))

    def set_feedback(self, on: bool) -> None:
        self.client.call(commands.FEEDBACK_SET, int(on))

    def gain(self) -> float:
        gains = self.client.ask(commands.GAIN_GET)
        return from_si(gains[2], NANO) if gains else math.nan

    def set_gain(self, gain: float) -> None:
        self._require_current_feedback()
        proportional_m, integral_m_per_s = self._numbers(commands.GAIN_GET)[0], gain / 1e9
        self.client.call(
            commands.GAIN_SET, proportional_m, proportional_m / integral_m_per_s, integral_m_per_s
        )

    def scan_settings(self) -> ScanSettings:
        x_m, y_m, width_m, height_m, angle_deg = self._numbers(commands.FRAME_GET)
        _, pixels, lines = self.client.call(commands.BUFFER_GET)
        return ScanSettings(
            width_nm=from_si(width_m, NANO),
            height_nm=from_si(height_m, NANO),
            center_x_nm=from_si(x_m, NANO),
            center_y_nm=from_si(-y_m, NANO),  # the controller's y points up, and ours down the rows
            angle_deg=from_si(angle_deg, 0),  # clockwise in both
            pixels=pixels,
            lines=lines,
            speed_nm_per_s=from_si(self._numbers(commands.SPEED_GET)[0], NANO),
        )

    def set_scan(self, settings: ScanSettings) -> None:
        old = self.scan_settings()
        forward, backward, *_ = self._numbers(commands.SPEED_GET)
        if astuple(settings)[:5] != astuple(old)[:5]:
            frame_nm = settings.center_x_nm, -settings.center_y_nm, settings.width_nm, settings.height_nm
            self.client.call(commands.FRAME_SET, *(nm / 1e9 + 0.0 for nm in frame_nm), settings.angle_deg)
        if (settings.pixels, settings.lines) != (old.pixels, old.lines):
            channels = self.client.call(commands.BUFFER_GET)[0]
            self.client.call(commands.BUFFER_SET, channels, settings.pixels, settings.lines)
        # Always, and last: a controller that keeps the time per line has just changed the speed.
        ratio = backward / forward if forward > 0 and backward > 0 else 1.0
        self._options.write_speed(settings.speed_nm_per_s / 1e9, ratio)

    def start_scan(self) -> None:
        self.frames.start()

    def wait_for_scan(self, duration_s: float) -> None:
        # Long slices, so that a frame seldom ends between two of them, and takes its file's name along.
        if self.clock.speedup != 1 or not self.frames.wait(_SCAN_SLICE_S):
            self.clock.sleep(duration_s)

    def stop_scan(self) -> None:
        self.frames.stop()

    def images(self) -> Images:
        return self.frames.images()

    def pulse(self, bias_mV: float, duration_s: float) -> None:
        bias_V = self.conventions.bias_sign * bias_mV / 1e3
        self.client.call(
            commands.BIAS_PULSE, _WAIT, duration_s, bias_V, commands.ON, _ABSOLUTE, takes_s=duration_s
        )

    def withdraw(self) -> None:
        # No waiting: a port that has gone silent must not hold up the try on the next one.
        self.client.call_urgently(commands.WITHDRAW, _NO_WAIT, _WITHDRAW_MS)
        self._withdrew = True

    def take_over(self) -> None:
        if self._ports is None:  # this also claims the spare port, before the day that it is needed
            self._ports = ports_finding(self.client)
            if self._ports.level != "ok":
                logger.warning("%s", self._ports.message)
        self.controller.forget()
        self._options.take_over()

    def hand_back(self) -> None:
        self._options.hand_back()

    def close(self) -> None:
        self.client.close()

    def _numbers(self, command: commands.Command) -> list[float]:
        values = self.client.call(command)
        if not all(map(math.isfinite, values)):
            raise LinkLost(f"{command.name} gives {values}, which makes no sense. Check the controller.")
        return values

    def _tip(self, feedback: bool, z_pm: float) -> Tip:
        ranges = self._ranges or self.ranges()
        (status,) = self.client.ask(commands.Z_STATUS_GET) or (None,)
        if feedback and not self._feedback_was_on:  # not merely still on: it switches off with a delay
            self._withdrew = False
        self._feedback_was_on = feedback
        span_pm = ranges.z_high_pm - ranges.z_low_pm
        at_top = z_pm >= ranges.z_high_pm - _AT_TOP * span_pm if math.isfinite(span_pm) else self._withdrew
        # Safe tip lifts the tip itself, and must not then pass for an orderly withdrawal.
        if status == _SAFE_TIP and not self._withdrew:
            return "crashed"
        if status == _WITHDRAWING or (at_top and not feedback):
            return "withdrawn"
        # The protocol reports no crash, but feedback that cannot get the current off the rail means one.
        reads = (self.client.ask(commands.CURRENT_GET) for _ in range(_SATURATED_READS))
        rail_A = _SATURATED * ranges.current_pA / 1e12
        return "crashed" if feedback and all(read and abs(read[0]) >= rail_A for read in reads) else "ok"

    def _require_current_feedback(self) -> None:
        """Guard plans that skip the preflight: on an AFM the setpoint may be in Hz."""
        if not self._regulates_current:
            finding = regulated_signal(self.client)
            if finding.level == "error":
                raise WriteRefused(finding.message)
            self._regulates_current = True
