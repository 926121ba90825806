"""Keeping the places of one frame in hand, by short scans of its landmarks."""

import math
from dataclasses import replace

import numpy as np
from bluesky import plan_stubs as bps
from bluesky.utils import FailedStatus, MsgGenerator

from bluesky_autostm.analysis.landing import Aim, Goal, Look, Navigator
from bluesky_autostm.model import SIGHTINGS, Frame, Sighting, tracking_stream
from ophyd_devices.stm import FrameLost, ScanSettings, WriteRefused

from .area import centered
from .budget import CannotFinish, OutOfTime
from .frames import take_frame, take_trial
from .messages import cause_of, compute, read_value
from .run import Run, read_clock

_PIXELS = {12: 32, 24: 48, 48: 96}  # of a look, by its lines: few shapes, since each is a stream
_LINE_SPACING_BLURS = 1.3
_LEAST_SIDE_BLURS = 12.0
_MOST_LOOKS = 6  # for one goal
_MISSES_UNTIL_LOST = 3
_MOST_LOST_IN_A_ROW = 3


class AreaLost(CannotFinish):
    """Neither short scans nor a whole frame show the landmarks any more."""


class Tracker:
    """Takes the looks that a `Navigator` asks for, at the setting of its frame, and records them."""

    def __init__(self, run: Run, navigator: Navigator, survey: int = -1) -> None:
        self.navigator = navigator
        self.spent_s = 0.0
        self._run, self._survey = run, survey
        frame = navigator.frame
        self._setting = {**run.start, "bias_mV": frame.bias_mV, "setpoint_pA": frame.setpoint_pA}
        self._full = scan_like(frame, run.area.scan(self._setting))
        self._lost_scans = 0
        self._ahead_s = 0.0  # of the navigator's time, over the microscope's clock

    @property
    def now_s(self) -> float:
        """The navigator's time at the last reading of the clock."""
        return self._run.budget.now_s + self._ahead_s

    def end_of(self, time_s: float, duration_s: float) -> float:
        """Return the navigator's time at the end of the last scan or sweep, which the clock put at `time_s`.

        A test IOC may finish sooner than the settings say, and let its sample drift for the full time.
        """
        self._ahead_s = max(self._ahead_s, self.navigator.scanner.time_s + duration_s - time_s)
        return time_s + self._ahead_s

    def timed(self, frame: Frame) -> Frame:
        return replace(frame, time_s=self.end_of(frame.time_s, frame.duration_s))

    def steer(self, goal: Goal, wanted_nm: float, then_s: float = 0.0) -> MsgGenerator[Aim]:
        """Look at landmarks until the error at `goal` is under `wanted_nm`, or no look would lessen it.

        `then_s` is what the budget must have left afterwards.
        """
        run, navigator = self._run, self.navigator
        for looks in range(_MOST_LOOKS + 1):
            began_s = yield from read_clock(run)
            aim = navigator.aim(goal, self.now_s)
            if aim.error_nm <= wanted_nm or looks == _MOST_LOOKS or not navigator.landmarks.items:
                break
            look = navigator.choose_look(goal, self.now_s, wanted_nm, self._cost_s)
            if navigator.misses >= _MISSES_UNTIL_LOST or not navigator.has_landmark:
                yield from self.find_again(then_s)
            elif look is None:
                break
            elif look.side_nm > max(_PIXELS) * self._line_spacing_nm:
                yield from self.find_again(then_s)
            else:
                yield from self._look(look, then_s)
            self.spent_s += (yield from read_clock(run)) - began_s
        return aim

    def find_again(self, then_s: float = 0.0) -> MsgGenerator[None]:
        """Take the whole frame again where the area should be, and locate the landmarks in it."""
        run, navigator = self._run, self.navigator
        scan = self.frame_at(navigator.aim(navigator.rescan(), self.now_s))
        self._require_time(run.budget.cost_s(scan) + then_s)
        yield from run.log.notice("drift", "Short scans cannot find the area, so the whole frame is taken.")
        taken = yield from take_trial(run, self._setting, role="survey", scan=scan)
        if not (yield from compute(navigator.recognize, self.timed(taken.frame))):
            raise AreaLost(
                "the area can no longer be recognized: it has moved too far, or the tip has changed"
            )
        self._update_drift()

    def frame_at(self, aim: Aim) -> ScanSettings:
        return centered(self._full, aim.xy_nm)

    def _look(self, look: Look, then_s: float) -> MsgGenerator[None]:
        run, navigator, began_s = self._run, self.navigator, self._run.budget.now_s
        scan = centered(self._scan(look.side_nm), look.center_nm)
        stream = tracking_stream(scan.pixels, scan.lines)
        junction = self._setting["bias_mV"], self._setting["setpoint_pA"]
        self._require_time(run.budget.cost_s(scan) + then_s)
        try:
            yield from bps.checkpoint()
            if not np.allclose((yield from read_value(run.stm.junction)), junction, rtol=0.01):
                yield from bps.mv(run.stm.junction, junction)
            yield from bps.mv(run.stm.scan, scan)
            frame = yield from take_frame(run.stm, stream=stream)
        except FailedStatus as failure:
            self._lost_scans += 1
            is_passing = isinstance(cause_of(failure), FrameLost | WriteRefused)
            if not is_passing or self._lost_scans >= _MOST_LOST_IN_A_ROW:
                raise
            navigator.note_move(look.center_nm, self.now_s)
            yield from run.log.notice("info", f"A tracking scan was lost: {cause_of(failure)}")
            return
        self._lost_scans = 0
        surprise_nm = yield from compute(navigator.see, look, self.timed(frame))
        drift_nm = self._update_drift()
        sighting = Sighting(
            survey=self._survey,
            stream=stream,
            index=run.log.events[stream] - 1,
            is_found=not math.isnan(surprise_nm),
            x_nm=drift_nm.real,
            y_nm=drift_nm.imag,
            error_nm=navigator.error_of_landmark_nm(look.landmark),
            surprise_nm=surprise_nm,
            duration_s=frame.time_s - began_s,
            microscope_time_s=run.budget.spent_s + frame.time_s - began_s,
        )
        yield from run.log.add_row(SIGHTINGS, sighting)

    def _update_drift(self) -> complex:
        """Tell the run's `Drift`, if it is following the area, and return the drift since the frame began."""
        navigator, now_s = self.navigator, self.navigator.scanner.time_s
        drift_nm = navigator.drift_nm(now_s)
        if follower := self._run.drift.follower:
            middle_s = navigator.frame.time_s - navigator.frame.duration_s / 2
            center_nm = complex(*navigator.frame.center_nm) + drift_nm - navigator.drift_nm(middle_s)
            follower.put(center_nm, navigator.drift_nm(now_s + 1) - drift_nm, now_s - self._ahead_s)
        return drift_nm

    @property
    def _line_spacing_nm(self) -> float:
        return _LINE_SPACING_BLURS * self.navigator.landmarks.blur_nm

    def _scan(self, side_nm: float) -> ScanSettings:
        limits = self._run.stm.limits
        side_nm = min(max(side_nm, _LEAST_SIDE_BLURS * self.navigator.landmarks.blur_nm), limits.max_size_nm)
        lines = next((count for count in _PIXELS if side_nm <= count * self._line_spacing_nm), max(_PIXELS))
        pixels, lines = min(_PIXELS[lines], limits.max_pixels), min(lines, limits.max_pixels)
        return replace(self._full, width_nm=side_nm, height_nm=side_nm, pixels=pixels, lines=lines)

    def _cost_s(self, side_nm: float) -> float:
        return self._scan(side_nm).duration_s + self._run.stm.limits.settle_s

    def _require_time(self, time_s: float) -> None:
        if time_s > self._run.budget.left_s:
            raise OutOfTime("the budget has no room for the next scan that follows the drift")


def scan_like(frame: Frame, scan: ScanSettings) -> ScanSettings:
    """Return `scan` with the place, size and pixels of `frame`."""
    (width_nm, height_nm), (lines, pixels) = frame.size_nm, frame.z_pm.shape
    sized = replace(scan, width_nm=width_nm, height_nm=height_nm, pixels=pixels, lines=lines)
    return centered(replace(sized, angle_deg=frame.angle_deg), complex(*frame.center_nm))
