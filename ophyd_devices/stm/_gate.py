"""Checks and queues every request that changes the instrument, and leads to the safe state."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from ._access import Access
from ._caller import Plan, calling_plan
from ._ctrl_c import ctrl_c_deferred
from ._dive import Setting
from ._jobs import Job, Status, Worker
from ._junction import Junction
from ._lift import Lift
from ._measurement import Measurement
from ._operator import OperatorSettings
from ._request import Request, validated
from ._safe_state import CleanUp, SafeState
from ._supervisor import FEEDBACK, JUNCTION_FIELDS, Supervisor, junction_values, require_idle
from ._watchdog import Watchdog
from .errors import Interrupted, InUse, LimitError, STMError, WriteRefused

_STOP_TIMEOUT_S = 60.0


@dataclass
class _Pause:
    plan: Plan | None
    junction: dict[str, Any]  # to go back to on resuming
    is_safe: bool = True  # until the next request


class Gate:
    """The only way from the device's components to the instrument."""

    def __init__(
        self, supervisor: Supervisor, junction: Junction, measurements: Sequence[Measurement]
    ) -> None:
        self.supervisor = supervisor
        self.junction = junction
        self.lift = Lift(supervisor, junction)
        self.access = Access(supervisor.backend.source)
        self.watchdog = Watchdog(supervisor, self.junction, lambda: self.secure(None))
        self.fallback: Setting | None = None
        self.changes = 0  # counts them, so that a measurement can tell whether its read-backs still hold
        self.terminating = False
        self.staged_by: Plan | None = None  # the plan that last staged it; kept after unstaging
        self._measurements = measurements
        self._operator = OperatorSettings(supervisor.backend)
        self._worker = Worker()
        self._latest: tuple[Job, Request] | None = None
        self._pause: _Pause | None = None
        self._lifted_pause: _Pause | None = None  # resumed with the tip lifted, and undone once it is back
        self._failed_resume: Exception | None = None

    @property
    def active(self) -> bool:
        """Whether leaving now could leave a scan running or the feedback off."""
        supervisor = self.supervisor
        measuring = supervisor.scanning or bool(supervisor.sweeping or self.junction.hold)
        return supervisor.staged or self._worker.busy or measuring

    @property
    def is_in_a_run(self) -> bool:
        """Whether a run may be open. A plan unstages before it closes one, and between a night's steps."""
        return self.supervisor.staged or bool(self.staged_by and not self.staged_by.done())

    @property
    def is_busy(self) -> bool:
        return self._worker.busy

    def submit(
        self,
        device: Any,
        work: Callable[[Job], object],
        request: Request | None = None,
        *,
        lift: bool | None = None,
    ) -> Status:
        """Queue a job. Only work that sets `lift` may find the tip lifted, and lifting is never cancelled."""
        if self.terminating:
            raise Interrupted("This program was told to end, so the microscope takes no more requests.")
        self.access.admit()
        plan = calling_plan()

        def run(job: Job) -> None:
            try:
                if failure := self._failed_resume:
                    self._failed_resume = None
                    raise failure
                self.access.lock()
                self._end_lost_sweep()
                self.watchdog.check(plan, sets_feedback=bool(request and request.touches(FEEDBACK)))
                if not self.supervisor.staged:
                    self.supervisor.forget()  # between runs, the operator is free to work by hand
                self.supervisor.raise_if_changed_by_hand()
                if lift is None:
                    self._finish_lowering(job)
                work(job)
            except Interrupted:
                self.watchdog.raise_if_unreported()
                raise
            finally:
                if request:
                    request.close()
                self._after_work()

        job = Job(run, cancellable=not lift)
        status = job.status_for(device)
        self.close_request()  # nothing may overtake this job by joining an earlier one
        if self._pause:
            self._pause.is_safe = False
        if request:
            self._latest = job, request
        self._worker.submit(job)
        return status

    def change(self, device: Any, changes: dict[str, Any], *, gather: bool) -> Status:
        """Request changes. Those that arrive together are checked as one, and made in the safe order."""
        self.access.admit()
        try:
            changes = {
                name: validated(self.supervisor.limits, name, value) for name, value in changes.items()
            }
        except LimitError as error:
            self.close_request(error)
            raise
        if self._pause and not changes.keys().isdisjoint(JUNCTION_FIELDS):
            self._pause.junction = {}  # on resuming, keep this setting and not the one from before
        if (latest := self._latest) and (status := latest[1].join(latest[0], device, changes)):
            return status
        request = Request(changes, is_open=gather)
        in_pause = bool(self._pause) and calling_plan() is None
        return self.submit(device, lambda job: self._change(job, request, by_operator=in_pause), request)

    def set_lift(self, device: Any, up: bool) -> Status:
        def lower(job: Job) -> None:
            self.lift.lower()
            self._finish_lowering(job)

        return self.submit(device, (lambda job: self.lift.lift()) if up else lower, lift=up)

    def close_request(self, refusal: LimitError | None = None) -> None:
        if self._latest and not self.access.is_another_plan:
            self._latest[1].close(refusal)

    def stop(self, *, quietly: bool, timeout_s: float = _STOP_TIMEOUT_S) -> bool:
        """End all moves and scans, and say whether they have ended. `quietly`, they report success."""
        self._worker.cancel(quietly=quietly, timeout_s=0)
        self.close_request()
        return self._worker.cancel(quietly=quietly, timeout_s=timeout_s)

    def secure(self, setting: Setting | None, *, quietly: bool = False, finish: bool = False) -> SafeState:
        """Reach the safe state. To `finish` is also to end the run and restore the operator's settings."""
        idle = not self.active
        with ctrl_c_deferred():
            if not (self.stop(quietly=quietly) and self._worker.lock.acquire(timeout=_STOP_TIMEOUT_S)):
                return SafeState.unknown(
                    f"that moves and scans have stopped: one is still busy after {_STOP_TIMEOUT_S:g} s."
                )
            try:
                return self._secure(setting, idle=idle, finish=finish)
            finally:
                self._worker.lock.release()

    def secure_in_worker(self, device: Any, setting: Any, reached: Callable[[SafeState], Any]) -> Status:
        """Like `secure`, without blocking. What it cancels reports success, so as not to fail a clean-up."""
        idle = not self.active
        self.stop(quietly=True, timeout_s=0)
        job = Job(lambda _: reached(self._secure(setting, idle=idle, finish=False)), cancellable=False)
        status = job.status_for(device)
        self._worker.submit(job)
        return status

    def operators_settings(self, present: Mapping[str, Any]) -> dict[str, Any]:
        """Return `present` without what this run, or one that could not clean up, has changed."""
        operator = self._operator
        if not self.supervisor.staged:
            operator = OperatorSettings(self.supervisor.backend)
            operator.load()
        return {**present, **operator.to_restore(present)}

    def stage(self) -> None:
        supervisor = self.supervisor
        with self._worker.lock:
            try:
                self.watchdog.reset()
                self.access.lock()
                self._end_lost_sweep()
                state = supervisor.take_baseline()
                if not supervisor.scanning:
                    require_idle(state, "start")
                self._operator.load()
                settings = self._restore_settings()
                supervisor.expect(settings)
                self._operator.begin(settings)
                supervisor.staged, self._failed_resume, self._pause = True, None, None
                self.staged_by = calling_plan()
                self.changes += 1
            finally:
                self._after_work()

    def unstage(self) -> SafeState:
        safe = self.secure(self.fallback, quietly=True, finish=True)
        self.supervisor.staged = False
        self.fallback = self._failed_resume = self._pause = self._lifted_pause = None
        return safe

    def pause(self) -> SafeState | None:
        """Make safe, once however many of the device's parts are told to pause."""
        plan = calling_plan()
        earlier = self._pause if self._pause and self._pause.plan is plan else None
        if earlier and earlier.is_safe:
            return None
        self.stop(quietly=True)
        junction: dict[str, Any] = {}
        if (self.junction.hold or self.fallback) and not self.supervisor.lifted:
            with suppress(STMError), self._worker.lock:
                if not self.active:
                    self.supervisor.forget()
                self.access.lock()
                junction = junction_values(self.supervisor.check())
        with self._uncounted():
            safe = self.secure(self.fallback if junction else None, quietly=True)
        self._pause = _Pause(plan, (earlier and earlier.junction) or junction)
        return safe

    def resume(self, device: Any) -> None:
        """Undo what the pause did to the junction: the plan may have set it before its last checkpoint."""
        pause, self._pause = self._pause, None
        if pause is None or (pause.plan and pause.plan.done()):
            return
        # A suspender resumes the device before its post_plan, and this call cannot be interrupted.
        if self.supervisor.lifted or self.supervisor.creeping_since_s is not None:
            self._lifted_pause = self._lifted_pause or pause
            return
        try:
            # No request is submitted: setting the feedback would clear a timeout that the plan has not seen.
            self.submit(device, lambda job: self._undo_pause(job, pause)).wait()
        except (STMError, LimitError) as error:
            self._failed_resume = error  # raised here, it would never reach the plan

    def close(self) -> None:
        self.watchdog.cancel()
        self.access.unlock()
        self.supervisor.backend.close()

    def _undo_pause(self, job: Job, pause: _Pause) -> None:
        self._adopt_free_settings()
        if pause.junction:
            with self._uncounted():
                self._change(job, Request(pause.junction, is_open=False))

    def _finish_lowering(self, job: Job) -> None:
        """Hold a job back until a lifted tip is down and at rest, and the junction is as before the pause."""
        if self.lift.refresh():
            raise STMError("The tip is lifted clear. Bring it back first, by setting lift to False.")
        self.lift.wait_for_creep(job)
        if (pause := self._lifted_pause) and not (pause.plan and pause.plan.done()):
            self._undo_pause(job, pause)
        self._lifted_pause = None

    def _end_lost_sweep(self) -> None:
        """Before anything else, end a sweep that a lost link left behind."""
        if self.supervisor.sweeping:
            for measurement in self._measurements:
                measurement.stop()
            self.watchdog.update()

    def _after_work(self) -> None:
        self.watchdog.update()
        hold = self.junction.hold
        if not (self.supervisor.staged or (hold and hold.requested)):
            self.access.unlock()

    def _change(self, job: Job, request: Request, *, by_operator: bool = False) -> None:
        began_s, supervisor = time.monotonic(), self.supervisor

        def check() -> None:
            job.raise_if_cancelled()
            for measurement, settings in present.items():
                if changes := request.part(measurement.fields):
                    measurement.check(state, settings, changes)
            if request.touches(*JUNCTION_FIELDS):
                self.junction.check(state, *request.junction(state))

        state = supervisor.check()
        present = {
            each: each.settings()
            for each in self._measurements
            if request.is_open or request.touches(*each.fields)
        }
        request.gather(began_s, check)
        self.changes += 1
        for measurement, settings in present.items():
            if changes := request.part(measurement.fields):
                # A value that the operator sets through the device during a pause is theirs.
                own = {name for name in changes if by_operator and name in measurement.free_in_pause}
                supervisor.compare({name: settings[name] for name in settings.keys() - own})
                supervisor.raise_if_changed_by_hand()
                self._configure(measurement, settings, changes)
                if supervisor.staged and own:
                    self._operator.adopt({name: changes[name] for name in own})
        if request.touches(*JUNCTION_FIELDS):
            self.junction.move(job, supervisor.check(), *request.junction(state))

    def _configure(self, measurement: Measurement, present: dict[str, Any], changes: dict[str, Any]) -> None:
        """Write settings, and keep track of them: they are on record before the controller has them."""
        if all(present[name] == value for name, value in changes.items()):
            return

        def note(values: dict[str, Any], *, unconfirmed: bool) -> None:
            (self.supervisor.allow if unconfirmed else self.supervisor.expect)(values)
            if self.supervisor.staged:
                self._operator.note(values, unconfirmed=unconfirmed)

        note(changes, unconfirmed=True)
        try:
            note(measurement.configure(present, changes), unconfirmed=False)
        except WriteRefused:
            note(measurement.settings(), unconfirmed=False)  # some may have been taken
            raise

    @contextmanager
    def _uncounted(self) -> Iterator[None]:
        """A pause's trip to the parking setting and back is no change: a frame keeps its own read-backs."""
        changes = self.changes
        try:
            yield
        finally:
            self.changes = changes

    def _adopt_free_settings(self) -> None:
        for measurement in self._measurements if self.supervisor.staged else ():
            settings = measurement.settings()
            readbacks = self.supervisor.readbacks
            changed = {
                name: settings[name]
                for name in measurement.free_in_pause
                if not readbacks[name].accepts(settings[name])
            }
            self.supervisor.expect(changed)
            self._operator.adopt(changed)

    def _restore_settings(self) -> dict[str, Any]:
        """Put the operator's values back wherever the instrument still shows a run's, and return all."""
        restored: dict[str, Any] = {}
        for measurement in self._measurements:
            settings = measurement.settings()
            if changes := self._operator.to_restore(settings):
                require_idle(self.supervisor.backend.state(), "restore them")
                settings = measurement.configure(settings, changes)
            restored |= settings
        self._operator.clear()
        return restored

    def _secure(self, setting: Setting | None, *, idle: bool, finish: bool) -> SafeState:
        supervisor = self.supervisor
        try:
            self.access.lock()
            if idle and not supervisor.changed_by_hand:
                supervisor.forget()
            clean_up = CleanUp(supervisor, self.junction)
            for measurement in self._measurements:
                clean_up.attempt(f"that the {measurement.name} has stopped", measurement.stop)
            clean_up.secure_junction(setting)
            self.changes += setting is not None
            if finish and supervisor.staged:
                clean_up.attempt("that the operator's scan settings are restored", self._restore_settings)
            for measurement in self._measurements:
                if finish or measurement.hands_back_in_pause:
                    clean_up.attempt("that the controller's options are restored", measurement.hand_back)
            return clean_up.report()
        except InUse as error:
            return SafeState.unknown(f"the state of the junction: {error}")
        finally:
            supervisor.staged &= not finish
            self._after_work()
