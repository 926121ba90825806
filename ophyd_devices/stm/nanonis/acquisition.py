"""Starts and stops scans, and fetches their images.

The protocol has no frame counter, so a new frame is recognized by comparing the scan buffer with the old one.
"""

import logging
import threading
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ..backend import Clock, Images
from ..errors import FrameLost, STMError
from . import commands
from .controller import Channel, Controller, same_name
from .conventions import Conventions, unscanned_lines
from .mirroring import MirrorDetector
from .protocol import Refused, printable

logger = logging.getLogger(__package__)

_START, _STOP, _DOWNWARD = 0, 1, 0
_START_LAG_S, _START_LAG_POLLS = 3.0, 3  # how long the status may still read idle after a start
_LAST_WAIT_S = 0.01


@dataclass
class _Scan:
    """A scan that this client started."""

    began_s: float
    buffer_before: NDArray[np.float32]
    idle_polls: int = 0
    seen_running: bool = False
    ended: bool = False
    file: str = ""


class FrameAcquisition:
    """Takes one frame at a time: starts it, tells when it has ended, and fetches its images."""

    def __init__(self, controller: Controller, conventions: Conventions, clock: Clock) -> None:
        self._controller = controller
        self._client = controller.client
        self._conventions = conventions
        self._clock = clock
        self._scan: _Scan | None = None
        self._saturated_axes = ""
        self._mirroring = MirrorDetector(conventions.backward_mirrored)
        self._last_file = ""
        self._lock = threading.Lock()  # a status read before a start must not be taken for that scan's end

    def start(self) -> None:
        before = self._backward_z()
        with self._lock:
            self._scan = _Scan(self._clock.now_s(), before)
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
        with self._lock:
            (running,), scan = self._client.call(commands.SCAN_STATUS_GET), self._scan
            if scan is None or scan.ended:
                return bool(running)
            if running:
                scan.seen_running = True
            elif scan.seen_running or self._ended_unseen(scan):
                scan.ended = True
            return not scan.ended

    def wait(self, timeout_s: float) -> bool:
        """Wait for the frame's end, and say whether the time ran out. Nothing else names the saved file."""
        reply = self._client.call_optional(
            commands.SCAN_WAIT, max(round(1e3 * timeout_s), 1), takes_s=timeout_s
        )
        if reply and not reply[0] and self._scan and reply[1] not in ("", self._last_file):
            self._scan.file = reply[1]
        return bool(reply and reply[0])

    def images(self, lockin: Channel | None = None) -> Images:
        """Return the frame last started. Raise `FrameLost` if the buffer still holds an earlier one."""
        scan = self._scan
        self.wait(_LAST_WAIT_S)
        images = self.buffer_images(unlike=scan.buffer_before if scan else None)
        self._warn_if_drift_saturated()
        if is_mirrored := self._mirroring.is_mirrored(images):
            retrace_pm, current_pA = images.retrace_pm[:, ::-1], images.current_retrace_pA[:, ::-1]
            images = replace(images, retrace_pm=retrace_pm.copy(), current_retrace_pA=current_pA.copy())
        if lockin:
            scale = self._conventions.lockin_scale(lockin.name)
            trace, retrace = (np.float32(scale) * self.grab(lockin, forward=way) for way in (True, False))
            retrace = retrace[:, ::-1] if is_mirrored else retrace
            images = replace(images, extra={"lockin_pA": trace, "lockin_retrace_pA": retrace})
        file = scan.file if scan else ""
        self._last_file = file or self._last_file
        return replace(images, file=file)

    def buffer_images(self, unlike: NDArray[np.float32] | None = None) -> Images:
        """Return the buffer, with backward lines as they arrive. `unlike` is an earlier backward Z frame."""
        channels = self._controller.channels
        z_m, retrace_m = (self.grab(channels.z, forward=forward) for forward in (True, False))
        current_A, current_retrace_A = (self.grab(channels.current, forward=way) for way in (True, False))
        if len({image.shape for image in (z_m, retrace_m, current_A, current_retrace_A)}) > 1:
            raise FrameLost("The scan buffer changed shape while it was read. Scan again.")
        # If the controller does not clear its buffer, a stopped scan ends with the earlier frame's lines.
        if unlike is not None and _keeps_end_of(unlike, retrace_m):
            raise FrameLost("The scan buffer still holds the earlier frame, or its last lines. Scan again.")
        missing, missing_retrace = unscanned_lines(z_m), unscanned_lines(retrace_m)
        return Images(
            z_pm=_in_pico(z_m, missing),
            retrace_pm=_in_pico(retrace_m, missing_retrace),
            current_pA=_in_pico(current_A, missing),
            current_retrace_pA=_in_pico(current_retrace_A, missing_retrace),
            line_time_s=sum(self._client.numbers(commands.SPEED_GET)[2:4]),
        )

    def grab(self, channel: Channel, *, forward: bool) -> NDArray[np.float32]:
        """Return one channel of the buffer in SI units, with row 0 at the top and lines as they arrive."""
        name, data, upward = self._client.call(commands.GRAB, channel.number, int(forward))
        if not same_name(name, channel.name):
            raise STMError(
                f"Channel {channel.number} of the scan came as {printable(name)!r}, not {channel.name!r}. "
                "If the Signals Manager was changed, start again; if not, run `autostm check`."
            )
        return self._conventions.top_first(data, upward=bool(upward))

    def _backward_z(self) -> NDArray[np.float32]:
        """Return the backward Z frame, which is the last to fill; empty if there is none."""
        try:
            return self.grab(self._controller.channels.z, forward=False)
        except Refused:
            return np.empty((0, 0), np.float32)

    def _ended_unseen(self, scan: _Scan) -> bool:
        """Tell a short scan that ended between two polls from one that the status does not show yet."""
        scan.idle_polls += 1
        if scan.idle_polls > _START_LAG_POLLS and self._clock.now_s() - scan.began_s > _START_LAG_S:
            return True
        buffer = self._backward_z()
        whole = buffer.size > 0 and not unscanned_lines(buffer).any()
        if whole and not _keeps_end_of(scan.buffer_before, buffer):
            return True
        scan.file = ""  # a wait that returned this early named the previous frame's file
        return False

    def _warn_if_drift_saturated(self) -> None:
        axes = saturated_axes(self._client.call_optional(commands.DRIFT_GET))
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
