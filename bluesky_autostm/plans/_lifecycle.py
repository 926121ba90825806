"""How every run begins and ends, whatever happens between."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from typing import Any

from bluesky import plan_stubs as bps
from bluesky import preprocessors as bpp
from bluesky.utils import (
    FailedStatus,
    IllegalMessageSequence,
    MsgGenerator,
    RequestStop,
    RunEngineControlException,
)

from bluesky_autostm import model as stored
from bluesky_autostm.analysis.frames import decompose_frame
from bluesky_autostm.callbacks import Notifier, ProgressCallback
from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.model import Frame, Outcome, Result, Trial, setting_of
from ophyd_devices.stm import Interrupted, ManualChange, SafeState, STMError, TipCrash

from ._resuming import NAMES
from ._session import Session
from ._stubs import Record, in_thread

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Ending:
    """What a plan's body concludes. With a `best` trial the microscope is left at its setting."""

    outcome: Outcome
    reason: str
    best: Trial | None = None
    confidence: float = math.nan
    frame: Frame | None = None  # the image of `best`, whose atoms are to be stored


def start_document(
    session: Session,
    plan_name: str,
    plan_args: Mapping[str, Any],
    names: Mapping[str, Any],
    md: Mapping[str, Any] | None,
    resumed: Sequence[StoredRun] = (),
    **more: Any,
) -> dict[str, Any]:
    """Return a run's metadata. `names` holds its sample, material and tip, where the user gave them."""
    own = {
        "autostm_format": stored.FORMAT_VERSION,
        "autostm_version": version("bluesky-autostm"),
        "plan_name": plan_name,
        "plan_args": dict(plan_args),
        "limits": asdict(session.stm.limits),
        "full_scan": asdict(session.full_scan),
        "detectors": [session.stm.name],
        "resumed_from": resumed[-1].start["uid"] if resumed else "",
        **more,
    }
    if taken := sorted(own.keys() & (md or {})):
        raise ValueError(f"md has {taken}, which the plan itself records and reads back. Use other names.")
    named = {key: names[key] for key in NAMES if names[key] is not None}
    return {**(md or {}), **named, **own}


def supervised(
    session: Session,
    body: Callable[[], MsgGenerator[Ending]],
    start: dict[str, Any],
    *,
    notifier: Notifier | None,
    verbose: bool,
) -> MsgGenerator[Result]:
    """Run `body` as one run that ends with the microscope safe, a `Result` stored and the notifier told."""
    callbacks = [session.scorer, *([ProgressCallback()] if verbose else [])]
    run = _Run(session, start, notifier)
    return (yield from bpp.subs_wrapper(bpp.stage_wrapper(run.plan(body), [session.stm]), callbacks))


class _Run:
    def __init__(self, session: Session, start: dict[str, Any], notifier: Notifier | None) -> None:
        self._session = session
        self._stm = session.stm
        self._start = start
        self._notifier = notifier
        self._request: Exception | None = None  # to stop or abort, made while the run was ending

    def plan(self, body: Callable[[], MsgGenerator[Ending]]) -> MsgGenerator[Result]:
        failure: Exception | None = None
        self._start["uid"] = yield from bps.open_run(dict(self._start))
        try:
            self._fall_back_to(self._session.start)
            try:
                ending = yield from body()
            except Exception as error:
                failure = _cause(error)
                ending = Ending(_outcome(failure), _reason(failure))
            result = yield from self._wind_up(ending)
            failure = failure or self._request
        except GeneratorExit:
            # A halt allows no more messages; the RunEngine has unstaged the device, which makes it safe.
            self._tell(self._result(Ending("interrupted", "halted"), self._stm.safe_state or _UNKNOWN))
            raise
        try:
            yield from Record(stored.RESULT).emit(result.to_data())
        except Exception as error:
            failure = failure or _cause(error)
            if not isinstance(error, RunEngineControlException) and result.outcome != "fault":
                result = replace(result, outcome="fault", reason=f"its result was not stored: {error}")
        self._tell(result)
        if failure is None and result.outcome == "fault":
            failure = STMError(result.reason)
        if failure is None and not result.safe:
            failure = STMError(f"Check the microscope. It is left: {result.left_as}")
        if failure is None:
            yield from bps.close_run()
            return result
        is_request = isinstance(failure, RunEngineControlException)
        with suppress(Exception):  # failing storage fails here too, and the first cause is the one to raise
            yield from bps.close_run(failure.exit_status if is_request else "fail", result.reason)  # type: ignore[attr-defined]
        raise failure

    def _fall_back_to(self, setting: Mapping[str, float]) -> None:
        """Tell the device where to go if the plan gets no further say: on a halt or SIGTERM."""
        junction = setting["bias_mV"], setting["setpoint_pA"]
        self._stm.fallback = junction if self._stm.limits.allows(*junction) else None

    def _wind_up(self, ending: Ending) -> MsgGenerator[Result]:
        session, stm = self._session, self._stm
        setting = setting_of(ending.best) if ending.best else self._home()
        self._fall_back_to(setting)
        troubles = yield from self._attempt(self._drop_open_event())
        troubles += yield from self._attempt(in_thread(lambda: stm.stop(success=True)))
        troubles += yield from self._attempt(in_thread(stm.secure, stm.fallback))
        troubles += yield from self._attempt(bps.unstage(stm))
        safe = stm.safe_state or _UNKNOWN
        if safe.confirmed and ending.outcome != "manual_change":
            troubles += yield from self._attempt(self._leave_frame(setting))
            troubles += yield from self._attempt(session.axes.move(setting))
        for trouble in troubles:
            logger.warning("While ending the run: %s", trouble)
        with suppress(STMError):
            session.now_s()
        if ending.best and ending.frame and not self._request:
            for trouble in (yield from self._attempt(_decompose(session, ending.best, ending.frame))):
                yield from self._attempt(session.notice("info", f"No atoms are stored: {trouble}"))
        return self._result(ending, safe)

    def _home(self) -> Mapping[str, float]:
        """Return the setting to go back to. If that lies outside the limits, the first trial's is nearest."""
        start, trials = self._session.start, self._session.own_trials
        if self._stm.limits.allows(start["bias_mV"], start["setpoint_pA"]) or not trials:
            return start
        return start | {"bias_mV": trials[0].bias_mV, "setpoint_pA": trials[0].setpoint_pA}

    def _leave_frame(self, setting: Mapping[str, float]) -> MsgGenerator[None]:
        """The device restores the frame that it found, which lacks any tuned speed or followed drift."""
        if (scan := self._session.scan_for(setting)) != self._stm.scan.settings():
            yield from bps.mv(self._stm.scan, scan)

    @staticmethod
    def _drop_open_event() -> MsgGenerator[None]:
        with suppress(IllegalMessageSequence):
            yield from bps.drop()
        yield from bps.checkpoint()  # a pause from here on must not replay the last trial

    def _attempt(self, step: MsgGenerator[Any]) -> MsgGenerator[list[str]]:
        try:
            yield from step
        except RunEngineControlException as request:
            self._request = request
        except Exception as error:
            return [_reason(_cause(error))]
        return []

    def _result(self, ending: Ending, safe: SafeState) -> Result:
        session, best = self._session, ending.best
        trials = session.own_trials
        at_start = (t for t in trials if t.score >= 0 and _is_at(t, session.start))
        result = Result(
            outcome=ending.outcome,
            reason=ending.reason,
            axes=dict.fromkeys(session.axes.bounds, math.nan),
            confidence=float(ending.confidence),
            start_bias_mV=float(session.start["bias_mV"]),
            start_setpoint_pA=float(session.start["setpoint_pA"]),
            start_score=next((trial.score for trial in at_start), math.nan),
            trials=len(trials),
            tip_changes=session.tally["tip_change"],
            pulses=session.tally["pulse"],
            microscope_time_s=session.elapsed_s,
            safe=safe.confirmed,
            left_as=safe.left_as,
        )
        if best is None:
            return result
        fields = ("bias_mV", "setpoint_pA", "axes", "score", "score_sd")
        return replace(result, **{name: getattr(best, name) for name in fields})

    def _tell(self, result: Result) -> None:
        # Directly, and not as a callback: one that is subscribed after failing storage would never hear.
        if self._notifier:
            self._notifier.tell(self._start, result)


_UNKNOWN = SafeState(unconfirmed=("anything",), left_as="unknown; the device reported no safe state")


def _decompose(session: Session, trial: Trial, frame: Frame) -> MsgGenerator[None]:
    atoms = yield from in_thread(decompose_frame, frame)
    record = {key: value for key, value in atoms.to_record().items() if getattr(value, "size", 1)}
    yield from Record(stored.atoms_stream(trial.stream, trial.index)).emit(record)
    yield from session.notice(
        "info", f"Atoms in the last frame: {len(atoms)}; vacancies: {len(atoms.vacancies_px)}."
    )


def _is_at(trial: Trial, setting: Mapping[str, float]) -> bool:
    return all(math.isclose(value, setting[name], rel_tol=1e-3) for name, value in setting_of(trial).items())


def _cause(error: Exception) -> Exception:
    """Unwrap a failed status, whose own text is only the status's."""
    cause = error.__cause__
    return cause if isinstance(error, FailedStatus) and isinstance(cause, Exception) else error


def _outcome(error: Exception) -> Outcome:
    if isinstance(error, RunEngineControlException | Interrupted):
        return "interrupted"
    if isinstance(error, ManualChange):
        return "manual_change"
    return "crash" if isinstance(error, TipCrash) else "fault"


def _reason(error: Exception) -> str:
    if isinstance(error, RunEngineControlException):
        return "stopped on request" if isinstance(error, RequestStop) else "aborted on request"
    return str(error) or repr(error)
