"""Changes the scan options that a run needs, and restores the operator's afterwards."""

import logging
import math
from typing import Any

from ..errors import WriteRefused
from . import commands
from .commands import LEAVE, OFF, ON
from .controller import Controller
from .conventions import from_si
from .protocol import MalformedReply, Reader, Refused

logger = logging.getLogger(__package__)

_SAVES_NEXT, _SAVE_NEXT = 1, 2  # autosave of the next frame only, as read and as written
_MODULES_WRITTEN_SINCE = 14001  # the release from which Scan.PropsSet takes the list of saved modules
_PIXEL_TIME_STEP_S = 50e-6
_SPEED_TOLERANCE = 1e-5  # single precision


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
        if _props_layouts(self._controller, props):
            if continuous or bouncy or autosave == _SAVES_NEXT:
                self._flags = self._flags or props[:3]
            if continuous or bouncy:
                self._write_flags(props, continuous=False, bouncy=False)
        else:  # bouncy scan can stay on: it only chooses the direction, which each frame reports
            require_single_frames_possible(self._controller)
            if autosave == _SAVES_NEXT:
                logger.warning("This run uses up autosave Next. On this release, set it again by hand.")

        recorded = self._client.call(commands.BUFFER_GET)[0]
        needed = {self._controller.channels.z.number, self._controller.channels.current.number}
        if not needed <= set(recorded):
            self._channels = recorded if self._channels is None else self._channels
            self._write_channels(sorted(needed | set(recorded)))

        forward, backward, *_ = self._client.call(commands.SPEED_GET)
        if forward > 0 and backward > 0 and not math.isclose(forward, backward, rel_tol=1e-3):
            self._speed_ratio = self._speed_ratio or backward / forward
            self._write_ratio(1.0)

    def hand_back(self) -> None:
        if self._flags:
            continuous, bouncy, autosave = self._flags
            props = self._client.call(commands.PROPS_GET)
            self._write_flags(props, continuous, bouncy, _SAVE_NEXT if autosave == _SAVES_NEXT else LEAVE)
            self._flags = None
        if self._channels is not None:
            self._write_channels(self._channels)
            self._channels = None
        if self._speed_ratio:
            self._write_ratio(self._speed_ratio)
            self._speed_ratio = None

    def set_speed(self, m_per_s: float, ratio: float) -> None:
        """Set the forward speed, or the next slower one if the controller rounds the pixel time down.

        A faster one could exceed the speed limit. `ratio` is the backward speed over the forward one.
        """
        width_m = from_si(self._client.numbers(commands.FRAME_GET)[2], 0)
        self._write_speed(width_m, m_per_s, ratio)
        if self._client.numbers(commands.SPEED_GET)[0] > m_per_s * (1 + _SPEED_TOLERANCE):
            pixel_m = width_m / self._client.call(commands.BUFFER_GET)[1]
            steps = math.ceil(pixel_m / m_per_s / _PIXEL_TIME_STEP_S - _SPEED_TOLERANCE)
            self._write_speed(width_m, pixel_m / (steps * _PIXEL_TIME_STEP_S), ratio)

    def _write_speed(self, width_m: float, m_per_s: float, ratio: float) -> None:
        """Write speeds, line times and ratio that agree, since the manual does not say which of them win."""
        speeds = m_per_s, m_per_s * ratio
        self._client.call(commands.SPEED_SET, *speeds, *(width_m / speed for speed in speeds), LEAVE, ratio)

    def _write_ratio(self, ratio: float) -> None:
        self.set_speed(self._client.numbers(commands.SPEED_GET)[0], ratio)
        forward, backward, *_ = self._client.numbers(commands.SPEED_GET)
        # The backward pixel time may be rounded too, so an unequal ratio need not be exact.
        if math.isclose(forward, backward, rel_tol=1e-3) != (ratio == 1):
            raise WriteRefused(
                f"The backward speed is not {ratio:.3g} times the forward one. Set it by hand."
            )

    def _write_channels(self, channels: list[int]) -> None:
        _, pixels, lines = self._client.call(commands.BUFFER_GET)
        self._client.call(commands.BUFFER_SET, channels, pixels, lines)
        if set(recorded := self._client.call(commands.BUFFER_GET)[0]) != set(channels):
            raise WriteRefused(
                f"The scan records channels {recorded}, not {channels}. Set them in Scan Control."
            )

    def _write_flags(self, props: list[Any], continuous: int, bouncy: int, autosave: int = LEAVE) -> None:
        # Empty text might erase the operator's series name, comment or modules, so theirs is sent back.
        series, comment, tail = props[3:]
        flags = [ON if flag else OFF for flag in (continuous, bouncy)]
        values = [*flags, autosave, series, comment, _saved_modules(tail), LEAVE]
        refusals = []
        for layout in _props_layouts(self._controller, props):
            try:
                self._client.call(layout, *values[: len(layout.arguments.split())])
                break
            except Refused as refusal:
                refusals.append(refusal)
        now = self._client.call(commands.PROPS_GET)
        if list(map(bool, now[:2])) != [bool(continuous), bool(bouncy)] or (
            autosave and now[2] != _SAVES_NEXT
        ):
            cause = f" {refusals[0]}" if refusals else ""
            raise WriteRefused(
                f"Continuous scan, bouncy scan or autosave did not switch.{cause} Set them in Scan Control; "
                "a run needs the first two off."
            )


def require_single_frames_possible(controller: Controller) -> None:
    """Raise `WriteRefused` if continuous scan is on, and switching it off would lose another setting."""
    props = controller.client.call(commands.PROPS_GET)
    if props[0] and not _props_layouts(controller, props):
        raise WriteRefused(
            "Continuous scan is on. On this release, switching it off from here would overwrite your list of "
            "modules to save, which cannot be read first. Switch continuous scan off in Scan Control."
        )


def _props_layouts(controller: Controller, props: list[Any]) -> list[commands.Command]:
    """Return the layouts of `Scan.PropsSet` that keep the operator's saved modules, the likeliest first."""
    layouts, release = commands.PROPS_SET_SINCE_RELEASE, controller.release
    if _saved_modules(props[-1]) is None:
        return [layouts[0]] if (release or 0) < _MODULES_WRITTEN_SINCE else []
    with_modules = [since for since in layouts if since >= _MODULES_WRITTEN_SINCE]
    return [layouts[since] for since in sorted(with_modules, key=lambda since: since > (release or math.inf))]


def _saved_modules(tail: bytes) -> list[str] | None:
    """Return the modules whose parameters go into saved files; None before release 14429."""
    try:
        return Reader(tail).read("str[]")
    except MalformedReply:
        return None
