"""What the commands that run a plan on an instrument share: their options, and the run or its dry run."""

import argparse
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ._microscope import add_microscope_arguments, add_nanonis_arguments, microscope_of

if TYPE_CHECKING:
    from ophyd_devices.stm import STM

_NOTIFY_VARIABLE = "AUTOSTM_NOTIFY"
_NAMES = ("sample", "material", "tip")


def add_instrument_arguments(parser: argparse.ArgumentParser, statuses: str) -> None:
    """Add the instrument, its limits and the catalog. `statuses` explains the exit statuses 0 to 2."""
    parser.epilog = (
        f"To be told how the run ends, put Apprise URLs in {_NOTIFY_VARIABLE}. Exit status: {statuses}, "
        "130 interrupted."
    )
    add_microscope_arguments(parser)
    parser.add_argument("--catalog", default="stm-data", help="a folder or URL (default: %(default)s)")
    parser.add_argument("--dry-run", action="store_true", help="check and describe the run; move nothing")


def add_run_arguments(parser: argparse.ArgumentParser, *, budget: bool = True, resume: bool = True) -> None:
    """Add the budget, resuming, the run's names, and the conventions of a Nanonis."""
    if budget:
        parser.add_argument("--budget-s", type=float, metavar="S", help="the most microscope time to spend")
    if resume:
        parser.add_argument("--resume", metavar="UID", help="carry on from this run")
    for name in _NAMES:
        parser.add_argument(f"--{name}", metavar="NAME", help="by which to find the run later")
    add_nanonis_arguments(parser)


def add_sweep_arguments(parser: argparse.ArgumentParser) -> None:
    sweep = parser.add_argument_group("the sweep")
    sweep.add_argument("--sweep-mV", "--sweep", type=float, nargs=2, metavar=("FROM", "TO"))
    sweep.add_argument("--points", type=int, metavar="N", help="in each direction (default: 201)")
    sweep.add_argument("--point-time-s", type=float, metavar="S", help="for each point (default: 0.02)")
    sweep.add_argument("--repeats", type=int, metavar="N", help="sweeps to average (default: 1)")
    sweep.add_argument("--lockin-mV", type=float, metavar="MV", help="peak modulation (default: no lock-in)")


def sweep_of(args: argparse.Namespace) -> dict[str, Any] | None:
    """Return the fields of the sweep; None for a resumed run's own."""
    fields = {name: getattr(args, name) for name in ("points", "point_time_s", "repeats", "lockin_mV")}
    fields = {name: value for name, value in fields.items() if value is not None}
    if args.sweep_mV is None and (fields or not args.resume):
        raise ValueError("Give the ends of the sweep, such as --sweep-mV -500 500.")
    return args.sweep_mV and {"bias_mV": args.sweep_mV, **fields}


def run_on_instrument(
    args: argparse.Namespace,
    plan: Callable[..., Any],
    options: Mapping[str, Any],
    describe: Callable[[dict[str, Any]], Mapping[str, str]],
    *,
    reads_catalog: bool = False,
) -> int:
    """Run `plan(stm, **options)` with the shared options too, and return the exit status.

    For a dry run, `describe` turns the start document into the plan's own rows.
    """
    from bluesky_autostm import open_catalog

    from ._running import rehearse, run_plan

    stm = microscope_of(args)
    shared = {name: getattr(args, name) for name in ("budget_s", "resume", *_NAMES) if name in args}
    shared["notify"] = os.environ.get(_NOTIFY_VARIABLE, "").split() or None
    try:
        if shared.get("resume") or reads_catalog:
            shared["catalog"] = open_catalog(args.catalog, create=False)
        if args.dry_run:
            start = rehearse(plan(stm, **shared, **options))
            print(_dry_run(stm, start, describe(start), args.catalog))
            return 0
        return run_plan(plan(stm, **shared, **options), open_catalog(args.catalog))
    finally:
        stm.destroy()


def sweep_words(start: Mapping[str, Any]) -> str:
    sweep, ends_mV = start["plan_args"]["sweep"], list(start["first_sweep_mV"])
    narrowed = "" if ends_mV == list(sweep["bias_mV"]) else ", narrowed so as not to saturate"
    points = f"{sweep['repeats']} x {sweep['points']} points of {sweep['point_time_s']:g} s"
    return f"{ends_mV[0]:.4g} to {ends_mV[1]:.4g} mV{narrowed}; {points}"


def time_words(start: Mapping[str, Any]) -> str:
    from bluesky_autostm.views.words import duration

    budget_s = start["plan_args"].get("budget_s")
    return f"usually about {duration(start['expected_time_s'])}" + (
        f", at most {duration(budget_s)}" if budget_s else ""
    )


def pulse_words(start: Mapping[str, Any]) -> str:
    bounds = start["plan_args"]["conditioning"]
    return f"up to {bounds['max_pulses']}, of up to {bounds['max_mV']:g} mV" if bounds else "none"


def _dry_run(stm: "STM", start: Mapping[str, Any], own: Mapping[str, str], catalog: str) -> str:
    from bluesky_autostm.views.words import duration
    from ophyd_devices.stm import ScanSettings

    scan = ScanSettings(**start["full_scan"])
    rows = {
        "Instrument": stm.backend.source,
        "Now at": "{:.4g} mV and {:.4g} pA, where it returns if the run fails".format(*stm.setting()),
        "Full frame": f"{scan.width_nm:g} x {scan.height_nm:g} nm, {scan.pixels} x {scan.lines} pixels, "
        + duration(scan.duration_s),
        **own,
        "Catalog": catalog.partition("?")[0],  # a URL's query may hold its key
    }
    lines = [f"{label:<11} {text}" for label, text in rows.items()]
    return "\n".join(["Dry run: the checks pass, and nothing has moved.", *lines])
