"""The time, memory and size of `autostm report`: `python -m benchmarks.reports`."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from bluesky_autostm.catalog import catalog_writer, open_catalog
from harness import composed
from harness.documents import Run
from tests.catalog import format_1

from .costs import autostm


def failed_at_once(write: Callable[..., Any]) -> None:
    Run(write).stop(exit_status="fail")


def long_track(write: Callable[..., Any], frames: int) -> None:
    run = Run(write, plan_name="track")
    for _ in range(frames):
        run.trial(128)
    run.finish()


RUNS = {
    "No data: starting up and opening the catalog": failed_at_once,
    "300 frames of 128 x 128": partial(long_track, frames=300),
    "110 spectra": partial(composed.grid_of_spectra, side=10),
    "10,100 spectra": partial(composed.grid_of_spectra, side=100),
    "A night of 12 hours, in 100 areas": partial(composed.night, areas=100),
    "Ten such nights as one": partial(composed.night, areas=1000),
}


def measure(name: str, catalog: Path, run: str) -> None:
    (page := catalog / "report.html").unlink(missing_ok=True)
    used, size_MB = autostm("report", catalog, run, "-o", page), page.stat().st_size / 1e6
    print(f"| {name} | {used.cpu_s:.1f} s | {used.memory_MB:.0f} MB | {size_MB:.2f} MB |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the catalogs for the next time")
    args = parser.parse_args()
    print("| Run | CPU time | Peak memory | File |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        root = (args.keep or Path(temporary)).resolve()
        if not (tuned := root / "tuned").exists():
            tuned.mkdir(parents=True)
            format_1.unpack(tuned)
        measure("`tune`, 6 trials", tuned, "2")
        for number, (name, store) in enumerate(RUNS.items()):
            if not (folder := root / str(number)).exists():
                store(catalog_writer(catalog := open_catalog(folder)))
                catalog.context.close()
            measure(name, folder, "-1")


if __name__ == "__main__":
    main()
