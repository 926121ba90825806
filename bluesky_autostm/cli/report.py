"""`autostm report`: one stored run as one HTML file."""

import argparse

from bluesky_autostm.cli._stored import add_run_arguments, find_run, open_existing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument("-o", "--out", help="the file to write (default: report-UID.html)")


def run(args: argparse.Namespace) -> int:
    found = find_run(open_existing(args.catalog), args.run)
    from bluesky_autostm.views import write_report

    print(write_report(found, args.out or f"report-{found.start['uid'][:8]}.html"))
    return 0
