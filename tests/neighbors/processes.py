"""Other programs, on loopback, for as long as a test needs them."""

import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

PATIENCE_S = 240  # only a failing test waits this long
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def until(condition, what):
    """Return the first true value of `condition()`."""
    deadline_s = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline_s, f"gave up waiting until {what}"
        time.sleep(0.1)
    return value


@contextmanager
def running(command, folder, variables=None):
    """Run a program in `folder`, and end it with all its children. Pytest captures what it prints."""
    inherited = {
        key: value for key, value in os.environ.items() if not key.startswith(("AUTOSTM", "QSERVER"))
    }
    environment = inherited | ONE_THREAD | (variables or {})
    words = [str(word) for word in command]
    with subprocess.Popen(words, cwd=folder, env=environment, start_new_session=True) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
