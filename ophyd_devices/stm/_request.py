"""Changes that arrive together, to be checked as one and made in the safe order."""

import threading
import time
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import numpy as np

from ._dive import Setting
from ._jobs import Job, Status
from ._supervisor import junction_values
from .backend import ScanSettings, State
from .errors import LimitError
from .limits import Limits

SCAN_FIELDS = tuple(item.name for item in fields(ScanSettings))

# `bps.mv(a, 1, b, 2)` makes two calls, one after the other. A change waits this long for the next,
_GATHER_S = 0.02
_FORBIDDEN_GATHER_S = 0.5  # and this long if it is not allowed without one.


def validated(limits: Limits, name: str, value: Any) -> Any:
    """Check what can be checked of one value without asking the instrument."""
    if name in SCAN_FIELDS:
        return limits.check_scan_value(name, value)
    if name == "feedback":
        if not (np.ndim(value) == 0 and value in (False, True)):
            raise LimitError(f"feedback must be True or False, not {value!r}.")
        return bool(value)
    checks = {"bias_mV": limits.check_bias, "setpoint_pA": limits.check_setpoint, "gain": limits.check_gain}
    return checks[name](value)


class Request:
    """Valid changes by field name. While it is open, changes to other fields can join it."""

    def __init__(self, changes: dict[str, Any], *, is_open: bool) -> None:
        self.changes = changes
        self.is_open = is_open
        self._refusal: LimitError | None = None
        self._changed = threading.Condition()

    def join(self, job: Job, device: Any, changes: dict[str, Any]) -> Status | None:
        """Take the changes, if it is not too late, and return their status."""
        with self._changed:
            if not self.is_open or changes.keys() & self.changes:
                return None
            self.changes = self.changes | changes
            self._changed.notify_all()
            return job.status_for(device)

    def close(self, refusal: LimitError | None = None) -> None:
        """Take no more changes. If one that belongs here was refused, so are the others."""
        with self._changed:
            if self.is_open:
                self.is_open, self._refusal = False, refusal
                self._changed.notify_all()

    def gather(self, began_s: float, check: Callable[[], None]) -> None:
        """Wait for other changes to join, close, and raise unless `check` passes them all."""

        def passes() -> bool:
            try:
                check()
            except LimitError:
                return False
            return True

        with self._changed:
            self._changed.wait_for(lambda: not self.is_open, began_s + _GATHER_S - time.monotonic())
            self._changed.wait_for(
                lambda: not self.is_open or passes(), began_s + _FORBIDDEN_GATHER_S - time.monotonic()
            )
            self.is_open = False
        if self._refusal:
            raise self._refusal
        check()

    def touches(self, *names: str) -> bool:
        return not self.changes.keys().isdisjoint(names)

    def part(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: value for name, value in self.changes.items() if name in names}

    def junction(self, present: State) -> tuple[Setting, bool]:
        wanted = junction_values(present) | self.changes
        return (wanted["bias_mV"], wanted["setpoint_pA"]), wanted["feedback"]
