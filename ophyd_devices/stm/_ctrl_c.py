"""Keeps a second Ctrl-C from cutting short the clean-up that the first one began."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

logger = logging.getLogger(__package__)


@contextmanager
def ctrl_c_deferred() -> Iterator[None]:
    """Hold back Ctrl-C until the block has ended. Only the main thread ever receives it."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGINT) is None:
        yield
        return
    pressed = threading.Event()

    def defer(*_: object) -> None:
        pressed.set()
        logger.warning("Ctrl-C will take effect as soon as the microscope is safe.")

    previous = signal.signal(signal.SIGINT, defer)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if pressed.is_set():
            signal.raise_signal(signal.SIGINT)
