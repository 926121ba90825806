"""Every feature through every interface, on small, usual and tenfold inputs: wall time and peak memory.

python -m benchmarks.interfaces [WORD ...]

Words select rows, such as `plan` or `assess`. It needs Linux, for the memory, and a quiet machine. The
inputs are simulated surfaces with parameters drawn from a seed that nothing was developed on.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from bluesky import plans as bp

from bluesky_autostm import (
    AtomsCallback,
    LiveView,
    QualityCallback,
    StoredRun,
    catalog_writer,
    open_catalog,
    track,
    tune,
)
from bluesky_autostm import catalog as ask
from bluesky_autostm.analysis import assess, estimate_shift, find_atoms
from bluesky_autostm.files import Scan, read_scan, write_gwy
from bluesky_autostm.optimization import Tuner
from harness.bench import Bench, bench
from harness.documents import Run
from sim_ioc.physics import Environment, Microscope, Sample, SimulatedFrame, make_sample

_SEED = 90210
_SIDES = (80, 256, 816)  # a tenth of the usual pixels, the usual, and ten times as many
_GOOD_SETTING = (300.0, 150.0)
_STEADY = Environment(tip_changes_per_hour=0)
_SCRATCH = tempfile.TemporaryDirectory()
_NAMES = (Path(_SCRATCH.name) / str(number) for number in count())


@dataclass(frozen=True)
class Cost:
    time_s: float
    memory_MB: float

    def each_of(self, items: int) -> "Cost":
        return replace(self, time_s=self.time_s / items)

    def __str__(self) -> str:
        time = f"{self.time_s:.2f} s" if self.time_s >= 1 else f"{1e3 * self.time_s:.3g} ms"
        return f"{time}, {self.memory_MB:.0f} MB"


def cost(work: Callable[[], object], repeats: int = 1) -> Cost:
    """Return the median time of `work`, and by how much it raised this process's memory."""

    def memory_MB(field: str) -> float:
        return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024

    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before_MB, times_s = memory_MB("VmRSS"), []
    for _ in range(repeats):
        began_s = time.perf_counter()
        work()
        times_s.append(time.perf_counter() - began_s)
    return Cost(float(np.median(times_s)), memory_MB("VmHWM") - before_MB)


# A child's peak memory starts at its parent's, so a small process in between does the measuring.
_MEASURE = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def process(*words: Any) -> Cost:
    """Return the time of a whole Python process, and the peak memory of it or its largest worker."""
    command = [sys.executable, "-c", _MEASURE, sys.executable, *map(str, words)]
    return Cost(*map(float, subprocess.check_output(command, cwd=_SCRATCH.name).split()))


def autostm(*words: Any) -> Cost:
    return process("-m", "bluesky_autostm.cli", *words)


def oxide(side: int) -> Sample:
    """The same pixels a lattice constant at every size."""
    sample, side_nm = make_sample("oxide", np.random.default_rng(_SEED)), 10 * side / 256
    raster = replace(sample.raster, width_nm=side_nm, height_nm=side_nm, pixels=side, lines=side)
    return replace(sample, raster=raster, start_bias_mV=_GOOD_SETTING[0], start_setpoint_pA=_GOOD_SETTING[1])


@cache
def frame(side: int, number: int = 0) -> SimulatedFrame:
    return Microscope(oxide(side), seed=_SEED + number, environment=_STEADY).scan()


@cache
def scan_file(side: int) -> Path:
    taken, path = frame(side), next(_NAMES).with_suffix(".gwy")
    write_gwy(path, Scan(z_pm=taken.z_pm, retrace_pm=taken.retrace_pm, size_nm=(taken.raster.width_nm,) * 2))
    return path


@contextmanager
def lab(kind: str, side: int) -> Iterator[Bench]:
    with bench(kind, oxide(side), _SEED, environment=_STEADY) as rig:
        rig.engine.subscribe(catalog_writer(open_catalog(next(_NAMES))))
        yield rig


def plan(kind: str, make: Callable[[Bench], Any]) -> Callable[[int], Cost]:
    def measure(side: int) -> Cost:
        with lab(kind, side) as rig:
            return cost(lambda: rig.engine(make(rig))).each_of(len(rig.run.trials))

    return measure


def tuning(policy: str) -> Callable[[Bench], Any]:
    return lambda rig: tune(rig.stm, (300, 1000), (10, 200), policy=policy, decompose=False, verbose=False)


def callback(make: Callable[[], Any], finish: Callable[[Any], object]) -> Callable[[int], Cost]:
    def measure(side: int) -> Cost:
        documents: list[Any] = []
        with bench(sample=oxide(side), seed=_SEED, environment=_STEADY) as rig:
            rig.engine(bp.count([rig.stm], 5), lambda *document: documents.append(document))
        listener = make()
        return cost(lambda: ([listener(*document) for document in documents], finish(listener))).each_of(5)

    return measure


def decision(trials: int) -> Cost:
    rng, tuner = np.random.default_rng(_SEED), Tuner((10, 510), (50, 2000))

    def step() -> None:
        (point,) = tuner.suggest(1)
        score = 5 / (1 + np.log(point["bias_mV"] / point["setpoint_pA"] / 0.1) ** 2) + rng.normal(0, 0.1)
        tuner.ingest([point | {"score": score, "score_sd": 0.1}])

    for _ in range(trials - 1):
        step()
    return cost(step, 3)


def archive(files: int) -> Cost:
    folder = next(_NAMES)
    folder.mkdir()
    for number in range(files):
        os.link(scan_file(256), folder / f"{number}.gwy")
    return autostm("analyze", folder, "--json")


@cache
def long_run(trials: int) -> Path:
    folder = next(_NAMES)
    with bench(sample=oxide(256), seed=_SEED, environment=_STEADY) as rig:
        rig.engine(track(rig.stm, frames=trials, verbose=False), catalog_writer(open_catalog(folder)))
    return folder


def query(runs: int) -> Cost:
    catalog = open_catalog(next(_NAMES))
    write = catalog_writer(catalog)
    for number in range(runs):
        Run(write, tip=f"W-{number % 10}").finish(score=float(number % 7))
    return cost(lambda: ask.runs_table(catalog.search(ask.by_tip("W-3"))), 3)


def stored(read: Callable[[StoredRun], object]) -> Callable[[int], Cost]:
    def measure(trials: int) -> Cost:
        catalog = open_catalog(long_run(trials))
        return cost(lambda: read(StoredRun(catalog[-1])))

    return measure


def on_frame(function: Callable[[SimulatedFrame, float], object], repeats: int) -> Callable[[int], Cost]:
    def measure(side: int) -> Cost:
        taken = frame(side)
        return cost(lambda: function(taken, taken.raster.width_nm), repeats)

    return measure


def reading(side: int) -> Cost:
    path = scan_file(side)
    return cost(lambda: read_scan(path), 5)


def check(kind: str) -> Cost:
    with bench(kind) as rig:
        address = rig.stm.backend.source.partition("://")[2]
        return autostm("check", f"--{kind}", address)


PIXELS, TRIALS, ONCE = ("pixels a side", _SIDES), ("trials", (5, 50, 500)), ("", (0,))
ROWS: dict[str, tuple[tuple[str, tuple[int, ...]], Callable[[int], Cost]]] = {
    "function `assess`": (PIXELS, on_frame(lambda f, size: assess(f.z_pm, size, f.retrace_pm), 9)),
    "function `find_atoms`": (PIXELS, on_frame(lambda f, size: find_atoms(f.z_pm, size), 3)),
    "function `estimate_shift`": (
        PIXELS,
        on_frame(lambda f, size: estimate_shift(f.z_pm, f.retrace_pm, size), 5),
    ),
    "function `read_scan`": (PIXELS, reading),
    "function `Tuner`, a decision": (("trials", (3, 30, 300)), decision),
    "plan `tune`, `auto`, EPICS, a trial": (PIXELS, plan("epics", tuning("auto"))),
    "plan `tune`, `ei_ucb`, EPICS, a trial": (PIXELS, plan("epics", tuning("ei_ucb"))),
    "plan `tune`, `auto`, Nanonis, a trial": (PIXELS, plan("nanonis", tuning("auto"))),
    "plan `track`, EPICS, a frame": (
        PIXELS,
        plan("epics", lambda rig: track(rig.stm, frames=10, verbose=False)),
    ),
    "callback `QualityCallback`, a frame": (PIXELS, callback(QualityCallback, lambda each: each.results)),
    "callback `AtomsCallback`, a frame": (PIXELS, callback(AtomsCallback, lambda each: each.wait())),
    "callback `LiveView`, a frame, to the run": (
        PIXELS,
        callback(lambda: LiveView(next(_NAMES).with_suffix(".png")), lambda each: None),
    ),
    "query `runs_table` of one tip": (("runs", (10, 100, 1000)), query),
    "query a run's `table`": (TRIALS, stored(StoredRun.table)),
    "query a run's `images`": (TRIALS, stored(lambda run: run.images().load())),
    "query `rescore`": (TRIALS, stored(ask.rescore)),
    "command `report`": (TRIALS, lambda trials: autostm("report", long_run(trials), "-o", "report.html")),
    "command `analyze`, one file": (PIXELS, lambda side: autostm("analyze", scan_file(side), "--json")),
    "command `analyze --atoms`": (
        PIXELS,
        lambda side: autostm("analyze", scan_file(side), "--atoms", "--out", next(_NAMES)),
    ),
    "command `analyze`, a folder": (("files", (10, 100, 1000)), archive),
    "command `check --epics`": (ONCE, lambda _: check("epics")),
    "command `check --nanonis`": (ONCE, lambda _: check("nanonis")),
    "command `demo`": (ONCE, lambda _: autostm("demo", "--out", next(_NAMES), "--seed", _SEED)),
    "command `--help`": (ONCE, lambda _: autostm("--help")),
    "`import bluesky_autostm`": (ONCE, lambda _: process("-c", "import bluesky_autostm")),
}


def main() -> None:
    decision(3)  # imports are paid once a process, and the commands' rows show them
    find_atoms(frame(80).z_pm)
    print("| Interface and feature | Input | Small | Usual | Tenfold |\n|---|---|---|---|---|")
    for name, ((unit, sizes), measure) in ROWS.items():
        if all(word in name for word in sys.argv[1:]):
            costs = [str(measure(size)) for size in sizes]
            cells = [f"{', '.join(map(str, sizes))} {unit}", *costs] if unit else ["", "", *costs, ""]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
