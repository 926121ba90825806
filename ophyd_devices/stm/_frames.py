"""Taking frames: setting up a scan, waiting for it, and validating the images that come back."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ._jobs import Job
from ._readback import same
from ._request import SCAN_FIELDS
from ._supervisor import Supervisor, require_idle
from .backend import FrameBackend, Images, ScanSettings, State
from .errors import FrameLost, LimitError, STMError, TipCrash, WriteRefused

_PIXEL_CLOCK_S = 50e-6  # a Nanonis rounds the time for each pixel to this
_PATIENCE = 1.5  # times the nominal duration, plus the next two
_TURNAROUND_S = 0.1  # a line
_APPROACH_S = 10.0  # beyond the tip's trip to the frame
_POLL_S = 0.02


@dataclass(frozen=True)
class AcquiredFrame:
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


def scan_of(settings: Mapping[str, Any]) -> ScanSettings:
    return ScanSettings(**{name: settings[name] for name in SCAN_FIELDS})


class PlainScan:
    """What a frame needs besides the scan itself, which at constant current is nothing."""

    def check(self, state: State, scan: ScanSettings) -> None:
        """Raise, before anything moves, unless the frame is allowed."""

    def begin(self, job: Job, scan: ScanSettings) -> None:
        """Get ready, just before the scan."""

    def watch(self) -> None:
        """Raise if the running scan has to stop."""

    def end(self) -> None:
        """Undo `begin`, however far that came."""


class Frames:
    """The measurement that takes frames, one at a time."""

    name = "scan"
    fields: tuple[str, ...] = (*SCAN_FIELDS, "gain")
    free_in_pause: tuple[str, ...] = ("gain",)
    hands_back_in_pause = False

    def __init__(self, supervisor: Supervisor, backend: FrameBackend) -> None:
        self._supervisor, self._backend = supervisor, backend
        self._taken_over = False
        self._last_image: np.ndarray | None = None
        self._trip_nm = 0.0  # how far the frame has been moved since the last scan

    def settings(self) -> dict[str, Any]:
        return asdict(self._backend.scan_settings()) | {"gain": self._backend.gain()}

    def check(self, state: State, present: Mapping[str, Any], changes: Mapping[str, Any]) -> None:
        if changes.keys() & SCAN_FIELDS:
            require_idle(state, "change the scan")
            self._supervisor.limits.check_scan(scan_of({**present, **changes}), self._supervisor.ranges.xy_nm)

    def configure(self, present: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
        """Write the settings, and accept what the controller made of them if it is near."""
        wanted = {**present, **changes}
        old, new = scan_of(present), scan_of(wanted)
        if new != old:
            self._trip_nm += math.hypot(new.center_x_nm - old.center_x_nm, new.center_y_nm - old.center_y_nm)
            self._trip_nm += math.hypot(old.width_nm, old.height_nm)
            self._backend.set_scan(new)
        if "gain" in changes:
            self._backend.set_gain(changes["gain"])
        written = (*(SCAN_FIELDS if new != old else ()), *changes)
        actual: dict[str, Any] = {}

        def wrong() -> list[str]:
            actual.update(self.settings())
            return [name for name in written if not _is_near(name, actual, wanted)]

        def has_shown() -> bool:
            actual.update(self.settings())
            return all(
                same(actual[name], value) or actual[name] != present[name] for name, value in changes.items()
            )

        if self._supervisor.delay_s:  # an old value that is near the new one must not pass for it
            self._supervisor.until(has_shown, 2 * self._supervisor.delay_s)
        if not self._supervisor.until(lambda: not wrong()) and (names := wrong()):
            raise WriteRefused(
                f"{names[0]} reads {actual[names[0]]:g} after it was set to {wanted[names[0]]:g}. "
                "Check the controller's own limits."
            )
        return actual

    def acquire(self, job: Job, channels: list[str], mode: PlainScan) -> AcquiredFrame:
        """Take one frame, which has to hold these channels."""
        supervisor = self._supervisor
        self.stop()  # a scan that a lost link left running
        state, scan = supervisor.check(), scan_of(self._unchanged_settings())
        require_tunneling(state, "scan")
        supervisor.limits.check(state.bias_mV, state.setpoint_pA)
        supervisor.limits.check_scan(scan, supervisor.ranges.xy_nm)
        mode.check(state, scan)
        try:
            if not self._taken_over:
                self._taken_over = True
                self._backend.take_over()
            mode.begin(job, scan)
            state, time_s = self._scan(job, scan, mode)
            images = self._backend.images()
        except STMError:
            with suppress(STMError):  # the scan stays on record, for `secure` to retry and report
                self.stop()
            with suppress(STMError):
                mode.end()
            raise
        else:
            mode.end()
        finally:
            if not supervisor.staged:
                with suppress(STMError):
                    self.hand_back()
        gain = self._unchanged_settings()["gain"]
        self._validate(images, scan, channels, held=not state.feedback)
        return AcquiredFrame(images, state, scan, gain, time_s + images.skipped_s)

    def stop(self) -> None:
        """Stop the scan, if it is this device's."""
        supervisor = self._supervisor
        if supervisor.scanning:
            self._backend.stop_scan()
            if not supervisor.until(lambda: not supervisor.backend.state().scanning):
                raise WriteRefused("The scan does not stop. Stop it at the controller.")
            supervisor.scanning = False

    def hand_back(self) -> None:
        if self._taken_over:
            self._backend.hand_back()
            self._taken_over = False

    def _unchanged_settings(self) -> dict[str, Any]:
        self._supervisor.compare(settings := self.settings())
        self._supervisor.raise_if_changed_by_hand()
        return settings

    def _scan(self, job: Job, scan: ScanSettings, mode: PlainScan) -> tuple[State, float]:
        supervisor, clock = self._supervisor, self._supervisor.backend.clock
        trip_nm = self._trip_nm + math.hypot(scan.width_nm, scan.height_nm)
        allowed_s = _PATIENCE * (scan.duration_s + trip_nm / scan.speed_nm_per_s)
        allowed_s += _TURNAROUND_S * scan.lines + _APPROACH_S
        job.raise_if_cancelled()
        began_s = clock.now_s()
        supervisor.scanning = True
        self._backend.start_scan()
        while True:
            state, elapsed_s = supervisor.check(), clock.now_s() - began_s
            if not state.scanning:
                supervisor.scanning, self._trip_nm = False, 0.0
                return supervisor.as_read(state), began_s + elapsed_s
            mode.watch()
            if elapsed_s > allowed_s:
                raise FrameLost(
                    f"The scan froze: a frame of {scan.duration_s:.3g} s had not ended after "
                    f"{elapsed_s:.3g} s. Check whether it was paused at the controller."
                )
            by_time = int(scan.lines * min(elapsed_s / scan.duration_s, 1))
            job.report(0, by_time if state.lines_done is None else state.lines_done, scan.lines, "lines")
            job.raise_if_cancelled()
            # Past the nominal end, polls grow with the delay: prompt at first, and few if it is frozen.
            left_s = scan.duration_s - elapsed_s
            self._backend.wait_for_scan(supervisor.slice_s(max(left_s, -left_s / 2, _POLL_S)))

    def _validate(self, images: Images, scan: ScanSettings, channels: list[str], *, held: bool) -> None:
        for name in channels:
            if (image := images.channels.get(name)) is None:
                raise FrameLost(f"The frame has no {name}, only {', '.join(images.channels)}. Record it.")
            if image.shape != (scan.lines, scan.pixels):
                raise FrameLost(f"{name} came as {image.shape}, not {(scan.lines, scan.pixels)}. Scan again.")
            if missing := np.count_nonzero(~np.isfinite(image).all(axis=1)):
                raise FrameLost(f"{missing} of {scan.lines} lines of {name} are missing or NaN. Scan again.")
        last, self._last_image = self._last_image, images.current_pA if held else images.z_pm
        if last is not None and np.array_equal(self._last_image, last):
            raise FrameLost("The instrument returned the previous frame once more. Scan again.")


def _is_near(name: str, settings: Mapping[str, Any], wanted_settings: Mapping[str, Any]) -> bool:
    """Controllers round pixels to 16, speed to their clock, and positions to their converters."""
    actual, wanted = settings[name], wanted_settings[name]
    if name in ("pixels", "lines"):
        return abs(actual - wanted) < 16
    if name == "angle_deg":
        return abs(math.remainder(actual - wanted, 360)) < 0.1
    if name == "speed_nm_per_s" and actual > 0:
        pixel_time_error_s = settings["width_nm"] / settings["pixels"] * abs(1 / actual - 1 / wanted)
        return pixel_time_error_s <= 1.01 * _PIXEL_CLOCK_S or math.isclose(actual, wanted, rel_tol=0.1)
    return math.isclose(actual, wanted, rel_tol=0.01 if name == "gain" else 1e-3, abs_tol=0.01)
