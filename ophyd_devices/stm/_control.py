"""Requests in, jobs out: the device's behavior, apart from its ophyd interface."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np

from ._jobs import Job, Status, Worker
from ._junction import Junction, Setting
from ._safe_state import CleanUp, SafeState
from ._scanner import Frame, Scanner, require_tunneling
from ._watch import Watch, require_idle
from .backend import Backend, ScanSettings, State
from .errors import Interrupted, LimitError, LinkLost
from .limits import Limits

logger = logging.getLogger(__package__)

SCAN_FIELDS = tuple(item.name for item in fields(ScanSettings))

# `bps.mv(a, 1, b, 2)` makes two calls, one after the other. A change waits this long for a companion,
_GATHER_S = 0.02
_FORBIDDEN_GATHER_S = 0.5  # and this long if it is not allowed without one.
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
        self._lock = threading.Condition()
        self._gathering: tuple[Job, dict[str, Any]] | None = None
        self._operators_scan: ScanSettings | None = None
        self._paused: dict[str, Any] | None = None  # while paused: what to change back on resuming
        self._watchdog: threading.Timer | None = None

    @property
    def active(self) -> bool:
        """Whether leaving now could leave a scan running or the feedback off."""
        return self.watch.staged or self._worker.busy or self.watch.scanning or bool(self._junction.hold)

    def change(self, device: Any, changes: dict[str, Any], *, gather: bool) -> Status:
        """Request changes. Those that arrive together are checked as one, and made in the safe order."""
        with self._lock:
            try:
                changes = {name: self.validated(name, value) for name, value in changes.items()}
            except LimitError as error:
                self.refuse_companions(error)
                raise
            if (
                self._gathering
                and not self._gathering[0].cancelled
                and not changes.keys() & self._gathering[1]
            ):
                job, gathered = self._gathering
                gathered.update(changes)
                self._lock.notify_all()
                return job.status_for(device)
            return self._submit(device, lambda job: self._change(job, changes), changes if gather else None)

    def refuse_companions(self, error: LimitError) -> None:
        with self._lock:
            if self._gathering:
                self._gathering[1]["refused"] = error
                self._lock.notify_all()

    def validated(self, name: str, value: Any) -> Any:
        """Check what can be checked of one value without asking the instrument."""
        limits = self.watch.limits
        if name in SCAN_FIELDS:
            return limits.check_scan_value(name, value)
        if name == "feedback":
            if not (np.ndim(value) == 0 and value in (False, True)):
                raise LimitError(f"feedback must be True or False, not {value!r}.")
            return bool(value)
        checks = {
            "bias_mV": limits.check_bias,
            "setpoint_pA": limits.check_setpoint,
            "gain": limits.check_gain,
        }
        return checks[name](value)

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
        with self._lock:
            self._gathering = self._paused = None
            self._worker.cancel(quietly=quietly, timeout_s=0)
            self._lock.notify_all()
        return self._worker.cancel(quietly=quietly, timeout_s=_STOP_TIMEOUT_S)

    def secure(self, setting: Setting | None, *, quietly: bool = False, finish: bool = False) -> SafeState:
        """Reach the safe state; to `finish` is also to hand the controller back as it was found."""
        idle = not self.active
        if not (self.stop(quietly=quietly) and self._worker.turn.acquire(timeout=_STOP_TIMEOUT_S)):
            stuck = f"that moves and scans have stopped: one is still busy after {_STOP_TIMEOUT_S:g} s."
            return SafeState(unconfirmed=(stuck,), left_as=f"unknown; could not confirm {stuck}")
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
            self._worker.turn.release()

    def stage(self) -> None:
        with self._worker.turn:
            self.watch.forget()
            self._operators_scan = self.watch.look_at_scan()
            state = self.backend.state()
            self.watch.expect({name: getattr(state, name) for name in ("bias_mV", "setpoint_pA", "feedback")})
            if not self.watch.scanning:
                require_idle(state, "start")
            self.watch.staged = True

    def unstage(self) -> SafeState:
        safe = self.secure(self.fallback, quietly=True, finish=True)
        self.watch.staged = False
        self._operators_scan = self.fallback = None
        return safe

    def pause(self) -> SafeState | None:
        """Make safe, once however many of the device's parts are told to pause."""
        if self._paused is not None:
            return None
        self.stop(quietly=True)
        undo: dict[str, Any] = {}
        if self._junction.hold:
            with suppress(LinkLost):
                undo = {"feedback": False, **_setting(self.backend.state())}
        safe = self.secure(None, quietly=True)
        self._paused = undo
        return safe

    def resume(self, device: Any) -> None:
        """Reopen a loop that the pause closed: the plan may have done that before its last checkpoint."""
        changes, self._paused = self._paused, None
        if changes:
            self.change(device, changes, gather=False).wait(_STOP_TIMEOUT_S)

    def close(self) -> None:
        if self._watchdog:
            self._watchdog.cancel()
        self.backend.close()

    def _submit(
        self, device: Any, work: Callable[[Job], None], gathered: dict[str, Any] | None = None
    ) -> Status:
        if self.terminating:
            raise Interrupted("This program was told to end, so the microscope takes no more requests.")

        def run(job: Job) -> None:
            if not self.watch.staged:
                self.watch.forget()  # between runs, the operator is free to work by hand
            try:
                work(job)
            finally:
                self._mind_open_loop()

        job = Job(run)
        status = job.status_for(device)
        with self._lock:
            self._paused = None
            self._gathering = None if gathered is None else (job, gathered)
            self._worker.submit(job)
        return status

    def _change(self, job: Job, changes: dict[str, Any]) -> None:
        began_s = time.monotonic()
        try:
            state = self.watch.look()
            scan = self.watch.look_at_scan() if self._is_gathering(job) or _needs_scan(changes) else None
            self._gather(job, changes, began_s + _GATHER_S, lambda: False)
            self._gather(
                job, changes, began_s + _FORBIDDEN_GATHER_S, lambda: self._fits(changes, state, scan)
            )
        finally:
            with self._lock:
                if self._is_gathering(job):
                    self._gathering = None
        job.check()
        self._check(changes, state, scan)
        self.moved = True
        if scan and changes.keys() & SCAN_FIELDS:
            self._scanner.configure(scan, _scan_target(changes, scan))
        if "gain" in changes:
            self.watch.write_gain(changes["gain"])
        if changes.keys() & {"bias_mV", "setpoint_pA", "feedback"}:
            self._junction.move(job, self.watch.look(), *_junction_target(changes, state))

    def _is_gathering(self, job: Job) -> bool:
        gathering = self._gathering
        return gathering is not None and gathering[0] is job

    def _gather(self, job: Job, changes: dict[str, Any], until_s: float, enough: Callable[[], bool]) -> None:
        with self._lock:
            self._lock.wait_for(
                lambda: not self._is_gathering(job) or "refused" in changes or enough(),
                until_s - time.monotonic(),
            )

    def _fits(self, changes: dict[str, Any], state: State, scan: ScanSettings | None) -> bool:
        try:
            self._check(changes, state, scan)
        except LimitError:
            return False
        return True

    def _check(self, changes: dict[str, Any], state: State, scan: ScanSettings | None) -> None:
        if "refused" in changes:
            raise changes["refused"]
        if scan and changes.keys() & SCAN_FIELDS:
            require_idle(state, "change the scan")
            self.watch.limits.check_scan(_scan_target(changes, scan), self.watch.ranges.xy_nm)
        if changes.keys() & {"bias_mV", "setpoint_pA", "feedback"}:
            self._junction.check(state, *_junction_target(changes, state))

    def _restore_scan(self) -> None:
        if self._operators_scan is not None:
            scan = self.backend.scan_settings()
            ours = scan != self._operators_scan and self.watch.expects(asdict(scan))
            if ours and not self.backend.state().scanning:
                self._scanner.configure(scan, self._operators_scan)

    def _mind_open_loop(self) -> None:
        """Keep a timer running for as long as the loop is open: drift alone would crash the tip."""
        if self._junction.hold is None and self._watchdog:
            self._watchdog.cancel()
            self._watchdog = None
        elif self._junction.hold and not self._watchdog:
            speedup = self.backend.clock.speedup
            wait_s = self.watch.limits.max_feedback_off_s / (speedup if math.isfinite(speedup) else 1)
            self._watchdog = threading.Timer(wait_s, self._close_open_loop)
            self._watchdog.daemon = True
            self._watchdog.start()

    def _close_open_loop(self) -> None:
        self._watchdog = None
        logger.warning(
            "Feedback was off for over %g s (max_feedback_off_s). The microscope is now: %s",
            self.watch.limits.max_feedback_off_s,
            self.secure(None).left_as,
        )


def _setting(state: State) -> dict[str, float]:
    return {"bias_mV": state.bias_mV, "setpoint_pA": state.setpoint_pA}


def _needs_scan(changes: dict[str, Any]) -> bool:
    return bool(changes.keys() & {*SCAN_FIELDS, "gain"})


def _scan_target(changes: dict[str, Any], scan: ScanSettings) -> ScanSettings:
    return replace(scan, **{name: changes[name] for name in SCAN_FIELDS if name in changes})


def _junction_target(changes: dict[str, Any], state: State) -> tuple[Setting, bool]:
    wanted = _setting(state) | changes
    return (wanted["bias_mV"], wanted["setpoint_pA"]), changes.get("feedback", state.feedback)
