"""Storage per trial, queries over many runs, and reports: `python -m benchmarks.catalog`.

Times are CPU seconds of this process, which holds the catalog's server too. The peer is Tiled used plainly.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from bluesky import RunEngine
from bluesky_tiled_plugins import TiledWriter
from tiled.catalog import from_uri
from tiled.client import Context, from_context
from tiled.server.app import build_app

from bluesky_autostm import catalog as ask
from bluesky_autostm import catalog_writer, open_catalog, tune
from bluesky_autostm.catalog.background import queue_of
from bluesky_autostm.catalog.clients import CATALOG_SPEC
from bluesky_autostm.model import device_name
from bluesky_autostm.views import write_report
from harness.documents import Run
from harness.rigs import rig
from ophyd_devices.stm import Limits

Documents = list[tuple[str, Any]]


def cpu_s(work: Callable[..., object], *args: Any) -> float:
    began = time.process_time()
    work(*args)
    return time.process_time() - began


def plain_tiled(folder: Path) -> Any:
    (folder / "arrays").mkdir(parents=True)
    storage = [folder / "arrays", f"sqlite:///{folder}/tables.db"]
    tree = from_uri(
        f"sqlite:///{folder}/catalog.db",
        init_if_not_exists=True,
        writable_storage=storage,
        specs=[CATALOG_SPEC],
    )
    return from_context(Context.from_app(build_app(tree)))


def tuning(policy: Any, max_trials: int) -> Documents:
    """Return the documents of a simulated run with frames of 256 x 256."""
    documents: Documents = []
    with rig("direct", limits=Limits(min_resistance_MOhm=5)) as simulated:
        plan = tune(simulated.stm, (10, 510), (50, 2000), policy=policy, max_trials=max_trials, verbose=False)
        RunEngine()(plan, lambda *document: documents.append(document))
    return documents


def replay(documents: Documents, write: Callable[[str, Any], object], catalog: Any) -> tuple[float, float]:
    """Return the CPU time of storing a run, and the part of it during which the plan would wait."""
    total_s = waiting_s = 0.0
    for name, doc in documents:
        if name == "event" and device_name(doc["data"]):  # a real scan outlasts the last trial's storage
            total_s += cpu_s(queue_of(catalog.context).hurry().result)
        waiting_s += cpu_s(write, name, doc)
    return total_s + waiting_s, waiting_s


def storage_and_report(folder: Path, max_trials: int) -> None:
    catalog, peer = open_catalog(folder / "ours"), plain_tiled(folder / "peer")
    writers = catalog_writer(catalog), TiledWriter(peer, batch_size=1)
    for write in writers:  # the first run of a process also pays for imports
        (run := Run(write)).trial()
        run.finish()
    print("| Run | Trials | Streams | CPU a trial | TiledWriter alone | The plan waits | Ratio of waits |")
    print("|---|---|---|---|---|---|---|")
    for policy in ("auto", "beta_annealing"):
        documents = tuning(policy, max_trials)
        (ours, our_wait), (theirs, their_wait) = (
            replay(documents, *pair) for pair in zip(writers, (catalog, peer), strict=True)
        )
        trials = len(ask.StoredRun(catalog[-1]).trials)
        print(
            f"| `{policy}` | {trials} | {len(catalog[-1])} | {1e3 * ours / trials:.0f} ms "
            f"| {1e3 * theirs / trials:.0f} ms | {1e3 * our_wait / trials:.0f} ms "
            f"| {their_wait / our_wait:.0f}x |"
        )
    report(catalog, folder, f"{trials} trials, all but a few full frames")


def long_run(folder: Path, frames: int) -> None:
    """Time a long run's last trials in turn with a new run's first, so that both meet the same load."""
    catalog, other, tenth = open_catalog(folder / "long"), open_catalog(folder / "new"), frames // 10
    run = Run(catalog_writer(catalog), plan_name="track")
    for _ in range(frames - tenth):
        run.trial(256)
    new = Run(catalog_writer(other))

    def store_trial(run: Run, catalog: Any) -> None:
        run.trial(256)
        queue_of(catalog.context).hurry().result()

    early_s, late_s = np.median(
        [(cpu_s(store_trial, new, other), cpu_s(store_trial, run, catalog)) for _ in range(tenth)], axis=0
    )
    run.finish()
    print(f"\nA trial: {1e3 * early_s:.0f} ms early in a run, {1e3 * late_s:.0f} ms near frame {frames}.")
    report(catalog, folder, f"{frames} trials")


def report(catalog: Any, folder: Path, what: str) -> None:
    path = folder / "report.html"
    spent_s = cpu_s(write_report, catalog[-1], path)
    print(f"\nReport of {what}: {spent_s:.1f} s, {path.stat().st_size / 1e6:.1f} MB.")


def queries(folder: Path, runs: int) -> None:
    catalog = open_catalog(folder / "many")
    write, rng = catalog_writer(catalog), np.random.default_rng(0)
    (_, start), *_ = tuning("auto", 1)
    usual = {key: value for key, value in start.items() if key not in ("uid", "time")}
    for number in range(runs):
        names = {"sample": f"S{number % 100}", "tip": f"W-{number % 20}", "material": f"M{number % 4}"}
        run = Run(write, 1.77e9 + 3600 * number, **usual | names)
        if number % 50 == 0:
            run.trial(256)
        run.finish(score=float(rng.uniform(0, 9)))
    print(f"\n| Over {runs} runs | Rows | `runs_table`, median (worst) of 5 | Tiled's `values()` |")
    print("|---|---|---|---|")
    for name, found in {
        "one sample": catalog.search(ask.by_sample("S7")),
        "one tip": catalog.search(ask.by_tip("W-3")),
        "one week": catalog.search(ask.by_date(1.77e9, 1.77e9 + 7 * 86400)),
        "score of 6 or more": catalog.search(ask.by_score(6)),
        "every success": catalog.search(ask.by_outcome("success")),
    }.items():
        times_s = [(cpu_s(ask.runs_table, found), cpu_s(list, found.values())) for _ in range(5)]
        (ours, theirs), (worst, _) = np.median(times_s, axis=0), np.max(times_s, axis=0)
        print(f"| {name} | {len(found)} | {ours:.2f} s ({worst:.2f} s) | {theirs:.2f} s |")
    print(f"\n`best_settings` takes {cpu_s(ask.best_settings, catalog, 'M1'):.2f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--frames", type=int, default=2000, help="of the long run; each takes 1 MB of disk")
    parser.add_argument("--trials", type=int, default=50, help="the most in each tuning")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        storage_and_report(folder, args.trials)
        if args.frames:
            long_run(folder, args.frames)
        if args.runs:
            queries(folder, args.runs)


if __name__ == "__main__":
    main()
