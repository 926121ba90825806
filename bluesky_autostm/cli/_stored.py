"""Opening the catalog that a command names, and finding a run in it."""

import argparse
import gc
from pathlib import Path
from typing import Any


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("catalog", help="its folder, or the URL of a Tiled server (key in TILED_API_KEY)")
    parser.add_argument(
        "run",
        nargs="?",
        help="a uid or its first 5 or more characters, a scan_id, or -N for the Nth latest "
        "(default: the latest, or the night that it is a step of)",
    )


def open_existing(text: str) -> Any:
    """Open a catalog. The demo's output folder means the catalog within it."""
    is_demo = Path(text, "catalog", "catalog.db").exists() and not Path(text, "catalog.db").exists()
    # Loading Tiled makes objects that all stay. Searching them for garbage, again and again and
    # once more at exit, would take a fifth of the command's time.
    gc.disable()
    try:
        from bluesky_autostm.catalog import open_catalog

        catalog = open_catalog(str(Path(text, "catalog")) if is_demo else text, create=False)
        gc.freeze()
    finally:
        gc.enable()
    return catalog


def find_run(catalog: Any, typed: str | None) -> Any:
    """Return the run that the argument `run` names."""
    name = ("-1" if typed is None else typed).strip().lower()
    # A uid may begin with digits.
    keys: list[str | int] = [name] if len(name) >= 5 and not name.startswith("-") else []
    keys += [int(name)] if name.lstrip("-").isdecimal() and int(name) else []
    for key in keys:
        try:
            found = catalog[key]
        except (KeyError, IndexError):
            continue
        if typed is None and found.start.get("parent_uid"):  # the latest run is a night's last step
            return catalog[found.start["parent_uid"]]
        return found
    latest = ", ".join(uid[:8] for uid in catalog.keys().tail(3))
    raise ValueError(
        f"The catalog has no run {name}. " + (f"Its latest are {latest}." if latest else "It is empty.")
    )
