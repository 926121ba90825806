"""Seeded runs with faults and interruptions at random points, each held to the simulator's own record.

python -m benchmarks.campaign [--runs 1000] [--kinds epics nanonis] [--store-every 10]
"""

import argparse
import faulthandler
import logging
import tempfile
import warnings
from collections import Counter
from contextlib import redirect_stdout
from io import StringIO

from bluesky import RunEngine
from tqdm import tqdm

from bluesky_autostm import open_catalog
from harness.campaign import one_run

_HANG_S = 300


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument(
        "--store-every", type=int, default=10, help="runs; storing one takes most of its time"
    )
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--kinds", nargs="+", default=["epics", "nanonis"])
    args = parser.parse_args()
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    failed = 0
    for kind in args.kinds:
        struck: Counter[str] = Counter()
        endings: Counter[str] = Counter()
        with tempfile.TemporaryDirectory() as folder:
            catalog, engine = open_catalog(folder), RunEngine(context_managers=[])
            for seed in tqdm(range(args.first_seed, args.first_seed + args.runs), desc=kind, disable=None):
                faulthandler.dump_traceback_later(_HANG_S, exit=True)
                with redirect_stdout(StringIO()):
                    verdict = one_run(kind, seed, engine, None if seed % args.store_every else catalog)
                struck.update(verdict.struck)
                endings[verdict.ending] += 1
                if verdict.raced:
                    print(f"{kind} seed {seed}: a ramp overwrote a change by hand", flush=True)
                if verdict.failures:
                    failed += 1
                    print(f"FAILED {kind} seed {seed}: {verdict}", flush=True)
            faulthandler.cancel_dump_traceback_later()
        print(f"\n## {kind}: {args.runs} runs, {struck.total()} mishaps: {dict(struck)}")
        print("\n| Ending | Runs |\n|---|---|")
        print("\n".join(f"| {ending} | {count} |" for ending, count in endings.most_common()))
    print(f"\nRuns that broke a promise: {failed}")
    return bool(failed)


if __name__ == "__main__":
    raise SystemExit(main())
