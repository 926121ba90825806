"""The device's components. They hold no values: each reads the instrument and asks `Control` to write."""

import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np
from ophyd import Component, Device, Kind, Signal
from ophyd.utils import ReadOnlyError

from ._control import Control
from ._jobs import Status
from ._request import SCAN_FIELDS, validated
from ._scanner import Frame
from ._watch import JUNCTION_FIELDS
from .backend import ScanSettings, State
from .errors import LimitError
from .limits import pair

logger = logging.getLogger(__package__)

_DTYPES = {float: ("number", "<f8"), int: ("integer", "<i8"), bool: ("boolean", "|b1")}


class Readout:
    """One reading of the instrument, each part fetched at most once; or, if given, of a frame."""

    def __init__(self, control: Control, frame: Frame | None = None) -> None:
        self.control = control
        self._frame = frame

    @cached_property
    def state(self) -> State:
        return self._frame.state if self._frame else self.control.backend.state()

    @cached_property
    def scan(self) -> ScanSettings:
        return self._frame.scan if self._frame else self.control.backend.scan_settings()

    def value(self, field: str) -> Any:
        """Look up a field of the state, the scan settings or the last frame."""
        frame = self.control.frame
        if field in SCAN_FIELDS:
            return getattr(self.scan, field)
        if field in JUNCTION_FIELDS:
            return getattr(self.state, field)
        if field == "gain":
            return self._frame.gain if self._frame else self.control.backend.gain()
        if field == "clock_s":
            return self.control.backend.clock.now_s()
        if field == "time_s":
            return frame.time_s if frame else np.nan
        if frame:
            return getattr(frame.images, field)
        if field in ("file", "line_time_s"):
            return "" if field == "file" else np.nan
        return np.full((self.scan.lines, self.scan.pixels), np.nan, np.float32)


class Reading(Signal):
    """A value that can only be read."""

    def __init__(
        self, *, field: str, units: str = "", cast: Callable[[Any], Any] = float, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.field, self.units, self._cast = field, units, cast

    @property
    def _control(self) -> Control:
        return self.root._control

    def get(self, **kwargs: Any) -> Any:
        return self.pick(Readout(self._control))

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
        key = {"source": f"{self._control.backend.source} {self.field}", **self._layout()}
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


class Image(Reading):
    """One image of the last frame; NaN before the first, and after one that failed."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(cast=lambda image: np.asarray(image, np.float32), **kwargs)

    def _layout(self) -> dict[str, Any]:
        return {"dtype": "array", "dtype_numpy": "<f4", "shape": list(self.get().shape), "dims": ["y", "x"]}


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
            self._control.close_request(error)
            raise
        return self._control.change(self, changes, gather=gather)


class Count(Setting):
    """Pixels or lines, which a stream of events cannot follow."""

    def _changes(self, value: Any) -> dict[str, Any]:
        if self.root._described_shapes and validated(self.root.limits, self.field, value) != self.get():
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


class Pulse(Part, Reading):
    """Setting it to (bias_mV, duration_s) fires one pulse; it reads as the last one requested."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(field="pulse", **kwargs)
        self._fired: deque[Any] = deque(maxlen=100)
        self._replayable: dict[int, Any] = {}

    def pick(self, readout: Readout) -> Any:
        return pair(self._fired[-1], "a pulse") if self._fired else (0.0, 0.0)

    def check_value(self, value: Any) -> None:
        self.root.limits.check_pulse(value)

    def set(self, value: Any, **kwargs: Any) -> Status:
        # On resuming, the RunEngine replays its messages since the last checkpoint: the very same objects.
        if self._replayable.pop(id(value), None) is None:
            status = self._control.pulse(self, value)
            self._fired.append(value)
            return status
        logger.warning("The pulse %s came again after a pause, and was not repeated.", value)
        status = Status(self)
        status.set_finished()
        return status

    def put(self, value: Any, **kwargs: Any) -> None:
        self._wait(self.set(value))

    def stop(self, *, success: bool = False) -> None:
        self._replayable = {}
        super().stop(success=success)

    def resume(self) -> None:
        self._replayable = {id(value): value for value in self._fired}
        super().resume()

    def _layout(self) -> dict[str, Any]:
        return {"dtype": "array", "dtype_numpy": "<f8", "shape": [2]}


class Parking(Reading):
    """The (bias_mV, setpoint_pA), or None, that a pause or any ending ramps to. Setting it moves nothing."""

    def pick(self, readout: Readout) -> Any:
        return self.root.fallback

    def set(self, value: Any, **kwargs: Any) -> Status:
        self.root.fallback = value
        status = Status(self)
        status.set_finished()
        return status


class MakeSafe(Reading):
    """Setting it to (bias_mV, setpoint_pA) or None calls `secure` in the background, and never fails."""

    def pick(self, readout: Readout) -> Any:
        return self.root.safe_state

    def set(self, value: Any, **kwargs: Any) -> Status:
        return self._control.secure_in_worker(self, value, self.root._reached)

    def put(self, value: Any, **kwargs: Any) -> None:
        self.set(value).wait()


class Scan(Part, Device):
    """The frame and the raster. Set one value, a pair, or all as `ScanSettings`."""

    width = Component(Setting, field="width_nm", units="nm")
    height = Component(Setting, field="height_nm", units="nm")
    center_x = Component(Setting, field="center_x_nm", units="nm")
    center_y = Component(Setting, field="center_y_nm", units="nm")
    angle = Component(Setting, field="angle_deg", units="deg")
    pixels = Component(Count, field="pixels", cast=int)
    lines = Component(Count, field="lines", cast=int)
    speed = Component(Setting, field="speed_nm_per_s", units="nm/s")
    size = Component(Pair, fields=("width_nm", "height_nm"), units="nm", kind="omitted")
    center = Component(Pair, fields=("center_x_nm", "center_y_nm"), units="nm", kind="omitted")

    @property
    def hints(self) -> dict[str, list[str]]:
        return {"fields": []}

    def settings(self) -> ScanSettings:
        """Read all the settings afresh."""
        return self.root._control.backend.scan_settings()

    def locate(self) -> dict[str, ScanSettings]:
        settings = self.settings()
        return {"setpoint": settings, "readback": settings}

    def set(self, settings: ScanSettings) -> Status:
        """Change all the settings. Frames of another shape must then go to another stream."""
        if not isinstance(settings, ScanSettings):
            raise LimitError(f"scan takes a ScanSettings, not {settings!r}. Start from scan.settings().")
        return self.root._control.change(self, asdict(settings), gather=False)

    def put(self, settings: ScanSettings, **kwargs: Any) -> None:
        self._wait(self.set(settings))
