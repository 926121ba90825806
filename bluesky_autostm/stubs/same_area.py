"""Frames of one area at settings at which it looks different."""

import math
from collections.abc import Iterable
from dataclasses import replace

from bluesky.utils import MsgGenerator

from bluesky_autostm.model import Frame, Setting

from .budget import OutOfTime
from .following import follow_drift
from .frames import Measurement, take_trial
from .messages import compute
from .run import Run, read_clock
from .surveying import navigator_of
from .tracking import Tracker, scan_like

_WANTED_SHARE = 0.01  # of the frame's side, as the rms error of its center
_LONG_AGO_S = 3600.0  # a stored frame's clock may not be this run's; after this long, its drift says little


class SameArea:
    """Centers each frame on what the first frame with landmarks had at its center.

    With `follows`, the run's `Drift` is kept up to date too.
    """

    def __init__(self, run: Run, *, follows: bool = False) -> None:
        self.moved_nm = 0.0
        self._run, self._follows = run, follows
        self._tracker: Tracker | None = None
        self._is_stale = False  # the tracker's frame is a stored one
        self._unfollowed = self._followed = 0
        self._squared_errors_nm2 = 0.0

    @property
    def error_nm(self) -> float:
        """The probable distance of a frame's center from that of the first; NaN if none was aimed."""
        return math.sqrt(self._squared_errors_nm2 / self._followed) if self._followed else math.nan

    @property
    def doubt(self) -> str:
        words = f"drift was not followed over the first {self._unfollowed} frames; keep some defects in view"
        return words if self._unfollowed > 1 else ""

    def carry_on(self, frames: Iterable[Frame], last: Frame) -> None:
        """Take over the area of a resumed run, from its frames in order and the last of them."""
        run = self._run
        run.area.full = scan_like(last, run.area.full)
        run.stm.limits.check_scan(run.area.full)
        for frame in frames:
            # The landmarks are first sought where the last frame was.
            self._follow(replace(frame, center_nm=last.center_nm, time_s=run.budget.now_s - _LONG_AGO_S))
            if self._tracker:
                self._is_stale = True
                return

    def take(self, setting: Setting) -> MsgGenerator[Measurement]:
        """Take a full frame of the area at `setting`."""
        run, tracker, aim = self._run, self._tracker, None
        yield from read_clock(run)
        scan = run.area.scan(setting)
        if not run.budget.affords(scan):
            raise OutOfTime("the budget has no room for another frame")
        if tracker:
            if self._is_stale:
                self._is_stale = False
                yield from tracker.find_again(run.budget.cost_s(scan))
            wanted_nm = _WANTED_SHARE * min(scan.width_nm, scan.height_nm)
            aim = yield from tracker.steer(tracker.navigator.rescan(), wanted_nm, run.budget.cost_s(scan))
        taken = yield from take_trial(
            run, setting, role="track", scan=tracker.frame_at(aim) if tracker and aim else None
        )
        if tracker and aim:
            tracker.navigator.note_scan(tracker.timed(taken.frame))
            self.moved_nm = abs(aim.xy_nm - complex(*tracker.navigator.frame.center_nm))
            self._followed += 1
            self._squared_errors_nm2 += aim.error_nm**2
            return taken
        if self._follows:
            yield from follow_drift(run, taken)
        as_asked = replace(taken.frame, bias_mV=setting["bias_mV"], setpoint_pA=setting["setpoint_pA"])
        yield from compute(self._follow, as_asked)
        return taken

    def _follow(self, frame: Frame) -> None:
        navigator, _ = navigator_of(frame)
        self._unfollowed += 1
        if navigator.landmarks.items:
            self._tracker = Tracker(self._run, navigator)
