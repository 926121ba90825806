"""Taking frames, and scoring them as trials."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from bluesky import plan_stubs as bps
from bluesky.utils import FailedStatus, MsgGenerator

from bluesky_autostm.model import CHANNELS, PRIMARY, Frame, Role, Setting, Trial, scan_stream
from bluesky_autostm.optimization import Decision
from ophyd_devices.stm import STM, FrameLost, ScanSettings, TipCrash, WriteRefused, ZDive

from .budget import OutOfTime
from .messages import cause_of, compute, is_preview, trigger_and_save
from .run import Run, read_clock

CHECK_EFFORT = 1 / 8  # of a scan that checks the tip
_MOST_LOST_IN_A_ROW = 3


class PreviewEnds(Exception):
    """A preview has reached the first image, on which all that follows depends."""


@dataclass(frozen=True)
class Measurement:
    """A trial, with its image."""

    trial: Trial
    frame: Frame


def take_frame(stm: STM, *, detectors: Sequence[Any] = (), stream: str = PRIMARY) -> MsgGenerator[Frame]:
    """Scan one frame at the present settings, and record it in the open run.

    Parameters
    ----------
    stm
        The microscope, staged.
    detectors
        Further devices to trigger and read into the same event.
    stream
        Where to record it. A stream holds frames of one shape only.

    Returns
    -------
    Frame
        In a preview, such as `summarize_plan`, a blank one.

    Examples
    --------
    >>> frame = yield from take_frame(stm)  # doctest: +SKIP
    >>> frame.z_pm.shape  # doctest: +SKIP
    (256, 256)
    """
    data = yield from trigger_and_save(stream, [stm, *detectors])
    own = {key: value for key, value in data.items() if key.startswith(f"{stm.name}_")}
    return Frame.from_data(own) or _blank_frame(stm)


def take_trial(
    run: Run,
    setting: Setting | None = None,
    *,
    effort: float = 1.0,
    role: Role = "trial",
    scan: ScanSettings | None = None,
) -> MsgGenerator[Measurement]:
    """Ramp to a setting, take a frame, score it and record the trial. A lost frame is taken again.

    Parameters
    ----------
    run
        From `prepare_run`.
    setting
        `bias_mV`, `setpoint_pA` and any further axes. By default, those that the run began at.
    effort
        The share of a full frame's time to spend.
    role
        What the trial is for: "trial", "reference", "confirm", "track" or "survey".
    scan
        Where and how to scan, in place of the run's own area and `effort`.

    Returns
    -------
    Measurement
        Its `trial` has the objective's value and the diagnosis, and its `frame` the images.

    Examples
    --------
    >>> yield from take_trial(run, {"bias_mV": 50, "setpoint_pA": 800}, effort=1 / 4)  # doctest: +SKIP
    """
    setting = {**run.start, **(setting or {})}
    while True:
        wanted = scan or run.area.scan(setting, effort)
        trial, frame = yield from attempt_trial(run, setting, wanted, role)
        if frame:
            return Measurement(trial, frame)
        if trial.hazard == "z_dive":
            raise ZDive(trial.diagnosis)
        if not run.budget.affords(wanted):
            raise OutOfTime("a frame was lost, and the budget has no room to repeat it")


def attempt_trial(
    run: Run, setting: Setting, scan: ScanSettings, role: Role, decision: Decision | None = None
) -> MsgGenerator[tuple[Trial, Frame | None]]:
    """Like `take_trial`, but try only once. A dive or a lost frame is a trial without an image."""
    began_s = yield from read_clock(run)
    trial = Trial(
        number=len(run.log.trials) + 1,
        role=role,
        bias_mV=float(setting["bias_mV"]),
        setpoint_pA=float(setting["setpoint_pA"]),
        axes={name: float(setting[name]) for name in run.axes.bounds},
        effort=run.area.effort_of(scan),
        acquisition=decision.acquisition if decision else "",
        acquisition_parameter=float(decision.parameter) if decision else math.nan,
        tip_epoch=run.tip.epoch,
        microscope_time_s=began_s,
    )
    is_full = role != "survey" and math.isclose(trial.effort, 1)
    stream = PRIMARY if is_full else scan_stream(scan.pixels, scan.lines)
    try:
        yield from bps.checkpoint()
        yield from bps.mv(run.stm.junction, (trial.bias_mV, trial.setpoint_pA))
        yield from bps.mv(run.stm.scan, scan)
        yield from run.axes.move(setting)
        frame = yield from take_frame(run.stm, detectors=run.detectors, stream=stream)
    except FailedStatus as failure:
        return (yield from _record_failure(run, trial, failure)), None
    if (yield from is_preview()):
        raise PreviewEnds
    if is_full:
        run.tip.frame = scan
    run.budget.learn_cost(scan, frame.duration_s, (yield from read_clock(run)) - began_s - frame.duration_s)
    trial = replace(trial, stream=stream, index=run.log.events[stream] - 1)
    trial, outdates_earlier = yield from compute(_scored, run, trial, frame)
    if math.isnan(trial.score):
        return (yield from _record_loss(run, trial)), None
    if outdates_earlier:
        run.tip.start_epoch()
        trial = replace(trial, tip_epoch=run.tip.epoch)
        yield from run.log.notice("info", "A finer or clearer pattern shows, and is scored from now on.")
    return (yield from _record(run, trial)), frame


def _scored(run: Run, trial: Trial, frame: Frame) -> tuple[Trial, bool]:
    try:
        evaluation, fields = run.objective.evaluate(frame, remember=trial.role != "survey")
    except Exception as error:  # costs a trial, and not the run
        return replace(trial, diagnosis=f"The frame is stored, but could not be scored: {error!r}"), False
    return replace(trial, **fields), evaluation.outdates_earlier


def _record_failure(run: Run, trial: Trial, failure: FailedStatus) -> MsgGenerator[Trial]:
    cause = cause_of(failure)
    trial = replace(trial, diagnosis=str(cause))
    if isinstance(cause, TipCrash):
        yield from _record(run, replace(trial, hazard="crash"))
    if not isinstance(cause, ZDive | FrameLost | WriteRefused):
        raise failure
    yield from read_clock(run)
    if isinstance(cause, ZDive):
        return (yield from _record(run, replace(trial, hazard="z_dive")))
    return (yield from _record_loss(run, trial))


def _record_loss(run: Run, trial: Trial) -> MsgGenerator[Trial]:
    trial = yield from _record(run, trial)
    recent = run.log.trials[-_MOST_LOST_IN_A_ROW:]
    if sum(math.isnan(each.score) and not each.hazard for each in recent) == _MOST_LOST_IN_A_ROW:
        raise FrameLost(f"{_MOST_LOST_IN_A_ROW} trials in a row were lost. The last: {trial.diagnosis}")
    return trial


def _record(run: Run, trial: Trial) -> MsgGenerator[Trial]:
    trial = replace(trial, microscope_time_s=run.budget.spent_s)
    run.tip.trials.append(trial)
    yield from run.log.add_trial(trial)
    return trial


def _blank_frame(stm: STM) -> Frame:
    scan, (bias_mV, setpoint_pA) = stm.scan.settings(), stm.setting()
    return Frame(
        channels={name: np.zeros((scan.lines, scan.pixels), np.float32) for name in CHANNELS},
        size_nm=(scan.width_nm, scan.height_nm),
        center_nm=(scan.center_x_nm, scan.center_y_nm),
        angle_deg=scan.angle_deg,
        bias_mV=bias_mV,
        setpoint_pA=setpoint_pA,
        feedback=True,
        line_time_s=scan.duration_s / scan.lines,
        time_s=0.0,
    )
