"""One frame, from its start to its images. With no frame counter to ask, the buffer is the witness."""

import logging
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..backend import Clock, Images
from ..errors import FrameLost, STMError
from . import commands
from .controller import Channel, Controller, same_name
from .conventions import Conventions, unscanned_lines
from .protocol import Refused, printable

logger = logging.getLogger(__package__)

_START, _STOP, _DOWNWARD = 0, 1, 0
_START_LAG_S, _START_LAG_POLLS = 3.0, 3  # how long the status may deny a scan that has been started
_LAST_WAIT_S = 0.01


@dataclass
class _Scan:
    """A scan that this client started."""

    began_s: float
    duration_s: float
    buffer_before: NDArray[np.float32]
    denials: int = 0
    seen_running: bool = False
    wait_returned: bool = False
    ended: bool = False
    file: str = ""


class Frames:
    """Starts, follows, stops and fetches frames."""

    def __init__(self, controller: Controller, conventions: Conventions, clock: Clock) -> None:
        self._controller = controller
        self._client = controller.client
        self._conventions = conventions
        self._clock = clock
        self._scan: _Scan | None = None
        self._saturated_axes = ""
        # What has been learned of a release without `Scan.StatusGet`:
        self._wait_returns_when_idle = False
        self._seen_idle = False

    def start(self) -> None:
        lines = self._client.call(commands.BUFFER_GET)[2]
        duration_s, before = lines * self.line_time_s(), self.peek()
        self._scan = _Scan(self._clock.now_s(), duration_s, before)
        try:
            self._client.call(commands.SCAN_ACTION, _START, _DOWNWARD)
        except Refused:
            self._scan = None
            raise

    def stop(self) -> None:
        self._client.call_urgently(commands.SCAN_ACTION, _STOP, _DOWNWARD)
        if self._scan:
            self._scan.ended = True

    def running(self) -> bool:
        """Whether a scan runs, this client's or anyone's."""
        status, scan = self._client.ask(commands.SCAN_STATUS_GET), self._scan
        if scan is None or scan.ended:
            return bool(status[0]) if status else self._seems_busy()
        if status and status[0]:
            scan.seen_running = True
        elif scan.seen_running and status:
            scan.ended = True
        else:
            scan.ended = self._seems_over(scan, denied=status is not None)
        return not scan.ended

    def wait(self, timeout_s: float) -> bool:
        """Wait for the frame's end, and say whether the time ran out. Nothing else names the saved file."""
        reply = self._client.ask(commands.SCAN_WAIT, max(round(1e3 * timeout_s), 1), takes_s=timeout_s)
        if reply and not reply[0] and (scan := self._scan):
            scan.wait_returned, scan.file = True, reply[1] or scan.file
        return bool(reply and reply[0])

    def images(self) -> Images:
        channels, scan = self._controller.channels, self._scan
        self.wait(_LAST_WAIT_S)
        z_m, retrace_m = (self.grab(channels.z, forward=forward) for forward in (True, False))
        current_A, current_retrace_A = (self.grab(channels.current, forward=way) for way in (True, False))
        if len({image.shape for image in (z_m, retrace_m, current_A, current_retrace_A)}) > 1:
            raise FrameLost("The scan buffer changed shape while it was read. Scan again.")
        # One line of the earlier frame gives away a scan that was stopped, where the buffer is not cleared.
        if scan and _keeps_end_of(scan.buffer_before, retrace_m):
            raise FrameLost("The scan buffer still holds the earlier frame, or its last lines. Scan again.")
        self._mind_drift_compensation()
        missing, missing_retrace = unscanned_lines(z_m), unscanned_lines(retrace_m)
        return Images(
            z_pm=_in_pico(z_m, missing),
            retrace_pm=_in_pico(retrace_m, missing_retrace),
            current_pA=_in_pico(current_A, missing),
            current_retrace_pA=_in_pico(current_retrace_A, missing_retrace),
            line_time_s=self.line_time_s(),
            file=scan.file if scan else "",
        )

    def grab(self, channel: Channel, *, forward: bool) -> NDArray[np.float32]:
        """Return one channel of the buffer in SI units, with row 0 at the top and column 0 on the left."""
        name, data, upward = self._client.call(commands.GRAB, channel.number, int(forward))
        if not same_name(name, channel.name):
            raise STMError(
                f"Channel {channel.number} of the scan came as {printable(name)!r}, not {channel.name!r}. "
                "If the Signals Manager was changed, start again; if not, run `autostm check`."
            )
        return self._conventions.orient(data, forward=forward, upward=bool(upward))

    def peek(self) -> NDArray[np.float32]:
        """Return the backward Z frame, which is the last to fill; empty if there is none."""
        try:
            return self.grab(self._controller.channels.z, forward=False)
        except Refused:
            return np.empty((0, 0), np.float32)

    def line_time_s(self) -> float:
        return sum(self._client.call(commands.SPEED_GET)[2:4])

    def _seems_busy(self) -> bool:
        """Look for someone else's scan without a status. A wait may time out on an idle scanner, too."""
        reply = self._client.ask(commands.SCAN_WAIT, 1)
        if reply is None:
            return False
        if not reply[0]:
            # The first wait may have caught a frame's end by chance; a second cannot.
            self._wait_returns_when_idle = self._wait_returns_when_idle or not self.wait(0)
            return False
        if self._wait_returns_when_idle:
            return True
        if not (self._seen_idle or self._scan):
            missing = unscanned_lines(self.peek())
            self._seen_idle = bool(missing.all() or not missing.any())
            return not self._seen_idle
        return False

    def _seems_over(self, scan: _Scan, *, denied: bool) -> bool:
        """Decide without a status, or with one that may lag the start or have missed a short scan."""
        elapsed_s = self._clock.now_s() - scan.began_s
        if not denied:
            self.wait(0)
        claimed, scan.wait_returned = denied or scan.wait_returned, False
        scan.denials += claimed
        if claimed and elapsed_s > _START_LAG_S and scan.denials > _START_LAG_POLLS:
            return True
        if not claimed and (self._wait_returns_when_idle or elapsed_s < scan.duration_s):
            return False
        buffer = self.peek()
        whole = buffer.size > 0 and not unscanned_lines(buffer).any()
        if whole and not _keeps_end_of(scan.buffer_before, buffer):
            return True
        scan.file = ""  # a wait that returned so early spoke of the frame before
        return False

    def _mind_drift_compensation(self) -> None:
        axes = saturated_axes(self._client.ask(commands.DRIFT_GET))
        if axes and axes != self._saturated_axes:
            logger.warning("Drift compensation has saturated in %s. Switch it off and on again.", axes)
        self._saturated_axes = axes


def saturated_axes(drift: list | None) -> str:
    """Name the axes on which drift compensation has stopped, from the reply to `Piezo.DriftCompGet`."""
    if not drift or not drift[0]:
        return ""
    return ", ".join(axis for axis, saturated in zip("XYZ", drift[4:7], strict=True) if saturated)


def _keeps_end_of(before: NDArray[np.float32], now: NDArray[np.float32]) -> bool:
    """Whether the top or the bottom line, one of which is scanned last, is the same to the bit as before."""
    if before.shape != now.shape or not now.size:
        return False
    return any(np.ptp(now[row]) > 0 and np.array_equal(before[row], now[row]) for row in (0, -1))


def _in_pico(image: NDArray[np.float32], missing: NDArray[np.bool_]) -> NDArray[np.float32]:
    return np.where(missing[:, None], np.nan, image.astype(float) * 1e12).astype(np.float32)
