"""The simulator's speed, each sample's landscape, and how well drift is measured on its frames."""

import argparse
import pickle
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from benchmarks.features import real_scans
from bluesky_autostm.analysis import Lattice, assess, level
from bluesky_autostm.analysis.drift import estimate_shift
from sim_ioc import make_instrument
from sim_ioc.instrument import Instrument
from sim_ioc.physics import (
    LATTICE_SAMPLES,
    Environment,
    Microscope,
    Raster,
    SimulatedFrame,
    SweepPlan,
    TrueQuality,
    make_sample,
    true_area,
    true_grid,
    true_peaks_per_nm,
)
from sim_ioc.physics.tip import make_tip

PICTURE = Path("build/benchmarks/simulator.png")
PAIRS = 40
FIRST_SEED = 6000  # the drift thresholds were set on other seeds
WRONG_NM = 0.4  # beyond the next atom's reach


def _milliseconds(action: Callable[[], object], repeats: int) -> float:
    start_s = time.process_time()
    for _ in range(repeats):
        action()
    return 1e3 * (time.process_time() - start_s) / repeats


def speed() -> None:
    print("| Frame, on the oxide | Time (ms) |\n|---|---|")
    for pixels, lines, tip in (
        (128, 32, "sharp"),
        (256, 256, "sharp"),
        (256, 256, "double"),
        (1024, 1024, "sharp"),
    ):
        scope = Microscope(make_sample("oxide"), tip=tip).clone()
        scope.bias_mV, scope.setpoint_pA = 300, 300
        scope.scan(raster := replace(scope.sample.raster, pixels=pixels, lines=lines))
        repeats = max(2**21 // (pixels * lines), 3)
        print(
            f"| {pixels} x {lines}, {tip} tip | {_milliseconds(partial(scope.scan, raster), repeats):.1f} |"
        )

    scope = Microscope(make_sample("oxide"), environment=Environment(drift_nm_per_min=0.3)).clone()
    print("\n| 256 x 256 frames | Time each (ms) | State (bytes) |\n|---|---|---|")
    for first in range(0, 2000, 500):
        time_ms = _milliseconds(scope.scan, 500)
        print(f"| {first + 1} to {first + 500} | {time_ms:.1f} | {len(pickle.dumps(scope))} |")


def nights() -> None:
    """Print the cost of what a night of exploring asks for, each the median of five random laboratories."""
    overview, frame = Raster(150, 150, pixels=128, lines=128, speed_nm_per_s=300), Raster(10, 10)
    patch, plan = Raster(3, 3, pixels=32, lines=32), SweepPlan()
    actions: dict[str, tuple[Callable[[Microscope], object], int]] = {
        "Overview of 150 nm, 128 x 128": (lambda scope: scope.scan(overview), 3),
        "Frame of 10 nm, 256 x 256": (lambda scope: scope.scan(frame), 3),
        "Patch of 3 nm, 32 x 32": (lambda scope: scope.scan(patch), 20),
        "Spectrum of 201 points, out and back": (lambda scope: scope.sweep(plan), 40),
        "Noiseless grid, 64 x 64 x 201": (
            lambda scope: true_grid(scope, Raster(20, 20, 0, 0, 0, 64, 64), plan.axis),
            1,
        ),
    }
    names = "metal", "dopants", "landscape"
    print(f"\n| Time (ms) | {' | '.join(f'`{name}`' for name in names)} |\n|---|---|---|---|")
    scopes = [
        [Microscope(make_sample(name), seed, lab="random").clone() for seed in range(5)] for name in names
    ]
    for label, (action, repeats) in actions.items():
        for scope in chain(*scopes):
            action(scope)  # the first builds its tables
        times_ms = [
            np.median([_milliseconds(partial(action, one), repeats) for one in row]) for row in scopes
        ]
        print(f"| {label} | " + " | ".join(f"{time_ms:.1f}" for time_ms in times_ms) + " |", flush=True)


def areas() -> None:
    """Print how much of a random landscape is fit for a frame."""
    rng = np.random.default_rng(0)
    scopes = [Microscope(make_sample("landscape", rng), seed, lab="random") for seed in range(20)]
    print(
        "\n| Square (nm) | Without a step | Also under 5% dirt | Worst, best landscape |\n|---|---|---|---|"
    )
    for size_nm in (10, 20):
        found = [
            [true_area(scope, at, size_nm) for at in rng.uniform(-1000, 1000, (60, 2))] for scope in scopes
        ]
        flat = np.mean([area.steps == 0 for area in chain(*found)])
        clean = np.mean([[area.is_clean for area in row] for row in found], axis=1)
        print(f"| {size_nm} | {flat:.0%} | {clean.mean():.0%} | {clean.min():.0%}, {clean.max():.0%} |")


def _scan_at(scope: Microscope, setting: tuple[float, float], raster: Raster) -> tuple[SimulatedFrame, float]:
    twin = scope.clone()
    twin.bias_mV, twin.setpoint_pA = setting
    twin.wait(1)
    frame = twin.scan(raster)
    if twin.crashed:
        return frame, np.nan
    lattice = Lattice(true_peaks_per_nm(twin, frame))
    return frame, assess(frame.z_pm, frame.size_nm, frame.retrace_pm, expected=lattice).score


def landscapes() -> None:
    print("\n| Sample | Start score | Best score | At (mV, pA) | Grid within 10% |\n|---|---|---|---|---|")
    figure = Figure(figsize=(4 * len(LATTICE_SAMPLES), 10), layout="constrained")
    for name, axes in zip(LATTICE_SAMPLES, figure.subplots(3, len(LATTICE_SAMPLES)).T, strict=True):
        sample = make_sample(name)
        scope, raster = Microscope(sample), replace(sample.raster, lines=64)
        bias_mV, setpoint_pA = np.meshgrid(
            np.geomspace(*sample.bias_mV, 16), np.geomspace(*sample.setpoint_pA, 8)
        )
        scores = np.full(bias_mV.shape, np.nan)
        for at in zip(
            *np.nonzero(1.001e3 * bias_mV >= sample.min_resistance_MOhm * setpoint_pA), strict=True
        ):
            scores[at] = _scan_at(scope, (bias_mV[at], setpoint_pA[at]), raster)[1]
        best = bias_mV.flat[np.nanargmax(scores)], setpoint_pA.flat[np.nanargmax(scores)]

        figure.colorbar(axes[0].pcolormesh(bias_mV, setpoint_pA, scores, vmin=0), label="score")
        axes[0].set(title=name, xscale="log", yscale="log", xlabel="bias (mV)", ylabel="setpoint (pA)")
        full_scores = []
        for ax, setting in zip(
            axes[1:], ((sample.start_bias_mV, sample.start_setpoint_pA), best), strict=True
        ):
            frame, score = _scan_at(scope, setting, sample.raster)
            full_scores.append(score)
            ax.imshow(level(frame.z_pm), extent=(0, raster.width_nm, raster.height_nm, 0))
            ax.set(title="{:.0f} mV, {:.0f} pA".format(*setting), xlabel="nm")
        share = (scores >= 0.9 * np.nanmax(scores)).mean()
        print("| {} | {:.2f} | {:.1f} | {:.0f}, {:.0f} | {:.0%} |".format(name, *full_scores, *best, share))
    PICTURE.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(PICTURE, dpi=80)
    print(f"\nPicture: {PICTURE}")


def _pair(
    seed: int,
    *,
    tip: str = "",
    x_nm: float = 0,
    move_nm: float = 2,
    bare: bool = False,
    setpoint_pA: float = 300,
) -> tuple[NDArray, NDArray, NDArray]:
    """Two frames of a drifting oxide, up to 80 minutes apart, and the true shift as the second shows it."""
    rng = np.random.default_rng(seed)
    sample: Any = make_sample("oxide", rng)
    if bare:
        sample = replace(sample, surface=replace(sample.surface, vacancy_share=0))
    scope = Microscope(sample, seed, environment=Environment(drift_nm_per_min=0.3, tip_changes_per_hour=0))
    scope.bias_mV, scope.setpoint_pA = 300, setpoint_pA
    first, drifted_nm = scope.scan(replace(sample.raster, center_x_nm=x_nm)), scope.drift_nm
    scope.wait(rng.uniform(0, 4800))
    dx_nm, dy_nm = scope.drift_nm - drifted_nm + rng.uniform(-move_nm, move_nm, 2)
    second = scope.start_scan(replace(sample.raster, center_x_nm=x_nm + dx_nm, center_y_nm=dy_nm))
    scope.scan_lines(int(rng.integers(256)))
    if tip:
        scope.tip = replace(make_tip(tip, rng), length_pm=100)
    scope.scan_lines(256)
    axes = np.column_stack([(1, 0), (second.true_centers_nm[-1] - second.true_centers_nm[0]) / 10])
    return (
        first.z_pm,
        second.z_pm,
        np.linalg.solve(axes, (first.true_centers_nm - second.true_centers_nm).mean(0)),
    )


def drift() -> None:
    cases: dict[str, dict[str, Any]] = {
        "Good setting": {},
        "Setpoint of 10 pA": {"setpoint_pA": 10},
        **{f"Tip turns {tip} within the frame": {"tip": tip} for tip in ("blunt", "unstable", "double")},
        "Near a step": {"x_nm": 44},
        "No vacancies": {"bare": True},
        "Another area": {"move_nm": 300},
    }
    print(f"\n| {PAIRS} pairs of frames | Right | None | Wrong | Error (nm rms) | Stated error | Time (ms) |")
    print("|---|---|---|---|---|---|---|")
    for name, case in cases.items():
        pairs = [_pair(FIRST_SEED + index, **case) for index in range(PAIRS)]
        start_s = time.process_time()
        shifts = [(estimate_shift(first, second, 10), true_nm) for first, second, true_nm in pairs]
        time_ms = 1e3 * (time.process_time() - start_s) / PAIRS
        found = np.reshape([(*((s.x_nm, s.y_nm) - true), s.stderr_nm) for s, true in shifts if s], (-1, 3))
        right = found[np.hypot(*found[:, :2].T) < WRONG_NM]
        errors = [
            f"{np.sqrt((part**2).mean()):.3f}" if len(right) else "" for part in (right[:, :2], right[:, 2])
        ]
        counts = len(right), PAIRS - len(found), len(found) - len(right)
        print("| {} | {} | {} | {} | {} | {} | {:.0f} |".format(name, *counts, *errors, time_ms))


def ramps() -> None:
    print("\n| Laboratory | Ramp step (ms) | Best setting by `TrueQuality` (ms) |\n|---|---|---|")
    for lab in ("default", "room"):
        instrument = make_instrument(lab=lab)
        step_ms = _milliseconds(partial(_ramp_step, instrument, cycle(np.geomspace(500, 40, 30))), 600)
        best_ms = _milliseconds(partial(lambda scope: TrueQuality(scope).best, instrument.microscope), 5)
        print(f"| {lab} | {step_ms:.2f} | {best_ms:.0f} |")


def _ramp_step(instrument: Instrument, biases_mV: Iterator[float]) -> None:
    instrument.set_bias(next(biases_mV))
    instrument.dwell(0.05)
    instrument.status()


def ranges() -> None:
    """Print what real scans of up to 130 nm show of their instruments."""
    rows = []
    for _, scan in real_scans():
        assert scan.size_nm
        passes = np.array([scan.z_pm, scan.retrace_pm])
        trace, retrace = passes[:, np.isfinite(passes).all(axis=(0, 2))]
        if len(trace) < 32 or scan.size_nm[0] > 130:
            continue
        pixels = trace.shape[1]
        tilt = np.median(np.polyfit(np.linspace(0, scan.size_nm[0], pixels), trace.T, 1)[0])
        slopes, back = (np.diff(one) - np.diff(one).mean() for one in (trace, retrace))
        lag = max(range(-pixels // 12, pixels // 12), key=lambda lag: np.vdot(slopes, np.roll(back, -lag, 1)))
        difference = (trace - np.roll(retrace, -lag, 1))[:, pixels // 10 : -pixels // 10]
        difference -= difference.mean(0) + difference.mean(1, keepdims=True) - difference.mean()
        rows.append((abs(tilt), 100 * abs(lag) / pixels, 1.48 * np.median(abs(difference)) / np.sqrt(2)))
    print(f"\n| {len(rows)} real scans | 10% | 25% | Median | 75% | 90% |\n|---|---|---|---|---|---|")
    names = "Tilt (pm/nm)", "Retrace offset (% of the width)", "Noise (pm rms)"
    for name, values in zip(names, np.percentile(rows, (10, 25, 50, 75, 90), axis=0).T, strict=True):
        print(f"| {name} | " + " | ".join(f"{value:.2g}" for value in values) + " |")


def main() -> None:
    parts = {part.__name__: part for part in (speed, nights, areas, ramps, ranges, landscapes, drift)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for name in [only] if only else parts:
        parts[name]()


if __name__ == "__main__":
    main()
