"""The commands of a simulated controller: settings, moves, scans and sweeps, each one audited.

It owns no socket and no thread. Every call first brings the microscope up to the present.
"""

import copy
import math
import time
from dataclasses import dataclass

from .audit import Envelope
from .controller import FAULTS, SWEEP_FAULTS, Controller, Refused
from .jobs import Move, ScanJob, SweepJob
from .physics import LockIn, Microscope, Raster, SimulatedFrame, SimulatedSpectrum, SweepPlan
from .physics.numbers import finite, positive

__all__ = ["FAULTS", "SWEEP_FAULTS", "Instrument", "Refused", "Status"]

_POLL_S = 0.02  # of wall-clock time, while waiting for a move that may be stopped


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
    sweeping: bool
    points_done: int  # of the running sweep, in all directions and repeats
    sweep_count: int  # sweeps of either kind that have ended
    moving: bool
    x_nm: float  # where the tip has been sent so far, in scanner coordinates
    y_nm: float


class Instrument(Controller):
    """A microscope behind its controller. `speedup` is microscope seconds in a wall-clock second."""

    def __init__(
        self, microscope: Microscope, speedup: float = math.inf, envelope: Envelope | None = None
    ) -> None:
        super().__init__(microscope, speedup, envelope)
        self.raster = microscope.sample.raster  # for the next scan
        self.move_speed_nm_per_s = 50.0
        self._frame = SimulatedFrame.blank(self.raster)
        self._spectrum = SimulatedSpectrum.blank(
            SweepPlan(), microscope.sent_nm, microscope.position_nm, microscope.tip
        )

    @property
    def lockin(self) -> LockIn:
        return self.microscope.lockin

    def status(self) -> Status:
        with self._present() as scope:
            x_nm, y_nm = scope.sent_nm.tolist()
            return Status(
                time_s=self._now_s,
                **self._readback.read(self._now_s)._asdict(),
                feedback=scope.feedback,
                gain=scope.gain,
                crashed=scope.crashed,
                withdrawn=scope.withdrawn,
                scanning=isinstance(self._job, ScanJob),
                lines_done=scope.lines_done,
                frame_count=self._ended["scan"],
                sweeping=isinstance(self._job, SweepJob),
                points_done=self._job.done if isinstance(self._job, SweepJob) else 0,
                sweep_count=self._ended["sweep"],
                moving=self._move is not None,
                x_nm=x_nm,
                y_nm=y_nm,
            )

    def frame(self) -> SimulatedFrame:
        """Return the frame last started, NaN where it is not scanned yet."""
        with self._present():
            return copy.deepcopy(self._frame) if isinstance(self._job, ScanJob) else self._frame

    def spectrum(self) -> SimulatedSpectrum:
        """Return the spectrum last started, NaN where it is not swept yet."""
        with self._present():
            return copy.deepcopy(self._spectrum) if isinstance(self._job, SweepJob) else self._spectrum

    def set_bias(self, bias_mV: float) -> None:
        with self._command() as scope:
            self._refuse_in_sweep("setting the bias")
            old_mV, scope.bias_mV = scope.bias_mV, bias_mV
            self._audit.bias_step(self._now_s, old_mV)

    def set_setpoint(self, setpoint_pA: float) -> None:
        with self._command() as scope:
            old_pA, scope.setpoint_pA = scope.setpoint_pA, setpoint_pA
            self._audit.setpoint_step(self._now_s, old_pA)

    def set_feedback(self, on: bool, lift_pm: float = 0.0) -> None:
        """Switch the loop, and lift the tip if that opens it. In a sweep it closes at the swept bias."""
        with self._command() as scope:
            if on and isinstance(self._job, SweepJob):
                self._job.sweeper.close_loop()
                self._audit.loop_closed_in_sweep(self._now_s)
            else:
                was_on, scope.feedback = scope.feedback, on
                if was_on and not on and lift_pm:
                    scope.z_pm += lift_pm
            self._audit.setting(self._now_s)

    def set_gain(self, gain_nm_per_s: float) -> None:
        with self._command() as scope:
            scope.gain = gain_nm_per_s
            self._audit.gain(self._now_s)

    def set_z(self, z_pm: float) -> None:
        """Move z with feedback off, to lift the tip or to choose a constant height."""
        with self._command() as scope:
            self._refuse_in_sweep("setting z")
            if scope.feedback:
                raise Refused("Feedback is on, and sets z itself. Switch it off first.")
            old_pm, scope.z_pm = scope.z_pm, z_pm
            if z_pm < old_pm:
                self._audit.lowered(self._now_s)

    def set_lockin(self, lockin: LockIn) -> None:
        """Set the lock-in for the next sweeps and frames."""
        with self._command() as scope:
            scope.lockin = lockin
            self._audit.lockin(self._now_s)

    def set_raster(self, raster: Raster) -> None:
        """Set the next scan. An idle tip goes to the middle of a frame that has moved."""
        with self._command() as scope:
            old, self.raster = self.raster, raster
            center_nm = raster.center_x_nm, raster.center_y_nm
            if not (self._job or self._move) and center_nm != (old.center_x_nm, old.center_y_nm):
                scope.move_to(*center_nm)

    def set_move_speed(self, speed_nm_per_s: float) -> None:
        with self._command():
            self.move_speed_nm_per_s = positive(speed_nm_per_s, "The speed")

    def move_tip(self, x_nm: float | None = None, y_nm: float | None = None, *, wait: bool = True) -> None:
        """Send the idle tip to a place, and return when it has arrived or was stopped. None keeps an axis."""
        with self._command() as scope:
            self._refuse_in_job("moving the tip")
            old_x_nm, old_y_nm = self._move.target_nm if self._move else scope.sent_nm.tolist()
            target_nm = (
                finite(old_x_nm if x_nm is None else x_nm, "x"),
                finite(old_y_nm if y_nm is None else y_nm, "y"),
            )
            self._move = Move(scope, target_nm, self.move_speed_nm_per_s)
            self._audit.move(self._now_s, target_nm, self.move_speed_nm_per_s)
            if math.isinf(self.speedup):
                self._advance(self._now_s + self._move.left_s)
        while wait and (move := self._move):
            time.sleep(min(move.left_s / self.speedup, _POLL_S))
            self.status()

    def stop_move(self) -> None:
        with self._present():
            self._move = None

    def pulse(self, bias_mV: float, duration_s: float) -> None:
        """Pulse the bias with z held, and return when it is over."""
        with self._command() as scope:
            self._refuse_in_job("pulsing")
            scope.pulse(bias_mV, duration_s)
            self._audit.pulse(self._now_s, bias_mV, duration_s)
            self._now_s = scope.time_s
            self._wall_s += duration_s / self.speedup
        time.sleep(duration_s / self.speedup)

    def withdraw(self) -> None:
        """Open the loop and retract fully. A sweep ends, and restores only the bias."""
        with self._present() as scope:
            self._readback.note_change(self._now_s)
            scope.withdraw()
            self.stop_sweep()

    def start_scan(self) -> None:
        with self._command() as scope:
            self._refuse_in_job("starting another" if isinstance(self._job, ScanJob) else "scanning")
            self._audit.scan(self._now_s, self.raster)
            self._move, job = None, ScanJob(scope, self.raster)
            self._begin(job)
            if not job.is_stale:
                self._frame = job.frame

    def stop_scan(self) -> None:
        with self._present():
            if isinstance(self._job, ScanJob):
                self._end_job()

    def start_sweep(self, plan: SweepPlan) -> None:
        """Hold z and sweep. The bias then comes back, and after it the feedback, if that was on."""
        with self._command() as scope:
            self._refuse_in_job("starting another" if isinstance(self._job, SweepJob) else "sweeping")
            if self._move:
                raise Refused("The tip is moving. Let it arrive before sweeping.")
            self._audit.sweep(self._now_s, plan)
            self._begin(job := SweepJob(scope, plan))
            if not job.is_stale:
                self._spectrum = job.sweeper.spectrum

    def stop_sweep(self, restores: bool = True) -> None:
        """End a sweep. Without `restores` the bias stays where it is, and the feedback off."""
        with self._present():
            if isinstance(job := self._job, SweepJob):
                job.restores_bias = job.restores_feedback = restores
                self._end_job()

    def _refuse_in_job(self, doing: str) -> None:
        if self._job:
            raise Refused(f"A {self._job.name} is running. Stop it before {doing}.")

    def _refuse_in_sweep(self, doing: str) -> None:
        if isinstance(self._job, SweepJob):
            self._refuse_in_job(doing)
