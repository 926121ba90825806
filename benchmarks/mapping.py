"""How few spectra `SpectrumMapper` and `map_spectra` need, beside their peers, and how fast they decide.

The peers' errors are kept in build/mapping_peers.json. Delete it after changing them or the surfaces.
"""

import argparse
import itertools
import json
import resource
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bluesky_autostm.model import Sweep
from bluesky_autostm.optimization import SpectrumMapper
from harness.bench import bench
from harness.landing import warm
from harness.map_truth import MapWatcher
from harness.spectral_surfaces import Surface, real_grid, simulated, surface
from sim_ioc.physics import Environment, make_sample

from . import mapping_peers

FIRST_SEED = 5000  # the constants were set on lower ones
CACHE = Path("build/mapping_peers.json")
SAMPLES = ("dopants", "puddles", "domains", "waves")
PEER_SHARES = np.array([0.05, 0.1, 0.15, 0.25])
# Spectra and seeds for each real grid.
REAL = {
    "grid-gapped-30": (72, 20),
    "grid-constant-height-20": (40, 6),
    "grid-abc-graphite-32": (82, 4),
    "grid-multisegment-64": (205, 3),
    "map-abc-domain-128": (164, 3),
    "map-corral-256": (164, 1),
}


def peer(name: str, case: str, grid: Surface, seed: int, counts: Sequence[int]) -> list[float]:
    known = json.loads(CACHE.read_text()) if CACHE.exists() else {}
    if (key := f"{name} {case} {seed} {list(counts)}") not in known:
        known[key] = getattr(mapping_peers, name)(grid, seed, counts)
        CACHE.parent.mkdir(exist_ok=True)
        CACHE.write_text(json.dumps(known, indent=0))
    return known[key]


def ours(grid: Surface, seed: int, count: int) -> tuple[float, float, float, float]:
    """Return the error and coverage after `count` spectra, and the count and error at the first `done`."""
    mapper, stop = SpectrumMapper(grid.z_pm, seed), (np.nan, np.nan)
    for taken in range(1, count + 1):
        grid.measure(mapper, 1)
        if mapper.done and np.isnan(stop[0]):
            stop = taken, grid.error(mapper.predict().mean)
    prediction = mapper.predict()
    return grid.error(prediction.mean), grid.coverage(prediction), *stop


def report(case: str, rows: list[tuple[float, ...]], peers: str) -> None:
    errors, coverages, stops, stop_errors = np.transpose(rows)
    stopped = np.isfinite(stops)
    done = f"{stopped.sum()} done"
    if stopped.any():
        done += f" after {np.median(stops[stopped]):.0f} with up to {stop_errors[stopped].max():.2f}"
    error = f"error {np.median(errors):.3f} ({errors.min():.2f}-{errors.max():.2f})"
    coverage = f"coverage {np.median(coverages):.1%} ({coverages.min():.0%}-{coverages.max():.0%})"
    print(f"{case:24} {len(rows)} seeds: {error}, {coverage}, {done}; {peers}", flush=True)


def on_surfaces(seeds: int) -> None:
    counts = np.rint(PEER_SHARES * 64**2).astype(int).tolist()
    for name in (*SAMPLES, "blind"):
        case, rows, curves, others = f"simulated {name}", [], [], []
        for seed in range(FIRST_SEED, FIRST_SEED + seeds):
            grid = (simulated if name in SAMPLES else surface)(name, seed)
            rows.append(ours(grid, seed, counts[0]))
            curves.append(peer("position_gp", case, grid, seed, counts))
            others.append(
                [peer(way, case, grid, seed, counts[:1])[0] for way in ("random_places", "deep_kernel")]
            )
        needed = [
            np.exp(np.interp(-np.log(row[0]), -np.log(np.minimum.accumulate(curve)), np.log(PEER_SHARES)))
            for row, curve in zip(rows, curves, strict=True)
        ]
        random, deep = np.median(others, axis=0)
        words = f"random {random:.2f}, deep kernel {deep:.2f}, GP {np.median(curves, axis=0).round(3)}"
        report(case, rows, f"{words}, which needs {np.sort(needed).round(2)}")


def on_real_grids() -> None:
    for name, (count, seeds) in REAL.items():
        grid, rows, gp, random, deep = real_grid(name), [], [], [], []
        for seed in range(seeds):
            rows.append(ours(grid, seed, count))
            gp.append(peer("position_gp", name, grid, seed, [count, round(2.5 * count)]))
            random += peer("random_places", name, grid, seed, [count])
            if seed < 1:
                deep += peer("deep_kernel", name, grid, seed, [count])
        words = f"random {np.median(random):.2f}, deep kernel {np.median(deep):.2f}"
        report(name, rows, f"{words}, GP {np.median(gp, axis=0).round(3)} with {count} and 2.5 times that")


def peak_MB() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def speed() -> None:
    for side, count in ((64, 300), (256, 3000)):
        grid = surface("mixed", FIRST_SEED, side=side, points=20)
        # Spectra of 200 points are made one at a time, so that the memory is the mapper's own.
        stretch, rng = np.kron(np.eye(20), np.ones(10)), np.random.default_rng(0)
        began_s, times_s = time.process_time(), []
        mapper = SpectrumMapper(grid.z_pm)
        setup_s = time.process_time() - began_s
        for _ in range(round(1.1 * count)):
            began_s = time.process_time()
            place = mapper.suggest()
            mapper.ingest(place, grid.truth[place] @ stretch + rng.normal(0, 0.03, 200))
            times_s.append(time.process_time() - began_s)
        began_s, last_ms = time.process_time(), 1e3 * np.array(times_s[round(0.9 * count) :])
        print(
            f"{side} x {side}, around {count} spectra: mean {last_ms.mean():.1f} ms, slowest "
            f"{last_ms.max():.0f} ms ({1e3 * max(times_s):.0f} in the whole run), {peak_MB():.0f} MB"
        )
        mapper.predict()
        predict_s = time.process_time() - began_s
        print(f"    setup {setup_s:.1f} s; predict {predict_s:.1f} s, {peak_MB():.0f} MB", flush=True)


def botorch_speed() -> None:
    """Time one of the mapper's six processes in BoTorch, with only three of its terms."""
    import torch
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from gpytorch.kernels import MaternKernel, ScaleKernel
    from gpytorch.mlls import ExactMarginalLogLikelihood

    grid = surface("mixed", FIRST_SEED)
    patches = np.lib.stride_tricks.sliding_window_view(np.pad(grid.z_pm, 2, "reflect"), (5, 5))
    features = np.column_stack([np.indices((64, 64)).reshape(2, -1).T, patches.reshape(4096, -1)])
    features = torch.tensor((features - features.min(axis=0)) / np.ptp(features, axis=0))
    chosen = np.random.default_rng(0).permutation(4096)[:300]
    position, patch = (MaternKernel(active_dims=dims) for dims in (range(2), range(2, 27)))
    kernel = ScaleKernel(position) + ScaleKernel(patch) + ScaleKernel(position * patch)
    values = torch.tensor(grid.measured.reshape(4096, -1)[chosen, 20:21])
    model, began_s = SingleTaskGP(features[chosen], values, covar_module=kernel), time.process_time()
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    fitted_s = time.process_time()
    with torch.no_grad():
        for chunk in features.split(256):
            model.posterior(chunk).variance.max()
    fit_s, variance_s = fitted_s - began_s, time.process_time() - fitted_s
    print(f"BoTorch, 300 places of 64 x 64: fit {fit_s:.2f} s, variance {variance_s:.2f} s")


def through_the_plan(seeds: int) -> None:
    """Map the dopants, with drift and a tip that holds, in at most a fifteenth of the full grid's time."""
    # At room temperature Z drifts too fast for a lock-in's slow points.
    labs = {0: warm(0.3), 15: Environment(drift_nm_per_min=0.05, tip_changes_per_hour=0.0)}
    for seed, lockin_mV in itertools.product(range(FIRST_SEED, FIRST_SEED + seeds), labs):
        sweep, rng = Sweep(bias_mV=(500, -500), lockin_mV=lockin_mV), np.random.default_rng(seed)
        full_s = 64**2 * sweep.duration_s  # the sweeps alone, without ramps, moves or tracking
        with bench(sample=make_sample("dopants", rng), seed=seed, environment=labs[lockin_mV]) as rig:
            watcher = MapWatcher(rig)
            result = watcher.run(sweep, budget_s=full_s / 15)
            if watcher.stored is None:
                print(f"lock-in {lockin_mV:2} mV, seed {seed}: no map, since {result.reason}")
                continue
            print(
                f"lock-in {lockin_mV:2} mV, seed {seed}: {result.outcome} after {watcher.stored.spectra} "
                f"spectra and 1/{full_s / rig.instrument.time_s:.1f} of the time; error "
                f"{watcher.error(sweep):.2f}, expected {watcher.stored.expected_error:.2f}",
                flush=True,
            )


def main() -> None:
    parts = {
        "speed": speed,  # first, since it reads the process's peak memory
        "surfaces": lambda: on_surfaces(arguments.seeds),
        "real": on_real_grids,
        "plan": lambda: through_the_plan(arguments.seeds),
        "botorch": botorch_speed,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seeds", type=int, default=2)
    arguments = parser.parse_args()
    for name in arguments.only:
        parts[name]()


if __name__ == "__main__":
    main()
