"""How well `find_defects` counts on real and simulated scans, and how its time grows."""

import argparse
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_laplace
from scipy.spatial import KDTree

from bluesky_autostm.analysis import find_defects
from harness.defects import DEVELOPED_ON, HELD_OUT, real_scan, simulated_frame, tally
from sim_ioc.physics.labs import Dirt, make_lab

FIRST_SEED = 3000  # the constants were set on lower ones


def real() -> None:
    for name, scan_ids in (("developed on", DEVELOPED_ON), ("held out", HELD_OUT)):
        for scan_id in scan_ids:
            arguments, labelled = real_scan(scan_id)
            print(f"{name:14}{scan_id:28} labelled {labelled:3}, found {len(find_defects(*arguments)):3}")


def simulated(frames: int) -> None:
    print("| Laboratory | True | Found | False | Right kind | Frames with three kinds | Error (nm) |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, count in (("default", frames), ("random", frames // 2)):
        total: Counter[str] = Counter()
        errors_nm: list[float] = []
        for seed in range(FIRST_SEED, FIRST_SEED + count):
            lab = replace(make_lab(name, seed), dirt=Dirt()) if name == "random" else None
            frame, true_px = simulated_frame(seed, lab)
            defects = find_defects(frame.z_pm, frame.raster.size_nm, frame.retrace_pm)
            total += tally(defects, true_px) + Counter(three=len(defects.kinds) == 3)
            nearest_px = KDTree(defects.xy_px).query(np.vstack(list(true_px.values())))[0]
            errors_nm += [one for one in nearest_px * frame.size_nm[0] / frame.raster.pixels if one < 0.4]
        median_nm, most_nm = np.percentile(errors_nm, (50, 90))
        print(
            f"| {name} | {total['true']} | {total['found'] / total['true']:.1%} "
            f"| {total['false'] / total['reported']:.1%} | {total['right_kind'] / total['found']:.1%} "
            f"| {total['three']} of {count} | {median_nm:.3f}, {most_nm:.3f} |",
            flush=True,
        )


def speed() -> None:
    for pixels in (256, 512, 1024):
        side_nm = 20 * pixels / 256
        frame, _ = simulated_frame(
            FIRST_SEED, pixels=pixels, lines=pixels, width_nm=side_nm, height_nm=side_nm
        )
        alone_s = _least_s(find_defects, frame.z_pm, side_nm)
        both_s = _least_s(find_defects, frame.z_pm, side_nm, frame.retrace_pm)
        peer_s = _least_s(_filter_at_each_size, frame.z_pm)
        print(
            f"{pixels} x {pixels}: {alone_s:.2f} s, {both_s:.2f} s with the retrace; "
            f"{both_s / peer_s:.1f} times SciPy's gaussian_laplace alone at the same 8 sizes"
        )


def _filter_at_each_size(z_pm: NDArray) -> None:
    for step in range(8):
        gaussian_laplace(z_pm, 1.28 * 2 ** (step / 2))


def _least_s(function: Callable[..., object], *arguments: object) -> float:
    times_s: list[float] = []
    while sum(times_s) < 0.5:
        start_s = time.process_time()
        function(*arguments)
        times_s.append(time.process_time() - start_s)
    return min(times_s)


if __name__ == "__main__":
    parts = {"real": real, "simulated": lambda: simulated(args.frames), "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--frames", type=int, default=50, help="simulated frames")
    args = parser.parse_args()
    parts[args.part]()
