"""The operator's settings, kept on disk during a run so that they survive a lost link or a killed process."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ._access import save_state, state_file
from ._readback import same
from .backend import Backend

_SIZE, _CENTER = ("width_nm", "height_nm"), ("center_x_nm", "center_y_nm")
_PIXELS = ("pixels", "lines")


class OperatorSettings:
    """Remembers the settings that a run found and those that it made, and works out what to put back."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._path = state_file(backend.source, ".json")
        self._original: dict[str, Any] = {}
        self._ours: dict[str, list[Any]] = {}  # two values while a write is unconfirmed
        self._began_s = -math.inf

    def load(self) -> None:
        """Read what an earlier run could not put back, if anything."""
        self._original, self._ours = {}, {}
        with suppress(OSError, ValueError, KeyError, TypeError):
            record, clock = json.loads(self._path.read_text()), self._backend.clock
            # A simulator whose clock has gone back is a new one on the same port.
            if clock.speedup == 1 or clock.now_s() >= record["began_s"]:
                self._original, self._ours = dict(record["original"]), dict(record["ours"])

    def begin(self, values: Mapping[str, Any]) -> None:
        """Start a run from these settings."""
        self.clear()
        self._began_s = self._backend.clock.now_s()
        self._original = dict(values)

    def adopt(self, values: Mapping[str, Any]) -> None:
        """Take these values as the operator's new choice."""
        self._original |= values
        self.note({name: values[name] for name in values.keys() & self._ours})

    def note(self, values: Mapping[str, Any], *, unconfirmed: bool = False) -> None:
        """Record values that the run has set, or is about to."""
        for name, value in values.items():
            self._ours[name] = [*self._ours.get(name, []), value] if unconfirmed else [value]
        save_state(self._path, {"began_s": self._began_s, "original": self._original, "ours": self._ours})

    def clear(self) -> None:
        self._original, self._ours = {}, {}
        with suppress(OSError):
            self._path.unlink()

    def to_restore(self, present: Mapping[str, Any]) -> dict[str, Any]:
        """Return the operator's value for each setting that still shows the run's."""
        original = {name: value for name, value in self._original.items() if name in present}
        by_hand = {
            name
            for name, value in original.items()
            if not any(same(present[name], known) for known in (value, *self._ours.get(name, ())))
        }
        if by_hand & {*_SIZE, *_CENTER, "angle_deg"}:  # an area was chosen, around the center that shows
            by_hand |= {*_CENTER}
        for x, y in (_SIZE, _PIXELS):
            # One of a pair may equal the run's by chance. A square or the usual proportions were chosen.
            if by_hand & {x, y} and any(
                same(present[x], present[y] * ratio) for ratio in (1, original[x] / original[y])
            ):
                by_hand |= {x, y}
        return {
            name: value
            for name, value in original.items()
            if name not in by_hand and not same(present[name], value)
        }
