"""The image score against real scans and the simulator's truth: `python -m benchmarks.scoring [part ...]`."""

import argparse
import time
from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
from scipy.stats import spearmanr

from bluesky_autostm.analysis import Lattice, Quality, assess, find_lattice
from bluesky_autostm.analysis.diagnosis import TIP_KINDS
from harness.images import crystal, passes
from harness.images import hum as tone
from harness.position_error import position_error
from harness.scenes import (
    frame_without_lattice,
    in_lab,
    microscope,
    scene,
    settings_grid,
    shortened,
)
from sim_ioc.physics import LATTICE_SAMPLES, Microscope, SimulatedFrame, true_peaks_per_nm

from .scoring_real import real, real_tips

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
            found[f"steps and adsorbates, {name}"] += assess(frame.z_pm, frame.size_nm, retrace).has_lattice
        rng, shape = np.random.default_rng(seed), [(32, 128), (64, 64), (128, 128)][seed % 3]
        noise = passes(np.zeros(shape), 1, rng)
        mains = noise + rng.uniform(0.5, 10) * tone(rng.uniform(4, 40), shape, rng.random(rng.integers(1, 6)))
        for name, (trace, retrace) in (("white noise", noise), ("hum with harmonics", mains)):
            found[f"{name}, with retrace"] += find_lattice(trace, 4, retrace) is not None
            found[f"{name}, trace only"] += find_lattice(trace, 4) is not None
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


def hum(seeds: int = 10, repeats: int = 12) -> None:
    """Repeated 1/16 scans under 12 pm of hum that keeps step with the lines."""
    print("| Sample | least and greatest score, over the mean | scatter over `score_sd` |\n|---|---|---|")
    for seed in range(FIRST_SEED, FIRST_SEED + seeds):
        scope = in_lab("hum", seed)
        results = []
        for _ in range(repeats):
            scope.wait(3.3)
            results.append(_measured(scope, scope.scan(shortened(scope.sample.raster, 1 / 16))))
        scores = np.array([one.score for one in results])
        ratio = scores.std(ddof=1) / np.sqrt(np.mean([one.score_sd**2 for one in results]))
        low, high = scores.min() / scores.mean(), scores.max() / scores.mean()
        print(f"| {scope.sample.name} | {low:.2f}, {high:.2f} | {ratio:.1f} |")


def tips(count: int = 100) -> None:
    """Each flaw in the kind of scan that looks for it, and sharp tips in the same scans."""
    seen: dict[str, list[set[str]]] = {}

    def note(truth: str, scope: Microscope, frame: SimulatedFrame) -> None:
        kinds = {finding.kind for finding in _measured(scope, frame).findings}
        seen.setdefault(truth, []).append(kinds & TIP_KINDS)

    for seed in range(FIRST_SEED, FIRST_SEED + count):
        scope, raster = scene(seed)
        note("sharp, any scan", scope, scope.scan(raster))
        frame = scope.start_scan(raster)
        scope.scan_lines(int(np.random.default_rng(seed).integers(3, raster.lines - 3)))
        scope.change_tip()
        scope.scan_lines(raster.lines)
        note("changes mid-frame, any scan", scope, frame)
        for lab, tip in product(("default", "random"), ("sharp", "unstable", "double")):
            scope = in_lab(lab, seed, tip)
            usual = scope.sample.raster
            if tip != "unstable":
                survey = replace(usual, width_nm=30, height_nm=30, center_x_nm=seed % 500)
                note(f"{tip}, 30 nm survey, {lab} laboratory", scope, scope.scan(survey))
            if tip != "double":
                scope.bias_mV, scope.setpoint_pA = 1000, 100
                note(f"{tip}, 1/8 scan, {lab} laboratory", scope, scope.scan(shortened(usual, 1 / 8)))
    kinds = sorted(TIP_KINDS)
    print(f"| Tip, in {count} frames |", " | ".join(kinds), "|\n|---|---|---|---|---|")
    for truth, frames in sorted(seen.items()):
        print(f"| {truth} |", " | ".join(str(sum(kind in one for one in frames)) for kind in kinds), "|")


def speed() -> None:
    print("| Pixels a side, with retrace | ms | ns over n log2 n |\n|---|---|---|")
    for side in (256, 1024, 8192):
        size_nm = 3 * side / 256
        surface, _ = crystal(size_nm=(size_nm, size_nm), shape=(side, side))
        trace, retrace = passes(surface, 0.5, np.random.default_rng(FIRST_SEED)).astype(np.float32)
        times_s = []
        for _ in range(max(1, 4000 // side)):
            start_s = time.process_time()
            assert assess(trace, size_nm, retrace).lattice.kind == "hexagonal"
            times_s.append(time.process_time() - start_s)
        typical_s = float(np.median(times_s))
        print(f"| {side} | {1e3 * typical_s:.1f} | {1e9 * typical_s / (side**2 * np.log2(side**2)):.1f} |")


PARTS = {part.__name__: part for part in (real, real_tips, false_lattices, size, hum, accuracy, tips, speed)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    for part in parser.parse_args().parts or PARTS:
        if part not in PARTS:
            parser.error(f"There is no part {part!r}. Choose from {', '.join(PARTS)}.")
        PARTS[part]()
        print(flush=True)
