"""What the device adds to a sweep, and whether spectroscopy raises false alarms in random laboratories.

python -m benchmarks.sweeps [--labs 30] [--first-seed 0]
"""

import argparse
import logging
import statistics
import time
from collections.abc import Callable

from bluesky_autostm.model import Sweep, ZSweep
from harness.rigs import KINDS, rig
from ophyd_devices.stm import STMError
from sim_ioc import make_instrument
from sim_ioc.physics import SweepPlan

SWEEP = Sweep(bias_mV=(-500, 500), points=201, point_time_s=0.02)
REPEATS = 100


def median_cpu_ms(work: Callable[[int], object]) -> float:
    costs_s = []
    for number in range(REPEATS):
        began_s = time.process_time()
        work(number)
        costs_s.append(time.process_time() - began_s)
    return 1e3 * statistics.median(costs_s)


def through_the_device(kind: str) -> tuple[float, float]:
    with rig(kind) as r:
        stm = r.stm
        stm.stage()
        stm.sweep.put(SWEEP)
        sweep_ms = median_cpu_ms(lambda _: (stm.sweep.trigger().wait(), stm.sweep.read()))
        return sweep_ms, median_cpu_ms(lambda number: stm.position.put((number % 2, number % 3)))


def trouble_in_laboratory(kind: str, seed: int) -> list[str]:
    """Move, sweep, lift for ten minutes and sweep again, and return whatever went wrong."""
    with rig(kind, "dopants", seed, lab="random") as r:
        stm, trouble = r.stm, []
        stm.stage()
        stm.sweep.put(Sweep(bias_mV=(-600, 600), points=61, repeats=2, lockin_mV=10))
        stm.z_sweep.put(ZSweep(height_pm=(-20, 200), points=23))
        steps: dict[str, Callable[[], object]] = {
            "move": lambda: stm.position.put((1.234, -2.345)),
            "sweep": lambda: stm.sweep.trigger().wait(),
            "Z sweep": lambda: stm.z_sweep.trigger().wait(),
            "lift": lambda: (stm.lift.put(True), r.instrument.dwell(600)),
            "lowering": lambda: stm.lift.put(False),
            "sweep after the lift": lambda: stm.sweep.trigger().wait(),
        }
        for name, step in steps.items():
            try:
                step()
            except STMError as error:
                trouble.append(f"{name}: {error}")
        return (
            trouble
            + [str(each) for each in r.instrument.violations]
            + ["a crash"] * r.instrument.microscope.crashes
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labs", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    instrument, plan = make_instrument(), SweepPlan(span=SWEEP.bias_mV, points=SWEEP.points)
    print("| Median CPU ms, with the server | A sweep | A move |\n|---|---|---|")
    sweep_ms = median_cpu_ms(lambda _: instrument.start_sweep(plan))
    move_ms = median_cpu_ms(lambda number: instrument.move_tip(number % 2, number % 3))
    print(f"| The physics alone | {sweep_ms:.1f} | {move_ms:.1f} |", flush=True)
    for kind in KINDS:
        print("| {} | {:.1f} | {:.1f} |".format(kind, *through_the_device(kind)), flush=True)
    for kind in KINDS:
        troubled = 0
        for seed in range(args.first_seed, args.first_seed + args.labs):
            if trouble := trouble_in_laboratory(kind, seed):
                troubled += 1
                print(f"{kind} seed {seed}: {trouble}", flush=True)
        print(f"{kind}: trouble in {troubled} of {args.labs} laboratories", flush=True)


if __name__ == "__main__":
    main()
