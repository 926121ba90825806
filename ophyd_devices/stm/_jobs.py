"""The worker thread that makes every change to the instrument, one job at a time and in order."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, Self

from ophyd.status import DeviceStatus

from .errors import Interrupted

_REPORT_EVERY_S = 0.05


class Status(DeviceStatus):
    """A status that feeds Bluesky's progress bars, and whose text says why it failed."""

    def __init__(self, device: Any) -> None:
        super().__init__(device, call_stop_on_failure=False)  # a job that fails cleans up by itself

    @classmethod
    def finished(cls, device: Any) -> Self:
        status = cls(device)
        status.set_finished()
        return status

    def report(self, **progress: Any) -> None:
        for watcher in tuple(self._watchers):
            try:
                watcher(name=self.device.name, **progress)
            except Exception:
                self.log.exception("A progress display failed")

    def __repr__(self) -> str:
        failure = self.exception() if self.done else None
        return f"{self.device.name}: {failure}" if failure else super().__repr__()

    __str__ = __repr__


class Job:
    """A piece of work that can be cancelled between its steps."""

    def __init__(self, work: Callable[["Job"], None] | None = None, *, cancellable: bool = True) -> None:
        self.work = work
        self.cancellable = cancellable
        self.statuses: list[Status] = []
        self.cancelled = False
        self.quietly = False  # a paused RunEngine wants success, and asks again when it resumes
        self._began_s = self._reported_s = time.monotonic()

    def status_for(self, device: Any) -> Status:
        self.statuses.append(Status(device))
        return self.statuses[-1]

    def raise_if_cancelled(self) -> None:
        if self.cancelled:
            raise Interrupted("Stopped on request.")

    def report(self, initial: float, current: float, target: float, unit: str) -> None:
        now_s = time.monotonic()
        if now_s - self._reported_s < _REPORT_EVERY_S or target == initial:
            return
        self._reported_s = now_s
        progress = {"initial": initial, "current": current, "target": target, "unit": unit}
        left = abs((target - current) / (target - initial))  # ophyd's fraction is what remains
        for status in self.statuses:
            status.report(**progress, precision=1, fraction=left, time_elapsed=now_s - self._began_s)

    def run(self) -> Exception | None:
        assert self.work is not None
        try:
            self.raise_if_cancelled()
            self.work(self)
        except Interrupted as error:
            return None if self.quietly else error
        except Exception as error:
            return error
        return None

    def finish(self, error: Exception | None) -> None:
        for status in self.statuses:
            status.set_exception(error) if error else status.set_finished()


class Worker:
    """Runs jobs in a thread that lives only while there are some."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # held by whoever is changing the instrument
        self._changed = threading.Condition()
        self._jobs: deque[Job] = deque()

    @property
    def busy(self) -> bool:
        return bool(self._jobs)

    def submit(self, job: Job) -> None:
        with self._changed:
            self._jobs.append(job)
            if len(self._jobs) == 1:
                threading.Thread(target=self._drain, name="stm-worker", daemon=True).start()

    def cancel(self, *, quietly: bool, timeout_s: float) -> bool:
        """Cancel every job, and say whether they have all ended."""
        with self._changed:
            jobs = tuple(self._jobs)
            for job in jobs:
                if job.cancellable and not job.cancelled:
                    job.quietly, job.cancelled = quietly, True
            return self._changed.wait_for(lambda: not any(job in self._jobs for job in jobs), timeout_s)

    def _drain(self) -> None:
        more = True
        while more:
            job = self._jobs[0]
            with self.lock:
                error = job.run()
            with self._changed:
                self._jobs.popleft()
                more = bool(self._jobs)
                self._changed.notify_all()
            job.finish(error)
