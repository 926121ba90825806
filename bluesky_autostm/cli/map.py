"""`autostm map`: run the `map_spectra` plan on an instrument."""

import argparse
from typing import Any

from ._instrument import (
    add_instrument_arguments,
    add_run_arguments,
    add_sweep_arguments,
    run_on_instrument,
    sweep_of,
    sweep_words,
    time_words,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_instrument_arguments(parser, "0 mapped, 1 failed, 2 stopped before the target error")
    add_sweep_arguments(parser)
    grid = parser.add_argument_group("the map, which covers the present frame")
    grid.add_argument("--pixels", type=int, nargs=2, metavar=("COLUMNS", "ROWS"), help="default: 64 64")
    grid.add_argument("--target-error", type=float, metavar="SHARE", help="at which to stop (default: 0.25)")
    grid.add_argument("--max-spectra", type=int, metavar="N", help="the most places to measure")
    grid.add_argument(
        "--quantity",
        type=_bias_or_name,
        help="choose places for gap_mV, peak_mV, peak_nS, or dI/dV at a bias in mV (default: whole spectra)",
    )
    grid.add_argument("--goal", choices=("map", "maximum"), help="of the quantity (default: map)")
    grid.add_argument("--seed", type=int, metavar="N", help="for the choice of places (default: 0)")
    add_run_arguments(parser)


def run(args: argparse.Namespace) -> int:
    names = ("pixels", "target_error", "max_spectra", "quantity", "goal", "seed")
    options = {"sweep": sweep_of(args)} | {name: getattr(args, name) for name in names}

    from bluesky_autostm import map_spectra

    return run_on_instrument(args, map_spectra, options, _describe)


def _bias_or_name(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text  # the plan says what it takes


def _describe(start: dict[str, Any]) -> dict[str, str]:
    asked = start["plan_args"]
    places = "{} x {} places".format(*asked["pixels"])
    return {
        "Sweep": sweep_words(start),
        "Map": f"{places}, until the expected error is {asked['target_error']:g}",
        "Time": time_words(start),
    }
