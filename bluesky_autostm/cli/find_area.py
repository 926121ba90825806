"""`autostm find-area`: run the `find_area` plan on an instrument."""

import argparse
from typing import Any

from ._instrument import (
    add_instrument_arguments,
    add_run_arguments,
    pulse_words,
    run_on_instrument,
    time_words,
)

_PASSED_ON = ("overview_nm", "max_overviews", "max_blocked", "conditioning")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_instrument_arguments(parser, "0 found, 1 failed, 2 no flat, clean place, or a bad tip")
    parser.add_argument(
        "--overview-nm", type=float, default=150, metavar="NM", help="the side of an overview (default: 150)"
    )
    parser.add_argument(
        "--max-overviews", type=int, default=9, metavar="N", help="to take before giving up (default: 9)"
    )
    parser.add_argument(
        "--max-blocked",
        type=float,
        default=0.0,
        metavar="SHARE",
        help="of the frame that steps and debris may cover (default: 0)",
    )
    parser.add_argument("--conditioning", action="store_true", help="allow bias pulses if the tip is bad")
    add_run_arguments(parser, resume=False)


def run(args: argparse.Namespace) -> int:
    from bluesky_autostm import find_area

    return run_on_instrument(args, find_area, {name: getattr(args, name) for name in _PASSED_ON}, _describe)


def overview_words(start: dict[str, Any]) -> str:
    words = "{width_nm:g} nm at {speed_nm_per_s:.3g} nm/s, {bias_mV:.4g} mV and {setpoint_pA:.4g} pA"
    reach = f", up to {start['limits']['max_offset_nm']:g} nm from the scanner's center"
    return words.format(**start["overview"]) + reach


def _describe(start: dict[str, Any]) -> dict[str, str]:
    return {"Overviews": overview_words(start), "Time": time_words(start), "Pulses": pulse_words(start)}
