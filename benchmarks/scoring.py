"""The image score against real scans and the simulator's truth: `python -m benchmarks.scoring [part ...]`."""

import argparse
import time
from collections import Counter
from dataclasses import replace

import numpy as np
from scipy.stats import spearmanr

from bluesky_autostm.analysis import Lattice, Quality, assess
from harness.images import crystal, passes
from harness.position_error import position_error
from harness.scenes import (
    frame_without_lattice,
    microscope,
    scene,
    settings_grid,
    shortened,
)
from sim_ioc.physics import LATTICE_SAMPLES, Microscope, SimulatedFrame, true_peaks_per_nm

from .scoring_real import real

FIRST_SEED = 10_000  # clear of the seeds on which the finder's constants were chosen


def _measured(scope: Microscope, frame: SimulatedFrame) -> Quality:
    """As in a tuning run, once an earlier scan has shown the lattice."""
    expected = Lattice(true_peaks_per_nm(scope, frame))
    return assess(frame.z_pm, frame.size_nm, frame.retrace_pm, expected=expected)


def false_lattices(count: int = 1000) -> None:
    found: Counter[str] = Counter()
    for seed in range(FIRST_SEED, FIRST_SEED + count):
        frame = frame_without_lattice(seed)
        for name, retrace in (("with retrace", frame.retrace_pm), ("trace only", None)):
            found[name] += assess(frame.z_pm, frame.size_nm, retrace).has_lattice
    print(f"| False lattices in {count} frames | count |\n|---|---|")
    for name, total in found.items():
        print(f"| {name} | {total} |")


def size(places: int = 3) -> None:
    """Repeated scans of a few places, at a good setting and halfway from it to the start."""
    print(
        "| Sample | setting | full-frame score | 1/4 over full | 1/16 over full "
        "| scatter over `score_sd` (1, 1/4, 1/16) | found blind at 1/16 |\n|---|---|---|---|---|---|---|"
    )
    for name in LATTICE_SAMPLES:
        for setting, toward_start in (("good", 0.0), ("halfway", 0.5)):
            means, scatters, blind = [], [], []
            for seed in range(FIRST_SEED, FIRST_SEED + places):
                scope = microscope(name, seed, toward_start)
                usual = scope.sample.raster
                for effort, repeats in ((1, 6), (1 / 4, 8), (1 / 16, 20)):
                    frames = [scope.scan(shortened(usual, effort)) for _ in range(repeats)]
                    results = [_measured(scope, frame) for frame in frames]
                    scores = [one.score for one in results]
                    means.append(np.mean(scores))
                    scatters.append(np.var(scores, ddof=1) / np.mean([one.score_sd**2 for one in results]))
                blind += [assess(one.z_pm, one.size_nm, one.retrace_pm).has_lattice for one in frames[:10]]
            full, quarter, sixteenth = np.reshape(means, (-1, 3)).mean(axis=0)
            ratios = ", ".join(f"{one:.1f}" for one in np.sqrt(np.reshape(scatters, (-1, 3)).mean(axis=0)))
            print(
                f"| {name} | {setting} | {full:.2f} | {quarter / full:.2f} | {sixteenth / full:.2f} "
                f"| {ratios} | {np.mean(blind):.0%} |"
            )


def accuracy() -> None:
    print("| Sample | settings | rank correlation of score and accuracy | of the published objective |")
    print("|---|---|---|---|")
    for name in LATTICE_SAMPLES:
        scope = microscope(name, FIRST_SEED)
        rows: list[tuple[float, float, float]] = []
        for bias_mV, setpoint_pA in settings_grid(scope.sample, 7):
            twin = scope.clone(len(rows))
            twin.bias_mV, twin.setpoint_pA = bias_mV, setpoint_pA
            frame = twin.scan()
            quality = _measured(twin, frame)
            rows.append((-position_error(twin, frame), quality.score, quality.bragg_pm))
        ours, published = spearmanr(rows).statistic[0, 1:]
        print(f"| {name} | {len(rows)} | {ours:.2f} | {published:.2f} |")


def _kinds(scope: Microscope, frame: SimulatedFrame) -> set[str]:
    return {finding.kind for finding in _measured(scope, frame).findings}


def tips(count: int = 1000) -> None:
    """Frames of every sample and size; half of them hold steps or adsorbates."""
    seen: dict[str, list[set[str]]] = {}
    line_errors = []
    for seed in range(FIRST_SEED, FIRST_SEED + count):
        scope, raster = scene(seed)
        seen.setdefault("sound tip", []).append(_kinds(scope, scope.scan(raster)))
        if seed >= FIRST_SEED + count // 5:
            continue
        frame, line = scope.start_scan(raster), int(np.random.default_rng(seed).integers(3, raster.lines - 3))
        scope.scan_lines(line)
        scope.change_tip()
        scope.scan_lines(raster.lines)
        findings = _measured(scope, frame).findings
        seen.setdefault("tip changes mid-frame", []).append({finding.kind for finding in findings})
        line_errors += [abs(finding.line - line) for finding in findings if finding.line is not None]
        scope, raster = scene(seed, "unstable")
        seen.setdefault("unstable tip", []).append(_kinds(scope, scope.scan(raster)))
        for tip in ("sharp", "double"):
            scope = microscope(LATTICE_SAMPLES[seed % 5], seed, tip=tip)
            survey = replace(
                scope.sample.raster, width_nm=20, height_nm=20, lines=128, center_x_nm=seed % 500
            )
            seen.setdefault(f"{tip} tip, 20 nm survey", []).append(_kinds(scope, scope.scan(survey)))
    kinds = ("tip_change", "unstable", "double_tip")
    print("| Truth | frames |", " | ".join(kinds), "| any of them |\n|---|---|---|---|---|---|")
    for truth, frames in seen.items():
        shares = [np.mean([bool(found & set(wanted)) for found in frames]) for wanted in (*zip(kinds), kinds)]
        print(f"| {truth} | {len(frames)} |", " | ".join(f"{share:.1%}" for share in shares), "|")
    print(f"\nThe line of a change is right to one line in {np.mean(np.less_equal(line_errors, 1)):.0%}.")


def speed() -> None:
    print("| Pixels a side, with retrace | ms | ns over n log2 n |\n|---|---|---|")
    for side in (256, 512, 1024, 2048, 4096):
        size_nm = 3 * side / 256
        surface, _ = crystal(size_nm=(size_nm, size_nm), shape=(side, side))
        trace, retrace = passes(surface, 0.5, np.random.default_rng(FIRST_SEED)).astype(np.float32)
        times_s = []
        for _ in range(max(2, 6000 // side)):
            start_s = time.process_time()
            assess(trace, size_nm, retrace)
            times_s.append(time.process_time() - start_s)
        typical_s = float(np.median(times_s))
        print(f"| {side} | {1e3 * typical_s:.1f} | {1e9 * typical_s / (side**2 * np.log2(side**2)):.1f} |")


PARTS = {part.__name__: part for part in (real, false_lattices, size, accuracy, tips, speed)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    for part in parser.parse_args().parts or PARTS:
        if part not in PARTS:
            parser.error(f"There is no part {part!r}. Choose from {', '.join(PARTS)}.")
        PARTS[part]()
        print(flush=True)
