"""Plan stubs that know nothing of microscopes."""

import asyncio
import time
from collections.abc import Callable, Mapping
from concurrent import futures
from typing import Any, TypeVar

import numpy as np
from bluesky import plan_stubs as bps
from bluesky.utils import MsgGenerator

T = TypeVar("T")

# Several workers, so that making the microscope safe never queues behind an abandoned computation.
POOL = futures.ThreadPoolExecutor(8, thread_name_prefix="autostm-plan")

_JSON_TYPES = {"b": "boolean", "i": "integer", "u": "integer", "f": "number", "U": "string"}


def in_thread(function: Callable[..., T], *args: Any) -> MsgGenerator[T]:
    """Call a function off the RunEngine's thread, so that Ctrl-C lands at once. It runs only once."""
    job = POOL.submit(function, *args)
    while not job.done():
        yield from bps.wait_for([lambda: asyncio.to_thread(futures.wait, [job])])
    return job.result()


def save_event(stream: str, readable: Any) -> MsgGenerator[None]:
    """Emit one event, which a later pause will not repeat.

    A pause between the last two messages still can, as in any plan, and readers allow for that. Switching
    rewinding off instead would leave it off, for every later plan, after a halt at that point.
    """
    yield from bps.create(stream)
    yield from bps.read(readable)
    yield from bps.save()
    yield from bps.checkpoint()


class Record:
    """Computed values as a readable device. One `Record` serves one stream, whose keys do not change."""

    parent = None

    def __init__(self, name: str, hinted: tuple[str, ...] = ()) -> None:
        self.name = name
        self.hints = {"fields": list(hinted)}
        self._data: Mapping[str, Any] = {}

    def emit(self, data: Mapping[str, Any]) -> MsgGenerator[None]:
        self._data = data
        yield from save_event(self.name, self)

    def read(self) -> dict[str, Any]:
        now = time.time()
        return {key: {"value": value, "timestamp": now} for key, value in self._data.items()}

    def describe(self) -> dict[str, Any]:
        return {key: _describe(np.asarray(value)) for key, value in self._data.items()}


def _describe(value: np.ndarray) -> dict[str, Any]:
    description = {"source": "bluesky_autostm", "shape": list(value.shape)}
    if value.ndim:
        return description | {"dtype": "array", "dtype_numpy": value.dtype.str}
    return description | {"dtype": _JSON_TYPES[value.dtype.kind]}
