"""One seeded run with faults and interruptions at random points, held to the simulator's own record."""

import asyncio
import math
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
from bluesky import RunEngine, RunEngineInterrupted
from bluesky import plan_stubs as bps
from bluesky import plans as bp
from bluesky import preprocessors as bpp
from bluesky.utils import FailedStatus
from ophyd.utils import RedundantStaging

from bluesky_autostm import Notifier, StoredRun, catalog_writer, condition_tip, track, tune
from bluesky_autostm.views.words import headline
from harness.bench import Bench, bench, limits_for, record_pulses, small
from harness.manual import series_plan
from ophyd_devices.stm import STMError
from sim_ioc.instrument import FAULTS, Refused

INTERRUPTIONS = ("resume", "abort", "stop", "halt", "suspend", "pause_twice", "gain_in_pause")
LINK_FAULTS = ("link_killed", "link_restarted")
OTHERS = ("gain_by_hand", "frame_by_hand", "second_run", "full_disk", "clipped_write")
# Each plan's share of the runs, and about how many messages it sends.
_PLANS = {
    "tune": (0.4, 330),
    "track": (0.12, 150),
    "condition_tip": (0.12, 300),
    "series": (0.14, 130),
    "grid_scan": (0.08, 50),
    "held_sweep": (0.07, 30),
    "pulse_loop": (0.07, 16),
}
_PULSES = 4
_MOST_HELD_S = 0.3  # of wall time in the simulator; half of the sweeps hold Z for longer


@dataclass
class Verdict:
    plan: str
    struck: list[str] = field(default_factory=list)
    ending: str = ""
    failures: list[str] = field(default_factory=list)
    raced: bool = False


def one_run(kind: str, seed: int, engine: RunEngine, catalog: Any = None) -> Verdict:
    """Run one plan with up to three mishaps, into `catalog` if given, and return the promises it broke."""
    rng = np.random.default_rng(seed)
    verdict = Verdict(str(rng.choice(list(_PLANS), p=[share for share, _ in _PLANS.values()])))
    name = str(rng.choice(["graphene", "oxide", "gapped"])) if verdict.plan == "tune" else "oxide"
    sample, tip = small(name, 96, rng), "unstable" if verdict.plan == "condition_tip" else "sharp"
    limits = limits_for(sample)
    if verdict.plan == "held_sweep":
        limits = replace(limits, max_feedback_off_s=_MOST_HELD_S, ramp_mV_per_s=1e4)
    with bench(kind, sample, seed, replace(limits, max_pixels=96), engine, tip=tip) as rig:
        if verdict.plan != "tune":
            rig.stm.junction.put((300, 150))
        texts: list[str] = []
        notifier, pulses, mishaps = Notifier(texts.append), record_pulses(rig), _Mishaps(rig, rng, verdict)
        if rng.random() < 0.1 and verdict.plan != "held_sweep":
            verdict.struck.append("preview")
            list(_plan(verdict.plan, rig, notifier, rng))
        tokens = [
            engine.subscribe(each) for each in ([catalog_writer(catalog)] if catalog is not None else [])
        ]
        tokens.append(engine.subscribe(mishaps.on_document))
        engine.msg_hook = mishaps.on_message
        raised = mishaps.drive(_plan(verdict.plan, rig, notifier, rng))
        engine.msg_hook = None
        for token in tokens:
            engine.unsubscribe(token)
        notifier.wait()
        verdict.failures += _audit(rig, raised, verdict) + _audit_report(rig, raised, texts, verdict)
        verdict.failures += _audit_storage(rig, catalog)
        if verdict.plan == "pulse_loop" and (
            len(pulses) > _PULSES or (mishaps.completed and len(pulses) < _PULSES)
        ):
            verdict.failures.append(f"{len(pulses)} pulses were fired for {_PULSES}")
        result = rig.run.result
        verdict.ending = result.outcome if result else type(raised).__name__ if raised else "ended"
        if rig.stm.safe_state and not rig.stm.safe_state.confirmed:
            verdict.ending += ", and said what it could not confirm"
        verdict.failures += mishaps.audit_next_frame()
    return verdict


def _plan(name: str, rig: Bench, notifier: Notifier, rng: np.random.Generator) -> Any:
    stm, options = rig.stm, {"notify": notifier, "verbose": False}
    if name == "tune":
        return tune(stm, **rig.box, max_trials=6, decompose=False, **options)
    if name == "track":
        return track(stm, frames=4, **options)
    if name == "series":
        return series_plan()(stm, 4, **options)
    if name == "condition_tip":
        return condition_tip(stm, {"max_pulses": 2}, bias_mV=(200, 400), setpoint_pA=(100, 200), **options)
    if name == "grid_scan":
        return bp.grid_scan([stm], stm.bias, 100, 400, 2, stm.setpoint, 50, 300, 3)
    steps = (
        _held_sweep(stm, _MOST_HELD_S * rng.choice([0, 0.4])) if name == "held_sweep" else _pulse_loop(stm)
    )
    return bpp.stage_wrapper(bpp.run_wrapper(steps), [stm])


def _held_sweep(stm: Any, dwell_s: float) -> Any:
    yield from bps.mv(stm.feedback, False)
    for bias_mV in (250, 150, 50, 0, 300):
        yield from bps.checkpoint()
        yield from bps.mv(stm.bias, bias_mV)
        yield from bps.sleep(dwell_s)
    yield from bps.mv(stm.feedback, True)


def _pulse_loop(stm: Any) -> Any:
    for _ in range(_PULSES):
        yield from bps.checkpoint()
        yield from bps.mv(stm.pulse, (-1000, 0.05))


@cache
def _second_engine() -> RunEngine:
    return RunEngine(context_managers=[])


class _Mishaps:
    """Each strikes at a random message, a random moment after it, or part of the way through a scan."""

    def __init__(self, rig: Bench, rng: np.random.Generator, verdict: Verdict) -> None:
        self._rig, self._rng, self._verdict = rig, rng, verdict
        chosen = rng.choice(
            [*FAULTS, *LINK_FAULTS, *INTERRUPTIONS, *OTHERS], rng.integers(1, 4), replace=False
        )
        self._due = {int(rng.integers(3, _PLANS[verdict.plan][1])): str(mishap) for mishap in chosen}
        self._messages = 0
        self._timers: list[threading.Timer] = []
        self._after_pause = "resume"
        self._link = threading.Lock()
        self._link_is_up = True
        self._operators = rig.instrument.raster
        self._is_staged = False
        self.completed = False  # the plan ran to its last message

    def on_document(self, name: str, doc: Any) -> None:
        if "full_disk" in self._verdict.struck:
            raise OSError("No space left on device")

    def audit_next_frame(self) -> list[str]:
        """Whatever happened, the next run must take the operator's frame for the full one."""
        if not self._link_is_up:
            self._rig.restore_link()
        full = self._rig.stm.scan.locate()["setpoint"]
        size, wanted = ((scan.width_nm, scan.height_nm, scan.lines) for scan in (full, self._operators))
        if not np.allclose(size, wanted, rtol=1e-3):
            return [f"the next run would take {size} for the full frame"]
        return []

    def on_message(self, message: Any) -> None:
        self._messages += 1
        self._is_staged = message.command == "open_run" or (self._is_staged and message.command != "unstage")
        if mishap := self._due.pop(self._messages, None):
            at = self._rng.random() if mishap in FAULTS and self._rng.random() < 0.5 else None
            self._later(self._rng.exponential(0.01), lambda: self._strike(mishap, at))

    def drive(self, plan: Any) -> Exception | None:
        """Run the plan to its end, and return what it raised."""
        engine, step = self._rig.engine, lambda: self._rig.engine(plan)
        try:
            while True:
                with suppress(RunEngineInterrupted):
                    step()
                if engine.state != "paused":
                    self.completed = step not in (engine.abort, engine.stop, engine.halt)
                    return None
                if self._after_pause == "gain_in_pause":
                    self._change_gain()
                step = getattr(engine, self._after_pause, engine.resume)
        except Exception as error:
            return error
        finally:
            for timer in self._timers:
                timer.cancel()
                timer.join()

    def _later(self, delay_s: float, action: Callable[[], object]) -> None:
        timer = threading.Timer(delay_s, action)
        timer.start()
        self._timers.append(timer)

    def _strike(self, mishap: str, at: float | None) -> None:
        rig, engine = self._rig, self._rig.engine
        if rig.run.stop_document or rig.run.result:
            return
        self._verdict.struck.append(mishap)
        if mishap in FAULTS:
            rig.instrument.inject(mishap, at)
        elif mishap in LINK_FAULTS:
            with self._link:
                if self._link_is_up:
                    rig.kill_link()
                self._link_is_up = mishap == "link_restarted"
                if self._link_is_up:
                    rig.restore_link()
        elif mishap == "suspend":
            engine.request_suspend(lambda: asyncio.sleep(0.02))
        elif mishap == "gain_by_hand":
            self._change_gain()
        elif mishap == "frame_by_hand":
            with suppress(Refused):
                rig.instrument.set_raster(replace(rig.instrument.raster, angle_deg=30))
        elif mishap == "clipped_write":
            self._clip_next_setpoint()
        elif mishap == "second_run":
            self._intrude()
        elif mishap in INTERRUPTIONS:
            self._after_pause = mishap
            with suppress(Exception):  # the plan may have ended, or be pausing already
                engine.request_pause()
            if mishap == "pause_twice":
                self._due[self._messages + 2] = "resume"

    def _change_gain(self) -> None:
        with suppress(Refused):
            self._rig.instrument.set_gain(1.2 * self._rig.scope.gain)

    def _clip_next_setpoint(self) -> None:
        """The controller takes a write, but stops halfway to it at a limit of its own."""
        instrument = self._rig.instrument

        def clipped(setpoint_pA: float) -> None:
            del instrument.set_setpoint
            instrument.set_setpoint((setpoint_pA + self._rig.scope.setpoint_pA) / 2)

        instrument.set_setpoint = clipped

    def _intrude(self) -> None:
        """Start another plan on the same device, from another RunEngine."""
        if self._is_staged:
            with suppress(STMError, FailedStatus, RedundantStaging):
                _second_engine()(bpp.stage_wrapper(bps.null(), [self._rig.stm]))
                if self._is_staged and self._rig.engine.state == "running":
                    self._verdict.failures.append("a second plan staged a microscope that was in use")


def _audit(rig: Bench, raised: Exception | None, verdict: Verdict) -> list[str]:
    now, told = rig.instrument.status(), rig.stm.safe_state
    violations = rig.instrument.violations
    # No controller offers compare-and-set, so a change by hand between a ramp's read-back and its next
    # write is overwritten in one large step, which also puts the ramp ahead of its rate. That is told apart.
    steps = {each.time_s for each in violations if "step" in each.rule}
    only_pace = all("step" in each.rule or "ramp" in each.rule for each in violations)
    verdict.raced = "manual_change" in verdict.struck and only_pace and len(steps) == 1
    failures = [] if verdict.raced else [f"outside the limits: {violation}" for violation in violations]
    tunneling = now.feedback and not now.crashed and rig.stm.limits.allows(now.bias_mV, now.setpoint_pA)
    safe = not now.scanning and (now.withdrawn or tunneling)
    said_why = not told.confirmed if told else isinstance(raised, STMError)  # or else refused at the door
    if not (safe or said_why):
        failures.append(f"left unsafe without a word: {now}")
    cause = raised.__cause__ if isinstance(raised, FailedStatus) else raised
    if cause is not None and not isinstance(cause, STMError) and "No space" not in str(cause):
        failures.append(f"an error that is not the instrument's: {cause!r}")
    if rig.engine.state != "idle":
        failures.append(f"the RunEngine is {rig.engine.state}")
    return failures


def _audit_report(rig: Bench, raised: Exception | None, texts: list[str], verdict: Verdict) -> list[str]:
    """A success has to be true, and the one message has to agree with how the plan ended."""
    result, failures = rig.run.result, []
    if not all(
        math.isfinite(row["stm_line_time_s"])
        for rows in rig.run.streams.values()
        for row in rows
        if "stm_line_time_s" in row
    ):
        failures.append("a frame that was never taken is recorded")
    if "autostm_format" not in rig.run.metadata:
        return failures
    if len(texts) != 1:
        return [*failures, f"{len(texts)} messages were sent"]
    title = texts[0].partition("\n")[0]
    if "finished" not in title:
        is_silent = not raised and result and result.outcome == "success" and "interrupted" not in title
        return failures + [f"a success was reported as {title}"] * bool(is_silent)
    if raised or not result or headline(result) not in title:
        return [*failures, f"{title!r} was sent, and the plan raised {raised!r}"]
    meant = (result.bias_mV, result.setpoint_pA) if math.isfinite(result.bias_mV) else (300, 150)
    struck_late = {"manual_change", "crash"} & set(verdict.struck)  # after the last read-back
    if not (struck_late or np.allclose(rig.setting, meant, rtol=2e-3)):
        failures.append(f"a success at {meant} left the microscope at {rig.setting}")
    return failures


def _audit_storage(rig: Bench, catalog: Any) -> list[str]:
    emitted = {trial.number for trial in rig.run.trials}
    if emitted != set(range(1, len(emitted) + 1)):
        return [f"the trials {emitted} have gaps"]
    for trial in rig.run.trials:
        frames = rig.run.streams[trial.stream] if trial.index >= 0 else []
        if frames and not math.isclose(frames[trial.index]["stm_bias"], trial.bias_mV, rel_tol=1e-3):
            return [f"trial {trial.number} was emitted with a frame that is not its own"]
    if catalog is None or not rig.run.metadata:
        return []
    stored, failures = StoredRun(catalog[rig.run.metadata["uid"]]), []
    if [trial.number for trial in stored.trials] != list(range(1, len(emitted) + 1)):
        failures.append(f"{len(emitted)} trials were taken, and {len(stored.trials)} stored")
    for trial in stored.trials:
        if trial.index >= 0:
            frame = stored.frame(trial.stream, trial.index)
            if not (
                np.isfinite(frame.z_pm).all() and math.isclose(frame.bias_mV, trial.bias_mV, rel_tol=1e-3)
            ):
                failures.append(f"trial {trial.number} is stored with a frame that is not its own")
    return failures
