"""Tracking on the simulator, judged by its truth.

python -m benchmarks.overnight tracking | endurance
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
from sim_ioc.physics import Environment, Microscope, true_peaks_per_nm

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
    parser.add_argument("study", choices=["tracking", "endurance"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=3000)
    args = parser.parse_args()
    if args.study == "endurance":
        endurance(2000)
    else:
        tracking(range(args.first_seed, args.first_seed + args.seeds), hours=12)


if __name__ == "__main__":
    main()
