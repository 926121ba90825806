"""The `track` plan."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from bluesky.utils import MsgGenerator

from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.model import Result
from bluesky_autostm.optimization import Tuner
from ophyd_devices.stm import STM

from ._arguments import (
    given,
    nearby_ranges,
    notifier_for,
    require_count,
    require_positive,
    require_stm,
    stored_ranges,
)
from ._conditioning import Conditioning
from ._lifecycle import start_document, supervised
from ._resuming import carried_over, runs_to_resume
from ._search import Search
from ._session import Session
from ._stubs import in_thread
from ._tip_care import TipCare
from ._tracking import Tracking

_NEARBY = 2.0  # without ranges, re-tuning stays within this factor of the present setting


def track(
    stm: STM,
    bias_mV: Sequence[float] | None = None,
    setpoint_pA: Sequence[float] | None = None,
    *,
    duration_s: float | None = None,
    frames: int | None = None,
    tolerance: float = 0.2,
    max_drift_nm: float = 500.0,
    conditioning: Any = False,
    seed: int = 0,
    sample: str | None = None,
    material: str | None = None,
    tip: str | None = None,
    catalog: Any = None,
    resume: Any = None,
    notify: Any = None,
    verbose: bool = True,
    md: dict | None = None,
) -> MsgGenerator[Result]:
    """Image one area again and again, following its drift and re-tuning when the images change.

    It begins at the present setting, so run `tune` first. Drift is measured on defects, so keep some in view.

    Parameters
    ----------
    stm
        The microscope. Its present scan settings are the area.
    bias_mV, setpoint_pA
        The ranges for re-tuning. By default, within a factor of 2 of the present setting.
    duration_s, frames
        When to stop: the microscope time, the number of frames, or whichever comes first.
    tolerance
        The share by which the score may change before the plan re-tunes.
    max_drift_nm
        How far the frame may be moved from where it began. Beyond that the run stops.
    conditioning
        True, or a `Conditioning`, allows bias pulses if the tip turns bad.
    seed
        Seeds re-tuning.
    sample, material, tip
        Names by which to find the run later.
    catalog
        The catalog, or its folder or URL, that `resume` reads.
    resume
        A run of `track`, or its uid, whose area, setting, ranges and names to carry on with.
    notify
        A function of a message's text, or Apprise URLs, to tell how the run ended.
    verbose
        Print a line a frame, and a summary.
    md
        Further metadata.
    """
    require_stm(stm)
    require_positive(**given(duration_s=duration_s), tolerance=tolerance, max_drift_nm=max_drift_nm)
    require_count(**given(frames=frames))
    if tolerance >= 1:
        raise ValueError(f"tolerance is a share of the score, such as 0.2; {tolerance:g} is too large.")
    notifier, bounds = notifier_for(notify), Conditioning.from_argument(conditioning)
    resumed = yield from in_thread(runs_to_resume, resume, catalog, "track")
    session = yield from in_thread(lambda: Session(stm, budget_s=None, resumed=resumed))
    stated: dict[str, Any] = {"bias_mV": bias_mV, "setpoint_pA": setpoint_pA}
    stated |= {"sample": sample, "material": material, "tip": tip}
    chosen = carried_over(stated, resumed, nearby_ranges(session.start, _NEARBY, _NEARBY))
    if duration_s is None and frames is None:
        duration_s, frames = _what_is_left(resumed[-1]) if resumed else (None, None)
    if duration_s is None and frames is None:
        raise ValueError("track needs to know when to stop. Pass duration_s or frames.")
    session.budget_s = math.inf if duration_s is None else duration_s

    def make_tuner(hints: Sequence[Mapping[str, Any]], begin: Mapping[str, float] | None) -> Tuner:
        ranges = chosen["bias_mV"], chosen["setpoint_pA"]
        return Tuner(*ranges, start=begin, seed=seed, allowed=stm.limits.allows, history=hints)

    map_axes = make_tuner([], None).map_axes
    search = Search(session, make_tuner, TipCare(session, bounds) if bounds else None)
    tracking = yield from in_thread(Tracking, session, search, resumed, tolerance, max_drift_nm)
    if not session.affords(session.full_scan):
        raise ValueError(
            f"{duration_s:g} s is too little for one frame of {session.full_scan.duration_s:.0f} s. "
            "Pass a longer duration_s, in seconds."
        )
    plan_args = stored_ranges(chosen) | {
        "duration_s": duration_s,
        "frames": frames,
        "tolerance": tolerance,
        "max_drift_nm": max_drift_nm,
        "conditioning": asdict(bounds) if bounds else False,
    }
    expected_s = min(session.budget_s, (frames or math.inf) * session.full_scan.duration_s)
    more = {"seed": seed, "policy": "auto", "map_axes": map_axes, "expected_time_s": expected_s}
    document = start_document(session, "track", plan_args, chosen, md, resumed, **more)
    body = partial(tracking.run, frames or math.inf)
    return (yield from supervised(session, body, document, notifier=notifier, verbose=verbose))


def _what_is_left(run: StoredRun) -> tuple[float | None, int | None]:
    """Return the time and the frames that a run had still to go."""
    duration_s, frames = (run.start["plan_args"][name] for name in ("duration_s", "frames"))
    if duration_s is not None and run.trials:
        duration_s -= run.trials[-1].microscope_time_s
    if frames is not None:
        frames -= sum(trial.role == "track" and trial.index >= 0 for trial in run.trials)
    if frames is not None and frames <= 0:
        raise ValueError("That run took all of its frames. Pass duration_s or frames to take more.")
    return duration_s, frames
