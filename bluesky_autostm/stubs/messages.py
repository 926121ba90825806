"""Plan stubs that know nothing of microscopes."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
from typing import Any, TypeVar

import numpy as np
from bluesky import plan_stubs as bps
from bluesky.protocols import Triggerable
from bluesky.utils import FailedStatus, Msg, MsgGenerator, short_uid

T = TypeVar("T")

# Several workers, so that a new run never queues behind a computation that an aborted one left running.
_COMPUTING = futures.ThreadPoolExecutor(8, thread_name_prefix="autostm-compute")

_JSON_TYPES = {"b": "boolean", "i": "integer", "u": "integer", "f": "number", "U": "string"}
_NO_ANSWER = object()


def is_preview() -> MsgGenerator[bool]:
    """Say whether the plan is only being listed, as by `summarize_plan`. A RunEngine always answers this."""
    return (yield Msg("rewindable", None, None)) is None


def compute(function: Callable[..., T], *args: Any) -> MsgGenerator[T]:
    """Call a function once, off the RunEngine's thread, so that Ctrl-C lands at once."""
    return (yield from result_of(start_computing(function, *args)))


def start_computing(function: Callable[..., T], *args: Any) -> futures.Future[T]:
    """Begin a computation that goes on while the plan does something else."""
    return _COMPUTING.submit(function, *args)


def result_of(job: futures.Future[T]) -> MsgGenerator[T]:
    while not (job.done() or (yield from is_preview())):
        yield from bps.wait_for([lambda: asyncio.to_thread(futures.wait, [job])])
    return job.result()


def read_value(signal: Any) -> MsgGenerator[Any]:
    """Like `bps.rd`, but ask again if a pause swallowed the answer. A preview reads the signal itself."""
    while (value := (yield from bps.rd(signal, default_value=_NO_ANSWER))) is _NO_ANSWER:
        if (yield from is_preview()):
            return signal.get() if hasattr(signal, "get") else 0.0
    return value


def save_event(stream: str, readables: Sequence[Any]) -> MsgGenerator[dict[str, Any]]:
    """Emit one event and return its data, which is empty in a preview.

    A pause between the last two messages repeats the event, as in any plan, and readers allow for that.
    Switching rewinding off instead would leave it off, for every later plan, after a halt at that point.
    """
    yield from bps.create(stream)
    readings = []
    for readable in readables:
        readings.append((yield from bps.read(readable)))
    yield from bps.save()
    yield from bps.checkpoint()
    data: dict[str, Any] = {}
    for readable, reading in zip(readables, readings, strict=True):
        while reading is None and not (yield from is_preview()):  # a pause swallowed the answer
            reading = yield from bps.read(readable)
        data |= {key: each["value"] for key, each in (reading or {}).items()}
    return data


def trigger_and_save(stream: str, readables: Sequence[Any]) -> MsgGenerator[dict[str, Any]]:
    """Like `bps.trigger_and_read`, but what it returns is stored, whenever a pause comes."""
    devices, group = list(dict.fromkeys(readables)), short_uid("trigger")
    yield from bps.checkpoint()
    for device in devices:
        if isinstance(device, Triggerable):
            yield from bps.trigger(device, group=group)
    yield from bps.wait(group)
    yield from bps.checkpoint()  # a pause from here on does not measure again
    return (yield from save_event(stream, devices))


def cause_of(error: Exception) -> Exception:
    """Unwrap a failed status, whose own text is only the status's."""
    cause = error.__cause__
    return cause if isinstance(error, FailedStatus) and isinstance(cause, Exception) else error


class Record:
    """Computed values as a readable device. One `Record` serves one stream, whose keys do not change."""

    parent = None

    def __init__(self, name: str, hinted: tuple[str, ...] = ()) -> None:
        self.name = name
        self.hints = {"fields": list(hinted)}
        self._data: Mapping[str, Any] = {}

    def emit(self, data: Mapping[str, Any]) -> MsgGenerator[None]:
        self._data = data
        yield from save_event(self.name, [self])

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
