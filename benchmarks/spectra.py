"""The verdict on spectra, the errors of peak energies, and the test for a tip change.

Run: python -m benchmarks.spectra [verdicts] [kinds] [tips] [real]
"""

import json
import sys
import time
from collections import Counter

import numpy as np

from bluesky_autostm.analysis.spectra import assess_spectrum, compare_spectra, compare_with_clean
from bluesky_autostm.files import read_spectra
from harness import sweeps
from harness.real_scans import SCANS

SEED = 1000  # the analysis was developed on seeds below this


def verdicts(count: int = 40) -> None:
    print(
        "| Fault | Sweeps | Fail, both directions | Named rightly | Fail, forward alone |"
        "\n|---|--:|--:|--:|--:|"
    )
    rng = np.random.default_rng(SEED)
    for fault in (None, *sweeps.FAULTS):
        tally: Counter[str] = Counter()
        for density in list(sweeps.DENSITIES) * count * (1 if fault else 3):
            bias, forward, backward = sweeps.sweep(rng, density, fault)
            both, alone = assess_spectrum(bias, forward, backward), assess_spectrum(bias, forward)
            tally.update(all=1, both=not both.is_good, named=fault in both.faults, alone=not alone.is_good)
        shares = " | ".join(f"{tally[key] / tally['all']:.1%}" for key in ("both", "named", "alone"))
        print(f"| {fault or 'none'} | {tally['all']} | {shares} |", flush=True)
    bias, forward, backward = sweeps.sweep(rng, points=201)
    for label, back in (("both directions", backward), ("forward alone", None)):
        start_s = time.process_time()
        for _ in range(200):
            assess_spectrum(bias, forward, back)
        print(f"201 points, {label}: {5 * (time.process_time() - start_s):.2f} ms")


def noisy(rng: np.random.Generator, density: np.ndarray, axis: np.ndarray, noise: float) -> np.ndarray:
    current = sweeps.current_of(density, axis) * (1 + rng.normal(0, 0.02))
    return current * (1 + rng.normal(0, noise, len(axis))) + rng.normal(0, 100 * noise, len(axis))


def kinds(count: int = 150) -> None:
    print("\n| Peak over the background | Found | Within 2 errors | Within half its width | Median error |")
    print("|---|--:|--:|--:|--:|")
    rng, axis = np.random.default_rng(SEED), np.linspace(-1, 1, 201)
    for height in (0, 0.5, 1, 3):
        found = []
        for _ in range(count):
            clean = sweeps.DENSITIES[rng.choice(["metal", "surface state", "cone"])](rng)
            center, width, noise = rng.uniform(-0.7, 0.7), rng.uniform(0.06, 0.25), rng.uniform(0.002, 0.01)
            peak, tunneling = (
                height * clean.mean() * sweeps.lorentzian(center, width),
                np.exp(0.3 * sweeps.ENERGY),
            )
            on = [noisy(rng, (clean + rng.uniform(0.6, 1) * peak) * tunneling, axis, noise) for _ in range(3)]
            off = [noisy(rng, clean * tunneling, axis, noise) for _ in range(3)]
            if best := compare_with_clean(500 * axis, on, off).peak:
                found.append((abs(best.bias_mV - 500 * center), best.error_mV, 250 * width))
        row = f"| {height:g} | {len(found)} of {count} |"
        if height:
            miss, error, half_width = np.transpose(found)
            row += f" {np.mean(miss < 2 * error):.0%} | {np.mean(miss < half_width):.0%} |"
            row += f" {np.median(error):.1f} mV |"
        print(row, flush=True)


def tips(count: int = 200) -> None:
    print(
        "\n| Surface | Earlier spectra | False alarms | Found: a tip state of 30% | of 100% |"
        "\n|---|--:|--:|--:|--:|"
    )
    rng, axis = np.random.default_rng(SEED), np.linspace(-1, 1, 201)
    for surface, variation in (("uniform", 0.0), ("with puddles", 0.06)):
        for earlier in (1, 3, 8):
            alarms = np.zeros(3)
            for _ in range(count):
                noise, dirac = rng.uniform(0.002, 0.01), rng.uniform(-0.3, 0.3)
                places = [0.3 + abs(sweeps.ENERGY - at) for at in rng.normal(dirac, variation, earlier + 1)]
                before = [noisy(rng, density, axis, noise) for density in places[1:]]
                state = sweeps.lorentzian(rng.uniform(-0.8, 0.8), 0.3)
                for n, strength in enumerate((0, 0.3, 1)):
                    after = noisy(rng, places[0] * (1 + strength * state), axis, noise)
                    alarms[n] += compare_spectra(500 * axis, after, before).differs
            print(
                f"| {surface} | {earlier} | " + " | ".join(f"{n / count:.1%}" for n in alarms) + " |",
                flush=True,
            )


def real() -> None:
    print("\n| File | Label | Verdict |\n|---|---|---|")
    folder = SCANS.parent / "spectra"
    for entry in json.loads((folder / "manifest.json").read_text()):
        spectra = read_spectra(folder / entry["file"])
        if spectra.bias_mV is not None and len(spectra.bias_mV) > 1:
            quality = assess_spectrum(spectra.bias_mV, spectra.current_pA, spectra.current_back_pA)
            verdict = quality.diagnosis if quality.each else ", ".join(quality.faults) or "sound"
            print(f"| {entry['id']} | {entry['quality']} | {verdict} |", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("verdicts", "kinds", "tips", "real"):
        {"verdicts": verdicts, "kinds": kinds, "tips": tips, "real": real}[name]()
