"""What goes wrong in a run of the fault campaign, and when."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
from bluesky import RunEngine, RunEngineInterrupted
from bluesky import plan_stubs as bps
from bluesky import preprocessors as bpp
from bluesky.utils import FailedStatus
from ophyd.utils import RedundantStaging

from bluesky_autostm.stubs import lift_tip, lower_tip
from harness.bench import Bench
from ophyd_devices.stm import STMError
from sim_ioc.instrument import FAULTS, SWEEP_FAULTS, Refused

INTERRUPTIONS = ("resume", "abort", "stop", "halt", "suspend", "lift", "pause_twice", "gain_in_pause")
LINK_FAULTS = ("link_killed", "link_restarted")
OTHERS = ("gain_by_hand", "frame_by_hand", "second_run", "full_disk", "clipped_write")
_REACTION_S = 0.03  # of wall time, for the RunEngine to act on a request while a sweep stands still


@dataclass
class Verdict:
    plan: str
    struck: list[str] = field(default_factory=list)
    struck_in_sweeps: int = 0
    spectra: int = 0
    ending: str = ""
    failures: list[str] = field(default_factory=list)
    raced: bool = False


@cache
def _second_engine() -> RunEngine:
    return RunEngine(context_managers=[])


class Mishaps:
    """Each strikes at a random message, a random moment after it, or part of the way through a scan."""

    def __init__(self, rig: Bench, rng: np.random.Generator, verdict: Verdict, messages: int) -> None:
        self._rig, self._rng, self._verdict = rig, rng, verdict
        chosen = rng.choice(
            [*FAULTS, *LINK_FAULTS, *INTERRUPTIONS, *OTHERS], rng.integers(1, 4), replace=False
        )
        self._due = {int(rng.integers(3, messages)): str(mishap) for mishap in chosen}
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
        elif mishap == "lift":
            plans = {"pre_plan": partial(lift_tip, rig.stm), "post_plan": partial(lower_tip, rig.stm)}
            engine.request_suspend(lambda: asyncio.sleep(0.02), **plans)
        elif mishap == "withdrawn_by_hand":
            rig.instrument.withdraw()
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


class SweepMishaps(Mishaps):
    """Each strikes part of the way through one of the first sweeps. One more may strike at any message."""

    def __init__(
        self, rig: Bench, rng: np.random.Generator, verdict: Verdict, messages: int, sweeps: int
    ) -> None:
        super().__init__(rig, rng, verdict, messages)
        self._due = dict(list(self._due.items())[: int(rng.random() < 0.3)])
        kinds = [*SWEEP_FAULTS, *LINK_FAULTS, *INTERRUPTIONS, "withdrawn_by_hand", "second_run", "full_disk"]
        self._due_in = {
            int(rng.integers(sweeps)): str(each) for each in rng.choice(kinds, rng.integers(1, 4))
        }
        self._sweeps, self._waiting = 0, ""
        backend, instrument = rig.stm.backend, rig.instrument
        backend.start_sweep = partial(self._start_sweep, backend.start_sweep)
        backend.wait_for_sweep = partial(self._wait_for_sweep, backend.wait_for_sweep)
        if rng.random() < 0.3:  # the worst that a controller's stop can do
            stop = instrument.stop_sweep
            instrument.stop_sweep = lambda *_, **__: stop(restores=False)

    def _start_sweep(self, start: Callable[[], None]) -> None:
        mishap, at = self._due_in.pop(self._sweeps, None), self._rng.random()
        self._sweeps += 1
        if mishap in SWEEP_FAULTS:
            self._verdict.struck.append(mishap)
            self._verdict.struck_in_sweeps += 1
            self._rig.instrument.inject(mishap, at, during="sweep")
        elif mishap:  # an unpaced sweep takes no wall time, so it is made to stand still for the mishap
            self._waiting = mishap
            self._rig.instrument.inject("frozen_scan", at, during="sweep")
        start()

    def _wait_for_sweep(self, wait: Callable[[float], bool], duration_s: float) -> bool:
        if not (self._waiting and duration_s and wait(1e-3)):
            return wait(duration_s)
        mishap, self._waiting = self._waiting, ""
        job = self._rig.instrument._job
        self._verdict.struck_in_sweeps += job is not None
        self._later(0.0, lambda: self._strike(mishap, None))
        self._timers[-1].join(_REACTION_S)
        time.sleep(_REACTION_S)
        if job:
            job.is_frozen = False
        return wait(1e-3)
