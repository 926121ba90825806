"""Race `auto` against the published policies and other optimizers, on landscapes and on the simulator.

Each finished run is kept in build/benchmarks/race.jsonl, so an interrupted race goes on where it stopped.
`auto` is run again whenever the optimization package changes; delete the file after any other change.
"""

import argparse
import hashlib
import itertools
import json
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import gmean
from tqdm import tqdm

from bluesky_autostm import optimization
from bluesky_autostm.optimization import Tuner
from harness.landscapes import BIAS_MV, KINDS, SETPOINT_PA, START, Course, Landscape, run_on_landscape

from .race_peers import PEERS

BUDGET = 20.0  # frames; what a failure counts as
SHORT_BUDGET = 4.0  # frames that a peer gets for short scans: some 40 trials
SAMPLES = ("graphene", "oxide", "metal", "gapped", "island")
RESULTS = Path("build/benchmarks/race.jsonl")

RACERS: dict[str, Callable[..., Any]] = {
    **{name: partial(Tuner, policy=name) for name in ("auto", "ei_ucb", "beta_annealing")},
    **{name: partial(peer, effort=1.0, trials=20) for name, peer in PEERS.items()},
    **{f"{name}+short": partial(peer, effort=1 / 16, trials=40) for name, peer in PEERS.items()},
}
ARENAS = {"landscapes": tuple(KINDS), "simulator": SAMPLES}

Job = tuple[str, str, str, int]  # arena, racer, kind and seed
Runs = dict[tuple[str, int], Course]  # by kind and seed


def run(arena: str, racer: str, kind: str, seed: int) -> Course:
    budget = np.inf if racer == "beta_annealing" else BUDGET  # its schedule needs 52 frames
    if arena == "landscapes":
        optimizer = RACERS[racer](BIAS_MV, SETPOINT_PA, start=START, seed=seed)
        return run_on_landscape(optimizer, Landscape(kind, seed), budget)
    from .race_simulator import run_on_simulator

    return run_on_simulator(RACERS[racer], kind, seed, budget)


def race(arenas: Sequence[str], racers: Sequence[str], seeds: range, compute: bool) -> dict[Job, Course]:
    sources = sorted(Path(optimization.__file__).parent.glob("*.py"))
    version = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:8]
    RESULTS.parent.mkdir(parents=True, exist_ok=True)
    RESULTS.touch()
    stored = dict(json.loads(line) for line in RESULTS.read_text().splitlines())
    jobs = [
        (a, racer, kind, seed) for seed in seeds for a in arenas for kind in ARENAS[a] for racer in racers
    ]
    courses = {}
    for job in tqdm(jobs, disable=None):
        key = " ".join(map(str, job)) + (f" {version}" if job[1] == "auto" else "")
        if key not in stored and compute:
            stored[key] = asdict(run(*job))
            with RESULTS.open("a") as file:
                print(json.dumps([key, stored[key]]), file=file)
        if key in stored:
            courses[job] = Course(**stored[key])
    return courses


def time_to_good(runs: Runs, budget: float, kind: str | None = None) -> float:
    return gmean([course.frames_to_good(budget) for key, course in runs.items() if kind in (None, key[0])])


def print_table(arena: str, by_racer: dict[str, Runs]) -> None:
    """Frames to a good setting, and how many times `auto`'s time that is on the same cases."""
    kinds, auto = ARENAS[arena], by_racer.get("auto", {})
    tips = ["tip changes a run", "crashes"] if arena == "simulator" else []
    columns = [
        "racer",
        "runs",
        *kinds,
        "all",
        "ratio",
        f"ratio, cut at {SHORT_BUDGET:g}",
        "ended well",
        "stop",
    ]
    print(f"\n## {arena}\n\n| {' | '.join(columns + tips)} |\n{'|---' * len(columns + tips)}|")
    for racer, runs in by_racer.items():
        shared, courses = {key: auto[key] for key in runs if key in auto}, list(runs.values())
        cells = [racer, str(len(runs))]
        cells += [f"{time_to_good(runs, BUDGET, kind):.2f}" for kind in (*kinds, None)]
        cells += [
            f"{time_to_good(runs, cut) / time_to_good(shared, cut):.1f}" for cut in (BUDGET, SHORT_BUDGET)
        ]
        cells += [f"{np.mean([course.ended_well for course in courses]):.0%}"]
        cells += [f"{np.median([course.frames[-1] for course in courses]):.1f}"]
        if tips:
            cells += [f"{np.mean([course.tip_changes for course in courses]):.2f}"]
            cells += [str(sum(course.crashed for course in courses))]
        print(f"| {' | '.join(cells)} |")


def print_decision_times() -> None:
    """Time one decision: taking in a score, checking for the end, naming the best and the next setting."""
    print("\n## Milliseconds a decision\n\n| racer | after 30 trials | after 300 |\n|---|---|---|")
    for racer in ("auto", "ei_ucb", "botorch"):
        cells = []
        for count in (30, 300):
            seconds = [_decision_s(racer, Landscape(kind, 0), count) for kind in KINDS]
            cells.append(f"{1e3 * np.median(seconds):.0f}")
        print(f"| {racer} | {' | '.join(cells)} |")


def _decision_s(racer: str, landscape: Landscape, count: int) -> float:
    source = PEERS["random"](BIAS_MV, SETPOINT_PA, start=START, seed=0, effort=1 / 16, trials=count)
    outcomes = []
    while not source.done:
        outcomes.append(landscape.measure(source.suggest()[0]))
        source.ingest(outcomes[-1:])
    optimizer = RACERS[racer](BIAS_MV, SETPOINT_PA, start=START, seed=0)
    optimizer.ingest(outcomes[:-1]) if isinstance(optimizer, Tuner) else optimizer.adopt(source)
    last = landscape.measure(optimizer.suggest()[0])
    began = time.process_time()
    optimizer.ingest([last])
    optimizer.should_stop(), optimizer.get_best_points(), optimizer.suggest()
    return time.process_time() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arenas", nargs="+", choices=ARENAS, default=list(ARENAS))
    parser.add_argument("--racers", nargs="+", choices=RACERS, default=list(RACERS))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=1000, help="auto was developed on seeds below 1000")
    parser.add_argument("--stored", action="store_true", help="only print the runs that are finished")
    args = parser.parse_args()
    warnings.simplefilter("ignore")  # the peers warn of unscaled data and of optimizer restarts

    seeds = range(args.first_seed, args.first_seed + args.seeds)
    courses = race(args.arenas, args.racers, seeds, compute=not args.stored)
    for arena in args.arenas:
        by_racer: dict[str, Runs] = {}
        for racer, kind, seed in itertools.product(args.racers, ARENAS[arena], seeds):
            if course := courses.get((arena, racer, kind, seed)):
                by_racer.setdefault(racer, {})[kind, seed] = course
        print_table(arena, by_racer)
    if not args.stored and args.racers == list(RACERS):
        print_decision_times()


if __name__ == "__main__":
    main()
