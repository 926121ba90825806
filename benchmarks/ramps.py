"""Ramps in random laboratories: false alarms, crashes on the gapped sample, and microscope time."""

import argparse
import logging
from collections import Counter

import numpy as np

from harness.ramps import MOVES, into_a_sharp_gap, random_walk

GAPLESS = ("graphene", "oxide", "metal", "island")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labs", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=10_000)
    parser.add_argument("--lab", default="random")
    args = parser.parse_args()
    logging.disable()
    print(f"{MOVES} moves in each of {args.labs} laboratories, for each row:\n")
    print(
        "| Sample | Crashes | Breaches of the limits | Laboratories with a false alarm | True dives "
        "| Least gap, as MOhm | Median s a move | 95% |\n|---|---|---|---|---|---|---|---|"
    )
    notes = []
    for title, samples in (("No gap", GAPLESS), ("Gapped", ("gapped",))):
        seeds = range(args.first_seed, args.first_seed + args.labs)
        walks = {seed: random_walk(samples[seed % len(samples)], seed, args.lab) for seed in seeds}
        times_s = np.concatenate([walk.move_s for walk in walks.values()])
        cells = (
            sum(walk.crashed for walk in walks.values()),
            sum(walk.violations for walk in walks.values()),
            sum(bool(walk.false_alarms) for walk in walks.values()),
            sum(walk.true_dives for walk in walks.values()),
            f"{min(walk.least_MOhm for walk in walks.values()):.2g}",
            *(f"{time_s:.1f}" for time_s in np.percentile(times_s, [50, 95])),
        )
        print(f"| {title} | {' | '.join(map(str, cells))} |", flush=True)
        for seed, walk in walks.items():
            notes += [
                f"{title}, seed {seed}: {text}" for text in walk.false_alarms + ["crash"] * walk.crashed
            ]
    print("\nInto a sharp gap:", dict(Counter(map(into_a_sharp_gap, seeds))))
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
