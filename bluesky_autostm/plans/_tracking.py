"""The loop of `track`: image, follow the drift, and re-tune when the images say so."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from bluesky.utils import MsgGenerator
from numpy.typing import NDArray

from bluesky_autostm.analysis import Quality
from bluesky_autostm.analysis.follower import Follower
from bluesky_autostm.analysis.tip import CHANGED_RATIO, differs, flaw
from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.model import Frame, Trial, is_clean, setting_of
from ophyd_devices.stm import LimitError, ZDive

from ._history import harmed_tip
from ._lifecycle import Ending
from ._search import Search
from ._session import CHECK_EFFORT, OutOfTime, Session
from ._stubs import in_thread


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
        self._trouble = ""  # why the next thing to do is to tune again
        self._doubted = False  # the last frame looked wrong, and a short scan did not
        self._taken = 0
        first = self._resume(resumed)
        session.stm.limits.check(**self._setting)
        scan = session.full_scan
        self._origin_nm = complex(scan.center_x_nm, scan.center_y_nm)
        self._follower = Follower(self._origin_nm, (scan.width_nm, scan.height_nm), scan.angle_deg)
        if first:
            self._follower.remember(first.z_pm)
        session.center_at = self._center_at

    def run(self, frames: float) -> MsgGenerator[Ending]:
        session = self._session
        with suppress(OutOfTime):
            while self._taken < frames and session.affords(session.full_scan):
                if not self._trouble:
                    yield from self._take_frame()
                elif ending := (yield from self._retune()):
                    return ending
        moved_nm = abs(self._follower.predict(session.now_s()) - self._origin_nm)
        reason = f"it took {self._taken} frames, and followed the area over {moved_nm:.3g} nm"
        if self._trouble:
            return Ending("needs_conditioning", f"{reason}; but at the end {self._trouble}")
        return Ending("success", reason, self._level)

    def _take_frame(self) -> MsgGenerator[None]:
        session, setting = self._session, self._setting
        try:
            trial, frame, quality = yield from session.measure_whole(
                setting, session.scan_for(setting), "track"
            )
        except ZDive:
            self._trouble = "Z dives at this setting"
            return
        self._taken += 1
        yield from self._follow(frame, trial)
        doubt = self._doubt(trial, quality, self._ratio)
        if doubt and (self._doubted or (yield from self._short_scan_agrees())):
            self._trouble = doubt
        self._doubted = bool(doubt) and not self._trouble
        if not doubt and self._level is None:
            self._level = trial
            self._search.best_score = max(self._search.best_score, trial.score)

    def _resume(self, resumed: Sequence[StoredRun]) -> Frame | None:
        """Take over the resumed runs' frame and setting, and return their first picture of the area."""
        session = self._session
        frames = [(run, t) for run in resumed for t in run.trials if t.role == "track" and is_clean(t)]
        if any(harmed_tip(trial, session.trials) for trial in session.trials):
            self._trouble = "the resumed run met a hazard"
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
        session = self._session
        yield from in_thread(self._follower.see, *_sighting(frame, trial))
        for offset_nm in self._follower.places_to_search():
            scan = session.scan_for(self._setting)
            x_nm, y_nm = scan.center_x_nm + offset_nm.real, scan.center_y_nm + offset_nm.imag
            if not session.affords(scan):
                break
            aside = replace(scan, center_x_nm=x_nm, center_y_nm=y_nm)
            trial, frame, _ = yield from session.measure_whole(self._setting, aside, "survey")
            if (yield from in_thread(self._follower.recognize, *_sighting(frame, trial))):
                yield from session.notice("drift", "The area had drifted out of view, and is found again.")
                break
        if self._follower.just_lost:
            yield from self._session.notice(
                "drift", "The area cannot be recognized: no defects are in view, or it has moved too far."
            )

    def _doubt(self, trial: Trial, quality: Quality, ratio: float = CHANGED_RATIO) -> str:
        """Say what about a frame suggests that the tip or the sample has changed."""
        if self._level and differs(self._level, trial, ratio):
            return f"the score went from {self._level.score:.2f} to {trial.score:.2f}"
        if not quality.has_lattice and self._session.resolves_atoms:
            return "no lattice shows"
        return flaw(quality) and f"an image shows of the tip that {flaw(quality)}"

    def _short_scan_agrees(self) -> MsgGenerator[bool]:
        """Get a second opinion for less than the price of another bad frame."""
        scan = self._session.scan_for(self._setting, CHECK_EFFORT)
        if not self._session.affords(scan):
            return False
        trial, _, quality = yield from self._session.measure_whole(self._setting, scan, "reference")
        return bool(self._doubt(trial, quality))

    def _retune(self) -> MsgGenerator[Ending | None]:
        """Tune again, and return how the run ends if that fails."""
        yield from self._session.tip_changed(self._trouble, subject="The tip or the sample")
        yield from self._session.notice("retune", "Tuning again.")
        ending = yield from self._search.run(self._setting)
        if ending.best is None:
            if self._session.affords(self._session.full_scan, self._session.full_scan):
                return ending
            raise OutOfTime
        self._level, self._setting, self._trouble = ending.best, setting_of(ending.best), ""
        if ending.frame:  # the area may have been out of sight for long
            yield from self._follow(ending.frame, ending.best)
        return None


def _sighting(frame: Frame, trial: Trial) -> tuple[NDArray, complex, float]:
    """Return a frame's image, its center, and the time of its middle line."""
    return (
        frame.z_pm,
        complex(*frame.center_nm),
        trial.microscope_time_s - frame.line_time_s * len(frame.z_pm) / 2,
    )
