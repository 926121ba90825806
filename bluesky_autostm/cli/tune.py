"""`autostm tune`: run the `tune` plan on an instrument."""

import argparse
from typing import Any

from ._instrument import (
    add_instrument_arguments,
    add_run_arguments,
    pulse_words,
    run_on_instrument,
    time_words,
)

_PASSED_ON = (
    *("bias_mV", "setpoint_pA", "policy", "objective", "spacing_nm"),
    *("good_enough", "conditioning", "warm_start", "seed"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_instrument_arguments(parser, "0 tuned, 1 failed, 2 inconclusive, no lattice or a bad tip")
    parser.add_argument("--bias-mV", "--bias", type=float, nargs=2, metavar=("LOW", "HIGH"))
    parser.add_argument("--setpoint-pA", "--setpoint", type=float, nargs=2, metavar=("LOW", "HIGH"))
    parser.add_argument("--policy", help="auto (default), ei_ucb, pi_ucb or beta_annealing")
    parser.add_argument("--objective", help="score (default), bragg_pm or features")
    parser.add_argument(
        "--spacing-nm", type=float, metavar="NM", help="a lattice constant that you vouch for"
    )
    parser.add_argument("--good-enough", type=float, metavar="SCORE", help="stop as soon as this is reached")
    parser.add_argument("--conditioning", action="store_true", help="allow bias pulses if the tip is bad")
    parser.add_argument("--warm-start", action="store_true", help="begin from earlier runs on --material")
    parser.add_argument("--seed", type=int, default=0)
    add_run_arguments(parser)


def run(args: argparse.Namespace) -> int:
    if not (args.resume or (args.bias_mV and args.setpoint_pA)):
        raise ValueError("Give the ranges to search, such as --bias-mV 10 510 --setpoint-pA 50 2000.")

    from bluesky_autostm import tune

    options = {name: getattr(args, name) for name in _PASSED_ON}
    return run_on_instrument(args, tune, options, _describe, reads_catalog=args.warm_start)


def _describe(start: dict[str, Any]) -> dict[str, str]:
    asked = start["plan_args"]
    return {
        "Ranges": "{:g} to {:g} mV, {:g} to {:g} pA".format(*asked["bias_mV"], *asked["setpoint_pA"]),
        "Limits": f"{start['limits']['min_resistance_MOhm']:g} MOhm or more; "
        f"they allow {start['allowed_share']:.0%} of the ranges",
        "Policy": f"{start['policy']}, {time_words(start)}",
        "Pulses": pulse_words(start),
    }
