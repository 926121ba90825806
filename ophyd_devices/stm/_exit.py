"""Making microscopes safe when the program ends, by itself or by a signal."""

import atexit
import logging
import os
import signal
import threading
import weakref
from types import FrameType
from typing import Any

from ._ctrl_c import ctrl_c_deferred
from ._gate import Gate

logger = logging.getLogger(__package__)

_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]  # a closed terminal
_GRACE_S = 3.0  # for a failing plan to record its result and close its run

_gates: weakref.WeakSet[Gate] = weakref.WeakSet()
_previous_handlers: dict[int, Any] = {}
_securing = threading.Lock()
_secured = threading.Event()


def secure_at_exit(gate: Gate, *, handle_signals: bool) -> None:
    """Register a microscope. Python lets only the main thread install a signal handler."""
    _gates.add(gate)
    atexit.unregister(_secure_all)
    atexit.register(_secure_all)  # last in, first out: before other libraries shut down
    in_main_thread = threading.current_thread() is threading.main_thread()
    for number in _SIGNALS if handle_signals and in_main_thread else ():
        if (handler := signal.getsignal(number)) not in (_on_signal, signal.SIG_IGN):
            _previous_handlers[number] = handler or signal.SIG_DFL
            signal.signal(number, _on_signal)


def _on_signal(number: int, frame: FrameType | None) -> None:
    """Secure, then pass the signal on. Service managers send it twice, so repeats meanwhile are ignored."""
    if _secured.is_set():
        _secured.clear()
        _pass_on(number, frame)
    elif _securing.acquire(blocking=False):
        # Not here: the main thread may have been stopped in the middle of a call to the instrument.
        threading.Thread(
            target=_secure_and_signal_again, args=[number], name="stm-exit", daemon=False
        ).start()


def _pass_on(number: int, frame: FrameType | None) -> None:
    handler = _previous_handlers[number]
    if handler == signal.SIG_DFL:
        signal.signal(number, handler)
        signal.raise_signal(number)
    try:
        if callable(handler):  # as process 1, a program outlives the default action too
            handler(number, frame)
    finally:  # the program's own handler may choose to carry on
        for gate in _gates:
            gate.terminating = False
        _securing.release()


def _secure_and_signal_again(number: int) -> None:
    gates = list(_gates)
    in_a_run = any(gate.is_in_a_run for gate in gates)
    try:
        for gate in gates:
            gate.terminating = True
        for gate in gates:
            if gate.active:
                gate.secure(gate.fallback)
        if in_a_run:
            threading.main_thread().join(_GRACE_S)
        _secure_all()
    finally:
        _secured.set()
        os.kill(os.getpid(), number)


def _secure_all() -> None:
    with ctrl_c_deferred():
        for gate in list(_gates):
            if gate.active:
                gate.stop(quietly=False)
                source = gate.supervisor.backend.source
                logger.warning("On exit, %s is left: %s", source, gate.unstage().left_as)
