"""The time, memory and size of `autostm report`: `python -m benchmarks.reports`."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from bluesky_autostm.catalog import catalog_writer, open_catalog
from harness import composed
from harness.documents import Run
from tests.catalog import format_1

# A child of this process would start with its peak memory, so a small one in between measures the command.
_MEASURE = """
import os, subprocess, sys
usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)[2]
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""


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
    command = [sys.executable, "-m", "bluesky_autostm.cli", "report", catalog, run, "-o", page]
    cpu_s, peak_MB = map(float, subprocess.check_output([sys.executable, "-c", _MEASURE, *command]).split())
    print(f"| {name} | {cpu_s:.1f} s | {peak_MB:.0f} MB | {page.stat().st_size / 1e6:.2f} MB |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the catalogs for the next time")
    args = parser.parse_args()
    print("| Run | CPU time | Peak memory | File |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        root = args.keep or Path(temporary)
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
