"""The `bias_series` plan."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from bluesky.utils import MsgGenerator

from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.model import Result, Setting, Trial
from bluesky_autostm.stubs import Budget, Drift, Ending, Run, TipHistory, prepare_run
from bluesky_autostm.stubs.arguments import require_positive
from bluesky_autostm.stubs.budget import CannotFinish
from bluesky_autostm.stubs.logbook import Findings
from bluesky_autostm.stubs.messages import compute
from bluesky_autostm.stubs.run import refusal_sent_to
from bluesky_autostm.stubs.same_area import SameArea
from bluesky_autostm.views.words import counted
from ophyd_devices.stm import STM, LimitError, ZDive
from ophyd_devices.stm.limits import number

from ._metadata import imaging_objective, plan_metadata
from ._resuming import carried_over, runs_to_resume
from ._wrapper import stm_run_wrapper

_MOST_BIASES = 10_000


def bias_series(
    stm: STM,
    bias_mV: Sequence[float] | None = None,
    setpoint_pA: Any = None,
    *,
    budget_s: float | None = None,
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
    """Image one area at each of a list of biases, following its drift, and go back to the present setting.

    Defects look different at each bias, so drift is measured between the frames, by short scans at the bias
    of the first frame that shows any. A bias at which Z dives is left out. The whole list is checked before
    anything moves.

    Parameters
    ----------
    stm
        The microscope. Its present scan settings are the area.
    bias_mV
        The biases, of either sign, in the order in which to take them.
    setpoint_pA
        One setpoint, or one for each bias. By default, the present one.
    budget_s
        The most microscope time to spend.
    sample, material, tip
        Names by which to find the run later.
    catalog
        The catalog, or its folder or URL, that `resume` reads.
    resume
        A run of `bias_series`, or its uid, whose remaining biases to take, in its area.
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
        "inconclusive" unless every bias has its frame. `StoredRun.images()` has the frames.

    Examples
    --------
    >>> RE(bias_series(stm, [500, 300, 100, -100, -300, -500]))  # doctest: +SKIP
    """
    require_positive(budget_s=budget_s)
    resumed = yield from compute(runs_to_resume, resume, catalog, "bias_series")
    if resumed and not (bias_mV is None and setpoint_pA is None):
        raise ValueError(
            "A resumed series keeps its biases and setpoints. Leave them out, or start a new run."
        )
    stated = {
        "bias_mV": bias_mV,
        "setpoint_pA": setpoint_pA,
        "sample": sample,
        "material": material,
        "tip": tip,
    }
    chosen = carried_over(stated, resumed, {})
    run = yield from prepare_run(
        stm,
        imaging_objective(tip_history, chosen["material"]),
        budget=Budget(budget_s, within=budget),
        tip_history=tip_history,
        drift=drift,
        detectors=detectors,
        notify=notify,
    )
    area = SameArea(run, follows=drift is not None)
    with refusal_sent_to(run.notifier):
        settings = _checked_settings(run, chosen["bias_mV"], chosen["setpoint_pA"])
        left = yield from compute(_take_over, area, resumed, settings)
        _require_time(run)
    plan_args = {name: [setting[name] for setting in settings] for name in ("bias_mV", "setpoint_pA")}
    metadata = plan_metadata("bias_series", plan_args | {"budget_s": budget_s}, chosen, md)
    metadata["resumed_from"] = resumed[-1].uid if resumed else ""
    metadata["expected_time_s"] = min(len(left) * run.budget.cost_s(run.area.full), run.budget.left_s)
    images: list[Trial] = []
    run.log.finders.append(lambda: _findings(images, area))

    def body() -> MsgGenerator[Ending]:
        doubts, reason = [], "it went through the list"
        try:
            for setting in left:
                try:
                    images.append((yield from area.take(setting)).trial)
                except ZDive:
                    doubts.append(f"Z dived at {setting['bias_mV']:g} mV, which may lie in a gap")
        except CannotFinish as error:
            doubts.append(f"{len(left) - len(images) - len(doubts)} of the biases were not reached")
            reason = str(error)
        doubts += [
            f"the frame at {trial.bias_mV:g} mV was marked {trial.hazard.replace('_', ' ')}"
            for trial in images
            if trial.hazard
        ]
        outcome = "success" if len(images) == len(left) else "inconclusive"
        return Ending(outcome, reason, doubt="; ".join(filter(None, [*doubts, area.doubt])))  # type: ignore[arg-type]

    return (yield from stm_run_wrapper(run, body(), md=metadata, verbose=verbose))


def _checked_settings(run: Run, bias_mV: Any, setpoint_pA: Any) -> list[Setting]:
    """Pair each bias with its setpoint, and refuse the list with all that the limits forbid in it."""
    if np.ndim(bias_mV) != 1 or not 0 < len(bias_mV) <= _MOST_BIASES:
        raise ValueError(
            f"bias_mV is {bias_mV!r:.80}. Give a list of 1 to {_MOST_BIASES} biases, such as [300, -300]."
        )
    if not np.ndim(setpoint_pA):
        setpoint_pA = [run.start["setpoint_pA"] if setpoint_pA is None else setpoint_pA] * len(bias_mV)
    if len(setpoint_pA) != len(bias_mV):
        raise ValueError(
            f"There are {len(setpoint_pA)} setpoints for {len(bias_mV)} biases. Give one, or one for each."
        )
    pairs = [
        (number(bias, "Each of bias_mV"), number(each, "setpoint_pA"))
        for bias, each in zip(bias_mV, setpoint_pA, strict=True)
    ]
    if refused := [each for each in pairs if not run.stm.limits.allows(*each)]:
        try:
            run.stm.limits.check(*refused[0])
        except LimitError as error:
            biases = ", ".join(f"{bias:g}" for bias, _ in refused[:20])
            raise LimitError(f"The limits forbid {biases} mV of the series. {error}") from None
    return [{"bias_mV": bias, "setpoint_pA": setpoint} for bias, setpoint in pairs]


def _require_time(run: Run) -> None:
    if not run.budget.affords(run.area.full):
        raise ValueError(
            f"The budget (budget_s) has {run.budget.left_s:.4g} s, too little for one frame of "
            f"{run.area.full.duration_s:.0f} s. Allow more seconds, or shorten the frame."
        )


def _take_over(area: SameArea, resumed: Sequence[StoredRun], settings: list[Setting]) -> list[Setting]:
    """Take over the resumed runs' area, and return the settings that have no frame yet."""
    taken = [
        (old, trial) for old in resumed for trial in old.trials if trial.role == "track" and trial.index >= 0
    ]
    left = list(settings)
    for _, trial in taken:
        left.remove({"bias_mV": trial.bias_mV, "setpoint_pA": trial.setpoint_pA})
    if not left:
        raise ValueError("That run has a frame at every bias. Start a new run to take more.")
    if taken:
        last = taken[-1][0].frame(taken[-1][1].stream, taken[-1][1].index)
        area.carry_on(
            (
                replace(old.frame(t.stream, t.index), bias_mV=t.bias_mV, setpoint_pA=t.setpoint_pA)
                for old, t in taken
            ),
            last,
        )
    return left


def _findings(images: Sequence[Trial], area: SameArea) -> Findings:
    biases = ", ".join(f"{trial.bias_mV:g}" for trial in images[:20]) + ", ..." * (len(images) > 20)
    lines = [f"Images: {counted(len(images), 'frame')}" + (f", at {biases} mV" if images else "")]
    if math.isfinite(area.error_nm):
        lines.append(
            f"Drift: followed over {area.moved_nm:.3g} nm; the centers agree to about {area.error_nm:.2g} nm"
        )
    return Findings(
        lines, {"frames": len(images), "drift_nm": area.moved_nm, "position_error_nm": area.error_nm}
    )
