"""Preparing a night, and running plans as its steps, so that a failure costs minutes and not the night."""

import math
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

from bluesky import plan_stubs as bps
from bluesky import preprocessors as bpp
from bluesky.utils import FailedStatus, MsgGenerator, short_uid

from ophyd_devices.stm import STM, Interrupted, InUse, ManualChange, STMError, TipCrash

from .area_history import AreaHistory
from .area_search import prepare_area_search
from .arguments import require_count, require_positive
from .budget import Budget
from .conditioning import Conditioning
from .frames import PreviewEnds
from .messages import cause_of, is_preview, read_value
from .night import TIME_IS_UP, Night
from .pulses import allow_conditioning
from .run import Ending, prepare_run, read_clock, refusal_sent_to
from .spectra_history import SpectraHistory
from .spectra_run import prepare_spectra
from .step_record import StepListener

_NEEDS_A_PERSON = (TipCrash, ManualChange, Interrupted, InUse)
_MOST_FAULTS_IN_A_ROW = 3
_WAITS_S = (0, 2, 4, 8, 16, 32, 64)  # for a lost link to come back
_MOST_SPEEDUP = 10.0  # a simulator's link takes wall-clock time to come back


def prepare_night(
    stm: STM,
    sweep: Any,
    *,
    duration_s: float | None = None,
    goal: int | None = None,
    overview_nm: float = 150,
    conditioning: Conditioning | None = None,
    area_history: AreaHistory | None = None,
    spectra_history: SpectraHistory | None = None,
    budget: Budget | None = None,
    md: Mapping[str, Any] | None = None,
    **of_run: Any,
) -> MsgGenerator[Night]:
    """Check that the microscope can take overviews, spectra and pulses as a night will ask. Nothing moves.

    Parameters
    ----------
    stm, sweep, duration_s, goal, overview_nm, area_history, spectra_history, budget
        As for `explore`.
    conditioning
        The bounds that the steps will be given. With None, a bad tip ends the night.
    md
        Metadata for every step, such as the sample's name.
    **of_run
        For `prepare_run`: `objective`, `tip_history` and `notify`.

    Returns
    -------
    Night
        To pass to `take_step`. Its `run` is for `stm_run_wrapper`.

    Examples
    --------
    >>> night = yield from prepare_night(stm, sweep, duration_s=12 * 3600, goal=20)  # doctest: +SKIP
    """
    require_positive(duration_s=duration_s)
    require_count(goal=goal)
    if (yield from is_preview()):  # which must leave no trace
        area_history, spectra_history = deepcopy((area_history, spectra_history))
    run = yield from prepare_run(stm, budget=Budget(duration_s, within=budget), **of_run)
    spectra = prepare_spectra(run, sweep, history=spectra_history)
    with refusal_sent_to(run.notifier):
        if math.isinf(run.budget.left_s):
            raise ValueError("A night needs a time by which to end, even with a goal. Pass duration_s.")
        search = yield from prepare_area_search(run, overview_nm, history=area_history)
        night = Night(search, spectra, goal, conditioning is not None, md or {})
        if night.is_over:
            raise ValueError(
                f"{run.budget.left_s:.4g} s is too little for one area, which takes "
                f"{night.least_area_s:.0f} s or more. Allow a longer duration_s, in seconds, or shorten "
                "the frame or the sweep."
            )
        yield from allow_conditioning(run, conditioning)
    return night


def take_step(night: Night, plan: MsgGenerator[Any]) -> MsgGenerator[bool]:
    """Run a plan as a run of its own within the night's, and record what it found.

    After a fault of the instrument, the microscope is made safe and the night goes on. It ends after a
    crash, a change by hand, a safe state that cannot be confirmed, or three faults in a row of one plan.
    Once the night has stopped, this does nothing.

    Parameters
    ----------
    night
        From `prepare_night`, with its run open.
    plan
        Any plan that makes one run, given `**night.shared`.

    Returns
    -------
    bool
        Whether it succeeded.

    Examples
    --------
    >>> yield from take_step(night, track(stm, frames=3, **night.shared))  # doctest: +SKIP
    """
    if night.has_stopped:
        plan.close()
        return False
    run, name, listener = night.run, getattr(plan, "__name__", "plan"), StepListener()
    began_s, failure = night.time_s, None
    run.tip.frame = None  # to the tip's history, all the areas of a night are one sample
    links = {"night": run.log.uid, **night.md, "parent_uid": run.log.uid, "step": len(night.steps) + 1}
    linked = bpp.set_run_key_wrapper(bpp.inject_md_wrapper(plan, links), short_uid("step"))
    yield from bps.unstage(run.stm)  # each step stages it for itself, and leaves it safe
    try:
        yield from bpp.subs_wrapper(linked, [listener])
        if (yield from is_preview()):
            raise PreviewEnds
        bias_mV, setpoint_pA = yield from read_value(run.stm.junction)
        if run.stm.limits.allows(bias_mV, setpoint_pA):
            night.setting = {"bias_mV": bias_mV, "setpoint_pA": setpoint_pA}
    except PreviewEnds:
        raise
    except Exception as error:
        failure = cause_of(error)
    record = listener.record
    if isinstance(failure, ValueError) and not record.start and night.is_too_late_for(name):
        night.stop("success", TIME_IS_UP)  # the plan has refused what little time was left
        return False
    can_go_on = failure is None or (yield from _recover(night, name, failure))
    ending = Ending("fault", str(failure)) if failure else Ending("success", "")  # for a plan with no result
    if result := record.result:
        ending = Ending(result.outcome, result.reason, doubt=result.doubt)
    step = night.make_step(name, record, ending, began_s, night.time_s)
    yield from night.add_step(step, record)
    if record.surveys:
        yield from night.add_kinds()
    if failure and not can_go_on:
        raise failure
    if failure is None:
        night.faults[name] = 0
    night.react_to(step, record)
    return step.outcome == "success"


def _recover(night: Night, name: str, failure: Exception) -> MsgGenerator[bool]:
    """Say whether the night can go on after a failure, and if so, have the microscope ready for it."""
    if isinstance(failure, _NEEDS_A_PERSON) or not isinstance(failure, STMError | ValueError):
        return False
    night.faults[name] += 1
    if night.faults[name] >= _MOST_FAULTS_IN_A_ROW:
        return False
    stm = night.run.stm
    for wait_s in _WAITS_S:
        yield from bps.sleep(wait_s / min(stm.clock.speedup, _MOST_SPEEDUP))
        with suppress(FailedStatus, STMError):
            yield from bps.mv(stm.make_safe, (night.setting["bias_mV"], night.setting["setpoint_pA"]))
            if stm.safe_state and stm.safe_state.confirmed:
                yield from read_clock(night.run)
                return not stm.safe_state.withdrawn
    return False
