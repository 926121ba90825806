"""The default `tune` in random laboratories, judged by the simulator's truth.

python -m benchmarks.laboratories [--labs 300] [--first-seed 8000] [--kinds epics nanonis]

The laboratories are dealt out to the back ends in turn.
"""

import argparse
import logging
from collections import Counter
from contextlib import suppress

import numpy as np
from bluesky import RunEngine

from bluesky_autostm import tune
from harness.bench import bench
from ophyd_devices.stm import STMError
from sim_ioc.physics import LATTICE_SAMPLES, TrueQuality, make_sample

_NEAR_BEST = 0.8


def one_run(kind: str, seed: int, engine: RunEngine) -> tuple[dict[str, bool], float]:
    """Return what happened in one laboratory, and the microscope time in frames. Print what went wrong."""
    name = LATTICE_SAMPLES[seed % len(LATTICE_SAMPLES)]
    sample = make_sample(name, np.random.default_rng(seed))
    with bench(kind, sample, seed, engine=engine, lab="random") as rig:
        at_first = TrueQuality(rig.scope)
        with suppress(STMError):
            engine(tune(rig.stm, **rig.box, decompose=False, verbose=False))
        scope, result = rig.scope, rig.run.result
        at_last = TrueQuality(scope)
        share = max(truth.share(*rig.setting) for truth in (at_first, at_last)[: 1 + bool(scope.tip_changes)])
        dives = [trial for trial in rig.run.trials if trial.hazard == "z_dive"]
    near_best = result.outcome == "success" and share >= _NEAR_BEST
    facts = {
        "runs": True,
        "visible": at_first.visible,
        "visible, and within 20%": at_first.visible and near_best,
        "visible, missed, and the tip had changed": at_first.visible
        and not near_best
        and scope.tip_changes > 0,
        "missed, and no doubt said": result.outcome == "success" and not (near_best or result.doubt),
        "false tip change": result.tip_changes > scope.tip_changes,
        "false dive": bool(dives) and sample.gap_mV is None,
        "false change by hand": result.outcome == "manual_change",
        "crash": scope.crashes > 0,
        "fault": result.outcome == "fault",
    }
    if (at_first.visible and not near_best) or any(list(facts.values())[4:]):
        wrong = [fact for fact, holds in list(facts.items())[3:] if holds]
        words = f"{result.outcome} in {result.trials}: {result.reason}; {result.doubt}"
        print(
            f"{kind} {seed} {name} {scope.lab.name}, best {at_first.best.quality:.1f}, {share:.0%}",
            wrong,
            words,
            flush=True,
        )
    return facts, result.microscope_time_s / sample.raster.duration_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labs", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=8000)
    parser.add_argument("--kinds", nargs="+", default=["epics", "nanonis"])
    args = parser.parse_args()
    logging.disable(logging.CRITICAL)
    engine = RunEngine(context_managers=[])
    seeds = range(args.first_seed, args.first_seed + args.labs)
    for number, kind in enumerate(args.kinds):
        runs = [one_run(kind, seed, engine) for seed in seeds[number :: len(args.kinds)]]
        counts: Counter[str] = Counter()
        for facts, _ in runs:
            counts.update({fact: int(holds) for fact, holds in facts.items()})
        print(f"\n{kind}: {dict(counts)}; median time {np.median([frames for _, frames in runs]):.1f} frames")


if __name__ == "__main__":
    main()
