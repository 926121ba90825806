"""Settings of the operator's that a back end changes for a while, and then puts back."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ._access import save_state, state_file
from .backend import Clock
from .errors import WriteRefused

Values = dict[str, Any]  # by name: a number, a word, or a list of them

_LAG_S, _POLL_S = 3.0, 0.05  # for a write to show
_REMEMBERED = 4  # of our own values for each setting: the last two, as written and as taken


class Borrowed:
    """Notes each setting on disk before changing it, so that neither a lost link nor a kill loses it.

    `read` gives None for a setting that has no value to put back. Nothing is cached: the operator can
    change a setting at any time, and their newest choice is the one that is restored. `is_near` says
    whether a value that is read back can be the written one, rounded.
    """

    def __init__(
        self,
        source: str,
        clock: Clock,
        read: Callable[[Sequence[str]], Values],
        write: Callable[[Values], object],
        is_near: Callable[[str, Any, Any], bool],
    ) -> None:
        self._path, self._clock = state_file(source, ".options.json"), clock
        self._read, self._write, self._is_near = read, write, is_near
        self._theirs: Values = {}
        self._ours: dict[str, list[Any]] = {}

    def set(self, wanted: Mapping[str, Any]) -> Values:
        """Write those that differ, and return what was written. A function gets the present value."""
        present = self._read(list(wanted))
        values = {name: each(present[name]) if callable(each) else each for name, each in wanted.items()}
        changes = {name: value for name, value in values.items() if not agree(present[name], value)}
        if not changes:
            return {}
        if not self._theirs:
            self._load()
        for name in changes:
            if not self._is_ours(name, present[name]):
                self._theirs[name], self._ours[name] = present[name], []
        self._note(changes)
        self._write(changes)
        self._confirm(changes)
        return changes

    def hand_back(self) -> None:
        """Restore each setting that still shows our value, the last changed first."""
        if not self._theirs:
            self._load()
        if not self._theirs:
            return
        present = self._read(list(self._theirs))
        self._write(
            {
                name: value
                for name, value in reversed(self._theirs.items())
                if value is not None
                and self._is_ours(name, present[name])
                and not agree(present[name], value)
            }
        )
        self._theirs, self._ours = {}, {}
        with suppress(OSError):
            self._path.unlink()

    def _confirm(self, written: Values) -> None:
        for _ in range(round(_LAG_S / _POLL_S)):
            actual = self._read(list(written))
            if not (
                wrong := [name for name in written if not self._is_near(name, actual[name], written[name])]
            ):
                break
            self._clock.sleep(_POLL_S)
        self._note(actual)
        if wrong:
            raise WriteRefused(
                f"The controller has {actual[wrong[0]]} for {wrong[0]}, which was set to "
                f"{written[wrong[0]]}. Check its own limits."
            )

    def _note(self, values: Values) -> None:
        news = {name: value for name, value in values.items() if not self._is_ours(name, value)}
        for name, value in news.items():
            self._ours[name] = [*self._ours[name], value][-_REMEMBERED:]
        if news:
            save_state(self._path, {"theirs": self._theirs, "ours": self._ours})

    def _is_ours(self, name: str, value: Any) -> bool:
        return any(agree(value, ours) for ours in self._ours.get(name, ()))

    def _load(self) -> None:
        """Take up what an earlier program could not put back, if anything."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            record = json.loads(self._path.read_text())
            self._theirs, self._ours = dict(record["theirs"]), dict(record["ours"])


def agree(first: Any, second: Any) -> bool:
    """Compare two values of a setting, allowing for float32."""
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(agree, first, second))
    if isinstance(first, int | float) and isinstance(second, int | float):
        return math.isclose(first, second, rel_tol=1e-6) or (math.isnan(first) and math.isnan(second))
    return bool(first == second)
