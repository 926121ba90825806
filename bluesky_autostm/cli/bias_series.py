"""`autostm bias-series`: run the `bias_series` plan on an instrument."""

import argparse
from typing import Any

from ._instrument import add_instrument_arguments, add_run_arguments, run_on_instrument, time_words


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_instrument_arguments(parser, "0 every bias imaged, 1 failed, 2 some were not")
    parser.add_argument(
        "--bias-mV", "--bias", type=float, nargs="+", metavar="MV", help="of either sign, in order"
    )
    parser.add_argument(
        "--setpoint-pA",
        "--setpoint",
        type=float,
        nargs="+",
        metavar="PA",
        help="one, or one for each bias (default: the present one)",
    )
    add_run_arguments(parser)


def run(args: argparse.Namespace) -> int:
    if not (args.resume or args.bias_mV):
        raise ValueError("Give the biases, such as --bias-mV 500 100 -100 -500.")

    from bluesky_autostm import bias_series

    setpoint_pA = args.setpoint_pA[0] if len(args.setpoint_pA or ()) == 1 else args.setpoint_pA
    return run_on_instrument(
        args, bias_series, {"bias_mV": args.bias_mV, "setpoint_pA": setpoint_pA}, _describe
    )


def _describe(start: dict[str, Any]) -> dict[str, str]:
    biases, setpoints = (start["plan_args"][name] for name in ("bias_mV", "setpoint_pA"))
    return {
        "Biases": ", ".join(f"{bias:g}" for bias in biases) + " mV",
        "Setpoints": ", ".join(
            f"{each:g}" for each in (setpoints if len(set(setpoints)) > 1 else setpoints[:1])
        )
        + " pA",
        "Time": time_words(start),
    }
