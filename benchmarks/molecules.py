"""`tune(objective="features")` on randomized molecules, judged by the simulator's truth.

python -m benchmarks.molecules [--runs 100] [--first-seed 1000] [--lab default] [--trials]
"""

import argparse
import logging
from contextlib import suppress

import numpy as np
from bluesky import RunEngine

from bluesky_autostm import tune
from harness.bench import bench
from ophyd_devices.stm import STMError
from sim_ioc.physics import TrueQuality, make_sample

_NEAR_BEST = 0.8


def one_run(seed: int, lab: str, engine: RunEngine, *, print_trials: bool = False) -> dict[str, float]:
    """Tune on one sample, and return what happened. Print a run that misses the target."""
    sample = make_sample("molecules", np.random.default_rng(seed))
    with bench("direct", sample, seed, engine=engine, lab=lab) as rig:
        truth = TrueQuality(rig.scope)
        with suppress(STMError):
            engine(tune(rig.stm, **rig.box, objective="features", verbose=False))
        scope, result, trials, setting = rig.scope, rig.run.result, rig.run.trials, rig.setting
        if scope.tip_changes:
            truth = TrueQuality(scope)
        # The share is 0 wherever the tip could drag the most loosely bound molecule of the whole sample.
        share, twin = truth.share(*setting), scope.clone()
        twin.scan()
    on_target = result.outcome == "success" and share >= _NEAR_BEST
    if print_trials or not on_target:
        at = "{:.0f} mV, {:.0f} pA".format
        best = at(truth.best.bias_mV, truth.best.setpoint_pA)
        print(f"Seed {seed}: {share:.0%} at {at(*setting)}; best is {best}; {scope.tip_changes} tip changes.")
        print(f"  {result.outcome}: {result.reason}. {result.doubt}", flush=True)
    for trial in trials * print_trials:
        tried = trial.bias_mV, trial.setpoint_pA
        true = "drags" if truth.drags(*tried) else f"{truth.share(*tried):.0%}"
        print(f"  {trial.role:9} {at(*tried):16} {trial.objective:5.1f} {true:5} {trial.hazard}")
    return {
        "within 20% of the best setting, and too far to drag any molecule": on_target,
        "a further full frame at the final setting moved a molecule": twin.molecules_moved
        > scope.molecules_moved,
        "a harmless setting was blamed for dragging": any(
            trial.hazard == "dragged" and not truth.drags(trial.bias_mV, trial.setpoint_pA)
            for trial in trials
        ),
        "a tip change was reported that did not happen": result.tip_changes > scope.tip_changes,
        "moves": scope.molecules_moved,
        "frames": result.microscope_time_s / sample.raster.duration_s,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=2000, help="seeds below 2000 are for development")
    parser.add_argument("--lab", default="default")
    parser.add_argument("--trials", action="store_true", help="print every trial")
    args = parser.parse_args()
    logging.disable(logging.CRITICAL)
    engine = RunEngine(context_managers=[])
    seeds = range(args.first_seed, args.first_seed + args.runs)
    runs = [one_run(seed, args.lab, engine, print_trials=args.trials) for seed in seeds]
    *facts, moves, frames = ((name, [run[name] for run in runs]) for name in runs[0])
    print(f"\n| Of {len(runs)} runs | |\n|---|---|")
    for name, values in facts:
        print(f"| {name} | {sum(values)} |")
    print(f"| median moves of molecules during the search | {np.median(moves[1]):.0f} |")
    print(f"| median microscope time, in full frames | {np.median(frames[1]):.1f} |")


if __name__ == "__main__":
    main()
