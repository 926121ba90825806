"""`start-re-manager` with this profile, on loopback, and with no way to stop that abandons the tip."""

import os
import signal
import sys
from functools import partial
from pathlib import Path
from typing import Any

from bluesky_queueserver.manager import start_manager
from bluesky_queueserver.manager.manager import RunEngineManager
from bluesky_queueserver.manager.worker import RunEngineWorker

from ._settings import Settings

_SECURE_WITHIN_S = 60.0

# RE Manager's own defaults are every interface, with no password.
_ADDRESSES = {
    "QSERVER_ZMQ_CONTROL_ADDRESS_FOR_SERVER": "tcp://127.0.0.1:60615",
    "QSERVER_ZMQ_INFO_ADDRESS_FOR_SERVER": "tcp://127.0.0.1:60625",
}
_OPTIONS = (
    f"--startup-module={__package__}.startup",
    f"--user-group-permissions={Path(__file__).with_name('user_group_permissions.yaml')}",
    "--existing-plans-devices=existing_plans_and_devices.yaml",
)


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


def main() -> int | str | None:
    """Run RE Manager, and return what to exit with. The command line's options override ours."""
    try:
        if not {"-h", "--help"} & set(sys.argv):
            Settings.read()
    except ValueError as error:
        return f"{__package__}: {error}"
    for variable, address in _ADDRESSES.items():
        os.environ.setdefault(variable, address)
    sys.argv[1:1] = _OPTIONS
    start_manager.WatchdogProcess = partial(  # `start_manager` takes no arguments to pass on
        start_manager.WatchdogProcess, cls_run_engine_worker=_Worker, cls_run_engine_manager=_Manager
    )
    return start_manager.start_manager()
