"""Requests in, jobs out: the device's behavior, apart from its ophyd interface."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from ._jobs import Job, Status, Worker
from ._junction import Junction, Setting
from ._request import SCAN_FIELDS, Request, validated
from ._safe_state import CleanUp, SafeState
from ._scanner import Frame, Scanner, require_tunneling
from ._watch import JUNCTION_FIELDS, Watch, junction_values, require_idle, same
from .backend import Backend, ScanSettings
from .errors import Interrupted, LimitError, LinkLost, STMError
from .limits import Limits

logger = logging.getLogger(__package__)

_STOP_TIMEOUT_S = 60.0


class Control:
    """Everything that changes the instrument passes through here."""

    def __init__(self, backend: Backend, limits: Limits) -> None:
        self.backend = backend
        self.watch = Watch(backend, limits)
        self.frame: Frame | None = None
        self.moved = False  # since `frame` was taken
        self.fallback: Setting | None = None
        self.terminating = False
        self._junction = Junction(self.watch)
        self._scanner = Scanner(self.watch)
        self._worker = Worker()
        self._latest: tuple[Job, Request] | None = None
        self._operators_scan: ScanSettings | None = None
        self._operators_gain = math.nan
        self._paused: dict[str, Any] | None = None  # while paused: what to change back on resuming
        self._failed_resume: Exception | None = None
        self._watchdog: threading.Timer | None = None

    @property
    def active(self) -> bool:
        """Whether leaving now could leave a scan running or the feedback off."""
        return self.watch.staged or self._worker.busy or self.watch.scanning or bool(self._junction.hold)

    def change(self, device: Any, changes: dict[str, Any], *, gather: bool) -> Status:
        """Request changes. Those that arrive together are checked as one, and made in the safe order."""
        try:
            changes = {name: validated(self.watch.limits, name, value) for name, value in changes.items()}
        except LimitError as error:
            self.close_request(error)
            raise
        if (latest := self._latest) and (status := latest[1].join(latest[0], device, changes)):
            return status
        request = Request(changes, is_open=gather)
        return self._submit(device, lambda job: self._change(job, request), request)

    def close_request(self, refusal: LimitError | None = None) -> None:
        if self._latest:
            self._latest[1].close(refusal)

    def trigger(self, device: Any) -> Status:
        def acquire(job: Job) -> None:
            self.frame = None
            self.frame, self.moved = self._scanner.acquire(job), False

        return self._submit(device, acquire)

    def pulse(self, device: Any, pulse: Any) -> Status:
        bias_mV, duration_s = self.watch.limits.check_pulse(pulse)

        def fire(job: Job) -> None:
            require_tunneling(self.watch.look(), "pulse")
            self.backend.pulse(bias_mV, duration_s)
            self.watch.sleep(job, self.watch.limits.settle_s)
            self.watch.look()

        return self._submit(device, fire)

    def stop(self, *, quietly: bool) -> bool:
        """End all moves and scans, and say whether they have ended."""
        self._paused = None
        self._worker.cancel(quietly=quietly, timeout_s=0)
        self.close_request()
        return self._worker.cancel(quietly=quietly, timeout_s=_STOP_TIMEOUT_S)

    def secure(self, setting: Setting | None, *, quietly: bool = False, finish: bool = False) -> SafeState:
        """Reach the safe state; to `finish` is also to hand the controller back as it was found."""
        idle = not self.active
        if not (self.stop(quietly=quietly) and self._worker.turn.acquire(timeout=_STOP_TIMEOUT_S)):
            stuck = f"that moves and scans have stopped: one is still busy after {_STOP_TIMEOUT_S:g} s."
            return SafeState(unconfirmed=(stuck,), left_as=f"unknown; could not confirm {stuck}")
        try:
            return self._secure_now(setting, idle=idle, finish=finish)
        finally:
            self._worker.turn.release()

    def secure_in_worker(self, device: Any, setting: Any, reached: Callable[[SafeState], object]) -> Status:
        """Like `secure`, without blocking. What it cancels reports success, so as not to fail a clean-up."""
        idle, self._paused = not self.active, None
        self._worker.cancel(quietly=True, timeout_s=0)
        self.close_request()

        def work(job: Job) -> None:
            reached(self._secure_now(setting, idle=idle, finish=False))

        job = Job(work, cancellable=False)
        status = job.status_for(device)
        self._worker.submit(job)
        return status

    def run(self, device: Any, work: Callable[[], None]) -> Status:
        return self._submit(device, lambda job: work())

    def _secure_now(self, setting: Setting | None, *, idle: bool, finish: bool) -> SafeState:
        try:
            if idle and not self.watch.manual:
                self.watch.forget()
            clean_up = CleanUp(self.watch, self._junction)
            clean_up.make_safe(setting)
            self.moved |= setting is not None
            if finish:
                clean_up.attempt("that the operator's scan settings are restored", self._restore_scan)
                clean_up.attempt("that the controller's options are restored", self._scanner.hand_back)
            return clean_up.verdict()
        finally:
            self._mind_open_loop()

    def stage(self) -> None:
        with self._worker.turn:
            self.watch.forget()
            self._operators_scan, self._operators_gain = self.watch.look_at_scan(), self.backend.gain()
            state = self.backend.state()
            self.watch.expect(junction_values(state))
            if not self.watch.scanning:
                require_idle(state, "start")
            self.watch.staged = True

    def unstage(self) -> SafeState:
        safe = self.secure(self.fallback, quietly=True, finish=True)
        self.watch.staged = False
        self._operators_scan = self.fallback = self._failed_resume = None
        return safe

    def pause(self) -> SafeState | None:
        """Make safe, once however many of the device's parts are told to pause."""
        if self._paused is not None:
            return None
        self.stop(quietly=True)
        undo: dict[str, Any] = {}
        parking = None
        if self._junction.hold or self.fallback:
            with suppress(STMError):
                undo, parking = junction_values(self.backend.state()), self.fallback
        safe = self.secure(parking, quietly=True)
        self._paused = undo
        return safe

    def resume(self, device: Any) -> None:
        """Undo what the pause did to the junction: the plan may have set it before its last checkpoint."""
        changes, self._paused = self._paused, None
        if changes:
            try:
                self.change(device, changes, gather=False).wait()
            except (STMError, LimitError) as error:
                self._failed_resume = error  # raised here, it would never reach the plan

    def close(self) -> None:
        if self._watchdog:
            self._watchdog.cancel()
        self.backend.close()

    def _submit(self, device: Any, work: Callable[[Job], None], request: Request | None = None) -> Status:
        if self.terminating:
            raise Interrupted("This program was told to end, so the microscope takes no more requests.")

        def run(job: Job) -> None:
            if failure := self._failed_resume:
                self._failed_resume = None
                raise failure
            if not self.watch.staged:
                self.watch.forget()  # between runs, the operator is free to work by hand
            try:
                work(job)
            finally:
                self._mind_open_loop()

        job = Job(run)
        status = job.status_for(device)
        self.close_request()  # nothing may overtake this job by joining an earlier one
        self._paused = None
        if request:
            self._latest = job, request
        self._worker.submit(job)
        return status

    def _change(self, job: Job, request: Request) -> None:
        began_s, watch = time.monotonic(), self.watch

        def check() -> None:
            job.check()
            if scan and request.touches(*SCAN_FIELDS):
                require_idle(state, "change the scan")
                watch.limits.check_scan(request.scan(scan), watch.ranges.xy_nm)
            if request.touches(*JUNCTION_FIELDS):
                self._junction.check(state, *request.junction(state))

        try:
            state = watch.look()
            scan = watch.look_at_scan() if request.is_open or request.touches("gain", *SCAN_FIELDS) else None
            request.gather(began_s, check)
        finally:
            request.close()
        self.moved = True
        if scan and request.touches(*SCAN_FIELDS):
            self._scanner.configure(scan, request.scan(scan))
        if request.touches("gain"):
            watch.write_gain(request.changes["gain"])
        if request.touches(*JUNCTION_FIELDS):
            self._junction.move(job, watch.look(), *request.junction(state))

    def _restore_scan(self) -> None:
        if self._operators_scan is not None:
            scan = self.backend.scan_settings()
            ours = scan != self._operators_scan and self.watch.expects(asdict(scan))
            if ours and not self.backend.state().scanning:
                self._scanner.configure(scan, self._operators_scan)
            gain = self.backend.gain()
            if not same(gain, self._operators_gain) and self.watch.expects({"gain": gain}):
                self.watch.write_gain(self._operators_gain)

    def _mind_open_loop(self) -> None:
        """Keep a timer running for as long as the loop is open: drift alone would crash the tip."""
        if self._junction.hold is None and self._watchdog:
            self._watchdog.cancel()
            self._watchdog = None
        elif self._junction.hold and not self._watchdog:
            wait_s = self.watch.limits.max_feedback_off_s
            with suppress(LinkLost):
                if math.isfinite(speedup := self.backend.clock.speedup):
                    wait_s /= speedup
            self._watchdog = threading.Timer(wait_s, self._close_open_loop)
            self._watchdog.daemon = True
            self._watchdog.start()

    def _close_open_loop(self) -> None:
        self._watchdog = None
        if self._junction.hold is None:  # a job that is still running has closed it
            return
        logger.warning(
            "Feedback was off for over %g s (max_feedback_off_s). The microscope is now: %s",
            self.watch.limits.max_feedback_off_s,
            self.secure(None).left_as,
        )
