"""`measure_spectra` and `bias_series`, judged by the simulator's truth.

python -m benchmarks.taking_spectra landing|laboratories|tips|series [--runs N] [--first-seed 7000]
python -m benchmarks.taking_spectra overhead [--spectra 300] [--kind direct]
python -m benchmarks.taking_spectra many [--spectra 10000]

The constants were set on seeds under 1000.
"""

import argparse
import logging
import resource
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
from bluesky import RunEngine

from bluesky_autostm import Sweep, bias_series, catalog_writer, measure_spectra, open_catalog
from bluesky_autostm.model import with_known_tips
from harness.bench import Bench, bench
from harness.landing import nearest_defect, record_landings, warm
from ophyd_devices.stm import STMError
from sim_ioc.physics import Environment, make_lab, make_sample
from sim_ioc.physics.dirt import Dirt

SWEEP = Sweep(bias_mV=(-500, 500), points=201, point_time_s=0.02)
_BOLTZMANN_MEV_PER_K = 0.08617
# Each case: the sample, its (bias_mV, setpoint_pA) if not its first, and the sweep.
CASES = {
    "dopants": ("dopants", None, SWEEP),
    "dopants, 1.6 s sweeps": ("dopants", None, Sweep(bias_mV=(500, -500), point_time_s=0.004)),
    "dopants, no lattice": ("dopants without atoms", None, SWEEP),
    "oxide": ("oxide", (500, 200), SWEEP),
    "oxide, 20 pA": ("oxide", (1000, 20), SWEEP),
}


@contextmanager
def laboratory(
    args: argparse.Namespace, name: str, seed: int, setting: Any = None, **microscope: Any
) -> Iterator[Bench]:
    sample = make_sample(name.removesuffix(" without atoms"), np.random.default_rng(seed))
    if name.endswith(" without atoms"):
        sample = replace(sample, surface=replace(sample.surface, wave_pm=0))
    if setting:
        sample = replace(sample, start_bias_mV=setting[0], start_setpoint_pA=setting[1])
    with bench(args.kind, sample, seed, **microscope) as rig:
        yield rig


def defects_run(rig: Bench, sweep: Sweep, tally: dict[str, list]) -> str:
    """Measure every defect, and add what truly happened to `tally`, a dictionary of lists."""
    landings = record_landings(rig)
    with suppress(STMError):
        rig.engine(measure_spectra(rig.stm, sweep, at="defects", verbose=False))
    result, scope = rig.run.result, rig.scope
    tally["outcomes"].append(
        result.outcome + (", in doubt" if result.doubt and result.outcome == "success" else "")
    )
    kinds, shares = defaultdict(list), []
    for landed in (each for each in landings if each.verdict.role == "defect" and each.verdict.is_good):
        distance_nm, _, peak_mV = nearest_defect(scope, landed)
        kinds[landed.verdict.kind].append(peak_mV)
        shares.append(distance_nm / scope.sample.surface.constant_nm)
        tally["distances_nm"].append(distance_nm)
        tally["stated_nm"].append(landed.verdict.position_error_nm)
    tally["shares"] += shares
    tally["first"] += shares[:1]
    if landings:
        imaged_s = rig.run.trials[0].microscope_time_s
        tally["sweeping_s"].append(result.found["sweeping_s"])
        tally["measuring_s"].append(landings[-1].verdict.microscope_time_s - imaged_s)
    step_mV = np.ptp(sweep.bias_mV) / (sweep.points - 1)
    broadening_mV = np.hypot(3.5 * _BOLTZMANN_MEV_PER_K * scope.environment.temperature_K, step_mV)
    for kind, peaks_mV in kinds.items():
        true_mV = Counter(peaks_mV).most_common(1)[0][0]
        if min(sweep.bias_mV) < true_mV < max(sweep.bias_mV):
            found_mV, error_mV = (
                result.found.get(f"kind_{kind}_peak{key}_mV", np.nan) for key in ("", "_error")
            )
            tally["peaks"].append((abs(found_mV - true_mV), error_mV, broadening_mV))
    off = sum(share > 0.25 for share in shares)
    return f"{result.outcome}: {len(shares)} spectra, {off} off, {len(kinds)} kinds. {result.doubt}"


def report(title: str, tally: dict[str, list]) -> None:
    shares, distances_nm, stated_nm = (
        np.array(tally[key]) for key in ("shares", "distances_nm", "stated_nm")
    )
    print(f"\n{title}: {dict(Counter(tally['outcomes']))}")
    if not len(shares):
        return
    overall = 1 - sum(tally["sweeping_s"]) / sum(tally["measuring_s"])
    tracking = 1 - np.divide(tally["sweeping_s"], tally["measuring_s"])
    print(
        f"  {len(shares)} spectra: {np.mean(shares < 0.25):.1%} within a quarter of a lattice constant; "
        f"first of a run {sum(share < 0.25 for share in tally['first'])} of {len(tally['first'])}\n"
        f"  distance: median {np.median(distances_nm):.3f} nm, stated {np.median(stated_nm):.3f}; "
        f"{np.mean(distances_nm < stated_nm):.0%} within the stated error (63% if honest), "
        f"{np.mean(distances_nm < 2 * stated_nm):.1%} within twice it (98%)\n"
        f"  all time but sweeps, after the image: {overall:.1%}; worst run {tracking.max():.0%}"
    )
    if tally["peaks"]:
        off_mV, error_mV, broadening_mV = np.transpose(tally["peaks"])
        print(
            f"  {len(off_mV)} kinds: {np.isfinite(off_mV).sum()} with a peak, off by a median of "
            f"{np.nanmedian(off_mV):.1f} mV and at most {np.nanmax(off_mV):.0f}; "
            f"{np.sum(off_mV < broadening_mV)} within their broadening, "
            f"{np.sum(off_mV < 2 * error_mV)} within twice their stated error",
            flush=True,
        )


def landing(args: argparse.Namespace) -> None:
    for title, (name, setting, sweep) in CASES.items():
        if args.case not in (None, title):
            continue
        tally = defaultdict(list)
        for seed in args.seeds:
            drift_nm_per_min = np.random.default_rng([seed, 1]).uniform(0.3, 1)
            with laboratory(args, name, seed, setting, environment=warm(drift_nm_per_min)) as rig:
                print(f"{seed} {drift_nm_per_min:.2f} nm/min", defects_run(rig, sweep, tally), flush=True)
        report(title, tally)


def laboratories(args: argparse.Namespace) -> None:
    tallies = defaultdict(lambda: defaultdict(list))
    for seed in args.seeds:
        lab = make_lab("random", seed)
        with laboratory(args, "dopants", seed, lab=lab if args.dirt else replace(lab, dirt=Dirt())) as rig:
            name = rig.scope.lab.name
            print(seed, name, defects_run(rig, SWEEP, tallies[name]), flush=True)
    for name, tally in sorted(tallies.items()):
        report(name, tally)


def tips(args: argparse.Namespace) -> None:
    """Change the tip after the ninth spectrum, and see whether any epoch then mixes different spectra."""
    counts = Counter()
    for seed in args.seeds:
        for changes in (False, True):
            environment = warm(0.6) if args.warm else Environment(tip_changes_per_hour=0.0)
            with laboratory(args, "dopants", seed, environment=environment) as rig:
                landings = record_landings(rig)
                if changes:
                    rig.at_trial(9, rig.scope.change_tip)
                rig.engine(measure_spectra(rig.stm, SWEEP, verbose=False))
                result = rig.run.result
            if not changes:
                counts.update(
                    {"steady runs": 1, "false alarms": result.tip_changes, "doubts": bool(result.doubt)}
                )
            elif rig.scope.tip_changes:
                tips_of = defaultdict(set)
                known = with_known_tips([landed.verdict for landed in landings])
                for verdict, landed in zip(known, landings, strict=True):
                    if verdict.is_good and verdict.tip_epoch >= 0:
                        tips_of[verdict.tip_epoch].add(landed.tip.states)
                differs = landings[0].tip.states != rig.scope.tip.states
                is_mixed = any(len(each) > 1 for each in tips_of.values())
                counts.update({"changes": 1, "with other states": differs, "mixed": is_mixed})
                counts.update({"noticed": bool(result.tip_changes), result.outcome: 1})
                print(
                    seed,
                    rig.scope.tip.kind,
                    f"other states {differs}, mixed {is_mixed}:",
                    result.reason,
                    flush=True,
                )
    print(dict(counts))


def series(args: argparse.Namespace) -> None:
    """How far each frame's middle lies on the sample from the first frame's."""
    apart_nm, unfollowed_nm, stated_nm = [], [], []
    for seed in args.seeds:
        drift_nm_per_min = np.random.default_rng([seed, 1]).uniform(0.3, 1)
        with laboratory(args, "dopants", seed, environment=warm(drift_nm_per_min)) as rig:
            middles_nm = []

            def watch(name: str, doc: Any, rig: Bench = rig, middles_nm: list = middles_nm) -> None:
                if doc["data"].get("role") == "track":
                    middles_nm.append(rig.scope.frame.true_centers_nm[128])

            rig.engine(bias_series(rig.stm, [500, 200, -200, -500], verbose=False), {"event": [watch]})
            apart_nm += np.hypot(*(middles_nm[1:] - middles_nm[0]).T).tolist()
            unfollowed_nm.append(rig.run.result.found["drift_nm"])
            stated_nm.append(rig.run.result.found["position_error_nm"])
            print(seed, rig.run.result.outcome, np.round(apart_nm[-3:], 2), flush=True)
    print(
        f"{len(apart_nm)} frames of 20 nm: {np.sqrt(np.mean(np.square(apart_nm))):.2f} nm rms from the "
        f"first, at most {max(apart_nm):.2f}; stated {np.sqrt(np.mean(np.square(stated_nm))):.2f}; "
        f"the sample drifted {np.mean(unfollowed_nm):.1f} nm on average"
    )


def overhead(args: argparse.Namespace) -> None:
    """Sweeps take no time here, so all time is the software's and the simulator's, tracking included."""
    side, batch, count = round(args.spectra**0.5), args.spectra // (10 if args.part == "many" else 3), 0
    marks = []

    def watch(name: str, doc: Any) -> None:
        nonlocal count
        if "position_error_nm" not in doc["data"]:
            return
        if count % batch == 0:
            marks.append((time.process_time(), time.perf_counter()))
        if count and count % batch == 0:
            cpu_ms, wall_ms = 1e3 * np.subtract(marks[-1], marks[-2]) / batch
            memory_MB = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            words = f"{cpu_ms:.0f} ms of CPU and {wall_ms:.0f} ms of wall time each"
            print(f"to spectrum {count}: {words}; peak memory {memory_MB:.0f} MB", flush=True)
        count += 1

    with (
        tempfile.TemporaryDirectory() as folder,
        laboratory(args, "dopants", args.seeds[0], environment=warm(0.3)) as rig,
    ):
        catalog, sweep = open_catalog(folder), Sweep(bias_mV=(500, -500), point_time_s=0.002)
        # Not the rig's own engine, whose subscriber keeps every row.
        engine = RunEngine(context_managers=[], call_returns_result=True)
        plan = measure_spectra(rig.stm, sweep, {"grid": side}, verbose=False)
        result = engine(plan, {"all": [catalog_writer(catalog)], "event": [watch]}).plan_result
        print(result.outcome, result.doubt, result.findings.splitlines()[-1])
        catalog.context.close()


def main() -> None:
    parts = {each.__name__: each for each in (landing, laboratories, tips, series, overhead)} | {
        "many": overhead
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=7000)
    parser.add_argument("--kind", default="direct", choices=("direct", "epics", "nanonis"))
    parser.add_argument("--case", choices=CASES)
    parser.add_argument(
        "--dirt", action="store_true", help="keep the laboratories' dirt, which counts as missed"
    )
    parser.add_argument("--warm", action="store_true", help="change the tips at room temperature")
    parser.add_argument("--spectra", type=int)
    args = parser.parse_args()
    args.seeds = range(args.first_seed, args.first_seed + args.runs)
    args.spectra = args.spectra or (10_000 if args.part == "many" else 300)
    logging.disable(logging.ERROR)
    parts[args.part](args)


if __name__ == "__main__":
    main()
