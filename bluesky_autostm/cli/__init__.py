"""The `autostm` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

COMMANDS = {
    "demo": "tune a simulated microscope, or explore with it, and write a catalog and a report",
    "sim": "serve a simulated microscope over Channel Access or the Nanonis protocol",
    "explore": "go from area to area all night, and take spectra of each kind of defect",
    "find-area": "move the frame to a flat, clean place",
    "tune": "find the best bias and setpoint on an instrument",
    "spectra": "take spectra on defects, or at points, along a line or on a grid",
    "map": "map spectra over the frame from a few percent of its places",
    "bias-series": "image one area at a list of biases",
    "analyze": "score scan files, and locate their atoms",
    "report": "write a stored run as one HTML file",
    "export": "write stored runs as Gwyddion, CSV and NeXus files",
    "check": "inspect an instrument without changing anything",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="autostm", description="A scanning tunneling microscope that tunes itself."
    )
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:  # importing only the chosen command keeps start-up short
            command = import_module(f"{__name__}.{name.replace('-', '_')}")
            command.add_arguments(subparser)
    args = parser.parse_args(words)
    if args.version:
        from importlib.metadata import version

        print(f"bluesky-autostm {version('bluesky-autostm')}")
        return 0
    if args.command is None:
        parser.print_help(sys.stderr)
        return 2
    try:
        return command.run(args)
    except (ValueError, OSError, ImportError, RuntimeError) as error:
        print(f"autostm {args.command}: {_in_words(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _in_words(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error)
