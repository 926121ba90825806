"""Making microscopes safe when the program ends, by itself or by SIGTERM."""

import atexit
import logging
import os
import signal
import threading
import time
import weakref
from types import FrameType
from typing import Any

from ._control import Control

logger = logging.getLogger(__package__)

_GRACE_S = 3.0  # for a failing plan to record its result and close its run

_controls: weakref.WeakSet[Control] = weakref.WeakSet()
_previous_handler: Any = signal.SIG_DFL


def secure_at_exit(control: Control) -> None:
    """Register a microscope. Python lets only the main thread install a signal handler."""
    global _previous_handler
    _controls.add(control)
    atexit.unregister(_secure_all)
    atexit.register(_secure_all)  # last in, first out: before other libraries shut down
    handler = signal.getsignal(signal.SIGTERM)
    if threading.current_thread() is threading.main_thread() and handler not in (_on_sigterm, signal.SIG_IGN):
        _previous_handler = handler or signal.SIG_DFL
        signal.signal(signal.SIGTERM, _on_sigterm)


def _on_sigterm(number: int, frame: FrameType | None) -> None:
    signal.signal(signal.SIGTERM, _previous_handler)
    # Not here: the main thread may have been stopped in the middle of a call to the instrument.
    threading.Thread(target=_secure_and_pass_on, name="stm-sigterm", daemon=False).start()


def _secure_and_pass_on() -> None:
    controls = list(_controls)
    try:
        for control in controls:
            control.terminating = True
        for control in controls:
            if control.active:
                control.secure(control.fallback)
        deadline_s = time.monotonic() + _GRACE_S
        while any(control.watch.staged for control in controls) and time.monotonic() < deadline_s:
            time.sleep(0.02)
        _secure_all()
    finally:
        os.kill(os.getpid(), signal.SIGTERM)
        for control in controls:
            control.terminating = False  # the program's own handler may choose to carry on


def _secure_all() -> None:
    for control in list(_controls):
        if control.active:
            control.stop(quietly=False)
            logger.warning("On exit, %s is left: %s", control.backend.source, control.unstage().left_as)
