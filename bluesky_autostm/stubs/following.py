"""Following the drift of the imaged area."""

from dataclasses import replace

from bluesky.utils import FailedStatus, MsgGenerator
from numpy.typing import NDArray

from bluesky_autostm.analysis.follower import Follower
from bluesky_autostm.model import Frame, Setting, setting_of
from ophyd_devices.stm import LimitError

from .area import center_of, centered, is_allowed
from .frames import Measurement, take_trial
from .messages import cause_of, compute
from .run import Run

_WIDENINGS = (4, 3, 2)  # half an hour of mending the tip can leave the area more than a frame away
_LEAST_PIXELS = 64  # of a wide scan, across the area


def follow_drift(run: Run, taken: Measurement) -> MsgGenerator[bool]:
    """Locate the area in a full frame, so that later scans are centered on it. This needs defects in view.

    The first frame defines the area. If the area is missed twice in a row, it is sought in a scan
    up to four times as wide. `run.drift.doubt` says whether it has been lost.

    Parameters
    ----------
    run
        From `prepare_run`.
    taken
        The latest full frame, from `take_trial`.

    Returns
    -------
    bool
        Whether the area is known to be in view.

    Examples
    --------
    >>> yield from follow_drift(run, (yield from take_trial(run, role="track")))  # doctest: +SKIP
    """
    follower, setting = run.drift.follower or run.drift.begin_at(taken.frame), setting_of(taken.trial)
    yield from compute(follower.see, *_sighting(taken.frame))
    if follower.is_worth_searching:
        yield from _search_around(run, follower, setting)
    if follower.just_lost:
        yield from run.log.notice(
            "drift", "The area cannot be recognized: no defects are in view, or it has moved too far."
        )
    return not run.drift.doubt


def _search_around(run: Run, follower: Follower, setting: Setting) -> MsgGenerator[None]:
    """Seek the area in the widest scan that can be taken, and confirm it with a frame."""
    for widening in _WIDENINGS:
        if seen := (yield from _take_wide(run, setting, widening)):
            break
    else:
        return
    z_pm, center_nm, time_s = _sighting(seen)
    if (offset_nm := (yield from compute(follower.offset_in, z_pm, widening))) is None:
        return
    scan, surprise_nm = run.area.scan(setting), center_nm + offset_nm - follower.predict(time_s)
    aside = yield from take_trial(
        run, setting, role="survey", scan=centered(scan, center_of(scan) + surprise_nm)
    )
    if (yield from compute(follower.recognize, *_sighting(aside.frame))):
        yield from run.log.notice("drift", "The area had drifted out of view, and is found again.")


def _take_wide(run: Run, setting: Setting, widening: int) -> MsgGenerator[Frame | None]:
    """Scan around the area; or return None if the limits, the budget or the scanner's range forbid it."""
    scan, limits = run.area.scan(setting), run.stm.limits
    least = _LEAST_PIXELS * widening
    pixels, lines = (min(max(count, least), limits.max_pixels) for count in (scan.pixels, scan.lines))
    sides = {"width_nm": widening * scan.width_nm, "height_nm": widening * scan.height_nm}
    wide = replace(scan, pixels=pixels, lines=lines, **sides)
    if min(pixels, lines) < least / 2 or not (is_allowed(wide, limits) and run.budget.affords(wide, scan)):
        return None
    try:
        return (yield from take_trial(run, setting, role="survey", scan=wide)).frame
    except FailedStatus as failure:
        if not isinstance(cause_of(failure), LimitError):
            raise
        return None


def _sighting(frame: Frame) -> tuple[NDArray, complex, float]:
    """Return a frame's image, its center, and the time of its middle line."""
    return frame.z_pm, complex(*frame.center_nm), frame.time_s - frame.duration_s / 2
