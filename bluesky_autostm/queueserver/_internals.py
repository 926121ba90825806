"""All that uses bluesky-queueserver beyond its public interface, which has no option for either change.

pyproject.toml caps its version for this module, and tests/neighbors/test_queueserver.py checks it.
"""

import signal
from functools import partial
from typing import Any

from bluesky_queueserver.manager import start_manager
from bluesky_queueserver.manager.manager import RunEngineManager
from bluesky_queueserver.manager.worker import RunEngineWorker

_SECURE_WITHIN_S = 60.0


class _Worker(RunEngineWorker):
    def run(self) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches RE Manager too, which calls `kill`
        super().run()

    def kill(self) -> None:
        """Let the microscope reach its safe state first. RE Manager ends with SIGKILL, even in mid-pulse."""
        self.terminate()
        self.join(_SECURE_WITHIN_S)
        super().kill()


class _Manager(RunEngineManager):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # Its usual 0.5 s is too short while the worker loads torch, and a late answer fails a good run.
        self._comm_to_worker_timeout = self._comm_to_worker_timeout_long


def start_re_manager() -> int | None:
    """Run `start-re-manager` with the worker and the manager above, and return its exit code."""
    start_manager.WatchdogProcess = partial(  # `start_manager` takes no arguments to pass on
        start_manager.WatchdogProcess, cls_run_engine_worker=_Worker, cls_run_engine_manager=_Manager
    )
    return start_manager.start_manager()
