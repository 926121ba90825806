"""Race `auto` against other optimizers on landscapes: microscope time until the search stops, and success.

    python -m benchmarks.race [--racers auto botorch/32 ...] [--conditions 3% ...] [--seeds 4]

A peer is named with the size of its scans: `botorch/32` takes 1/32 of a frame, and `botorch/1` full frames.
Each finished run is kept in build/benchmarks/race.jsonl, so an interrupted race goes on where it stopped.
Delete that file after changing the code.
"""

import argparse
import itertools
import json
import time
import warnings
from dataclasses import asdict
from pathlib import Path

import numpy as np

from bluesky_autostm.optimization import Tuner
from harness.landscapes import (
    BIAS_MV,
    GOOD,
    HELD_OUT,
    KINDS,
    SETPOINT_PA,
    START,
    Course,
    Landscape,
    run_on_landscape,
)

RESULTS = Path("build/benchmarks/race.jsonl")
RACERS = ["auto", "botorch/64", "botorch/32", "botorch/16", "xopt/32", "blop/32", "random/32", "botorch/1"]
# Stated noise, unstated scatter, and the frames for which a peer with short scans is followed.
CONDITIONS = {
    "3%": (0.03, None, 3.0),
    "10%": (0.1, None, 6.0),
    "hum": (0.03, 0.2, 6.0),
    "retune": (0.03, None, 3.0),
}
FULL_FRAMES = 25.0

Runs = dict[tuple[str, int], Course]  # by kind and seed


def run(condition: str, racer: str, kind: str, seed: int) -> Course:
    noise, scatter, budget = CONDITIONS[condition]
    landscape = Landscape(kind, seed, noise, scatter)
    name, _, parts = racer.partition("/")
    if parts:
        from .race_peers import PEERS

        optimizer = PEERS[name](BIAS_MV, SETPOINT_PA, start=START, seed=seed, effort=1 / int(parts))
        budget = FULL_FRAMES if parts == "1" else budget
    else:
        optimizer, budget = Tuner(BIAS_MV, SETPOINT_PA, policy=name, start=START, seed=seed), np.inf
    if condition == "retune":
        run_on_landscape(optimizer, landscape, budget)
        optimizer.forget_scores()
        landscape.change_tip()
    return run_on_landscape(optimizer, landscape, budget)


def race(condition: str, racer: str, seeds: range, cpu_s: float) -> Runs:
    """Return the stored runs, and as many new ones as can begin within `cpu_s`."""
    RESULTS.parent.mkdir(parents=True, exist_ok=True)
    RESULTS.touch()
    stored = dict(json.loads(line) for line in RESULTS.read_text().splitlines())
    runs, began_s = {}, time.process_time()
    for seed, kind in itertools.product(seeds, KINDS):
        key = f"{condition} {racer} {kind} {seed}"
        if key not in stored and time.process_time() - began_s < cpu_s:
            stored[key] = asdict(run(condition, racer, kind, seed))
            with RESULTS.open("a") as file:
                print(json.dumps([key, stored[key]]), file=file)
        if key in stored:
            runs[kind, seed] = Course(**stored[key])
    return runs


def print_stopping(title: str, runs: Runs) -> None:
    """For a policy that stops by itself: when, how well, and how true its confidence is."""
    groups = {
        "all": set(KINDS),
        "held-out kinds": set(HELD_OUT),
        "narrow peaks and edges": {"spike", "lorentzian", "edge", "band"},
    }
    print(
        f"\n## {title}\n\n| Landscapes | Runs | Frames: median | 90% | Within 10% | 20% | Sure, and right |"
    )
    print("|---" * 7 + "|")
    for group, kinds in groups.items():
        courses = [course for (kind, _), course in runs.items() if kind in kinds]
        frames, quality, confidence = np.array(
            [(course.frames[-1], course.qualities[-1], course.confidence) for course in courses]
        ).T
        sure = quality[confidence >= 0.95] >= GOOD
        print(
            f"| {group} | {len(courses)} | {np.median(frames):.2f} | {np.quantile(frames, 0.9):.2f} "
            f"| {np.mean(quality >= GOOD):.1%} | {np.mean(quality >= 0.8):.1%} "
            f"| {sure.sum()} of {len(sure)} |"
        )


def success_at(courses: list[Course], frames: float) -> float:
    return float(np.mean([course.quality_at(frames) >= GOOD for course in courses]))


def print_peer(racer: str, runs: Runs, auto: Runs) -> None:
    """Give a peer the least budget that matches `auto`'s success, or else its best. Half of the runs choose
    the budget for the other half."""
    courses, ours = list(runs.values()), [auto[key] for key in runs]
    wanted = np.mean([course.ended_well for course in ours])
    our_frames = float(np.median([course.frames[-1] for course in ours]))
    budgets = np.linspace(0, min(course.frames[-1] for course in courses), 61)
    order = np.random.default_rng(0).permutation(len(courses))
    halves = [[courses[k] for k in half] for half in (order[::2], order[1::2])]
    chosen = [budgets[np.minimum([success_at(h, b) for b in budgets], wanted).argmax()] for h in halves]
    success = np.average(list(map(success_at, halves[::-1], chosen)), weights=list(map(len, halves[::-1])))
    print(
        f"| {racer} | {len(courses)} | {np.mean(chosen):.2f} | {success:.0%} "
        f"| {success_at(courses, our_frames):.0%} | {success_at(courses, 2 * our_frames):.0%} "
        f"| {success_at(courses, budgets[-1]):.0%} at {budgets[-1]:.0f} | {wanted:.0%} at {our_frames:.2f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--racers", nargs="+", default=RACERS)
    parser.add_argument("--conditions", nargs="+", choices=CONDITIONS, default=list(CONDITIONS))
    parser.add_argument("--seeds", type=int, default=4, help=f"each gives {len(KINDS)} landscapes")
    parser.add_argument("--first-seed", type=int, default=2000, help="auto was developed on seeds below 1000")
    parser.add_argument("--cpu-s", type=float, default=np.inf, help="for each racer; 0 prints stored runs")
    args = parser.parse_args()
    warnings.simplefilter("ignore")  # the peers warn of unscaled data and of optimizer restarts

    seeds = range(args.first_seed, args.first_seed + args.seeds)
    for condition in args.conditions:
        racers = [racer for racer in args.racers if condition != "retune" or "/" not in racer]
        results = {racer: runs for racer in racers if (runs := race(condition, racer, seeds, args.cpu_s))}
        peers = {racer: runs for racer, runs in results.items() if "/" in racer and len(runs) > 1}
        for racer in [racer for racer in results if "/" not in racer]:
            print_stopping(f"{racer}, {condition}", results[racer])
        if peers and "auto" in results:
            print("\n| Peer | Runs | Best budget | Success there | In auto's time | In twice that ", end="")
            print("| At the end | auto, same runs |\n" + "|---" * 8 + "|")
            for racer, runs in peers.items():
                print_peer(racer, {key: runs[key] for key in runs if key in results["auto"]}, results["auto"])


if __name__ == "__main__":
    main()
