"""`autostm report`: one stored run as one HTML file."""

import argparse
import gc
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("catalog", help="its folder, or the URL of a Tiled server (key in TILED_API_KEY)")
    parser.add_argument(
        "run",
        nargs="?",
        help="a uid or its first 5 or more characters, a scan_id, or -N for the Nth latest "
        "(default: the latest, or the night that it is a step of)",
    )
    parser.add_argument("-o", "--out", help="the file to write (default: report-UID.html)")


def run(args: argparse.Namespace) -> int:
    # Loading Tiled makes objects that all stay. Searching them for garbage, again and again and
    # once more at exit, would take a fifth of the command's time.
    gc.disable()
    try:
        from bluesky_autostm.catalog import open_catalog
        from bluesky_autostm.views import write_report

        catalog = open_catalog(_location(args.catalog), create=False)
        gc.freeze()
    finally:
        gc.enable()
    name = ("-1" if args.run is None else args.run).strip().lower()
    keys = [name] if len(name) >= 5 and not name.startswith("-") else []  # a uid may begin with digits
    keys += [int(name)] if name.lstrip("-").isdecimal() and int(name) else []
    for key in keys:
        try:
            found = catalog[key]
        except (KeyError, IndexError):
            continue
        if args.run is None and found.start.get("parent_uid"):  # the latest run is a night's last step
            found = catalog[found.start["parent_uid"]]
        print(write_report(found, args.out or f"report-{found.start['uid'][:8]}.html"))
        return 0
    latest = ", ".join(uid[:8] for uid in catalog.keys().tail(3))
    raise ValueError(
        f"The catalog has no run {name}. " + (f"Its latest are {latest}." if latest else "It is empty.")
    )


def _location(text: str) -> str:
    """Take the demo's output folder to mean the catalog within it."""
    is_demo = Path(text, "catalog", "catalog.db").exists() and not Path(text, "catalog.db").exists()
    return str(Path(text, "catalog")) if is_demo else text
