"""`find_flat_areas` on the real overviews: its time, and a picture of its choice to judge by eye.

python -m benchmarks.areas [--out build/areas.png]
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from bluesky_autostm.analysis import find_flat_areas, level
from bluesky_autostm.files import read_scan
from harness.real_scans import MORE_SCANS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/areas.png"))
    out = parser.parse_args().out
    entries = [e for e in json.loads((MORE_SCANS / "manifest.json").read_text()) if e["kind"] == "overview"]
    figure = Figure((20, 5 * -(-len(entries) // 4)), layout="tight")
    for number, entry in enumerate(entries, start=1):
        z_pm, size_nm = read_scan(MORE_SCANS / entry["file"]).z_pm, entry["size_nm"]
        began_s = time.process_time()
        centers_nm = find_flat_areas(z_pm, size_nm)
        took_s = time.process_time() - began_s
        print(f"{entry['id']:<25} {z_pm.shape} {len(centers_nm):3d} squares, {took_s:.3f} s")
        axes = figure.add_subplot(-(-len(entries) // 4), 4, number, title=entry["id"])
        slopes = np.gradient(level(z_pm), axis=1) + np.gradient(level(z_pm), axis=0)
        low, high = np.nanpercentile(slopes, (2, 98))
        axes.imshow(slopes, "gray", vmin=low, vmax=high, extent=(0, size_nm[0], size_nm[1], 0))
        for rank, center_nm in enumerate(centers_nm[:5]):
            axes.add_patch(Rectangle(center_nm - 5, 10, 10, fill=False, color="c" if rank else "lime", lw=2))
    out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(out, dpi=80)
    print(f"The first square is green in {out}.")


if __name__ == "__main__":
    main()
