"""Seeded runs with faults and interruptions at random points, each held to the simulator's own record.

python -m benchmarks.campaign [--runs 1000] [--kinds epics nanonis] [--store-every 10]
python -m benchmarks.campaign --plans spectroscopy --runs 500
python -m benchmarks.campaign --plans surveys --runs 200
"""

import argparse
import faulthandler
import logging
import tempfile
import time
import warnings
from collections import Counter
from contextlib import redirect_stdout
from io import StringIO

from bluesky import RunEngine
from tqdm import tqdm

from bluesky_autostm import open_catalog
from harness.campaign import GENERAL_PLANS, PLANS, SURVEY_PLANS, SWEEP_PLANS, one_run
from harness.rigs import KINDS

_HANG_S = 300
_TOTALS_EVERY = 100
_GROUPS = {"general": list(GENERAL_PLANS), "spectroscopy": list(SWEEP_PLANS), "surveys": list(SURVEY_PLANS)}


def campaign(kind: str, seeds: range, plans: list[str], store_every: int) -> int:
    """Print each failure as it comes, the totals now and then, and a table. Return how many runs failed."""
    totals: Counter[str] = Counter()
    struck: Counter[str] = Counter()
    endings: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        catalog, engine = open_catalog(folder), RunEngine(context_managers=[])
        began_s = time.process_time()
        for runs, seed in enumerate(tqdm(seeds, desc=kind, disable=None), start=1):
            faulthandler.dump_traceback_later(_HANG_S, exit=True)
            with redirect_stdout(StringIO()):
                verdict = one_run(kind, seed, engine, None if seed % store_every else catalog, plans)
            struck.update(verdict.struck)
            endings[verdict.ending] += 1
            totals.update(
                failed=bool(verdict.failures), in_sweeps=verdict.struck_in_sweeps, spectra=verdict.spectra
            )
            if verdict.raced:
                print(f"{kind} seed {seed}: a ramp overwrote a change by hand", flush=True)
            if verdict.failures:
                print(f"FAILED {kind} seed {seed}: {verdict}", flush=True)
            if runs % _TOTALS_EVERY == 0 or runs == len(seeds):
                print(
                    f"{kind}: {runs} runs, {struck.total()} mishaps ({totals['in_sweeps']} in sweeps), "
                    f"{totals['spectra']} spectra, {totals['failed']} failed, "
                    f"{(time.process_time() - began_s) / runs:.2f} s of CPU a run",
                    flush=True,
                )
        faulthandler.cancel_dump_traceback_later()
    print(f"\n## {kind}: {dict(struck)}\n\n| Ending | Runs |\n|---|---|")
    print("\n".join(f"| {ending} | {count} |" for ending, count in endings.most_common()), end="\n\n")
    return totals["failed"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument(
        "--store-every", type=int, default=10, help="runs; storing one takes most of its time"
    )
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=["epics", "nanonis"])
    parser.add_argument("--plans", nargs="+", choices=[*_GROUPS, *PLANS], default=["general"])
    args = parser.parse_args()
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    plans = list(dict.fromkeys(plan for name in args.plans for plan in _GROUPS.get(name, [name])))
    seeds = range(args.first_seed, args.first_seed + args.runs)
    failed = sum(campaign(kind, seeds, plans, args.store_every) for kind in args.kinds)
    print(f"Runs that broke a promise: {failed}")
    return bool(failed)


if __name__ == "__main__":
    raise SystemExit(main())
