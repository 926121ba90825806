"""How often one frame shows whether backward lines are mirrored, and how often it is wrong.

python -m benchmarks.nanonis [--labs 150] [FOLDER ...]

A folder holds real scans and a manifest.json. Each frame is tried mirrored and unmirrored.
"""

import argparse
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bluesky_autostm.files import Scan, read_scan
from harness.mirroring import arriving, simulated_frame
from ophyd_devices.stm.nanonis.mirroring import MirrorDetector

SAMPLES = ("graphene", "terraces", "gapped")
IMAGES = ("z_pm", "retrace_pm", "current_pA", "current_retrace_pA")


def real_frames(folder: Path) -> Iterator[Scan]:
    """Yield the scans that have Z and current in both directions, taken with feedback on."""
    for entry in json.loads((folder / "manifest.json").read_text()):
        try:
            scan = read_scan(folder / entry["file"], index=entry.get("index") or 0)
        except ValueError:
            continue
        if all(getattr(scan, name) is not None for name in IMAGES) and not scan.constant_height:
            yield scan


def short(scan: Scan) -> Scan:
    rows = np.flatnonzero(np.isfinite(scan.retrace_pm).all(axis=1))[:32]  # type: ignore[arg-type]
    return replace(scan, **{name: getattr(scan, name)[rows, :128] for name in IMAGES})


def report(title: str, frames: Iterable[Any]) -> None:
    counts: Counter[str] = Counter()
    for frame in frames:
        for mirrored in (True, False):
            detector = MirrorDetector()
            right = detector.is_mirrored(arriving(frame, mirrored)) == mirrored
            counts[
                f"{'guessed' if detector.measured is None else 'decided'} {'rightly' if right else 'wrongly'}"
            ] += 1
    print(f"{title}: {dict(counts.most_common())}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labs", type=int, default=150)
    parser.add_argument("folders", nargs="*", type=Path)
    args = parser.parse_args()
    report("random laboratories", (simulated_frame(SAMPLES[i % 3], "random", i) for i in range(args.labs)))
    for folder in args.folders:
        scans = list(real_frames(folder))
        report(f"{folder.name}, whole", scans)
        report(f"{folder.name}, 128 x 32", map(short, scans))


if __name__ == "__main__":
    main()
