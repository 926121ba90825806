"""Comparing read-backs with what was written, on controllers that round them and report them late."""

import math
from collections.abc import Callable
from typing import Any

POLL_S = 0.023  # longer than a Nanonis's 20 ms between samples, and out of step with 50 and 60 Hz

_SLOWEST_SAMPLE_S = 1.0
_SHORT_PATIENCE_S = 0.1


def same(first: float, second: float, within: float = 1e-3) -> bool:
    """Compare two readings, allowing for float32. NaN stands for a value that the instrument lacks."""
    return math.isclose(first, second, rel_tol=1e-3, abs_tol=within) or math.isnan(first + second)


class Readback:
    """What one setting should read: its confirmed value, or one that has been written and may yet show."""

    def __init__(self, tolerance: float = 1e-3) -> None:
        self.tolerance = tolerance
        self.value: Any = None  # as written if this device wrote it, and otherwise as first read
        self.pending: list[Any] = []
        self.reading: Any = None  # the last one
        self.last_change = math.inf  # of the reading, and so at least one step of the converter
        self._free = True

    @property
    def error(self) -> float:
        """How far the last reading was from the value that it stands for."""
        return abs(self.reading - self.value)

    def release(self) -> None:
        """Accept whatever the next reading is."""
        self._free = True

    def accepts(self, reading: Any, *, moving: bool = False) -> bool:
        """Take a reading, and say whether this device's own writes explain it."""
        # An unchanged reading keeps the value that was written, which is free of rounding.
        if self._free and not (reading == self.reading and same(reading, self.value, self.tolerance)):
            self.value = reading
        if self.reading not in (None, reading):
            self.last_change = abs(reading - self.reading)
        self.reading, self._free = reading, False
        shown = [index for index, value in enumerate(self.pending) if same(reading, value, self.tolerance)]
        if shown:
            self.value = self.pending[shown[-1]]
            del self.pending[: shown[-1] + 1]
        known = self.value, *self.pending
        return same(reading, self.value, self.tolerance) or (moving and min(known) <= reading <= max(known))

    def confirm(self, value: Any) -> None:
        """Expect this value from now on."""
        self.value, self._free = value, False
        self.pending.clear()


class Sampler:
    """Reads a noisy signal, and waits for a new sample where the controller only repeats its last one."""

    def __init__(self, read: Callable[[], float], wait: Callable[[float], None]) -> None:
        self._read, self._wait = read, wait
        self._patience_s = _SLOWEST_SAMPLE_S

    def after(self, previous: float, *, should_differ: bool = True) -> float:
        """Return the next reading that differs from `previous`, or the same one if none comes."""
        for _ in range(math.ceil(self._patience_s / POLL_S)):
            self._wait(POLL_S)
            if (reading := self._read()) != previous:
                return reading
        if should_differ:  # the converter is coarser than the signal, so waiting long gains nothing
            self._patience_s = _SHORT_PATIENCE_S
        return previous

    def take(self, count: int, earlier: list[float] | None = None) -> list[float]:
        """Return `count` separate samples, of which the `earlier` ones are the first."""
        readings = list(earlier or [self._read()])
        while len(readings) < count:
            readings.append(self.after(readings[-1]))
        return readings
