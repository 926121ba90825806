"""How every run begins and ends, whatever happens between."""

import atexit
import logging
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from bluesky import plan_stubs as bps
from bluesky import preprocessors as bpp
from bluesky.utils import IllegalMessageSequence, Msg, MsgGenerator, RequestStop, RunEngineControlException

from bluesky_autostm.analysis import DecompositionError
from bluesky_autostm.analysis.frames import decompose_frame
from bluesky_autostm.analysis.repeats import error_of, relative_scatter
from bluesky_autostm.callbacks import ProgressCallback
from bluesky_autostm.model import RESULT, Frame, Outcome, Result, Setting, Trial, atoms_stream, setting_of
from bluesky_autostm.stubs import Ending, Run
from bluesky_autostm.stubs.budget import CannotFinish
from bluesky_autostm.stubs.frames import PreviewEnds
from bluesky_autostm.stubs.messages import Record, cause_of, compute, is_preview, read_value
from bluesky_autostm.stubs.run import read_clock
from bluesky_autostm.stubs.searching import trial_at_start
from ophyd_devices.stm import Interrupted, ManualChange, SafeState, STMError, TipCrash

from ._metadata import start_document

logger = logging.getLogger(__name__)

_UNKNOWN = SafeState(unconfirmed=("anything",), left_as="unknown; the device reported no safe state")
_UNTOUCHED = SafeState(left_as="as it was found")


def stm_run_wrapper(
    run: Run, body: MsgGenerator[Ending], *, md: Mapping[str, Any] | None = None, verbose: bool = True
) -> MsgGenerator[Result]:
    """Make one Bluesky run of `body`, which ends with the microscope safe, however it ends.

    The result is stored, printed, sent to the run's notifier and returned. A fault is raised after that.
    After a bad tip, the microscope takes no more frames in this RunEngine call, but to condition the tip.

    Parameters
    ----------
    run
        From `prepare_run`.
    body
        A plan made of stubs, which returns an `Ending`.
    md
        Metadata, such as `plan_name`.
    verbose
        Print a line a trial, and a summary.

    Returns
    -------
    Result

    Examples
    --------
    >>> def one_frame(stm):
    ...     run = yield from prepare_run(stm)
    ...
    ...     def body():
    ...         return Ending("success", "it took a frame", (yield from take_trial(run)).trial)
    ...
    ...     return (yield from stm_run_wrapper(run, body(), md={"plan_name": "one_frame"}))
    """
    supervisor = _Supervisor(run, body, start_document(run, md))
    plan = bpp.run_wrapper(supervisor.inside_run(), md=supervisor.start)
    plan = bpp.subs_wrapper(plan, [run.log, ProgressCallback()] if verbose else [run.log])
    return (yield from supervisor.around_run(plan))


class _Supervisor:
    """Keeps the first failure of a run, and the result that agrees with it."""

    def __init__(self, run: Run, body: MsgGenerator[Ending], start: dict[str, Any]) -> None:
        self.start = start
        self._run, self._body = run, body
        self._failure: Exception | None = None
        self._result: Result | None = None
        self._is_staged = self._has_told = False

    def around_run(self, plan: MsgGenerator[Any]) -> MsgGenerator[Result]:
        atexit.register(self._tell_unfinished, "the program ended while the run was paused")
        try:
            yield from bpp.finalize_wrapper(self._staged(plan), self._unstage_all)
        except GeneratorExit:
            # A halt allows no more messages; the RunEngine has unstaged the device, which makes it safe.
            self._tell_unfinished("halted")
            raise
        except Exception as error:
            self._failure = self._failure or cause_of(error)
        finally:
            atexit.unregister(self._tell_unfinished)
        result = self._final_result()
        self._tell(result)
        if self._failure:
            raise self._failure
        if result.outcome == "needs_conditioning":
            yield from bps.mv(self._run.stm.interlock, f"An earlier plan found that {result.reason}.")
        return result

    def inside_run(self) -> MsgGenerator[None]:
        run = self._run
        try:
            yield from bps.mv(run.stm.parking, self._junction(run.start))
            ending = yield from self._body
            if (survey := (yield from read_value(run.stm.survey))) and survey.unusual:
                yield from run.log.notice("info", survey.words)
        except CannotFinish as error:
            ending = Ending("inconclusive", str(error), doubt="the run did not finish")
        except PreviewEnds:
            ending = Ending("inconclusive", "a preview ends at the first image")
        except Exception as error:
            self._failure = cause_of(error)
            ending = _ending_of(self._failure)
        yield from self._wind_up(ending)
        assert self._result
        if not self._failure and self._result.outcome == "fault":
            self._failure = STMError(self._result.reason)
        if not (self._failure or self._result.safe):
            self._failure = STMError(f"Check the microscope. It is left: {self._result.left_as}")
        self._result = self._final_result()
        yield from Record(RESULT).emit(self._result.to_data())
        if self._failure:
            raise self._failure

    def _staged(self, plan: MsgGenerator[Any]) -> MsgGenerator[None]:
        # A move that a pause cuts short is completed only by rewinding. Bluesky leaves that switched off, for
        # all later plans, when one is aborted during a suspension.
        yield Msg("rewindable", None, True)
        yield from bps.stage(self._run.stm)
        self._is_staged = True
        yield from bps.stage_all(*self._run.detectors)
        yield from plan

    def _unstage_all(self) -> MsgGenerator[None]:
        if self._is_staged:  # else the microscope may be another plan's
            yield from bps.unstage_all(*self._run.detectors, self._run.stm)

    def _wind_up(self, ending: Ending) -> MsgGenerator[None]:
        """Attempt every step, whichever fail. Unstaging restores the frame that the run found."""
        run, stm = self._run, self._run.stm
        setting = setting_of(ending.best) if ending.best else self._home()
        yield from self._attempt(_drop_open_event())
        yield from self._attempt(bps.mv(stm.parking, self._junction(setting)))
        yield from self._attempt(bps.mv(stm.make_safe, self._junction(setting)))
        yield from self._attempt(bps.unstage(stm))
        safe = _UNTOUCHED if (yield from is_preview()) else stm.safe_state or _UNKNOWN
        if safe.confirmed and ending.outcome != "manual_change":
            if trouble := (yield from self._attempt(self._move_the_rest(setting))):
                doubt = f"the frame or a further axis is not where the run meant to leave it: {trouble}"
                ending = replace(ending, doubt="; ".join(filter(None, (ending.doubt, doubt))))
            yield from self._attempt(read_clock(run))
        self._result = _result_of(run, ending, safe)
        if ending.best and ending.frame and not self._failure:
            yield from self._attempt(_store_atoms(run, ending.best, ending.frame))

    def _move_the_rest(self, setting: Setting) -> MsgGenerator[None]:
        """Leave the frame at a tuned speed and on a drifted area, and the further axes at `setting`."""
        if (scan := self._run.area.scan(setting)) != self._run.area.found:
            yield from bps.mv(self._run.stm.scan, scan)
        yield from self._run.axes.move(setting)

    def _attempt(self, step: MsgGenerator[Any]) -> MsgGenerator[str]:
        """Run a step of the clean-up, and return what went wrong. A request to stop waits until the end."""
        try:
            yield from step
        except RunEngineControlException as request:
            self._failure = self._failure or request
        except Exception as error:
            logger.warning("While ending the run: %s", trouble := _ending_of(cause_of(error)).reason)
            return trouble
        return ""

    def _home(self) -> Setting:
        """Return the setting to go back to. If that lies outside the limits, the first trial's is nearest."""
        start, trials = self._run.start, self._run.log.trials
        if self._junction(start) or not trials:
            return start
        return {**start, "bias_mV": trials[0].bias_mV, "setpoint_pA": trials[0].setpoint_pA}

    def _junction(self, setting: Setting) -> tuple[float, float] | None:
        junction = setting["bias_mV"], setting["setpoint_pA"]
        return junction if self._run.stm.limits.allows(*junction) else None

    def _final_result(self) -> Result:
        """Return the result, mended if the run failed before it had one, or after."""
        if self._result is None:
            assert self._failure
            safe = (self._run.stm.safe_state or _UNKNOWN) if self._is_staged else _UNTOUCHED
            return _result_of(self._run, _ending_of(self._failure), safe)
        if self._failure is None or self._result.outcome in _FAILURES:
            return self._result
        ending = _ending_of(self._failure)
        return replace(self._result, outcome=ending.outcome, reason=ending.reason)

    def _tell_unfinished(self, reason: str) -> None:
        self._tell(_result_of(self._run, Ending("interrupted", reason), self._run.stm.safe_state or _UNKNOWN))

    def _tell(self, result: Result) -> None:
        # Directly, and not as a callback: one that is subscribed after failing storage would never hear.
        if self._run.notifier and not self._has_told:
            self._has_told = True
            self._run.notifier.tell(self.start, result)


_FAILURES: tuple[Outcome, ...] = ("interrupted", "manual_change", "crash", "fault")


def _ending_of(error: Exception) -> Ending:
    if isinstance(error, RunEngineControlException):
        return Ending(
            "interrupted", "stopped on request" if isinstance(error, RequestStop) else "aborted on request"
        )
    outcomes: dict[type, Outcome] = {
        Interrupted: "interrupted",
        ManualChange: "manual_change",
        TipCrash: "crash",
    }
    outcome = next((outcome for kind, outcome in outcomes.items() if isinstance(error, kind)), None)
    return Ending(outcome or "fault", str(error) or repr(error))


def _result_of(run: Run, ending: Ending, safe: SafeState) -> Result:
    start, best = trial_at_start(run), ending.best
    findings = [finder() for finder in run.log.finders]
    result = Result(
        outcome=ending.outcome,
        reason=ending.reason,
        doubt=ending.doubt,
        uid=run.log.uid,
        findings="\n".join(line for each in findings for line in each.lines),
        found={name: value for each in findings for name, value in each.numbers.items()},
        objective=run.objective.name,
        axes=dict.fromkeys(run.axes.bounds, math.nan),
        confidence=float(ending.confidence),
        start_bias_mV=float(run.start["bias_mV"]),
        start_setpoint_pA=float(run.start["setpoint_pA"]),
        start_score=start.objective if start else math.nan,
        trials=len(run.log.trials),
        tip_changes=run.log.notices["tip_change"],
        pulses=run.log.notices["pulse"],
        microscope_time_s=run.budget.spent_s,
        safe=safe.confirmed,
        left_as=safe.left_as,
    )
    if best is None:
        return result
    result = replace(result, bias_mV=best.bias_mV, setpoint_pA=best.setpoint_pA, axes=best.axes)
    if best.tip_epoch != run.tip.epoch:  # its score is another tip's
        return result
    score_sd = error_of(best, relative_scatter(run.tip.trials)) or best.objective_sd
    return replace(result, score=best.objective, score_sd=score_sd)


def _drop_open_event() -> MsgGenerator[None]:
    with suppress(IllegalMessageSequence):
        yield from bps.drop()
    yield from bps.checkpoint()  # a pause from here on must not replay the last trial


def _store_atoms(run: Run, trial: Trial, frame: Frame) -> MsgGenerator[None]:
    try:
        atoms = yield from compute(decompose_frame, frame)
    except (DecompositionError, ValueError, ArithmeticError) as error:
        yield from run.log.notice("info", f"No atoms are stored: {error}")
        return
    record = {key: value for key, value in atoms.to_record().items() if getattr(value, "size", 1)}
    yield from Record(atoms_stream(trial.stream, trial.index)).emit(record)
    counts = f"{len(atoms)}; vacancies: {len(atoms.vacancies_px)}"
    yield from run.log.notice("info", f"Atoms in the last frame: {counts}.")
