"""Every feature through every interface, on small, usual and tenfold inputs: wall time and peak memory.

python -m benchmarks.interfaces [WORD ...] [--sizes small usual tenfold]

Words select rows, such as `plan` or `assess`. It needs Linux, for the memory, and a quiet machine. The
inputs are simulated surfaces with parameters drawn from a seed that nothing was developed on.
"""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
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
    Sweep,
    bias_series,
    catalog_writer,
    explore,
    find_area,
    map_spectra,
    measure_spectra,
    open_catalog,
    stm_run_wrapper,
    track,
    tune,
)
from bluesky_autostm import catalog as ask
from bluesky_autostm.analysis import (
    assess,
    assess_spectrum,
    estimate_shift,
    find_atoms,
    find_defects,
    find_flat_areas,
)
from bluesky_autostm.files import Scan, read_scan, write_gwy
from bluesky_autostm.optimization import SpectrumMapper, Tuner
from bluesky_autostm.stubs import Ending, prepare_run, take_frame, take_spectrum, take_trial
from harness import composed
from harness.bench import Bench, bench
from harness.documents import Run
from sim_ioc.physics import Environment, Microscope, Sample, SimulatedFrame, make_sample

from .costs import Cost, autostm, cost, process

_SEED = 90210
_SIZES = ("small", "usual", "tenfold")
_SIDES = (80, 256, 816)  # a tenth of the usual pixels, the usual, and ten times as many
_GOOD_SETTING = (300.0, 150.0)
_STEADY = Environment(tip_changes_per_hour=0)
_SWEEP = Sweep(bias_mV=(500, -500), points=101, point_time_s=0.1)
_SCRATCH = tempfile.TemporaryDirectory()
_NAMES = (Path(_SCRATCH.name) / str(number) for number in count())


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


def stub(step: Callable[[Any], Any], calls: int = 10) -> Callable[[int], Cost]:
    """Measure a stub in a user's own plan, over EPICS. The calls share the cost of opening the run."""

    def own_plan(rig: Bench) -> Any:
        run = yield from prepare_run(rig.stm)

        def body() -> Any:
            for _ in range(calls):
                yield from step(run)
            return Ending("success", f"it made {calls} calls")

        yield from stm_run_wrapper(run, body(), md={"plan_name": "own_plan"}, verbose=False)

    def measure(side: int) -> Cost:
        with lab("epics", side) as rig:
            return cost(lambda: rig.engine(own_plan(rig))).each_of(calls)

    return measure


def one_spectrum(points: int) -> Cost:
    sweep = replace(_SWEEP, points=points, point_time_s=0.005)
    return stub(lambda run: take_spectrum(run.stm, sweep), 100)(80)


def on_dopants(sample_name: str, make: Callable[[Bench, int], Any]) -> Callable[[int], Cost]:
    """Measure a whole plan over EPICS, with storage, on a sample that has three kinds of defect."""

    def measure(size: int) -> Cost:
        sample = make_sample(sample_name, np.random.default_rng(_SEED))
        raster = replace(sample.raster, width_nm=16, height_nm=16, pixels=128, lines=128)
        with bench("epics", replace(sample, raster=raster), _SEED, lab="cold") as rig:
            rig.engine.subscribe(catalog_writer(open_catalog(next(_NAMES))))
            return cost(lambda: rig.engine(make(rig, size)))

    return measure


def grid_of_spectra(rig: Bench, side: int) -> Any:
    return measure_spectra(rig.stm, _SWEEP, {"grid": (side, side)}, verbose=False)


def map_of_spectra(rig: Bench, side: int) -> Any:
    return map_spectra(rig.stm, _SWEEP, (side, side), verbose=False)


def series(rig: Bench, biases: int) -> Any:
    return bias_series(rig.stm, np.linspace(600, 300, biases).tolist(), verbose=False)


def area_search(rig: Bench, overview_nm: int) -> Any:
    return find_area(rig.stm, overview_nm, max_blocked=0.1, verbose=False)


def night(rig: Bench, minutes: int) -> Any:
    return explore(rig.stm, (300, 700), (50, 500), _SWEEP, duration_s=60 * minutes, verbose=False)


def judging(points: int) -> Cost:
    bias_mV = np.linspace(500, -500, points)
    out_pA, back_pA = 200 * np.sinh(bias_mV / 500) + np.random.default_rng(_SEED).normal(size=(2, points))
    return cost(lambda: assess_spectrum(bias_mV, out_pA, back_pA), 9)


def mapping(side: int) -> Cost:
    """Measure a decision of the mapper, as the mean of its first 60."""
    z_pm = frame(816).z_pm[:side, :side]
    mapper, curve = SpectrumMapper(z_pm, seed=0), np.hanning(101)

    def decide() -> None:
        for _ in range(60):
            place = mapper.suggest()
            mapper.ingest(place, 100 + (z_pm[place] - z_pm.mean()) * curve)

    return cost(decide).each_of(60)


@cache
def composed_run(store: Callable[[Any, int], str], size: int) -> Path:
    catalog = open_catalog(folder := next(_NAMES))
    store(catalog_writer(catalog), size)
    catalog.context.close()
    return folder


def command(name: str, store: Callable[[Any, int], str]) -> Callable[[int], Cost]:
    return lambda size: autostm(name, composed_run(store, size), "-o", next(_NAMES))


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
    Run(catalog_writer(catalog)).finish()
    start, stop = (dict(catalog[-1].metadata[name]) for name in ("start", "stop"))
    specs = catalog[-1].specs
    for number in range(runs):  # copies without streams, which a query does not read, are quick to store
        own = start | {"uid": (uid := f"{number:036}"), "tip": f"W-{number % 10}"}
        catalog.create_container(uid, metadata={"start": own, "stop": stop}, specs=specs)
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


SPECTRA = ("spectra a side", (10, 32, 100))
PIXELS, TRIALS, ONCE = ("pixels a side", _SIDES), ("trials", (5, 50, 500)), ("", (0,))
ROWS: dict[str, tuple[tuple[str, tuple[int, ...]], Callable[[int], Cost]]] = {
    "function `assess`": (PIXELS, on_frame(lambda f, size: assess(f.z_pm, size, f.retrace_pm), 9)),
    "function `find_atoms`": (PIXELS, on_frame(lambda f, size: find_atoms(f.z_pm, size), 3)),
    "function `find_defects`": (
        PIXELS,
        on_frame(lambda f, size: find_defects(f.z_pm, size, f.retrace_pm), 3),
    ),
    "function `find_flat_areas`": (PIXELS, on_frame(lambda f, size: find_flat_areas(f.z_pm, 150), 3)),
    "function `assess_spectrum`": (("points", (51, 201, 2001)), judging),
    "function `SpectrumMapper`, a decision": (("places a side", (20, 64, 200)), mapping),
    "function `estimate_shift`": (
        PIXELS,
        on_frame(lambda f, size: estimate_shift(f.z_pm, f.retrace_pm, size), 5),
    ),
    "function `read_scan`": (PIXELS, reading),
    "function `Tuner`, a decision": (("trials", (3, 30, 300)), decision),
    "stub `take_frame`, EPICS": (PIXELS, stub(lambda run: take_frame(run.stm))),
    "stub `take_trial`, EPICS": (PIXELS, stub(take_trial)),
    "stub `take_spectrum`, EPICS": (("points", (51, 201, 2001)), one_spectrum),
    "plan `tune`, `auto`, EPICS, a trial": (PIXELS, plan("epics", tuning("auto"))),
    "plan `tune`, `ei_ucb`, EPICS, a trial": (PIXELS, plan("epics", tuning("ei_ucb"))),
    "plan `tune`, `auto`, Nanonis, a trial": (PIXELS, plan("nanonis", tuning("auto"))),
    "plan `track`, EPICS, a frame": (
        PIXELS,
        plan("epics", lambda rig: track(rig.stm, frames=10, verbose=False)),
    ),
    "plan `measure_spectra`, EPICS": (
        ("spectra a side", (3, 10, 32)),
        on_dopants("dopants", grid_of_spectra),
    ),
    "plan `map_spectra`, EPICS": (("places a side", (10, 32, 100)), on_dopants("dopants", map_of_spectra)),
    "plan `bias_series`, EPICS": (("biases", (2, 6, 60)), on_dopants("dopants", series)),
    "plan `find_area`, EPICS": (("nm overview", (50, 150, 480)), on_dopants("landscape", area_search)),
    "plan `explore`, EPICS": (("minutes", (12, 72, 720)), on_dopants("landscape", night)),
    "callback `QualityCallback`, a frame": (PIXELS, callback(QualityCallback, lambda each: each.results)),
    "callback `AtomsCallback`, a frame": (PIXELS, callback(AtomsCallback, lambda each: each.wait())),
    "callback `LiveView`, a frame, to the run": (
        PIXELS,
        callback(lambda: LiveView(next(_NAMES).with_suffix(".png")), lambda each: None),
    ),
    "query `runs_table` of one tip": (("runs", (100, 1000, 10_000)), query),
    "query a run's `table`": (TRIALS, stored(StoredRun.table)),
    "query a run's `images`": (TRIALS, stored(lambda run: run.images().load())),
    "query `rescore`": (TRIALS, stored(ask.rescore)),
    "command `report`": (TRIALS, lambda trials: autostm("report", long_run(trials), "-o", next(_NAMES))),
    "command `report`, spectra": (SPECTRA, command("report", composed.grid_of_spectra)),
    "command `report`, a night": (("areas", (10, 100, 1000)), command("report", composed.night)),
    "command `export`": (TRIALS, lambda trials: autostm("export", long_run(trials), "-o", next(_NAMES))),
    "command `export`, spectra": (SPECTRA, command("export", composed.grid_of_spectra)),
    "command `analyze`, one file": (PIXELS, lambda side: autostm("analyze", scan_file(side), "--json")),
    "command `analyze --atoms`": (
        PIXELS,
        lambda side: autostm("analyze", scan_file(side), "--atoms", "--out", next(_NAMES)),
    ),
    "command `analyze`, a folder": (("files", (10, 100, 1000)), archive),
    "command `check --epics`": (ONCE, lambda _: check("epics")),
    "command `check --nanonis`": (ONCE, lambda _: check("nanonis")),
    "command `demo`": (ONCE, lambda _: autostm("demo", "--out", next(_NAMES), "--seed", _SEED)),
    "command `demo --explore`": (ONCE, lambda _: autostm("demo", "--explore", "--out", next(_NAMES))),
    "command `--help`": (ONCE, lambda _: autostm("--help")),
    "`import bluesky_autostm`": (ONCE, lambda _: process("-c", "import bluesky_autostm")),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--sizes", nargs="+", choices=_SIZES, default=_SIZES, help="the columns to fill")
    args = parser.parse_args()
    decision(3)  # imports are paid once a process, and the commands' rows show them
    find_atoms(frame(80).z_pm)
    print("| Interface and feature | Input | Small | Usual | Tenfold |\n|---|---|---|---|---|")
    for name, ((unit, sizes), measure) in ROWS.items():
        if all(word in name for word in args.words):
            wanted = [column in args.sizes or not unit for column in _SIZES]
            costs = [str(measure(size)) if wanted[column] else "" for column, size in enumerate(sizes)]
            cells = [f"{', '.join(map(str, sizes))} {unit}", *costs] if unit else ["", "", *costs, ""]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
