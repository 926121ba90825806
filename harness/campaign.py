"""One seeded run with faults and interruptions at random points, held to the simulator's own record."""

import asyncio
import math
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from bluesky import RunEngine, RunEngineInterrupted
from bluesky import plans as bp
from bluesky.utils import FailedStatus

from bluesky_autostm import StoredRun, condition_tip, track, tune
from harness.bench import Bench, bench, small
from ophyd_devices.stm import STMError
from sim_ioc.instrument import FAULTS

INTERRUPTIONS = ("resume", "abort", "stop", "halt", "suspend")
LINK_FAULTS = ("link_killed", "link_restarted")
_MESSAGES = {"tune": 260, "track": 110, "condition_tip": 200, "grid_scan": 50}  # about, in a whole run


@dataclass
class Verdict:
    plan: str
    struck: list[str] = field(default_factory=list)
    ending: str = ""
    failures: list[str] = field(default_factory=list)
    raced: bool = False


def one_run(kind: str, seed: int, engine: RunEngine, catalog: Any) -> Verdict:
    """Run one plan with up to three mishaps, and return whatever promise it broke."""
    rng = np.random.default_rng(seed)
    verdict = Verdict(str(rng.choice(list(_MESSAGES), p=[0.55, 0.15, 0.15, 0.15])))
    name = str(rng.choice(["graphene", "oxide", "gapped"])) if verdict.plan == "tune" else "oxide"
    tip = "unstable" if verdict.plan == "condition_tip" else "sharp"
    with bench(kind, small(name, 96, rng), seed, engine=engine, tip=tip) as rig:
        mishaps = _Mishaps(rig, rng, verdict)
        engine.msg_hook = mishaps.on_message  # type: ignore[assignment]
        raised = mishaps.drive(_plan(verdict.plan, rig))
        engine.msg_hook = None
        verdict.failures += _audit(rig, raised, verdict) + _audit_storage(rig, catalog)
        result = rig.run.result
        verdict.ending = result.outcome if result else type(raised).__name__ if raised else "ended"
        if rig.stm.safe_state and not rig.stm.safe_state.confirmed:
            verdict.ending += ", and said what it could not confirm"
    return verdict


def _plan(name: str, rig: Bench) -> Any:
    if name == "tune":
        return tune(rig.stm, **rig.box, max_trials=8, decompose=False, verbose=False)
    rig.stm.junction.put((300, 150))
    if name == "track":
        return track(rig.stm, frames=5, verbose=False)
    if name == "condition_tip":
        return condition_tip(rig.stm, {"max_pulses": 3}, verbose=False)
    return bp.grid_scan([rig.stm], rig.stm.bias, 100, 400, 2, rig.stm.setpoint, 50, 300, 3)


class _Mishaps:
    """Each strikes at a random message, a random moment after it, or part of the way through a scan."""

    def __init__(self, rig: Bench, rng: np.random.Generator, verdict: Verdict) -> None:
        self._rig, self._rng, self._verdict = rig, rng, verdict
        chosen = rng.choice([*FAULTS, *LINK_FAULTS, *INTERRUPTIONS], rng.integers(1, 4), replace=False)
        self._due = {int(rng.integers(3, _MESSAGES[verdict.plan])): str(mishap) for mishap in chosen}
        self._messages = 0
        self._timers: list[threading.Timer] = []
        self._after_pause = "resume"
        self._link = threading.Lock()
        self._link_is_up = True

    def on_message(self, message: Any) -> None:
        self._messages += 1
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
                    return None
                step = getattr(engine, self._after_pause)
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
        else:
            self._after_pause = mishap
            with suppress(Exception):  # the plan may have ended, or be pausing already
                engine.request_pause()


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
    if cause is not None and not isinstance(cause, STMError):
        failures.append(f"an error that is not the instrument's: {cause!r}")
    if rig.engine.state != "idle":
        failures.append(f"the RunEngine is {rig.engine.state}")
    return failures


def _audit_storage(rig: Bench, catalog: Any) -> list[str]:
    if not rig.run.metadata:
        return []
    stored, emitted = StoredRun(catalog[rig.run.metadata["uid"]]), {trial.number for trial in rig.run.trials}
    failures = []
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
