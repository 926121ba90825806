"""The loop of `track`: image, follow the drift, and re-tune when the images say so."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from bluesky.utils import MsgGenerator

from bluesky_autostm.analysis import Quality
from bluesky_autostm.analysis.follower import Follower
from bluesky_autostm.analysis.tip import differs, flaw
from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.catalog.format import Frame, Trial
from ophyd_devices.stm import LimitError, ZDive

from ._history import harmed_tip, is_clean, setting_of
from ._lifecycle import Ending
from ._search import Search
from ._session import Session
from ._stubs import in_thread

_CHECK_EFFORT = 1 / 8


class Tracking:
    """Building one reads what the resumed runs knew of the area, and moves nothing."""

    def __init__(
        self,
        session: Session,
        search: Search,
        resumed: Sequence[StoredRun],
        tolerance: float,
        max_drift_nm: float,
    ) -> None:
        self._session = session
        self._search = search
        self._ratio = 1 / (1 - tolerance)
        self._max_drift_nm = max_drift_nm
        self._setting: Mapping[str, float] = dict(session.start)
        self._level: Trial | None = None  # a good frame with the present tip and setting
        self._tune_first = False
        first = self._resume(resumed)
        session.stm.limits.check(**self._setting)
        scan = session.full_scan
        self._origin_nm = complex(scan.center_x_nm, scan.center_y_nm)
        self._follower = Follower(self._origin_nm, (scan.width_nm, scan.height_nm), scan.angle_deg)
        if first:
            self._follower.remember(first.z_pm)
        session.center_at = self._center_at

    def run(self, frames: float) -> MsgGenerator[Ending]:
        session, taken, doubts = self._session, 0, 0
        trouble = "the setting of the resumed run harmed the tip" if self._tune_first else ""
        while taken < frames and session.affords(session.full_scan):
            if trouble and (ending := (yield from self._retune(trouble))):
                return ending
            if trouble and not session.affords(session.full_scan):
                break
            try:
                trial, frame, quality = yield from session.measure_whole(
                    self._setting, session.scan_for(self._setting), "track"
                )
            except ZDive:
                trouble = "Z dives at this setting"
                continue
            taken += 1
            yield from self._follow(frame, trial)
            doubt = self._doubt(trial, quality, self._ratio)
            doubts = doubts + 1 if doubt else 0
            trouble = doubt if doubts > 1 or (doubt and (yield from self._short_scan_agrees())) else ""
            if not doubt and self._level is None:
                self._level = trial
                self._search.best_score = max(self._search.best_score, trial.score)
        moved_nm = abs(self._follower.predict(session.now_s()) - self._origin_nm)
        reason = f"it took {taken} frames, and followed the area over {moved_nm:.3g} nm"
        return Ending("success", reason, self._level)

    def _resume(self, resumed: Sequence[StoredRun]) -> Frame | None:
        """Take over the resumed runs' frame and setting, and return their first picture of the area."""
        session = self._session
        frames = [(run, t) for run in resumed for t in run.trials if t.role == "track" and is_clean(t)]
        self._tune_first = any(harmed_tip(trial, session.trials) for trial in session.trials)
        if not frames:
            return None
        first, last = (run.frame(trial.stream, trial.index) for run, trial in (frames[0], frames[-1]))
        (width_nm, height_nm), (x_nm, y_nm), (lines, pixels) = last.size_nm, last.center_nm, last.z_pm.shape
        session.full_scan = replace(
            session.full_scan,
            width_nm=width_nm,
            height_nm=height_nm,
            center_x_nm=x_nm,
            center_y_nm=y_nm,
            angle_deg=last.angle_deg,
            pixels=pixels,
            lines=lines,
        )
        session.stm.limits.check_scan(session.full_scan)
        self._level = frames[-1][1]
        self._setting = setting_of(self._level)
        return first

    def _center_at(self, time_s: float) -> complex:
        center_nm = self._follower.predict(time_s)
        if abs(center_nm - self._origin_nm) > self._max_drift_nm:
            raise LimitError(
                f"The area has drifted over {self._max_drift_nm:g} nm (max_drift_nm). "
                "Let the microscope settle, or allow more."
            )
        return center_nm

    def _follow(self, frame: Frame, trial: Trial) -> MsgGenerator[None]:
        middle_s = trial.microscope_time_s - frame.line_time_s * len(frame.z_pm) / 2
        yield from in_thread(self._follower.see, frame.z_pm, complex(*frame.center_nm), middle_s)
        if self._follower.just_lost:
            yield from self._session.notice(
                "drift", "The area cannot be recognized: no defects are in view, or it has moved too far."
            )

    def _doubt(self, trial: Trial, quality: Quality, *ratio: float) -> str:
        """Say what about a frame suggests that the tip or the sample has changed."""
        if self._level and differs(self._level, trial, *ratio):
            return f"the score went from {self._level.score:.2f} to {trial.score:.2f}"
        if not quality.has_lattice:
            return "no lattice shows"
        return flaw(quality) and f"an image shows of the tip that {flaw(quality)}"

    def _short_scan_agrees(self) -> MsgGenerator[bool]:
        """Get a second opinion for less than the price of another bad frame."""
        scan = self._session.scan_for(self._setting, _CHECK_EFFORT)
        if not self._session.affords(scan):
            return False
        trial, _, quality = yield from self._session.measure_whole(self._setting, scan, "reference")
        return bool(self._doubt(trial, quality))

    def _retune(self, trouble: str) -> MsgGenerator[Ending | None]:
        session = self._session
        yield from session.tip_changed(trouble, subject="The tip or the sample")
        yield from session.notice("retune", "Tuning again.")
        ending = yield from self._search.run(self._setting)
        if ending.outcome == "success" and ending.best:
            self._level, self._setting = ending.best, setting_of(ending.best)
        elif session.affords(session.full_scan, session.full_scan):  # or else the time is simply up
            return ending
        return None
