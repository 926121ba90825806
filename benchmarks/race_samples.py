"""The default `tune` on the simulator's samples: microscope time until its search stops, and where it ends.

    python -m benchmarks.race_samples [--labs cold room] [--seeds 10]

The end is judged twice: by the simulator's own truth, and by our score of full frames, against the same
score at the truly best setting.
"""

import argparse
import itertools
import logging

import numpy as np
from bluesky import RunEngine

from bluesky_autostm import tune
from bluesky_autostm.analysis import Lattice, assess
from harness.bench import bench
from sim_ioc.physics import LATTICE_SAMPLES, Microscope, TrueQuality, make_sample, true_peaks_per_nm

_LOWEST = 1.5  # a resistance within this factor of the least allowed counts as the lowest


def score_at(scope: Microscope, bias_mV: float, setpoint_pA: float) -> float:
    scope = scope.clone(0)  # the same noise at every setting
    scope.setpoint_pA = min(setpoint_pA, scope.setpoint_pA)  # on the way, the resistance must not dip
    scope.bias_mV, scope.setpoint_pA = bias_mV, setpoint_pA
    frame = scope.scan()
    lattice = Lattice(true_peaks_per_nm(scope, frame))
    return assess(frame.z_pm, frame.size_nm, frame.retrace_pm, expected=lattice).score


def one_run(lab: str, name: str, seed: int, engine: RunEngine, policy: str) -> tuple[float, ...]:
    """Return the search's frames, those at the lowest resistance, both shares, and the confidence."""
    sample = make_sample(name, np.random.default_rng([LATTICE_SAMPLES.index(name), seed]))
    with bench("direct", sample, seed, engine=engine, lab=lab) as rig:
        before = rig.scope.clone()
        engine(tune(rig.stm, **rig.box, policy=policy, decompose=False, verbose=False))
        scope = rig.scope.clone() if rig.scope.tip_changes else before
        trials, result, setting = rig.run.trials, rig.run.result, rig.setting
    # Everything before the confirming frame counts: ramps, settling, and checks of the tip.
    search = trials[:-1] if trials[-1].role == "confirm" else trials
    frames = search[-1].microscope_time_s / sample.raster.duration_s
    lowest = sum(t.effort for t in search if t.resistance_MOhm < _LOWEST * sample.min_resistance_MOhm)
    truth = TrueQuality(scope)
    by_score = score_at(scope, *setting) / score_at(scope, truth.best.bias_mV, truth.best.setpoint_pA)
    row = frames, lowest, truth.share(*setting), by_score, result.confidence
    others = sum(t.effort for t in search if t.role != "trial")
    print(
        lab, name, seed, np.round(row, 2), f"{len(search)} scans, {others:.2f} frames of checks", flush=True
    )
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--labs", nargs="+", default=["cold", "room"])
    parser.add_argument("--seeds", type=int, default=10, help=f"each gives {len(LATTICE_SAMPLES)} samples")
    parser.add_argument("--first-seed", type=int, default=2000, help="auto was developed on seeds below 1000")
    parser.add_argument("--policy", default="auto")
    args = parser.parse_args()
    logging.disable(logging.CRITICAL)
    engine = RunEngine(context_managers=[])
    cases = list(itertools.product(range(args.first_seed, args.first_seed + args.seeds), LATTICE_SAMPLES))
    runs = {lab: [one_run(lab, name, seed, engine, args.policy) for seed, name in cases] for lab in args.labs}

    print("\n| Laboratory | Runs | Median frames | Mean frames at the lowest resistance ", end="")
    print("| Within 10%: by truth | by our score | Within 20%, by truth |\n" + "|---" * 7 + "|")
    for lab, rows in runs.items():
        frames, lowest, by_truth, by_score, _ = np.array(rows).T
        print(
            f"| {lab} | {len(rows)} | {np.median(frames):.2f} | {lowest.mean():.2f} "
            f"| {np.sum(by_truth >= 0.9)} | {np.sum(by_score >= 0.9)} | {np.sum(by_truth >= 0.8)} |"
        )


if __name__ == "__main__":
    main()
