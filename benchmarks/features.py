"""How well the features analysis does: on simulated molecules in random laboratories, and on real scans.

python -m benchmarks.features [--labs 100] [--first-seed 1000] [--only simulated|real]
"""

import argparse
import json
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from bluesky_autostm.analysis.features import (
    FeatureScore,
    compare_features,
    find_feature_window,
    score_features,
)
from bluesky_autostm.files import Scan, ScanFileError, read_scan
from harness.real_scans import SCANS
from sim_ioc.physics import Dirt, Microscope, Raster, SimulatedFrame, TrueQuality, make_lab, make_sample
from sim_ioc.physics.surface import Terraces

_SHORT = Raster(5, 2.5, pixels=128, lines=32, speed_nm_per_s=60)
_REPEATS = 5


def _scored(frame: SimulatedFrame | Scan) -> FeatureScore:
    return score_features(frame.z_pm, frame.size_nm, frame.retrace_pm)  # type: ignore[arg-type]


def _one_lab(seed: int, counts: Counter[tuple[str, bool]]) -> tuple[list[float], float]:
    """Count findings. Return the repeats' differences in stated errors, and short over full score."""
    rng = np.random.default_rng(seed)
    sample, lab = make_sample("molecules", rng), make_lab("random", seed)
    bare = Microscope(
        replace(sample, surface=Terraces(step_pm=0)), seed, lab=replace(lab, dirt=Dirt())
    ).clone()
    bare.setpoint_pA = 5 * 40 ** rng.random()
    counts["Bare metal is said to have signal", _scored(bare.scan(_SHORT)).has_signal] += 1

    scope = Microscope(sample, seed, lab=lab).clone()
    best = TrueQuality(scope).best
    scope.bias_mV, scope.setpoint_pA = best.bias_mV, max(best.setpoint_pA / 10 ** rng.random(), 5)
    full = scope.scan()
    x_nm, y_nm = np.subtract(find_feature_window(full.z_pm, full.size_nm, _SHORT.size_nm), 5)
    short = replace(_SHORT, center_x_nm=x_nm, center_y_nm=y_nm)
    frames = []
    for _ in range(_REPEATS):
        scope.wait(rng.random())
        frames.append(scope.scan(short))
    results = [_scored(frame) for frame in frames]
    counts["Molecules are said to have signal", results[0].has_signal] += 1
    counts["A still scan is called disturbed", results[0].disturbed] += 1

    scope.bias_mV, scope.setpoint_pA = 1800, 10
    changed = compare_features(frames[-1].z_pm, (gentle := scope.scan(short)).z_pm, short.size_nm).changed
    counts["Still molecules at another setting are called changed", changed] += 1
    scope.bias_mV, scope.setpoint_pA = best.bias_mV, best.setpoint_pA * 1.5 * 2 ** rng.random()
    dragging = scope.scan(short)
    if scope.molecules_moved:
        counts["A scan that dragged is called disturbed", _scored(dragging).disturbed] += 1
        scope.bias_mV, scope.setpoint_pA = 1800, 10
        changed = compare_features(gentle.z_pm, scope.scan(short).z_pm, short.size_nm).changed
        counts["The scans before and after it are called changed", changed] += 1

    scores, sds = np.array([(result.score, result.score_sd) for result in results]).T
    errors = np.diff(scores) / np.hypot(sds[1:], sds[:-1])
    return list(errors), scores.mean() / (_scored(full).score or np.nan)


def simulated(seeds: range) -> None:
    counts: Counter[tuple[str, bool]] = Counter()
    errors, ratios = zip(*(_one_lab(seed, counts) for seed in seeds), strict=True)
    print("| Finding | Short scans |\n|---|---|")
    for name in dict.fromkeys(name for name, _ in counts):
        print(f"| {name} | {counts[name, True]} of {counts[name, True] + counts[name, False]} |")
    print(f"\nSuccessive repeats within two stated errors: {np.mean(np.abs(errors) < 2):.1%}")
    print(
        "Short over full score, 10th, 50th and 90th percentile:",
        np.nanpercentile(ratios, (10, 50, 90)).round(2),
    )
    scope = Microscope(make_sample("molecules")).clone()
    scope.bias_mV, scope.setpoint_pA = 600, 50
    for frame in (scope.scan(_SHORT), scope.scan()):
        start_s = time.process_time()
        for _ in range(10):
            _scored(frame)
        print(f"{frame.z_pm.shape[::-1]}: {100 * (time.process_time() - start_s):.0f} ms")


def real_scans() -> Iterator[tuple[str, Scan]]:
    """Yield the real scans that hold heights in both directions."""
    for folder in (SCANS, SCANS.parent / "more-scans"):
        for entry in json.loads((folder / "manifest.json").read_text()):
            with suppress(ScanFileError), warnings.catch_warnings(action="ignore"):
                scan = read_scan(
                    folder / entry["file"], index=entry.get("index") or 0, size_nm=entry.get("size_nm")
                )
                if scan.z_pm is not None and scan.retrace_pm is not None and not scan.constant_height:
                    yield entry["id"], scan


def real() -> None:
    print("\n| Scan | Score | Error | Signal | Disturbed |\n|---|---|---|---|---|")
    for name, scan in real_scans():
        found = _scored(scan)
        print(
            f"| {name} | {found.score:.2f} | {found.score_sd:.2f} | {found.has_signal} | {found.disturbed} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labs", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=1000, help="seeds below 1000 are for development")
    parser.add_argument("--only", choices=["simulated", "real"])
    args = parser.parse_args()
    if args.only != "real":
        simulated(range(args.first_seed, args.first_seed + args.labs))
    if args.only != "simulated":
        real()


if __name__ == "__main__":
    main()
