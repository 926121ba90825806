"""`autostm tune`: run the `tune` plan on an instrument."""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .check import add_nanonis_arguments, nanonis_conventions

if TYPE_CHECKING:
    from ophyd_devices.stm import STM

_NOTIFY_VARIABLE = "AUTOSTM_NOTIFY"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        f"To be told how the run ends, put Apprise URLs in {_NOTIFY_VARIABLE}. Exit status: 0 tuned, "
        "1 failed, 2 inconclusive, no lattice or a bad tip, 130 interrupted."
    )
    instrument = parser.add_mutually_exclusive_group(required=True)
    instrument.add_argument("--nanonis", metavar="HOST:PORT[,PORT]", help="a Nanonis controller")
    instrument.add_argument("--epics", metavar="PREFIX", help="an IOC, such as SIM:STM:")
    parser.add_argument("--bias-mV", "--bias", type=float, nargs=2, metavar=("LOW", "HIGH"))
    parser.add_argument("--setpoint-pA", "--setpoint", type=float, nargs=2, metavar=("LOW", "HIGH"))
    parser.add_argument("--limits", type=Path, metavar="FILE", help="TOML limits (default: cautious ones)")
    parser.add_argument("--catalog", default="stm-data", help="a folder or URL (default: %(default)s)")
    parser.add_argument("--dry-run", action="store_true", help="check and describe the run; move nothing")
    parser.add_argument("--policy", help="auto (default), ei_ucb, pi_ucb or beta_annealing")
    parser.add_argument("--objective", help="score (default), bragg_pm or features")
    parser.add_argument(
        "--spacing-nm", type=float, metavar="NM", help="a lattice constant that you vouch for"
    )
    parser.add_argument("--good-enough", type=float, metavar="SCORE", help="stop as soon as this is reached")
    parser.add_argument("--budget-s", type=float, metavar="S", help="the most microscope time to spend")
    parser.add_argument("--conditioning", action="store_true", help="allow bias pulses if the tip is bad")
    parser.add_argument("--warm-start", action="store_true", help="begin from earlier runs on --material")
    parser.add_argument("--resume", metavar="UID", help="carry on from this run")
    parser.add_argument("--seed", type=int, default=0)
    for name in ("sample", "material", "tip"):
        parser.add_argument(f"--{name}", metavar="NAME", help="by which to find the run later")
    add_nanonis_arguments(parser)


def run(args: argparse.Namespace) -> int:
    if not (args.resume or (args.bias_mV and args.setpoint_pA)):
        raise ValueError("Give the ranges to search, such as --bias-mV 10 510 --setpoint-pA 50 2000.")

    from bluesky_autostm import open_catalog, tune
    from ophyd_devices.stm import EpicsSTM, Limits, NanonisSTM

    from ._running import rehearse, run_plan

    limits = Limits.from_file(args.limits) if args.limits else Limits()
    stm: STM
    if args.nanonis is not None:
        stm = NanonisSTM(args.nanonis, name="stm", limits=limits, **nanonis_conventions(args))
    else:
        stm = EpicsSTM(args.epics, name="stm", limits=limits)
    passed_on = (
        "policy",
        "objective",
        "spacing_nm",
        "good_enough",
        "budget_s",
        "conditioning",
        "warm_start",
        "resume",
        "seed",
        "sample",
        "material",
        "tip",
    )
    options = {name: getattr(args, name) for name in passed_on}
    options["notify"] = os.environ.get(_NOTIFY_VARIABLE, "").split() or None
    if args.resume or args.warm_start:
        options["catalog"] = open_catalog(args.catalog, create=False)
    try:
        plan = tune(stm, args.bias_mV, args.setpoint_pA, **options)
        if args.dry_run:
            print(_describe(stm, rehearse(plan), args.catalog))
            return 0
        return run_plan(plan, open_catalog(args.catalog))
    finally:
        stm.destroy()


def _describe(stm: "STM", start: dict[str, Any], catalog: str) -> str:
    from bluesky_autostm.views.words import duration

    asked, scan = start["plan_args"], stm.scan.settings()
    bounds = asked["conditioning"]
    budget = f", at most {duration(asked['budget_s'])}" if asked["budget_s"] else ""
    rows = {
        "Instrument": stm.backend.source,
        "Now at": "{:.4g} mV and {:.4g} pA, where it returns if the run fails".format(*stm.setting()),
        "Ranges": "{:g} to {:g} mV, {:g} to {:g} pA".format(*asked["bias_mV"], *asked["setpoint_pA"]),
        "Limits": f"{stm.limits.min_resistance_MOhm:g} MOhm or more; "
        f"they allow {start['allowed_share']:.0%} of the ranges",
        "Full frame": f"{scan.width_nm:g} x {scan.height_nm:g} nm, {scan.pixels} x {scan.lines} pixels, "
        + duration(scan.duration_s),
        "Policy": f"{start['policy']}, usually about {duration(start['expected_time_s'])}{budget}",
        "Pulses": f"up to {bounds['max_pulses']}, of up to {bounds['max_mV']:g} mV" if bounds else "none",
        "Catalog": catalog.partition("?")[0],  # a URL's query may hold its key
    }
    lines = [f"{label:<11} {text}" for label, text in rows.items()]
    return "\n".join(["Dry run: the checks pass, and nothing has moved.", *lines])
