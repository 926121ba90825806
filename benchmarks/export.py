"""Time and peak memory of `autostm export`, on a small run and a large one: `python -m benchmarks.export`."""

import argparse
import tempfile
from pathlib import Path

from bluesky_autostm import catalog_writer, open_catalog
from bluesky_autostm.model import PRIMARY
from harness.composed import grid_of_spectra
from harness.documents import Run, frame_data, lattice

from .costs import autostm


def store_frames(write: object, count: int) -> str:
    run, data = Run(write, plan_name="count"), frame_data(lattice(0, 256))
    for _ in range(count):
        run.emit(PRIMARY, data)
    run.stop()
    return run.uid


def measure(label: str, catalog: Path, uid: str, formats: str) -> None:
    with tempfile.TemporaryDirectory() as out:
        cost = autostm("export", catalog, uid, "--out", out, "--format", formats)
        used = f"{cost.cpu_s:.0f} s of CPU, {cost.memory_MB:.0f} MB at the peak"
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
