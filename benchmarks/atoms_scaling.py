"""How `find_atoms`'s time and memory grow, on the paper's dense surface."""

import resource
from time import process_time

from bluesky_autostm.analysis.atoms import find_atoms
from harness.surfaces import match, paper_surface


def main() -> None:
    print(
        "| Side (px) | Atoms | Wrong | Time (s) | Over 1/16 of the pixels | Peak memory of the process (MB) |"
    )
    print("|---|---|---|---|---|---|")
    find_atoms(paper_surface(0).image)  # imports
    seconds = {}
    for side in (64, 256, 512, 1024):
        surfaces = [paper_surface(seed, side) for seed in range(5 if side <= 256 else 1)]
        start = process_time()
        found = [find_atoms(surface.image) for surface in surfaces]
        seconds[side] = (process_time() - start) / len(surfaces)
        result = match(found[0].xy_px, surfaces[0].xy_px, (side, side), within_px=1, margin_px=3)
        growth = f"{seconds[side] / seconds[side // 4]:.1f}x" if side // 4 in seconds else ""
        peak_MB = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        wrong = result.missed + result.spurious
        print(
            f"| {side} | {result.true} | {wrong} | {seconds[side]:.2f} | {growth} | {peak_MB:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
