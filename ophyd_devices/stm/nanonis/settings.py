"""The operator's settings that spectroscopy changes, each read and written as a list of values.

Values are always as a `Get` gives them: a `Set` numbers its flags differently.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ..borrowed import Values, agree
from . import commands as c
from .client import Client
from .commands import LEAVE, OFF, ON, Command
from .protocol import Reader

UNKNOWN = -1  # a flag that this release does not report
_SHORTEST_LIST_BYTES = 8


def _flag(value: int) -> int:
    return LEAVE if value == UNKNOWN else ON if value else OFF


@dataclass(frozen=True)
class _Setting:
    get: Command
    set: Command
    which: tuple[int, ...] = ()  # the arguments that pick one of several
    encode: Callable[[list[Any]], Sequence[Any]] = list
    optional: bool = False  # some releases lack it, and then there is nothing to change
    within: float = 0.0  # how far the controller may round its numbers,
    share: float = 1e-3  # or by what share


_TIMES: dict[str, Any] = {"within": 1e-4, "share": 0.1}
_SETTINGS = {
    "speed of moves": _Setting(c.MOVE_SPEED_GET, c.MOVE_SPEED_SET, share=0.1),
    "atom tracking": _Setting(c.TRACKING_GET, c.TRACKING_SET, (1,), optional=True),
    "atom tracking's modulation": _Setting(c.TRACKING_GET, c.TRACKING_SET, (0,), optional=True),
    "tip lift": _Setting(c.TIP_LIFT_GET, c.TIP_LIFT_SET, optional=True),
    "bias sweep's channels": _Setting(c.SWEEP_CHANNELS_GET, c.SWEEP_CHANNELS_SET),
    "bias sweep's points": _Setting(c.SWEEP_PROPS_GET, c.SWEEP_PROPS_SET),
    "bias sweep's flags": _Setting(c.SWEEP_FLAGS_GET, c.SWEEP_FLAGS_SET, encode=lambda v: [*map(_flag, v)]),
    "bias sweep's ends": _Setting(c.SWEEP_ENDS_GET, c.SWEEP_ENDS_SET, within=2.5e-3),
    "bias sweep's timing": _Setting(c.SWEEP_TIMING_GET, c.SWEEP_TIMING_SET, **_TIMES),
    "bias sweep's other setpoint": _Setting(
        c.OTHER_SETPOINT_GET, c.OTHER_SETPOINT_SET, encode=lambda v: [_flag(v[0]), *v[1:]], optional=True
    ),
    "bias sweep's mode": _Setting(c.SEGMENTS_GET, c.SEGMENTS_SET, optional=True),
    "first safe condition": _Setting(
        c.FIRST_GUARD_GET, c.FIRST_GUARD_SET, encode=lambda v: [v[0] + 1, *v[1:]], optional=True
    ),
    "second safe condition": _Setting(c.SECOND_GUARD_GET, c.SECOND_GUARD_SET, optional=True),
    "Z sweep's channels": _Setting(c.Z_SWEEP_CHANNELS_GET, c.Z_SWEEP_CHANNELS_SET),
    "Z sweep's points": _Setting(c.Z_SWEEP_PROPS_GET, c.Z_SWEEP_PROPS_SET),
    "Z sweep's flags": _Setting(
        c.Z_SWEEP_FLAGS_GET, c.Z_SWEEP_FLAGS_SET, encode=lambda v: [v[0], *map(_flag, v[1:])], **_TIMES
    ),
    "Z sweep's ends": _Setting(c.Z_SWEEP_ENDS_GET, c.Z_SWEEP_ENDS_SET, within=2.5e-12),
    "Z sweep's timing": _Setting(c.Z_SWEEP_TIMING_GET, c.Z_SWEEP_TIMING_SET, **_TIMES),
    "scan's channels": _Setting(c.BUFFER_GET, c.BUFFER_SET),
    "lock-in's switch": _Setting(c.MODULATION_GET, c.MODULATION_SET, (1,)),
    "lock-in's modulated signal": _Setting(c.MODULATED_GET, c.MODULATED_SET, (1,)),
    "lock-in's amplitude": _Setting(c.AMPLITUDE_GET, c.AMPLITUDE_SET, (1,), share=0.1),
    "lock-in's demodulated signal": _Setting(c.DEMODULATED_GET, c.DEMODULATED_SET, (1,)),
    "lock-in's harmonic": _Setting(c.HARMONIC_GET, c.HARMONIC_SET, (1,)),
    "lock-in's filter": _Setting(c.FILTER_GET, c.FILTER_SET, (1,), share=0.6),  # cutoffs step by factors of 2
    "lock-in's outputs": _Setting(c.OUTPUTS_GET, c.OUTPUTS_SET, (1,)),
}


class Settings:
    """Reads and writes them by name. The "points" are [sweeps, backward, points, save dialog]."""

    def __init__(self, client: Client) -> None:
        self._client = client

    def read(self, names: Sequence[str]) -> Values:
        return {name: self._read(name) for name in names}

    def write(self, values: Values) -> None:
        for name, value in values.items():
            setting = _SETTINGS[name]
            self._client.call(setting.set, *setting.which, *self._arguments(name, value))

    @staticmethod
    def is_near(name: str, actual: list[Any] | None, wanted: list[Any]) -> bool:
        setting = _SETTINGS[name]
        if actual is None or len(actual) != len(wanted):
            return False
        if name == "bias sweep's timing" and not agree(actual[1], wanted[1]):  # the Z offset is no time
            return False
        return all(
            math.isclose(got, asked, rel_tol=setting.share, abs_tol=setting.within)
            if isinstance(got, float)
            else got in (asked, UNKNOWN)
            for got, asked in zip(actual, wanted, strict=True)
        )

    def _read(self, name: str) -> list[Any] | None:
        setting = _SETTINGS[name]
        call = self._client.call_optional if setting.optional else self._client.call
        if (values := call(setting.get, *setting.which)) is None:
            return None
        if name.endswith("channels"):
            return sorted(values[0])
        if name == "bias sweep's points":
            flags = self._last_flags(values[-1])
            return [*values[1:4], flags[1] if flags else UNKNOWN]
        if name == "Z sweep's points":
            flags = self._last_flags(values[-1], lists=2)
            return [flags[0], *values[:2], flags[2] if len(flags) > 2 else UNKNOWN]
        return values

    def _arguments(self, name: str, value: list[Any]) -> Sequence[Any]:
        if name == "scan's channels":
            return value, *self._client.call(c.BUFFER_GET)[1:]
        if name.endswith("channels"):
            return [value]
        if name.endswith("points"):
            sweeps, backward, points, dialog = value
            if name == "Z sweep's points":
                return _flag(backward), points, sweeps, LEAVE, _flag(dialog), LEAVE
            offset_m = self._client.call(c.SWEEP_TIMING_GET)[1]  # it has no value for "leave"
            return LEAVE, sweeps, _flag(backward), points, offset_m, LEAVE, _flag(dialog)
        return _SETTINGS[name].encode(value)

    def _last_flags(self, tail: bytes, lists: float = math.inf) -> list[int]:
        """Return the flags behind the lists of names, of which old releases send one more."""
        tail = tail[: len(tail) - self._trailer_excess]
        reader = Reader(tail)
        while lists and len(tail) - reader.offset >= _SHORTEST_LIST_BYTES:
            reader.read("str[]")
            lists -= 1
        return [reader.read("u16") for _ in range((len(tail) - reader.offset) // 2)]

    @cached_property
    def _trailer_excess(self) -> int:
        """How many bytes of a longer error trailer end up in every tail, where they could pass for flags."""
        return len(self._client.call(replace(c.BIAS_GET, returns="f32 tail"))[-1])
