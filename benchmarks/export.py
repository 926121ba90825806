"""Time and peak memory of `autostm export`, on a small run and a large one: `python -m benchmarks.export`."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from bluesky_autostm import catalog_writer, open_catalog
from bluesky_autostm.model import PRIMARY
from harness.composed import grid_of_spectra
from harness.documents import Run, frame_data, lattice

# A process inherits its parent's peak memory, so the command is started by a small one.
_MEASURE = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "bluesky_autostm.cli", "export", *sys.argv[1:]], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(f"{used.ru_utime + used.ru_stime:.0f} s of CPU, {used.ru_maxrss / 1024:.0f} MB at the peak")
"""


def store_frames(write: object, count: int) -> str:
    run, data = Run(write, plan_name="count"), frame_data(lattice(0, 256))
    for _ in range(count):
        run.emit(PRIMARY, data)
    run.stop()
    return run.uid


def measure(label: str, catalog: Path, uid: str, formats: str) -> None:
    with tempfile.TemporaryDirectory() as out:
        words = [sys.executable, "-c", _MEASURE, os.fspath(catalog), uid, "--out", out, "--format", formats]
        used = subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()[-1]
        size_MB = sum(path.stat().st_size for path in Path(out).rglob("*")) / 1e6
    print(f"{label} as {formats}: {used}, {size_MB:.0f} MB written", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, nargs="*", default=[250, 500], help="of 256 x 256 pixels")
    parser.add_argument("--sides", type=int, nargs="*", default=[32, 100], help="of grids of spectra")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        catalog = open_catalog(folder)
        write = catalog_writer(catalog)
        for count in args.frames:  # their tables would measure the scoring and the search for defects
            measure(f"{count} frames", Path(folder), store_frames(write, count), "gwy,nexus")
        for side in args.sides:
            uid = grid_of_spectra(write, side)
            measure(f"{side * (side + 1)} spectra", Path(folder), uid, "gwy,csv,nexus")
        catalog.context.close()


if __name__ == "__main__":
    main()
