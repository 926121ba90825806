"""How `find_atoms`'s time and memory grow, on rough surfaces of 10 pixels a spacing."""

import resource
from time import process_time

from bluesky_autostm.analysis.atoms import find_atoms
from harness.surfaces import match, rough_surface


def main() -> None:
    print(
        "| Side (px) | Atoms | Wrong | Time (s) | Over 1/16 of the pixels | Peak memory of the process (MB) |"
    )
    print("|---|---|---|---|---|---|")
    find_atoms(rough_surface(0, shape=(64, 64)).image)  # imports
    seconds = {}
    for side in (128, 256, 512, 1024, 2048):
        surfaces = [rough_surface(seed, shape=(side, side)) for seed in range(3 if side <= 512 else 1)]
        start = process_time()
        found = [find_atoms(surface.image) for surface in surfaces]
        seconds[side] = (process_time() - start) / len(surfaces)
        result = match(found[0].xy_px, surfaces[0].xy_px, (side, side), within_px=2.5, margin_px=5)
        growth = f"{seconds[side] / seconds[side // 4]:.1f}x" if side // 4 in seconds else ""
        peak_MB = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        wrong = result.missed + result.spurious
        print(
            f"| {side} | {result.true} | {wrong} | {seconds[side]:.2f} | {growth} | {peak_MB:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
