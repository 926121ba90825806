"""Setting up a scan, waiting for it, and judging the frame that comes back."""

import math
from contextlib import suppress
from dataclasses import asdict, dataclass

import numpy as np

from ._jobs import Job
from ._watch import Watch, require_idle
from .backend import Images, ScanSettings, State
from .errors import FrameLost, LimitError, STMError, TipCrash, WriteRefused

IMAGE_NAMES = ("z_pm", "retrace_pm", "current_pA", "current_retrace_pA")

_PATIENCE = 1.5  # times the nominal duration, plus the next two
_TURNAROUND_S = 0.1  # a line
_APPROACH_S = 10.0  # beyond the tip's trip to the frame
_POLL_S = 0.02


@dataclass(frozen=True)
class Frame:
    """Images, with what the instrument read when they ended."""

    images: Images
    state: State
    scan: ScanSettings
    gain: float
    time_s: float


def require_tunneling(state: State, action: str) -> None:
    """Refuse to scan or pulse unless the tip is tunneling and the scanner is free."""
    if state.tip != "ok":
        raise TipCrash(f"Cannot {action}: the tip is withdrawn. Approach again from the controller.")
    if not state.feedback:
        raise LimitError(f"Cannot {action} with feedback off: the tip could hit the sample. Switch it on.")
    require_idle(state, action)


class Scanner:
    """Takes frames, one at a time."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._backend = watch.backend
        self._taken_over = False
        self._last_z_pm: np.ndarray | None = None
        self._trip_nm = 0.0  # how far the frame has been moved since the last scan

    def configure(self, old: ScanSettings, wanted: ScanSettings) -> None:
        """Write the settings, and accept what the controller made of them if it is near."""
        if wanted == old:
            return
        self._watch.expect(asdict(wanted), also=True)
        self._trip_nm += math.hypot(
            wanted.center_x_nm - old.center_x_nm, wanted.center_y_nm - old.center_y_nm
        )
        self._trip_nm += math.hypot(old.width_nm, old.height_nm)
        try:
            self._backend.set_scan(wanted)
        except WriteRefused:
            self._watch.expect(asdict(self._backend.scan_settings()))  # some may have been taken
            raise
        actual = asdict(self._backend.scan_settings())
        self._watch.expect(actual)
        for name, value in asdict(wanted).items():
            if not _near(name, actual[name], value):
                raise WriteRefused(
                    f"{name} reads {actual[name]:g} after it was set to {value:g}. "
                    "Check the controller's own limits."
                )

    def acquire(self, job: Job) -> Frame:
        watch = self._watch
        watch.stop_scan()  # one that a lost link left running
        state, scan = watch.look(), watch.look_at_scan()
        require_tunneling(state, "scan")
        watch.limits.check(state.bias_mV, state.setpoint_pA)
        watch.limits.check_scan(scan, watch.ranges.xy_nm)
        try:
            if not self._taken_over:
                self._taken_over = True
                self._backend.take_over()
            state, time_s = self._scan(job, scan)
            images = self._backend.images()
        except STMError:
            with suppress(STMError):  # the scan stays on record, for `secure` to retry and report
                watch.stop_scan()
            raise
        finally:
            if not watch.staged:
                with suppress(STMError):
                    self.hand_back()
        watch.look_at_scan()
        self._judge(images, scan)
        return Frame(images, state, scan, watch.gain, time_s)

    def hand_back(self) -> None:
        if self._taken_over:
            self._backend.hand_back()
            self._taken_over = False

    def _scan(self, job: Job, scan: ScanSettings) -> tuple[State, float]:
        watch, clock = self._watch, self._backend.clock
        trip_nm = self._trip_nm + math.hypot(scan.width_nm, scan.height_nm)
        allowed_s = _PATIENCE * (scan.duration_s + trip_nm / scan.speed_nm_per_s)
        allowed_s += _TURNAROUND_S * scan.lines + _APPROACH_S
        job.check()
        began_s = clock.now_s()
        watch.scanning = True
        self._backend.start_scan()
        while True:
            state, elapsed_s = watch.look(), clock.now_s() - began_s
            if not state.scanning:
                watch.scanning, self._trip_nm = False, 0.0
                return state, began_s + elapsed_s
            if elapsed_s > allowed_s:
                raise FrameLost(
                    f"The scan froze: a frame of {scan.duration_s:.3g} s had not ended after "
                    f"{elapsed_s:.3g} s. Check whether it was paused at the controller."
                )
            by_time = int(scan.lines * min(elapsed_s / scan.duration_s, 1))
            job.report(0, by_time if state.lines_done is None else state.lines_done, scan.lines, "lines")
            job.check()
            # Past the nominal end, polls grow with the delay: prompt at first, and few if it is frozen.
            left_s = scan.duration_s - elapsed_s
            self._backend.wait_for_scan(watch.slice_s(max(left_s, -left_s / 2, _POLL_S)))

    def _judge(self, images: Images, scan: ScanSettings) -> None:
        for name in IMAGE_NAMES:
            image = getattr(images, name)
            if image.shape != (scan.lines, scan.pixels):
                raise FrameLost(f"{name} came as {image.shape}, not {(scan.lines, scan.pixels)}. Scan again.")
            if missing := np.count_nonzero(~np.isfinite(image).all(axis=1)):
                raise FrameLost(f"{missing} of {scan.lines} lines of {name} are missing or NaN. Scan again.")
        last_z_pm, self._last_z_pm = self._last_z_pm, images.z_pm
        if last_z_pm is not None and np.array_equal(images.z_pm, last_z_pm):
            raise FrameLost("The instrument returned the previous frame once more. Scan again.")


def _near(name: str, actual: float, wanted: float) -> bool:
    """Controllers round pixels to 16, speed to their clock, and positions to their converters."""
    if name in ("pixels", "lines"):
        return abs(actual - wanted) < 16
    if name == "angle_deg":
        return abs(math.remainder(actual - wanted, 360)) < 0.1
    return math.isclose(actual, wanted, rel_tol=0.1 if name == "speed_nm_per_s" else 1e-3, abs_tol=0.01)
