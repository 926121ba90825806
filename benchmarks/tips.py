"""Tip care on the simulator, judged by its truth: are sound tips spared, and bad ones mended?

python -m benchmarks.tips sound | flawed [--runs N] [--first-seed N]
"""

import argparse
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from bluesky import RunEngine

from bluesky_autostm import condition_tip, track, tune
from harness.bench import MATERIALS, Bench, bench, limits_for, record_pulses
from harness.real_scans import arrays, manifest
from ophyd_devices.stm import Limits
from sim_ioc.physics import LATTICE_SAMPLES, SAMPLES, TrueQuality, make_sample, sample_from_image
from sim_ioc.physics.tip import Tip

_GOOD_SHARE = 0.6  # of what a sharp tip gives on the same sample, at its own best setting
_PARKED = {"start_bias_mV": 1000.0, "start_setpoint_pA": 10.0}
_QUIET: dict[str, Any] = {"verbose": False}


def _real_surfaces() -> list[str]:
    kinds = ("lattice", "superlattice", "no-lattice")
    return [
        name for name, entry in manifest().items() if entry["kind"] in kinds and max(entry["size_nm"]) <= 50
    ]


def _roughness(frame: Any, quality: Any) -> float:
    return float(np.diff(frame.z_pm).std())


def _sound_plan(rig: Bench, rng: np.random.Generator, material: str | None) -> tuple[str, Any]:
    name = str(rng.choice(["tune", "condition_tip", "track", "own objective"], p=[0.4, 0.35, 0.1, 0.15]))
    if name == "condition_tip":
        return name, condition_tip(rig.stm, material=material, **_QUIET)
    known = {"conditioning": True, "material": material, **_QUIET}
    if name == "track":
        return name, track(rig.stm, frames=5, **known)
    objective = "score" if name == "tune" else _roughness
    return name, tune(rig.stm, **rig.box, objective=objective, max_trials=60, decompose=False, **known)


def sound(seeds: range) -> None:
    """Start with a sharp tip and consent to pulse, in every awkward situation."""
    engine, surfaces = RunEngine(context_managers=[]), _real_surfaces()
    counts: Counter[str] = Counter()
    for seed in seeds:
        rng, is_real = np.random.default_rng(seed), seed % 3 == 0
        name = surfaces[seed // 3 % len(surfaces)] if is_real else SAMPLES[seed % 8]  # those for tuning
        sample = sample_from_image(*arrays(name)[:2]) if is_real else make_sample(name, rng)
        parked, dirt, default_limits, named = rng.random(4) < (0.3, 0.25, 0.4, 0.5)
        sample = replace(sample, **_PARKED) if parked else sample
        limits = Limits() if default_limits else limits_for(sample)
        with bench("direct", sample, seed, limits, engine, lab="dirt" if dirt else "default") as rig:
            pulses = record_pulses(rig)
            plan_name, plan = _sound_plan(rig, rng, MATERIALS.get(name) if named else None)
            try:
                engine(plan)
            except ValueError:  # a frame too coarse to judge by
                counts["refused"] += 1
                continue
            result, kind = rig.run.result, rig.scope.tip.kind
        wrong = {
            "pulsed while sharp": any(pulse.tip == "sharp" for pulse in pulses),
            "called bad while sharp": result.outcome == "needs_conditioning" and kind == "sharp",
            "pulsed after it had turned bad": bool(pulses) and pulses[0].tip != "sharp",
        }
        counts.update(["runs", result.outcome, *(key for key, happened in wrong.items() if happened)])
        if any(wrong.values()):
            situation = f"{parked=:d} {dirt=:d} {default_limits=:d} {named=:d}"
            print(
                seed, name, plan_name, situation, [pulse.tip for pulse in pulses], result.reason, flush=True
            )
    print(dict(counts))


def flawed(seeds: range) -> None:
    """Start with a bad tip, consent to pulse, and the material named."""
    engine = RunEngine(context_managers=[])
    rows: dict[str, list[tuple[bool, bool, int, float]]] = {}
    for seed in seeds:
        name, tip = LATTICE_SAMPLES[seed % len(LATTICE_SAMPLES)], ("blunt", "double", "unstable")[seed % 3]
        sample = make_sample(name, np.random.default_rng(seed))
        with bench(sample=sample, seed=seed, engine=engine, tip=tip) as rig:
            pulses, twin = record_pulses(rig), rig.scope.clone()
            twin.tip = Tip()
            known = {"material": MATERIALS[name], "seed": seed, "decompose": False, **_QUIET}
            engine(tune(rig.stm, **rig.box, conditioning=True, **known))
            result, kind = rig.run.result, rig.scope.tip.kind
            share = TrueQuality(rig.scope).quality(*rig.setting) / TrueQuality(twin).best.quality
        is_sharp = result.outcome == "success" and kind == "sharp"
        is_good = is_sharp or (result.outcome == "success" and share >= _GOOD_SHARE)
        needless = any(pulse.tip == "sharp" for pulse in pulses)
        rows.setdefault(tip, []).append(
            (is_good, is_sharp, needless, result.pulses, result.microscope_time_s)
        )
        if needless or not is_sharp:
            tips = [pulse.tip for pulse in pulses]
            print(
                seed,
                name,
                tip,
                tips,
                f"ends {kind} at {share:.0%}:",
                result.outcome,
                result.reason,
                flush=True,
            )
    print(
        "\n| First tip | Runs | Good image | Sharp at the end | Pulsed while sharp | Mean pulses | Minutes |"
    )
    print("|---|---|---|---|---|---|---|")
    for tip, values in rows.items():
        good, sharp, needless, count, time_s = np.transpose(values)
        figures = f"{good.sum():.0f} | {sharp.sum():.0f} | {needless.sum():.0f} | {count.mean():.1f}"
        print(f"| {tip} | {len(good)} | {figures} | {np.median(time_s) / 60:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["sound", "flawed"])
    parser.add_argument("--runs", type=int, help="default: 310 sound, 90 flawed")
    parser.add_argument("--first-seed", type=int, default=5000)
    args = parser.parse_args()
    study, runs = (sound, 310) if args.study == "sound" else (flawed, 90)
    study(range(args.first_seed, args.first_seed + (args.runs or runs)))


if __name__ == "__main__":
    main()
