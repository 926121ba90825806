"""`autostm explore`: run the `explore` plan on an instrument."""

import argparse
from typing import Any

from ._instrument import (
    add_instrument_arguments,
    add_run_arguments,
    add_sweep_arguments,
    pulse_words,
    run_on_instrument,
    sweep_of,
)
from .find_area import overview_words

_PASSED_ON = (
    "bias_mV",
    "setpoint_pA",
    "goal",
    "overview_nm",
    "map_pixels",
    "objective",
    "spacing_nm",
    "seed",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_instrument_arguments(
        parser, "0 the time or the goal was reached, 1 failed, 2 no spectra or a bad tip"
    )
    tuning = parser.add_argument_group("tuning")
    tuning.add_argument("--bias-mV", "--bias", type=float, nargs=2, metavar=("LOW", "HIGH"))
    tuning.add_argument("--setpoint-pA", "--setpoint", type=float, nargs=2, metavar=("LOW", "HIGH"))
    tuning.add_argument("--objective", help="score (default), bragg_pm or features")
    tuning.add_argument(
        "--spacing-nm", type=float, metavar="NM", help="a lattice constant that you vouch for"
    )
    tuning.add_argument("--seed", type=int, default=0)
    add_sweep_arguments(parser)
    night = parser.add_argument_group("the night")
    length = night.add_mutually_exclusive_group()
    length.add_argument("--hours", type=float, metavar="H", help="the most microscope time to spend")
    length.add_argument("--duration-s", type=float, metavar="S", help="the same in seconds")
    night.add_argument(
        "--goal", type=int, metavar="N", help="end once each kind of defect has N good spectra"
    )
    night.add_argument(
        "--overview-nm", type=float, metavar="NM", help="the side of an overview (default: 150)"
    )
    night.add_argument(
        "--map-pixels", type=int, nargs=2, metavar=("COLUMNS", "ROWS"), help="map each area instead"
    )
    night.add_argument("--conditioning", action="store_true", help="allow bias pulses if the tip is bad")
    night.add_argument("--max-pulses", type=int, metavar="N", help="in the whole night (default: 20)")
    add_run_arguments(parser, budget=False)


def run(args: argparse.Namespace) -> int:
    if not (args.resume or (args.bias_mV and args.setpoint_pA)):
        raise ValueError("Give the ranges to tune in, such as --bias-mV 100 510 --setpoint-pA 50 500.")
    if not args.resume and args.hours is None and args.duration_s is None and args.goal is None:
        raise ValueError("Say when the night ends, such as --hours 12 or --goal 20.")
    if args.hours is not None and not args.hours > 0:
        raise ValueError(f"--hours must be above 0, not {args.hours:g}.")
    if args.max_pulses is not None and not args.conditioning:
        raise ValueError("--max-pulses bounds pulses, and does not allow them. Add --conditioning.")
    options = {name: getattr(args, name) for name in _PASSED_ON} | {
        "sweep": sweep_of(args),
        "duration_s": args.duration_s if args.hours is None else 3600 * args.hours,
        "conditioning": args.conditioning if args.max_pulses is None else {"max_pulses": args.max_pulses},
    }

    from bluesky_autostm import explore

    return run_on_instrument(args, explore, options, _describe)


def _describe(start: dict[str, Any]) -> dict[str, str]:
    from bluesky_autostm.model import Sweep
    from bluesky_autostm.views.words import duration

    asked = start["plan_args"]
    sweep = Sweep(**asked["sweep"])
    goal = f", or once each kind of defect has {asked['goal']} good spectra" if asked["goal"] else ""
    return {
        "Overviews": overview_words(start),
        "Ranges": "{:g} to {:g} mV, {:g} to {:g} pA".format(*asked["bias_mV"], *asked["setpoint_pA"])
        + f"; the limits and the sweep allow {start['allowed_share']:.0%} of them",
        "Sweep": "{:g} to {:g} mV, ".format(*sweep.bias_mV) + duration(sweep.duration_s),
        "Spectra": "a map of {} x {}".format(*asked["map_pixels"]) if asked["map_pixels"] else "on defects",
        "Ends": f"after {duration(asked['duration_s'])}{goal}",
        "Pulses": pulse_words(start) + ("" if asked["conditioning"] else ", so a bad tip ends the night"),
    }
