"""Following the drift of the imaged area."""

from bluesky.utils import MsgGenerator
from numpy.typing import NDArray

from bluesky_autostm.model import Frame, setting_of

from .area import center_of, centered
from .frames import Measurement, take_trial
from .messages import compute
from .run import Run


def follow_drift(run: Run, taken: Measurement) -> MsgGenerator[bool]:
    """Locate the area in a full frame, so that later scans are centered on it. This needs defects in view.

    The first frame defines the area. If the area is missed twice in a row, eight frames around it are
    searched. `run.drift.doubt` says whether it has been lost.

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
    for offset_nm in follower.places_to_search():
        scan = run.area.scan(setting)
        if not run.budget.affords(scan):
            break
        aside = yield from take_trial(
            run, setting, role="survey", scan=centered(scan, center_of(scan) + offset_nm)
        )
        if (yield from compute(follower.recognize, *_sighting(aside.frame))):
            yield from run.log.notice("drift", "The area had drifted out of view, and is found again.")
            break
    if follower.just_lost:
        yield from run.log.notice(
            "drift", "The area cannot be recognized: no defects are in view, or it has moved too far."
        )
    return not run.drift.doubt


def _sighting(frame: Frame) -> tuple[NDArray, complex, float]:
    """Return a frame's image, its center, and the time of its middle line."""
    return frame.z_pm, complex(*frame.center_nm), frame.time_s - frame.duration_s / 2
