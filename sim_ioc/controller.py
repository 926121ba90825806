"""The part of a controller that keeps time: it runs jobs up to the present, and lets faults strike them."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from .audit import Audit, Envelope, Violation
from .jobs import Job, Move, SweepJob
from .physics import Microscope
from .readback import Readback

FAULTS = (
    "frozen_scan",  # stops advancing but still says that it runs, until stopped
    "partial_frame",  # ends early, as if finished
    "stale_frame",  # runs, but the data and the counter stay the previous ones
    "nan_frame",
    "refused_write",  # the next command raises `Refused`; stopping and withdrawing always work
    "tip_change",
    "crash",
    "manual_change",  # someone at the controls moves the bias or setpoint, within the envelope
)
SWEEP_FAULTS = (*FAULTS, "loop_left_open")  # ends early, and restores neither bias nor feedback
_JOB_FAULTS = (*FAULTS[:4], "loop_left_open")


class Refused(RuntimeError):
    """The controller did not carry out a command."""


class Controller:
    """Thread-safe. `speedup` is microscope seconds in a wall-clock second.

    At infinite speed time passes only in `dwell`, pulses, moves, scans, sweeps and the latency of commands,
    and starting a scan or a sweep returns with it done.
    """

    def __init__(self, microscope: Microscope, speedup: float, envelope: Envelope | None) -> None:
        if not speedup > 0:
            raise ValueError(f"speedup must be above 0 (1 is real time, inf is unpaced), not {speedup}.")
        self.microscope, self.speedup = microscope, speedup
        self._audit = Audit(microscope, envelope or Envelope())
        self._readback = Readback(microscope)
        self._lock = threading.RLock()
        self._now_s = microscope.time_s  # while a line is under way, this is ahead of the microscope's
        self._wall_s = time.monotonic()
        self._job: Job | None = None
        self._move: Move | None = None
        self._ended = {"scan": 0, "sweep": 0}
        self._refusals = 0
        self._armed: dict[str, list[tuple[float, str]]] = {"scan": [], "sweep": []}  # share done, and fault

    @property
    def violations(self) -> list[Violation]:
        """Every command so far that left the envelope."""
        return list(self._audit.violations)

    @property
    def time_s(self) -> float:
        with self._present():
            return self._now_s

    def dwell(self, duration_s: float) -> None:
        """Block while this much microscope time passes."""
        if not 0 <= duration_s < math.inf:
            raise ValueError(f"A dwell must be 0 s or more, and finite; got {duration_s}.")
        if math.isfinite(self.speedup):
            time.sleep(duration_s / self.speedup)
        else:
            with self._lock:
                self._advance(self._now_s + duration_s)

    def inject(self, fault: str, at: float | None = None, during: str = "scan") -> None:
        """Make one of `FAULTS` happen, once; or, with `during="sweep"`, one of `SWEEP_FAULTS`.

        With `at` it strikes when that share of the running scan or sweep, or else the next one, is done.
        Without, a stale one is the next, those that need a scan or sweep strike halfway, and the others now.
        """
        if during not in self._armed:
            raise ValueError(f"A fault strikes during a 'scan' or a 'sweep', not {during!r}.")
        if fault not in (known := SWEEP_FAULTS if during == "sweep" else FAULTS):
            raise ValueError(f"There is no fault {fault!r}. Choose one of {', '.join(known)}.")
        if at is not None and not 0 <= at < 1:
            raise ValueError(f"`at` is a share of a {during}, from 0 to under 1; got {at}.")
        with self._present():
            if at is None and fault not in _JOB_FAULTS:
                self._strike(fault)
            else:
                self._armed[during] = sorted([*self._armed[during], (0.5 if at is None else at, fault)])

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

    def _begin(self, job: Job) -> None:
        self._job, armed = job, self._armed[job.name]
        if stale := [item for item in armed if item[1] == "stale_frame"]:
            armed.remove(stale[0])
            job.is_stale = True
        self._readback.sweeper = job.sweeper if isinstance(job, SweepJob) else None
        if math.isinf(self.speedup):
            self._run_until(job.steps)
            self._now_s = self.microscope.time_s

    def _advance(self, to_s: float) -> None:
        scope = self.microscope
        if self._move and self._move.run(max(to_s - scope.time_s, 0.0)):
            self._move = None
        if self._job:
            self._run_until(self._job.done + int(max(to_s - scope.time_s, 0.0) / self._job.step_s))
        if not self._job or self._job.is_frozen:
            scope.wait(max(to_s - scope.time_s, 0.0))
        self._now_s = max(to_s, scope.time_s)

    def _run_until(self, step: int) -> None:
        while (job := self._job) and not job.is_frozen:
            armed = self._armed[job.name]
            due = [item for item in armed if item[1] != "stale_frame" and int(item[0] * job.steps) <= step]
            job.run((int(due[0][0] * job.steps) if due else step) - job.done)
            if job.is_over:
                self._end_job()
            elif due:
                armed.remove(due[0])
                self._strike(due[0][1])
            else:
                break

    def _end_job(self) -> None:
        if not (job := self._job):
            return
        scope = self.microscope
        if isinstance(job, SweepJob):
            self._readback.note_change(max(self._now_s, scope.time_s))
        self._job = self._readback.sweeper = None
        job.end()
        scope.wait(max(self._now_s - scope.time_s, 0.0))
        self._ended[job.name] += not job.is_stale
        if isinstance(job, SweepJob):
            self._now_s = scope.time_s
            self._audit.setting(self._now_s)

    def _strike(self, fault: str) -> None:
        self._readback.note_change(max(self._now_s, self.microscope.time_s))
        match fault, self._job:
            case "frozen_scan", Job() as job:
                job.is_frozen = True
            case "nan_frame", Job() as job:
                job.is_blanked = True
            case "partial_frame", _:
                self._end_job()
            case "loop_left_open", SweepJob() as job:
                job.restores_bias = job.restores_feedback = False
                self._end_job()
            case "refused_write", _:
                self._refusals += 1
            case "tip_change", _:
                self.microscope.change_tip()
            case "crash", _:
                self.microscope.crash()
            case "manual_change", _:
                self._change_by_hand()

    def _change_by_hand(self) -> None:
        scope = self.microscope
        bias_mV, setpoint_pA = scope.bias_mV, scope.setpoint_pA
        choices = [(1.3 * bias_mV, setpoint_pA), (bias_mV, setpoint_pA / 1.3), (bias_mV, 1.3 * setpoint_pA)]
        scope.bias_mV, scope.setpoint_pA = min(choices, key=lambda pair: len(self._audit.broken_rules(*pair)))
