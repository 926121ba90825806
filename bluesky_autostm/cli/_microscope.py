"""The options that name a microscope and its limits, and the device that they describe."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ophyd_devices.stm import STM, Limits


def add_microscope_arguments(parser: argparse.ArgumentParser) -> None:
    instrument = parser.add_mutually_exclusive_group(required=True)
    instrument.add_argument("--nanonis", metavar="HOST:PORT[,PORT]", help="a Nanonis controller")
    instrument.add_argument("--epics", metavar="PREFIX", help="an IOC, such as SIM:STM:")
    parser.add_argument("--limits", type=Path, metavar="FILE", help="TOML limits (default: cautious ones)")


def add_nanonis_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Add the options that `nanonis_conventions` reads, and return their group."""
    group = parser.add_argument_group("with --nanonis")
    group.add_argument(
        "--bias-on",
        choices=("sample", "tip"),
        help="the biased electrode (default: sample)",
    )
    group.add_argument(
        "--row-order",
        choices=("as_scanned", "top_first", "bottom_first"),
        help="how the controller sends a frame's lines (default: top_first)",
    )
    group.add_argument(
        "--backward-mirrored",
        action=argparse.BooleanOptionalAction,
        help="whether it sends backward lines right to left (default: decided from the data)",
    )
    group.add_argument(
        "--lockin-signal",
        metavar="NAME",
        help="the signal that an external lock-in is wired to (default: the controller's own lock-in)",
    )
    return group


def nanonis_conventions(args: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments that tell `NanonisSTM` how the instrument is set up."""
    names = ("bias_on", "row_order", "backward_mirrored", "lockin_signal")
    given = {name: value for name in names if (value := getattr(args, name)) is not None}
    if given and args.nanonis is None:
        options = " and ".join(f"--{name.replace('_', '-')}" for name in given)
        raise ValueError(f"Only --nanonis takes {options}. With --epics, set that up in the IOC.")
    return given


def limits_of(args: argparse.Namespace) -> "Limits":
    from ophyd_devices.stm import Limits

    return Limits.from_file(args.limits) if args.limits else Limits()


def microscope_of(args: argparse.Namespace) -> "STM":
    from ophyd_devices.stm import EpicsSTM, NanonisSTM

    conventions = nanonis_conventions(args)
    if args.nanonis is None:
        return EpicsSTM(args.epics, name="stm", limits=limits_of(args))
    return NanonisSTM(args.nanonis, name="stm", limits=limits_of(args), **conventions)
