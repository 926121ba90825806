"""A controller around the physics: a paced clock, scans that run by themselves, faults, and an audit.

It owns no socket and no thread. Every call first brings the microscope up to the present.
"""

import copy
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from .audit import Audit, Envelope, Violation
from .physics import Microscope, Raster, SimulatedFrame
from .readback import Readback

FAULTS = (
    "frozen_scan",  # stops advancing but still says that it scans, until stopped
    "partial_frame",  # ends early, as if finished
    "stale_frame",  # runs, but the frame and the counter stay the previous ones
    "nan_frame",
    "refused_write",  # the next command raises `Refused`; stopping and withdrawing always work
    "tip_change",
    "crash",
    "manual_change",  # someone at the controls moves the bias or setpoint, within the envelope
)
_FRAME_FAULTS = FAULTS[:4]


class Refused(RuntimeError):
    """The controller did not carry out a command."""


@dataclass(frozen=True, kw_only=True)
class Status:
    """Bias, setpoint, z and current are read-backs: as late and as noisy as the laboratory makes them."""

    time_s: float
    bias_mV: float
    setpoint_pA: float
    feedback: bool
    gain: float
    z_pm: float
    current_pA: float
    crashed: bool
    withdrawn: bool
    scanning: bool
    lines_done: int
    frame_count: int  # frames that have ended, stopped ones included


class Instrument:
    """Thread-safe. `speedup` is microscope seconds in a wall-clock second.

    At infinite speed time passes only in `dwell`, `pulse`, scans and the latency of commands, and
    `start_scan` returns with the frame done.
    """

    def __init__(
        self, microscope: Microscope, speedup: float = math.inf, envelope: Envelope | None = None
    ) -> None:
        if not speedup > 0:
            raise ValueError(f"speedup must be above 0 (1 is real time, inf is unpaced), not {speedup}.")
        self.microscope, self.speedup = microscope, speedup
        self.raster = microscope.sample.raster  # for the next scan
        self._audit = Audit(microscope, envelope or Envelope())
        self._readback = Readback(microscope)
        self._lock = threading.RLock()
        self._now_s = microscope.time_s  # while a line is under way, this is ahead of the microscope's
        self._wall_s = time.monotonic()
        self._frame = SimulatedFrame.blank(self.raster)
        self._frame_count = self._refusals = 0
        self._scanning = self._frozen = self._stale = self._blanked = False
        self._armed: list[tuple[float, str]] = []  # the share of a scan at which each fault strikes

    @property
    def violations(self) -> list[Violation]:
        """Every command so far that left the envelope."""
        return list(self._audit.violations)

    @property
    def time_s(self) -> float:
        with self._present():
            return self._now_s

    def status(self) -> Status:
        with self._present() as scope:
            return Status(
                time_s=self._now_s,
                **self._readback.read(self._now_s)._asdict(),
                feedback=scope.feedback,
                gain=scope.gain,
                crashed=scope.crashed,
                withdrawn=scope.withdrawn,
                scanning=self._scanning,
                lines_done=scope.lines_done,
                frame_count=self._frame_count,
            )

    def frame(self) -> SimulatedFrame:
        """Return the frame last started, NaN where it is not scanned yet."""
        with self._present():
            return copy.deepcopy(self._frame) if self._scanning else self._frame

    def dwell(self, duration_s: float) -> None:
        """Block while this much microscope time passes."""
        if not 0 <= duration_s < math.inf:
            raise ValueError(f"A dwell must be 0 s or more, and finite; got {duration_s}.")
        if math.isfinite(self.speedup):
            time.sleep(duration_s / self.speedup)
        else:
            with self._lock:
                self._advance(self._now_s + duration_s)

    def set_bias(self, bias_mV: float) -> None:
        with self._command() as scope:
            old_mV, scope.bias_mV = scope.bias_mV, bias_mV
            self._audit.bias_step(self._now_s, old_mV)

    def set_setpoint(self, setpoint_pA: float) -> None:
        with self._command() as scope:
            old_pA, scope.setpoint_pA = scope.setpoint_pA, setpoint_pA
            self._audit.setpoint_step(self._now_s, old_pA)

    def set_feedback(self, on: bool) -> None:
        with self._command() as scope:
            scope.feedback = on
            self._audit.setting(self._now_s)

    def set_gain(self, gain_nm_per_s: float) -> None:
        with self._command() as scope:
            scope.gain = gain_nm_per_s
            self._audit.gain(self._now_s)

    def set_raster(self, raster: Raster) -> None:
        """Set the next scan. An idle tip goes to the middle of a frame that has moved."""
        with self._command() as scope:
            old, self.raster = self.raster, raster
            center_nm = raster.center_x_nm, raster.center_y_nm
            if not self._scanning and center_nm != (old.center_x_nm, old.center_y_nm):
                scope.move_to(*center_nm)

    def pulse(self, bias_mV: float, duration_s: float) -> None:
        """Pulse the bias with z held, and return when it is over."""
        with self._command() as scope:
            if self._scanning:
                raise Refused("A scan is running. Stop it before pulsing.")
            scope.pulse(bias_mV, duration_s)
            self._audit.pulse(self._now_s, bias_mV, duration_s)
            self._now_s = scope.time_s
            self._wall_s += duration_s / self.speedup
        time.sleep(duration_s / self.speedup)

    def withdraw(self) -> None:
        with self._present() as scope:
            self._readback.note_change(self._now_s)
            scope.withdraw()

    def start_scan(self) -> None:
        with self._command() as scope:
            if self._scanning:
                raise Refused("A scan is running. Stop it before starting another.")
            self._audit.scan(self._now_s, self.raster)
            frame = scope.start_scan(self.raster)
            self._scanning, self._frozen, self._blanked = True, False, False
            self._stale = self._disarm("stale_frame")
            if not self._stale:
                self._frame = frame
            if math.isinf(self.speedup):
                self._scan_until(self.raster.lines)
                self._now_s = scope.time_s

    def stop_scan(self) -> None:
        with self._present():
            self._end_scan()

    def inject(self, fault: str, at: float | None = None) -> None:
        """Make one of `FAULTS` happen, once.

        With `at` it strikes when that share of the running scan, or else the next one, is done. Without,
        a frozen, partial or NaN frame strikes halfway, a stale one is the next, and the others strike now.
        """
        if fault not in FAULTS:
            raise ValueError(f"There is no fault {fault!r}. Choose one of {', '.join(FAULTS)}.")
        if at is not None and not 0 <= at < 1:
            raise ValueError(f"`at` is a share of a scan, from 0 to under 1; got {at}.")
        with self._present():
            if at is None and fault not in _FRAME_FAULTS:
                self._strike(fault)
            else:
                self._armed = sorted([*self._armed, (0.5 if at is None else at, fault)])

    @contextmanager
    def _present(self) -> Iterator[Microscope]:
        with self._lock:
            if math.isfinite(self.speedup) and (elapsed_s := time.monotonic() - self._wall_s) > 0:
                self._wall_s += elapsed_s
                self._advance(self._now_s + elapsed_s * self.speedup)
            yield self.microscope

    @contextmanager
    def _command(self) -> Iterator[Microscope]:
        if latency_s := self.microscope.lab.link.latency_s:
            self.dwell(latency_s)
        with self._present() as scope:
            if self._refusals:
                self._refusals -= 1
                raise Refused("The controller is busy.")
            self._readback.note_change(self._now_s)
            yield scope

    def _advance(self, to_s: float) -> None:
        scope = self.microscope
        if self._scanning and scope.frame:
            self._scan_until(scope.lines_done + int((to_s - scope.time_s) / scope.frame.line_time_s))
        if self._frozen or not self._scanning:
            scope.wait(max(to_s - scope.time_s, 0.0))
        self._now_s = max(to_s, scope.time_s)

    def _scan_until(self, line: int) -> None:
        scope = self.microscope
        while self._scanning and not self._frozen and scope.frame:
            lines = scope.frame.raster.lines
            due = [
                (at, fault) for at, fault in self._armed if fault != "stale_frame" and int(at * lines) <= line
            ]
            scope.scan_lines((int(due[0][0] * lines) if due else line) - scope.lines_done)
            if not due:
                break
            self._armed.remove(due[0])
            self._strike(due[0][1])
        if not scope.scanning:
            self._end_scan()

    def _end_scan(self) -> None:
        if not self._scanning:
            return
        self.microscope.stop_scan()
        self.microscope.wait(max(self._now_s - self.microscope.time_s, 0.0))
        self._scanning = self._frozen = False
        if not self._stale:
            self._frame_count += 1
            if self._blanked:
                for image in self._frame.images:
                    image.fill(np.nan)

    def _disarm(self, fault: str) -> bool:
        armed = [item for item in self._armed if item[1] == fault]
        if armed:
            self._armed.remove(armed[0])
        return bool(armed)

    def _strike(self, fault: str) -> None:
        self._readback.note_change(max(self._now_s, self.microscope.time_s))
        match fault:
            case "frozen_scan":
                self._frozen = True
            case "partial_frame":
                self._end_scan()
            case "nan_frame":
                self._blanked = True
            case "refused_write":
                self._refusals += 1
            case "tip_change":
                self.microscope.change_tip()
            case "crash":
                self.microscope.crash()
            case "manual_change":
                self._change_by_hand()

    def _change_by_hand(self) -> None:
        scope = self.microscope
        bias_mV, setpoint_pA = scope.bias_mV, scope.setpoint_pA
        choices = [(1.3 * bias_mV, setpoint_pA), (bias_mV, setpoint_pA / 1.3), (bias_mV, 1.3 * setpoint_pA)]
        scope.bias_mV, scope.setpoint_pA = min(choices, key=lambda pair: len(self._audit.broken_rules(*pair)))
