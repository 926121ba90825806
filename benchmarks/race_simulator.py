"""One run of the real `tune` plan on a randomized sample and tip, judged against the simulator's truth."""

import importlib
import itertools
import json
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from bluesky import RunEngine

from bluesky_autostm import tune
from bluesky_autostm.analysis import Lattice, assess
from bluesky_autostm.model import Result
from bluesky_autostm.optimization.space import Array
from harness.landscapes import Course
from harness.rigs import rig
from ophyd_devices.stm import Limits, STMError
from sim_ioc.physics import LATTICE_SAMPLES, Microscope, make_sample, true_peaks_per_nm

OPTIMA = Path("build/benchmarks/race-optima")
_FRAMES = 6  # whose mean score is a setting's true quality, to about 1%


class Case:
    """A sample and tip. A setting's true quality is the mean score of full frames with that first tip."""

    def __init__(self, kind: str, seed: int) -> None:
        self.sample = sample = make_sample(kind, np.random.default_rng([LATTICE_SAMPLES.index(kind), seed]))
        self.limits = Limits(
            bias_mV=(min(sample.bias_mV[0], 10), 2000),
            setpoint_pA=(5, max(sample.setpoint_pA[1], 2000)),
            min_resistance_MOhm=sample.min_resistance_MOhm,
        )
        self._scope = Microscope(sample, seed=seed)
        self._lattice = Lattice(true_peaks_per_nm(self._scope, self._scope.clone().scan()))
        self._score = cache(self._measure)
        stored = OPTIMA / f"{kind}-{seed}.json"
        if not stored.exists():
            OPTIMA.mkdir(parents=True, exist_ok=True)
            setting = self._find_optimum()
            stored.write_text(json.dumps([*setting, self._mean(setting, _FRAMES)]))
        *self.optimum, self.best = json.loads(stored.read_text())

    def quality(self, setting: dict[str, float]) -> float:
        point = setting["bias_mV"], setting["setpoint_pA"]
        rough = self._mean(point, 1) / self.best
        return rough if abs(rough - 0.9) > 0.09 else self._mean(point, _FRAMES) / self.best

    def _mean(self, setting: tuple[float, float], frames: int) -> float:
        return float(np.mean([self._score(setting, noise_seed, 1) for noise_seed in range(frames)]))

    def _measure(self, setting: tuple[float, float], noise_seed: int, shrink: int) -> float:
        scope, full = self._scope.clone(noise_seed), self.sample.raster
        scope.setpoint_pA = min(setting[1], scope.setpoint_pA)
        scope.bias_mV, scope.setpoint_pA = setting
        if scope.crashed:
            return 0.0
        raster = (
            replace(full, height_nm=full.height_nm / 2, lines=full.lines // shrink) if shrink > 1 else full
        )
        frame = scope.scan(raster)
        return assess(
            frame.z_pm, (raster.width_nm, raster.height_nm), frame.retrace_pm, expected=self._lattice
        ).score

    def _inside(self, point: Array) -> tuple[float, float]:
        bias = float(np.clip(point[0], *self.sample.bias_mV))
        most_pA = min(self.sample.setpoint_pA[1], 1e3 * bias / self.sample.min_resistance_MOhm)
        return round(bias, 3), round(float(np.clip(point[1], self.sample.setpoint_pA[0], most_pA)), 3)

    def _find_optimum(self) -> tuple[float, float]:
        """A grid of short scans, then a pattern search on full frames, all with the same noise."""
        axes = np.geomspace(*self.sample.bias_mV, 13), np.geomspace(*self.sample.setpoint_pA, 5)
        grid = sorted({self._inside(np.array(point)) for point in itertools.product(*axes)})
        leaders = sorted(grid, key=lambda setting: self._score(setting, 0, 6))[-5:]
        best = max(leaders, key=lambda setting: self._mean(setting, 2))
        moves = np.array([(0, 0), (1, 0), (-1, 0), (0, 1.5), (0, -1.5), (1, 1), (-1, -1)])
        for step in (0.3, 0.3, 0.15, 0.15):
            near = [self._inside(best * np.exp(step * move)) for move in moves]
            best = max(near, key=lambda setting: self._mean(setting, 2))
        return best


case_of = cache(Case)


def run_on_simulator(make_optimizer: Callable[..., Any], kind: str, seed: int, budget: float) -> Course:
    """The clock is the microscope's plus the run's processor time, up to the confirming frame."""
    importlib.import_module("bluesky_autostm.optimization.acquisition")  # imports are nobody's time
    case = case_of(kind, seed)
    sample, frame_s = case.sample, case.sample.raster.duration_s
    optimizer = make_optimizer(
        sample.bias_mV, sample.setpoint_pA, start=sample.start, seed=seed, allowed=case.limits.allows
    )
    recommendations: list[tuple[float, dict[str, float] | None]] = []
    with rig("direct", sample, seed, case.limits) as parts:
        began_s, ingest = parts.stm.clock.now_s() + time.process_time(), optimizer.ingest

        def ingest_and_note(outcomes: list[dict[str, Any]]) -> None:
            ingest(outcomes)
            if outcomes:
                best = optimizer.get_best_points()
                spent_s = parts.stm.clock.now_s() + time.process_time() - began_s
                recommendations.append((spent_s / frame_s, best[0][1] if best else None))

        optimizer.ingest = ingest_and_note
        budget_s = (budget + 2) * frame_s * 1.1 if np.isfinite(budget) else None
        plan = tune(parts.stm, optimizer=optimizer, budget_s=budget_s, decompose=False, verbose=False)
        try:
            result = _run_engine()(plan).plan_result
        except STMError as error:  # such as a peer whose best setting is forbidden; it is judged all the same
            result = Result(outcome="fault", reason=str(error))
        scope = parts.instrument.microscope

    frames, qualities = [], []
    for spent, setting in reversed(recommendations):  # only as far back as the last poor one
        frames.insert(0, spent)
        qualities.insert(0, case.quality(setting) if setting else 0.0)
        if qualities[0] < 0.9:
            break
    return Course(
        frames=frames,
        qualities=qualities,
        confidence=result.confidence,
        tip_changes=scope.tip_changes,
        crashed=scope.crashed,
        outcome=result.outcome,
    )


@cache
def _run_engine() -> RunEngine:
    return RunEngine(call_returns_result=True)
