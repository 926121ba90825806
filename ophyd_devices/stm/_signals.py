"""Signals that read or move one value. They hold nothing: each reads the instrument, or asks the gate."""

import json
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np
from ophyd import Kind, Signal
from ophyd.utils import ReadOnlyError

from ._caller import calling_plan
from ._frames import AcquiredFrame
from ._gate import Gate
from ._jobs import Status
from ._request import SCAN_FIELDS, validated
from .backend import ScanSettings, State
from .errors import LimitError
from .limits import pair

_DTYPES = {float: ("number", "<f8"), int: ("integer", "<i8"), bool: ("boolean", "|b1")}


class Readout:
    """One reading of the instrument, each part fetched at most once.

    Given a frame, it returns the values at that frame's end instead.
    """

    def __init__(self, stm: Any, frame: AcquiredFrame | None = None) -> None:
        self._stm, self._frame = stm, frame

    @cached_property
    def state(self) -> State:
        return self._frame.state if self._frame else self._stm._gate.supervisor.read()

    @cached_property
    def scan(self) -> ScanSettings:
        return self._frame.scan if self._frame else self._stm.backend.scan_settings()

    def value(self, field: str) -> Any:
        """Look up a field of the state, the scan settings or the last frame."""
        backend, last = self._stm.backend, self._stm._frame
        others: dict[str, Callable[[], Any]] = {
            "gain": lambda: self._frame.gain if self._frame else backend.gain(),
            "current_pA": backend.current_pA,
            "clock_s": backend.clock.now_s,
            "source": lambda: backend.source,
            "limits": lambda: json.dumps(asdict(self._stm.limits)),
            "time_s": lambda: last.time_s if last else np.nan,
            "line_time_s": lambda: last.images.line_time_s if last else np.nan,
            "file": lambda: last.images.file if last else "",
        }
        if field in others:
            return others[field]()
        return getattr(self.scan if field in SCAN_FIELDS else self.state, field)


class Reading(Signal):
    """A value that can only be read."""

    def __init__(
        self, *, field: str, units: str = "", cast: Callable[[Any], Any] = float, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.field, self.units, self._cast = field, units, cast

    @property
    def _gate(self) -> Gate:
        return self.root._gate

    def get(self, **kwargs: Any) -> Any:
        return self.pick(Readout(self.root))

    def read(self) -> dict[str, dict[str, Any]]:
        if calling_plan():  # a plan has to learn that the feedback was switched back on
            self._gate.watchdog.raise_if_unreported()
        return super().read()

    def pick(self, readout: Readout) -> Any:
        return self._cast(readout.value(self.field))

    @property
    def value(self) -> Any:
        return self.get()

    @property
    def timestamp(self) -> float:
        return time.time()

    def put(self, value: Any, **kwargs: Any) -> None:
        self.set(value)

    def set(self, value: Any, **kwargs: Any) -> Status:
        raise ReadOnlyError(f"{self.name} can only be read.")

    def describe(self) -> dict[str, dict[str, Any]]:
        key = {"source": f"{self.root.backend.source} {self.field}", **self._layout()}
        return {self.name: key | ({"units": self.units} if self.units else {})}

    def _layout(self) -> dict[str, Any]:
        if self._cast is str:
            return {"dtype": "string", "shape": []}
        dtype, dtype_numpy = _DTYPES[self._cast]  # type: ignore[index]
        return {"dtype": dtype, "dtype_numpy": dtype_numpy, "shape": []} | (
            {"precision": 3} if self._cast is float else {}
        )

    def _repr_info(self) -> Any:
        yield "name", self.name


class Channel(Reading):
    """One image of the last frame; NaN before the first, and after one that failed.

    Parameters
    ----------
    field
        The image's name in `Images.channels`.
    units
        For the descriptor.

    Examples
    --------
    A back end that returns ``Images(..., extra={"didv_nS": image})`` needs one more component:

    >>> from ophyd import Component
    >>> from ophyd_devices.stm import STM
    >>> class LockInSTM(STM):
    ...     didv_nS = Component(Channel, field="didv_nS", units="nS")
    """

    def pick(self, readout: Readout) -> Any:
        if frame := self.root._frame:
            return np.asarray(frame.images.channels[self.field], np.float32)
        return np.full((readout.scan.lines, readout.scan.pixels), np.nan, np.float32)

    def _layout(self) -> dict[str, Any]:
        return {"dtype": "array", "dtype_numpy": "<f4", "shape": self.root._next_shape(), "dims": ["y", "x"]}


class Part:
    """Lets the RunEngine stop and pause the whole microscope through any part that a plan has moved."""

    root: Any

    def stop(self, *, success: bool = False) -> None:
        self.root.stop(success=success)

    def pause(self) -> None:
        self.root.pause()

    def resume(self) -> None:
        self.root.resume()

    def _wait(self, status: Status) -> None:
        try:
            status.wait()
        except KeyboardInterrupt:
            self.stop()
            raise


class Setting(Part, Reading):
    """A value that can be moved. `put` is `set` and wait: no route skips the limits or the ramp."""

    def set(self, value: Any, **kwargs: Any) -> Status:
        return self._request(value, gather=True)

    def put(self, value: Any, **kwargs: Any) -> None:
        self._wait(self._request(value, gather=False))

    @property
    def hints(self) -> dict[str, list[str]]:
        """Hinted or not, a value that a plan scans is that scan's axis."""
        return {"fields": [self.name] if self.kind & Kind.normal else []}

    def check_value(self, value: Any) -> None:
        for name, each in self._changes(value).items():
            validated(self.root.limits, name, each)

    def _changes(self, value: Any) -> dict[str, Any]:
        return {self.field: value}

    def _request(self, value: Any, *, gather: bool) -> Status:
        try:
            changes = self._changes(value)
        except LimitError as error:
            self._gate.close_request(error)
            raise
        return self._gate.change(self, changes, gather=gather)


class Count(Setting):
    """Pixels or lines, which a stream of events cannot follow."""

    def _changes(self, value: Any) -> dict[str, Any]:
        if self.root._shapes.described and validated(self.root.limits, self.field, value) != self.get():
            raise LimitError(
                f"{self.field} cannot change now: this run has recorded frames, and a stream holds one "
                "shape only. Take a run for each shape, or use scan.set(ScanSettings(...)) and a new stream."
            )
        return {self.field: value}


class Pair(Setting):
    """Two values that move as one."""

    def __init__(self, *, fields: tuple[str, str], **kwargs: Any) -> None:
        super().__init__(field=", ".join(fields), **kwargs)
        self._fields = fields

    def pick(self, readout: Readout) -> Any:
        return tuple(float(readout.value(field)) for field in self._fields)

    def set(self, value: Any, **kwargs: Any) -> Status:
        return self._request(value, gather=self._fields[0] in SCAN_FIELDS)

    def _changes(self, value: Any) -> dict[str, Any]:
        return dict(zip(self._fields, pair(value, f"({self.field})"), strict=True))

    def _layout(self) -> dict[str, Any]:
        return {"dtype": "array", "dtype_numpy": "<f8", "shape": [2]}
