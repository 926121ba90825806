"""Which plan is calling the device. Bluesky does not say, so it is found from the calling context."""

import asyncio
import inspect
import threading
from contextlib import suppress
from typing import Any

Plan = asyncio.Task[Any]


def calling_plan() -> Plan | None:
    """Return the task of the RunEngine call that is running this code, or None for a direct call.

    A RunEngine runs each call as one asyncio task in a thread of its own, and the task ends with the call.
    A task in the main thread is a notebook's, and so a direct call.
    """
    with suppress(RuntimeError):  # no event loop in this thread
        if threading.current_thread() is not threading.main_thread():
            return asyncio.current_task()
    return None


def calling_message(target: object) -> tuple[Any, ...] | None:
    """Return the `Msg` with which a RunEngine is setting `target`, or None for a direct call.

    On resuming, a RunEngine replays the same `Msg` objects. Their arguments cannot tell a replay from a new
    request, since a loop passes the same value each time.
    """
    frame = inspect.currentframe() if calling_plan() else None
    while frame and (frame := frame.f_back):
        for local in frame.f_locals.values():
            if (
                isinstance(local, tuple)
                and getattr(local, "command", None) == "set"
                and getattr(local, "obj", None) is target
            ):
                return local
    return None
