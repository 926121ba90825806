"""The `track` plan."""

import math
from collections.abc import Sequence
from typing import Any

from bluesky.utils import MsgGenerator

from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.model import Result, Setting, is_clean, setting_of
from bluesky_autostm.objectives import make_objective
from bluesky_autostm.stubs import (
    Budget,
    Conditioning,
    Drift,
    Ending,
    Run,
    SearchOptions,
    TipHistory,
    allow_conditioning,
    prepare_run,
)
from bluesky_autostm.stubs.arguments import require_count, require_positive
from bluesky_autostm.stubs.messages import compute
from bluesky_autostm.stubs.run import refusal_sent_to
from bluesky_autostm.stubs.tracking import scan_like
from ophyd_devices.stm import STM

from ._metadata import search_metadata
from ._resuming import carried_over, history_of, runs_to_resume
from ._track_loop import keep_imaging
from ._wrapper import stm_run_wrapper

_NEARBY = 2.0  # without ranges, re-tuning stays within this factor of the present setting


def track(
    stm: STM,
    bias_mV: Sequence[float] | None = None,
    setpoint_pA: Sequence[float] | None = None,
    *,
    duration_s: float | None = None,
    frames: int | None = None,
    objective: Any = None,
    spacing_nm: float | None = None,
    tolerance: float = 0.2,
    max_drift_nm: float = 500.0,
    conditioning: Any = False,
    seed: int = 0,
    sample: str | None = None,
    material: str | None = None,
    tip: str | None = None,
    catalog: Any = None,
    resume: Any = None,
    detectors: Sequence[Any] = (),
    budget: Budget | None = None,
    tip_history: TipHistory | None = None,
    drift: Drift | None = None,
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
    objective, spacing_nm
        What scores the frames, and a lattice constant that you vouch for, as in `tune`.
    tolerance
        The share by which the score may change before the plan re-tunes.
    max_drift_nm
        How far the frame may be moved from where it began. Beyond that the run stops. A `drift` that
        you pass has its own bound.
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
    detectors
        Further devices to trigger and read with every frame.
    budget, tip_history, drift
        What the plans before this one have left and learned.
    notify
        A function of a message's text, or Apprise URLs, to tell how the run ended.
    verbose
        Print a line a frame, and a summary.
    md
        Further metadata.

    Returns
    -------
    Result
        With the last frame's score. Its outcome is "inconclusive" if the area was lost, or never recognized.

    Examples
    --------
    >>> RE(track(stm, duration_s=3600, conditioning=True))  # doctest: +SKIP
    """
    require_positive(duration_s=duration_s, tolerance=tolerance)
    require_count(frames=frames)
    if tolerance >= 1:
        raise ValueError(f"tolerance is a share of the score, such as 0.2; {tolerance:g} is too large.")
    bounds = Conditioning.from_argument(conditioning)
    resumed = yield from compute(runs_to_resume, resume, catalog, "track")
    if duration_s is None and frames is None and resumed:
        duration_s, frames = _what_is_left(resumed[-1])
    stated: dict[str, Any] = {"bias_mV": bias_mV, "setpoint_pA": setpoint_pA, "objective": objective}
    stated |= {"spacing_nm": spacing_nm, "sample": sample, "material": material, "tip": tip}
    chosen = carried_over(stated, resumed, {"objective": "score"})
    run = yield from prepare_run(
        stm,
        make_objective(chosen["objective"], material=chosen["material"], spacing_nm=chosen["spacing_nm"]),
        budget=Budget(duration_s, within=budget),
        tip_history=history_of(resumed, tip_history),
        drift=drift or Drift(max_drift_nm),
        detectors=detectors,
        notify=notify,
    )
    setting = yield from compute(_take_over, run, resumed)
    with refusal_sent_to(run.notifier):
        stm.limits.check(setting["bias_mV"], setting["setpoint_pA"])
        _require_an_end(run, frames)
    ranges = [_nearby(setting[name]) if chosen[name] is None else chosen[name] for name in setting]
    options = SearchOptions(ranges[0], ranges[1], seed=seed)
    plan_args = {
        "duration_s": duration_s,
        "frames": frames,
        "tolerance": tolerance,
        "max_drift_nm": run.drift.max_nm,
    }
    described = options.make_optimizer(run).describe()  # which checks the ranges against the limits
    metadata = search_metadata("track", run, options, described, bounds, chosen, md, **plan_args)
    expected_s = min(run.budget.left_s, (frames or math.inf) * run.area.full.duration_s)
    metadata |= {"expected_time_s": expected_s, "resumed_from": resumed[-1].uid if resumed else ""}
    yield from allow_conditioning(run, bounds)

    def body() -> MsgGenerator[Ending]:
        if run.area.full != run.area.found:
            words = "Going back to the resumed run's area. To track the present frame, start a new run."
            yield from run.log.notice("info", words)
        return (yield from keep_imaging(run, setting, frames or math.inf, tolerance, options, bounds))

    return (yield from stm_run_wrapper(run, body(), md=metadata, verbose=verbose))


def _nearby(value: float) -> list[float]:
    return sorted((value / _NEARBY, value * _NEARBY))


def _require_an_end(run: Run, frames: int | None) -> None:
    if frames is None and math.isinf(run.budget.left_s):
        raise ValueError("track needs to know when to stop. Pass duration_s or frames.")
    if not run.budget.affords(run.area.full):
        raise ValueError(
            f"{run.budget.left_s:g} s is too little for one frame of {run.area.full.duration_s:.0f} s. "
            "Allow a longer duration_s or budget, in seconds."
        )


def _take_over(run: Run, resumed: Sequence[StoredRun]) -> Setting:
    """Take over the resumed runs' area, and return the setting to image it at."""
    taken = [(old, t) for old in resumed for t in old.trials if t.role == "track" and is_clean(t)]
    if not taken:
        return run.start
    first, last = (old.frame(trial.stream, trial.index) for old, trial in (taken[0], taken[-1]))
    run.area.full = scan_like(last, run.area.full)
    run.stm.limits.check_scan(run.area.full)
    run.drift.begin_at(last).remember(first.z_pm)
    return setting_of(taken[-1][1])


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
