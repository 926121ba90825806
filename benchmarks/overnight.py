"""Tip care and tracking on the simulator, judged by its truth.

python -m benchmarks.overnight conditioning | tracking | endurance
"""

import argparse
import resource
import tempfile
import time
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from bluesky import RunEngine

from bluesky_autostm import catalog_writer, open_catalog, track, tune
from bluesky_autostm.analysis import Lattice, assess
from bluesky_autostm.model import Trial
from harness.bench import Bench, bench
from sim_ioc.physics import LATTICE_SAMPLES, Environment, Microscope, make_sample, true_peaks_per_nm

_GOOD_SHARE = 0.6  # of what a sharp tip gives on the same sample, at its own best setting
_GRID = 5


def true_score(scope: Microscope, bias_mV: float, setpoint_pA: float, lines: int = 128) -> float:
    """Score a setting on a twin of the microscope, whose tip cannot change."""
    twin = scope.clone()
    twin.bias_mV, twin.setpoint_pA = bias_mV, setpoint_pA
    twin.wait(1)
    frame = twin.scan(replace(scope.sample.raster, lines=lines))
    size_nm = frame.raster.width_nm, frame.raster.height_nm
    return assess(
        frame.z_pm, size_nm, frame.retrace_pm, expected=Lattice(true_peaks_per_nm(twin, frame))
    ).score


def tuned(engine: RunEngine, name: str, tip: str, seed: int) -> tuple[Any, float, bool, bool]:
    """Return a run's result and true score, and whether its tip was sharp at the end, and when pulsed."""
    sample = make_sample(name, np.random.default_rng(seed))
    with bench(sample=sample, seed=seed, engine=engine, tip=tip) as rig:
        kinds: list[str] = []
        token = engine.subscribe(
            lambda _, doc: doc["data"].get("kind") == "pulse" and kinds.append(rig.scope.tip.kind), "event"
        )
        engine(tune(rig.stm, **rig.box, conditioning=True, seed=seed, decompose=False, verbose=False))
        engine.unsubscribe(token)
        return (
            rig.run.result,
            true_score(rig.scope, *rig.setting),
            rig.scope.tip.kind == "sharp",
            kinds[:1] == ["sharp"],
        )


def conditioning(seeds: range) -> None:
    engine = RunEngine(context_managers=[])
    rows: dict[str, list[tuple[bool, bool, int, float]]] = {}
    for seed in seeds:
        name = LATTICE_SAMPLES[seed % len(LATTICE_SAMPLES)]
        sharp_score = 0.0
        for tip in ("sharp", "blunt", "double", "unstable"):
            result, score, sharp, needless = tuned(engine, name, tip, seed)
            sharp_score = sharp_score or score
            good = result.outcome == "success" and (sharp or score >= _GOOD_SHARE * sharp_score)
            rows.setdefault(tip, []).append((good, needless, result.pulses, result.microscope_time_s))
            if not good or needless:
                print(
                    f"{name} {seed} {tip}: {score:.2f} of {sharp_score:.2f}, "
                    f"{result.pulses} pulses, {result.reason}"
                )
    print("\n| First tip | Runs | Good image | Pulsed while sharp | Pulsed | Mean pulses | Minutes |")
    print("|---|---|---|---|---|---|---|")
    for tip, values in rows.items():
        good, needlessly, pulses, time_s = np.transpose(values)
        print(
            f"| {tip} | {len(good)} | {good.mean():.0%} | {needlessly.mean():.0%} "
            f"| {np.mean(pulses > 0):.0%} | {pulses.mean():.1f} | {np.median(time_s) / 60:.1f} |"
        )


class _Witness:
    """For each tracked frame: its score over the best that the tip then allows, and how far off it is."""

    def __init__(self, rig: Bench) -> None:
        self._rig = rig
        self._allowed: dict[Any, float] = {}
        self._first_nm: Any = None
        self.shares: list[float] = []
        self.offsets_nm: list[float] = []

    def __call__(self, name: str, doc: Any) -> None:
        if doc["data"].get("role") != "track":
            return
        scope, trial = self._rig.scope, Trial.from_data(doc["data"])
        tip = replace(scope.tip, length_pm=0.0)
        if tip not in self._allowed:
            self._allowed[tip] = self._best(scope)
        self.shares.append(trial.score / self._allowed[tip])
        centers_nm = scope.frame.true_centers_nm
        self._first_nm = centers_nm.mean(0) if self._first_nm is None else self._first_nm
        self.offsets_nm.append(float(np.hypot(*(centers_nm.mean(0) - self._first_nm))))

    def _best(self, scope: Microscope) -> float:
        """Search a grid, and measure its best setting again, so that luck does not raise the bar."""
        axes = (np.geomspace(*ends, _GRID) for ends in self._rig.box.values())
        grid = np.reshape(np.meshgrid(*axes), (2, -1)).T
        allowed = grid[self._rig.stm.limits.allows(*grid.T)]
        return true_score(scope, *max(allowed, key=lambda setting: true_score(scope, *setting)), lines=256)


def tracking(seeds: range, hours: float) -> None:
    engine = RunEngine(context_managers=[])
    print("| Seed | Frames | Good | In 1 nm | Worst, nm | Changes | Re-tunes | Pulses | Ending |")
    print("|---|---|---|---|---|---|---|---|---|")
    for seed in seeds:
        environment = Environment(drift_nm_per_min=0.3, tip_changes_per_hour=0.3)
        with bench(sample="oxide", seed=seed, engine=engine, environment=environment) as rig:
            engine(tune(rig.stm, **rig.box, decompose=False, verbose=False))
            witness = _Witness(rig)
            token = engine.subscribe(witness, "event")
            engine(track(rig.stm, **rig.box, duration_s=3600 * hours, conditioning=True, verbose=False))
            engine.unsubscribe(token)
            result, offsets_nm = rig.run.result, np.array(witness.offsets_nm)
            retunes = sum(notice.kind == "retune" for notice in rig.run.notices)
            print(
                f"| {seed} | {len(offsets_nm)} | {np.mean(np.array(witness.shares) >= 0.8):.1%} "
                f"| {np.mean(offsets_nm <= 1):.1%} | {offsets_nm.max():.2f} | {rig.scope.tip_changes} "
                f"| {retunes} | {result.pulses} "
                f"| {result.outcome}, {result.microscope_time_s / 3600:.1f} h |",
                flush=True,
            )


def endurance(frames: int) -> None:
    marks = []

    def mark(name: str, doc: Any) -> None:
        if doc["data"].get("number", 1) % (frames // 5) == 0:
            marks.append(
                (
                    doc["data"]["number"],
                    time.process_time(),
                    resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
                )
            )

    environment = Environment(drift_nm_per_min=0.1, tip_changes_per_hour=0)
    with tempfile.TemporaryDirectory() as folder, bench(sample="oxide", environment=environment) as rig:
        rig.engine.subscribe(catalog_writer(open_catalog(folder)))
        rig.engine.subscribe(mark, "event")
        rig.stm.junction.put((300, 200))
        marks.append((0, time.process_time(), 0))
        rig.engine(track(rig.stm, frames=frames, verbose=False))
    print("| Frames | CPU ms a frame, simulator and storage included | Peak memory, MB |\n|---|---|---|")
    for (first, began_s, _), (last, ended_s, peak_kB) in pairwise(marks):
        frame_ms = 1e3 * (ended_s - began_s) / (last - first)
        print(f"| {first + 1}-{last} | {frame_ms:.0f} | {peak_kB / 1024:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["conditioning", "tracking", "endurance"])
    parser.add_argument("--seeds", type=int, help="default: 50 for conditioning, 5 for tracking")
    parser.add_argument("--first-seed", type=int, default=3000)
    args = parser.parse_args()
    if args.study == "endurance":
        endurance(2000)
    elif args.study == "tracking":
        tracking(range(args.first_seed, args.first_seed + (args.seeds or 5)), hours=12)
    else:
        conditioning(range(args.first_seed, args.first_seed + (args.seeds or 50)))


if __name__ == "__main__":
    main()
