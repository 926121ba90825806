"""The operator's scan options that a run has to change, and their way back."""

import math
from typing import Any

from ..errors import WriteRefused
from . import commands
from .commands import LEAVE, OFF, ON
from .controller import Controller
from .conventions import from_si
from .protocol import Misfit, Reader, Refused

_SAVES_NEXT, _SAVE_NEXT = 1, 2  # autosave of the next frame only, as read and as written


class ScanOptions:
    """A run needs single frames, Z and current in the buffer, and one speed both ways.

    Each option is noted before it is written, so that a lost reply cannot make it forgotten.
    """

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._client = controller.client
        self._flags: list[int] | None = None  # continuous, bouncy, autosave
        self._channels: list[int] | None = None
        self._speed_ratio: float | None = None

    def take_over(self) -> None:
        props = self._client.call(commands.PROPS_GET)
        continuous, bouncy, autosave = props[:3]
        if continuous or bouncy or autosave == _SAVES_NEXT:
            self._flags = self._flags or props[:3]
        if continuous or bouncy:
            self._write_flags(props, continuous=False, bouncy=False)

        recorded, pixels, lines = self._client.call(commands.BUFFER_GET)
        needed = {self._controller.channels.z.number, self._controller.channels.current.number}
        if not needed <= set(recorded):
            self._channels = recorded if self._channels is None else self._channels
            self._client.call(commands.BUFFER_SET, sorted(needed | set(recorded)), pixels, lines)

        forward, backward, *_ = self._client.call(commands.SPEED_GET)
        if forward > 0 and backward > 0 and not math.isclose(forward, backward, rel_tol=1e-3):
            self._speed_ratio = self._speed_ratio or backward / forward
            self.write_speed(forward, ratio=1.0)

    def hand_back(self) -> None:
        if self._flags:
            continuous, bouncy, autosave = self._flags
            props = self._client.call(commands.PROPS_GET)
            self._write_flags(props, continuous, bouncy, _SAVE_NEXT if autosave == _SAVES_NEXT else LEAVE)
            self._flags = None
        if self._channels is not None:
            _, pixels, lines = self._client.call(commands.BUFFER_GET)
            self._client.call(commands.BUFFER_SET, self._channels, pixels, lines)
            self._channels = None
        if self._speed_ratio:
            self.write_speed(self._client.call(commands.SPEED_GET)[0], self._speed_ratio)
            self._speed_ratio = None

    def write_speed(self, forward_m_per_s: float, ratio: float) -> None:
        """Write speeds, line times and ratio that agree, since the manual does not say which of them win."""
        width_m = from_si(self._client.call(commands.FRAME_GET)[2], 0)
        speeds = forward_m_per_s, forward_m_per_s * ratio
        self._client.call(commands.SPEED_SET, *speeds, *(width_m / speed for speed in speeds), LEAVE, ratio)

    def _write_flags(self, props: list[Any], continuous: int, bouncy: int, autosave: int = LEAVE) -> None:
        # Empty text might erase the operator's series name, comment or modules, so theirs is sent back.
        series, comment, tail = props[3:]
        flags = [ON if flag else OFF for flag in (continuous, bouncy)]
        values = [*flags, autosave, series, comment, _modules(tail), LEAVE]
        release = self._controller.release or (math.inf if tail else 0)
        layouts = commands.PROPS_SET_SINCE_RELEASE
        refusals = []
        # Where the layout changes is known only second-hand, so the others follow if this one is refused.
        for since in sorted(layouts, key=lambda since: since > release):
            try:
                self._client.call(layouts[since], *values[: len(layouts[since].arguments.split())])
                break
            except Refused as refusal:
                refusals.append(refusal)
        else:
            raise refusals[0]
        if list(map(bool, self._client.call(commands.PROPS_GET)[:2])) != [bool(continuous), bool(bouncy)]:
            raise WriteRefused("Continuous or bouncy scan did not switch. Switch both off in Scan Control.")


def _modules(tail: bytes) -> list[str]:
    """Return the modules whose parameters go into saved files, from the releases that list them."""
    try:
        return Reader(tail).read("str[]")
    except Misfit:
        return []
