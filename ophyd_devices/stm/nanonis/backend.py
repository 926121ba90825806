"""The device's `Backend` protocol, carried out over the Nanonis TCP interface."""

import logging
from dataclasses import astuple

from ..backend import Clock, Finding, Images, Ranges, ScanSettings, State
from . import commands
from .acquisition import FrameAcquisition
from .client import Client
from .controller import Controller, ControllerClock
from .conventions import NANO, Conventions, from_si
from .junction import Junction
from .options import ScanOptions
from .preflight import ports_finding, preflight_findings
from .spectroscopy import NanonisOptions

logger = logging.getLogger(__package__)

_SCAN_SLICE_S = 0.25


class NanonisBackend(NanonisOptions):
    """A Nanonis controller. `clock` replaces the controller's own, which is normally the wall clock."""

    def __init__(
        self, client: Client, conventions: Conventions | None = None, clock: Clock | None = None
    ) -> None:
        self.source = f"nanonis://{client.host}:{','.join(map(str, client.ports))}"
        self.client = client
        self.conventions = conventions or Conventions()
        self.controller = Controller(client)
        self.clock = clock or ControllerClock(self.controller)
        self.acquisition = FrameAcquisition(self.controller, self.conventions, self.clock)
        self._junction = Junction(self.controller, self.conventions, self.clock)
        self._options = ScanOptions(self.controller)
        self._ports: Finding | None = None
        super().__init__(self.controller, self.conventions, self.clock, self.source)

    def state(self) -> State:
        return self._junction.state(scanning=self.acquisition.running())

    def current_pA(self) -> float:
        return self._junction.current_pA()

    def ranges(self) -> Ranges:
        return self._junction.ranges()

    def inspect(self) -> list[Finding]:
        self.controller.clear_cache()
        return preflight_findings(self.controller)

    def set_bias(self, bias_mV: float) -> None:
        self._junction.set_bias(bias_mV)

    def set_setpoint(self, setpoint_pA: float) -> None:
        self._junction.set_setpoint(setpoint_pA)

    def set_feedback(self, on: bool) -> None:
        self._junction.set_feedback(on)

    def gain(self) -> float:
        return self._junction.gain()

    def set_gain(self, gain: float) -> None:
        self._junction.set_gain(gain)

    def scan_settings(self) -> ScanSettings:
        x_m, y_m, width_m, height_m, angle_deg = self.client.numbers(commands.FRAME_GET)
        _, pixels, lines = self.client.call(commands.BUFFER_GET)
        return ScanSettings(
            width_nm=from_si(width_m, NANO),
            height_nm=from_si(height_m, NANO),
            center_x_nm=from_si(x_m, NANO),
            center_y_nm=from_si(-y_m, NANO),  # the controller's y points up, and ours down the rows
            angle_deg=from_si(angle_deg, 0),  # clockwise in both
            pixels=pixels,
            lines=lines,
            speed_nm_per_s=from_si(self.client.numbers(commands.SPEED_GET)[0], NANO),
        )

    def set_scan(self, settings: ScanSettings) -> None:
        old = self.scan_settings()
        forward, backward, *_ = self.client.numbers(commands.SPEED_GET)
        if astuple(settings)[:5] != astuple(old)[:5]:
            frame_nm = settings.center_x_nm, -settings.center_y_nm, settings.width_nm, settings.height_nm
            self.client.call(commands.FRAME_SET, *(nm / 1e9 + 0.0 for nm in frame_nm), settings.angle_deg)
        if (settings.pixels, settings.lines) != (old.pixels, old.lines):
            channels = self.client.call(commands.BUFFER_GET)[0]
            self.client.call(commands.BUFFER_SET, channels, settings.pixels, settings.lines)
        # Always, and last: a controller that keeps the time per line has just changed the speed.
        ratio = backward / forward if forward > 0 and backward > 0 else 1.0
        self._options.set_speed(settings.speed_nm_per_s / 1e9, ratio)

    def start_scan(self) -> None:
        self.acquisition.start()

    def wait_for_scan(self, duration_s: float) -> None:
        # Only a wait that sees the frame end is told the file's name, so the gaps between waits are few.
        if self.clock.speedup != 1 or not self.acquisition.wait(_SCAN_SLICE_S):
            self.clock.sleep(duration_s)

    def stop_scan(self) -> None:
        self.acquisition.stop()

    def images(self) -> Images:
        return self.acquisition.images(self.lockin_in_frames)

    def pulse(self, bias_mV: float, duration_s: float) -> None:
        self._junction.pulse(bias_mV, duration_s)

    def withdraw(self) -> None:
        self._junction.withdraw()

    def take_over(self) -> None:
        if self._ports is None:  # this also connects the spare port, so that no other client takes it
            self._ports = ports_finding(self.client)
            if self._ports.level != "ok":
                logger.warning("%s", self._ports.message)
        self.controller.clear_cache()
        self._options.take_over()

    def hand_back(self) -> None:
        self._junction.restore_tip_lift()
        self._options.hand_back()

    def close(self) -> None:
        self.client.close()
