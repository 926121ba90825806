"""What the device needs of an instrument. A back end only reads and writes values, in mV, pA, pm, nm and s.

It holds no limits, ramps or retries of writes. Every call returns or raises within the back end's own
time-out: `LinkLost` without an answer, `WriteRefused` with the instrument's words. A call after
`LinkLost` reconnects. Calls may come from several threads.
"""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

Tip = Literal["ok", "crashed", "withdrawn"]  # a tripped safe-tip counts as crashed

SATURATED = 0.98  # of the preamplifier's range


@dataclass(frozen=True)
class ScanSettings:
    """Where and how fast the tip scans. Each line is taken out and back; y grows down the rows.

    Examples
    --------
    >>> RE(bps.mv(stm.scan, dataclasses.replace(stm.scan.settings(), lines=128)))  # doctest: +SKIP
    """

    width_nm: float
    height_nm: float
    center_x_nm: float
    center_y_nm: float
    angle_deg: float
    pixels: int
    lines: int
    speed_nm_per_s: float

    @property
    def duration_s(self) -> float:
        """Time for trace and retrace of all lines, without turnarounds."""
        return 2 * self.lines * self.width_nm / self.speed_nm_per_s


@dataclass(frozen=True, kw_only=True)
class State:
    """The junction and the scanner at one moment."""

    bias_mV: float  # of the sample
    setpoint_pA: float  # a magnitude
    feedback: bool
    z_pm: float  # larger is further from the sample
    tip: Tip
    scanning: bool
    lines_done: int | None = None  # of the running scan, if that is cheap to know


@dataclass(frozen=True, kw_only=True)
class Ranges:
    """What the hardware can do; infinite where it does not say."""

    z_low_pm: float = -math.inf
    z_high_pm: float = math.inf
    current_pA: float = math.inf  # where the preamplifier saturates
    xy_nm: float = math.inf  # the scanner reaches this far each way from its center
    image_pixels: float = math.inf  # the most that a frame can have, as pixels times lines
    bias_mV: tuple[float, float] = (-math.inf, math.inf)  # that the controller accepts, signed
    setpoint_pA: tuple[float, float] = (-math.inf, math.inf)
    why_one_polarity: str = ""  # why the feedback may be closed only at the present polarity, if so


@dataclass(frozen=True, kw_only=True)
class Images:
    """A frame as [row, column], row 0 at the top, retrace not mirrored, NaN where unscanned."""

    z_pm: NDArray[np.float32]
    retrace_pm: NDArray[np.float32]
    current_pA: NDArray[np.float32]
    current_retrace_pA: NDArray[np.float32]
    line_time_s: float  # from the start of one line to the start of the next
    file: str = ""  # where the controller saved it
    extra: Mapping[str, NDArray[np.float32]] = field(default_factory=dict)  # further channels, by name
    skipped_s: float = 0.0  # what the clock was put forward by, since the frame came sooner than it could

    @property
    def channels(self) -> dict[str, NDArray[np.float32]]:
        """Every image, by name."""
        names = ("z_pm", "retrace_pm", "current_pA", "current_retrace_pA")
        return {name: getattr(self, name) for name in names} | dict(self.extra)


@dataclass(frozen=True)
class Finding:
    """One result of a read-only check. An error makes a run unsafe or wrong, and names the cure."""

    level: Literal["ok", "warning", "error"]
    topic: str
    message: str


class Clock(Protocol):
    """The microscope's time, which ramps, settling and scan deadlines follow."""

    @property
    def speedup(self) -> float:
        """Microscope seconds in a wall-clock second: 1 on an instrument, up to infinity in simulation."""

    def now_s(self) -> float: ...

    def sleep(self, duration_s: float) -> None: ...


class WallClock:
    """The clock of a real instrument."""

    speedup = 1.0

    def now_s(self) -> float:
        return time.monotonic()

    def sleep(self, duration_s: float) -> None:
        time.sleep(duration_s)


class JunctionBackend(Protocol):
    """The link, bias, setpoint and feedback, which every kind of measurement needs."""

    @property
    def source(self) -> str:
        """Where the instrument is. It must differ between instruments, since it names their lock files."""

    @property
    def clock(self) -> Clock: ...

    def state(self) -> State:
        """Read afresh. This is called once for every step of a ramp, so it must be quick."""

    def current_pA(self) -> float:
        """Read the tunneling current, of either sign."""

    def ranges(self) -> Ranges: ...

    def inspect(self) -> list[Finding]:
        """Make the essential read-only checks that only this kind of instrument needs."""

    def set_bias(self, bias_mV: float) -> None: ...

    def set_setpoint(self, setpoint_pA: float) -> None: ...

    def set_feedback(self, on: bool) -> None:
        """Ask for the switch; the device polls `state` until it has happened."""

    def pulse(self, bias_mV: float, duration_s: float) -> None:
        """Pulse with Z held, never twice, and return when bias and feedback are as they were."""

    def withdraw(self) -> None:
        """Switch feedback off and lift the tip fully; `state().tip` then says "withdrawn"."""

    def close(self) -> None:
        """Close the link. A later call opens it again."""


class FrameBackend(Protocol):
    """What taking frames needs beyond the junction."""

    def gain(self) -> float:
        """Read the feedback's integral gain in nm/s; NaN if the instrument does not offer it."""

    def set_gain(self, gain: float) -> None: ...

    def scan_settings(self) -> ScanSettings:
        """Read afresh, as the controller coerced them."""

    def set_scan(self, settings: ScanSettings) -> None: ...

    def start_scan(self) -> None:
        """Start one frame, never twice. On return `state().scanning` holds until that frame has ended."""

    def wait_for_scan(self, duration_s: float) -> None:
        """Let this much of the microscope's time pass, or less if the frame ends first."""

    def stop_scan(self) -> None: ...

    def images(self) -> Images:
        """Fetch the frame last started. Raise `FrameLost` if it is known to be an older one."""

    def take_over(self) -> None:
        """Remember the controller's own options, such as continuous scan, and set what a run needs."""

    def hand_back(self) -> None:
        """Restore what `take_over` changed; harmless if it changed nothing."""


class Backend(JunctionBackend, FrameBackend, Protocol):
    """One instrument. Building a back end touches no socket; its first call connects."""
