"""One run at the microscope: every frame that any plan takes is taken, stored and scored here."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from bluesky import plan_stubs as bps
from bluesky.utils import FailedStatus, Msg, MsgGenerator

from bluesky_autostm import model as stored
from bluesky_autostm.analysis import Quality
from bluesky_autostm.analysis.frames import clearest_lattice, trial_fields
from bluesky_autostm.callbacks import QualityCallback
from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.model import Frame, Hazard, Notice, NoticeKind, Role, Trial
from bluesky_autostm.optimization import Decision, short_scan
from ophyd_devices.stm import STM, FrameLost, ScanSettings, TipCrash, WriteRefused, ZDive

from ._axes import Axes
from ._resuming import unrestored_scan
from ._stubs import Record, in_thread, save_event

Objective = str | Callable[[Frame, Quality], float | tuple[float, float]]

CHECK_EFFORT = 1 / 8  # of a scan that checks the tip
_COARSEST_PIXEL_NM = 0.085  # with which the finest lattices still show
_MOST_LOST_IN_A_ROW = 3
_NO_DECISION = Decision("")
_ASSUMED_OVERHEAD_S = 3.0  # ramp, settling and the trip to the frame, until a trial has shown more


class OutOfTime(Exception):
    """The budget has no room for a frame that is needed."""


@dataclass(frozen=True)
class Measurement:
    """A trial, with its image and assessment unless the frame was lost."""

    trial: Trial
    frame: Frame | None = None
    quality: Quality | None = None


class Session:
    """Building one reads the instrument, and moves nothing.

    `trials` starts with those of the `resumed` runs.
    """

    def __init__(
        self,
        stm: STM,
        *,
        budget_s: float | None,
        axes: Axes | None = None,
        objective: Objective = "score",
        resumed: Sequence[StoredRun] = (),
    ) -> None:
        if not (callable(objective) or objective in ("score", "bragg_pm")):
            raise ValueError(
                f'Unknown objective {objective!r}. Give "score", "bragg_pm" or the function itself.'
            )
        stm.preflight()
        earlier = [trial for run in resumed for trial in run.trials]
        self.stm = stm
        self.has_own_objective = callable(objective)
        self.axes = axes or Axes(stm)
        self.full_scan: ScanSettings = unrestored_scan(resumed) or stm.scan.settings()
        stm.limits.check_scan(self.full_scan)
        self.start = dict(zip(("bias_mV", "setpoint_pA"), stm.setting(), strict=True))
        self.trials = list(earlier)
        self.tip_epoch = earlier[-1].tip_epoch if earlier else 0
        self.tally: Counter[NoticeKind] = Counter()
        self.scorer = QualityCallback(lattice=clearest_lattice(earlier), keep=1)
        self.elapsed_s = 0.0  # as last read, so that it is known after the link is lost
        self.center_at: Callable[[float], complex] | None = None  # of a drifting area, as x + iy in nm
        self._first = len(earlier)
        self._objective = objective
        self.budget_s = math.inf if budget_s is None else budget_s
        self._began_s = stm.clock.now_s()
        self._overhead_s = _ASSUMED_OVERHEAD_S
        self._slowness = 1.1  # of a scan, over its nominal duration: turnarounds
        self._peaks_per_nm: Any = None
        self._lost_in_a_row = 0
        self._trial_record = Record(stored.TRIALS, hinted=("score",))
        self._notice_record = Record(stored.NOTICES)

    @property
    def own_trials(self) -> list[Trial]:
        return self.trials[self._first :]

    def now_s(self) -> float:
        """Read the microscope time since the run began."""
        self.elapsed_s = self.stm.clock.now_s() - self._began_s
        return self.elapsed_s

    @property
    def resolves_atoms(self) -> bool:
        """Whether the frame's pixels are fine enough for a missing lattice to say something of the tip."""
        scan = self.full_scan
        return max(scan.width_nm / scan.pixels, scan.height_nm / scan.lines) <= _COARSEST_PIXEL_NM

    def cost_s(self, *scans: ScanSettings) -> float:
        return sum(self._slowness * scan.duration_s + self._overhead_s for scan in scans)

    def affords(self, *scans: ScanSettings) -> bool:
        """Say whether the budget has room for these scans, and for the last ramp."""
        return self.now_s() + self.cost_s(*scans) + self._overhead_s <= self.budget_s

    def scan_for(self, setting: Mapping[str, float], effort: float = 1.0) -> ScanSettings:
        """Return the scan that spends `effort`, a share of a full frame's time, at `setting`."""
        full = self.axes.applied_to(self.full_scan, setting)
        width_nm, height_nm, pixels, lines = short_scan(
            full.width_nm, full.height_nm, full.pixels, full.lines, effort, self._peaks_per_nm
        )
        scan = replace(full, width_nm=width_nm, height_nm=height_nm, pixels=pixels, lines=lines)
        if self.center_at is None:
            return scan
        center_nm = self.center_at(self.now_s() + self._slowness * scan.duration_s / 2)
        return replace(scan, center_x_nm=center_nm.real, center_y_nm=center_nm.imag)

    def notice(self, kind: NoticeKind, message: str) -> MsgGenerator[None]:
        self.tally[kind] += 1
        row = Notice(kind=kind, message=message, microscope_time_s=self.elapsed_s)
        yield from self._notice_record.emit(row.to_data())

    def tip_changed(self, evidence: str, subject: str = "The tip") -> MsgGenerator[None]:
        self.tip_epoch += 1
        yield from self.notice(
            "tip_change", f"{subject} has changed: {evidence}. Older scores no longer count."
        )

    def measure(
        self, setting: Mapping[str, float], scan: ScanSettings, role: Role, decision: Decision = _NO_DECISION
    ) -> MsgGenerator[Measurement]:
        """Take one frame, store it, score it and record the trial. A lost frame is a trial too."""
        began_s, full = self.now_s(), self.full_scan
        trial = Trial(
            number=len(self.trials) - self._first + 1,
            role=role,
            bias_mV=float(setting["bias_mV"]),
            setpoint_pA=float(setting["setpoint_pA"]),
            axes={name: float(setting[name]) for name in self.axes.bounds},
            effort=scan.width_nm * scan.lines / (full.width_nm * full.lines),
            acquisition=decision.acquisition,
            acquisition_parameter=float(decision.parameter),
            tip_epoch=self.tip_epoch,
            microscope_time_s=began_s,
        )
        try:
            yield from self._acquire(setting, scan)
        except FailedStatus as failure:
            return (yield from self._failed(trial, failure))
        is_full = role != "survey" and math.isclose(trial.effort, 1)
        stream = stored.PRIMARY if is_full else stored.scan_stream(scan.pixels, scan.lines)
        yield from save_event(stream, self.stm)
        frame = self.scorer.frame
        assert frame is not None
        self._learn_timing(scan, frame, self.now_s() - began_s)
        try:
            measurement = yield from in_thread(self._judge, trial, frame)
        except _Unscored as error:
            return (yield from self._lost(replace(trial, diagnosis=str(error))))
        self._lost_in_a_row = 0
        return replace(measurement, trial=(yield from self._record(measurement.trial)))

    def measure_whole(
        self, setting: Mapping[str, float], scan: ScanSettings, role: Role
    ) -> MsgGenerator[tuple[Trial, Frame, Quality]]:
        """Like `measure`, at a setting that should be safe, but try again after a lost frame."""
        while True:
            measurement = yield from self.measure(setting, scan, role)
            if measurement.frame and measurement.quality:
                return measurement.trial, measurement.frame, measurement.quality
            if measurement.trial.hazard == "z_dive":
                raise ZDive(measurement.trial.diagnosis)
            if not self.affords(scan):
                raise OutOfTime

    def _acquire(self, setting: Mapping[str, float], scan: ScanSettings) -> MsgGenerator[None]:
        # An earlier plan that was halted can leave rewinding off; a pause would then cost the frame.
        yield Msg("rewindable", None, True)
        yield from bps.checkpoint()
        yield from bps.mv(self.stm.junction, (setting["bias_mV"], setting["setpoint_pA"]))
        yield from bps.mv(self.stm.scan, scan)
        yield from self.axes.move(setting)
        yield from bps.trigger(self.stm, wait=True)

    def _learn_timing(self, scan: ScanSettings, frame: Frame, spent_s: float) -> None:
        scanning_s = frame.line_time_s * scan.lines
        self._slowness = max(self._slowness, scanning_s / scan.duration_s)
        self._overhead_s = max(self._overhead_s, min(spent_s - scanning_s, 10 * _ASSUMED_OVERHEAD_S))

    def _judge(self, trial: Trial, frame: Frame) -> Measurement:
        try:
            scored = self.scorer.latest.result()
            quality = scored.quality
            objective, objective_sd = self._evaluate(frame, quality)
        except Exception as error:
            raise _Unscored(f"The frame is stored, but could not be scored: {error!r}") from error
        if quality.has_lattice:
            self._peaks_per_nm = quality.peaks_per_nm
        kinds = {finding.kind for finding in quality.findings}
        hazards: tuple[Hazard, ...] = ("unstable", "tip_change")
        trial = replace(
            trial,
            stream=scored.stream,
            index=scored.index,
            objective=objective,
            objective_sd=objective_sd,
            has_signal=quality.has_lattice,
            hazard=next((hazard for hazard in hazards if hazard in kinds), ""),
            **trial_fields(quality),
        )
        return Measurement(trial, frame, quality)

    def _evaluate(self, frame: Frame, quality: Quality) -> tuple[float, float]:
        if self._objective == "score":
            return quality.score, quality.score_sd
        if isinstance(self._objective, str):
            return quality.bragg_pm, math.nan
        value, sd, *_ = (*np.ravel(self._objective(frame, quality)), math.nan)
        return float(value), float(sd)

    def _failed(self, trial: Trial, failure: FailedStatus) -> MsgGenerator[Measurement]:
        cause = failure.__cause__
        trial = replace(trial, diagnosis=str(cause))
        if isinstance(cause, ZDive):
            return Measurement((yield from self._record(replace(trial, hazard="z_dive"))))
        if isinstance(cause, FrameLost | WriteRefused):
            return (yield from self._lost(trial))
        if isinstance(cause, TipCrash):
            yield from self._record(replace(trial, hazard="crash"))
        raise failure

    def _lost(self, trial: Trial) -> MsgGenerator[Measurement]:
        trial = yield from self._record(trial)
        self._lost_in_a_row += 1
        if self._lost_in_a_row >= _MOST_LOST_IN_A_ROW:
            raise FrameLost(f"{self._lost_in_a_row} trials in a row were lost. The last: {trial.diagnosis}")
        return Measurement(trial)

    def _record(self, trial: Trial) -> MsgGenerator[Trial]:
        trial = replace(trial, microscope_time_s=self.now_s())
        self.trials.append(trial)
        yield from self._trial_record.emit(trial.to_data())
        return trial


class _Unscored(Exception):
    """Analysis failed, which costs a trial and not the run."""
