"""What every exported file says about its run."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.files.nexus import Heading

_NAMES = ("sample", "material", "tip", "user", "plan_name", "scan_id", "uid", "night", "resumed_from")


def local_time(unix_s: float) -> str:
    """Write a time in ISO 8601, with this computer's offset from UTC."""
    return datetime.fromtimestamp(unix_s).astimezone().isoformat(timespec="milliseconds")


def run_details(run: StoredRun) -> dict[str, Any]:
    """Return the run's names and how it ended."""
    names = {name: str(run.start[name]) for name in _NAMES if run.start.get(name) not in (None, "")}
    if run.result:
        return names | stated({"run_outcome": run.result.outcome, "run_doubt": run.result.doubt})
    return names | {"run_outcome": run.stop["exit_status"] if run.stop else "unfinished"}


def stated(values: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out what is None, empty or NaN."""
    return {key: value for key, value in values.items() if value not in (None, "") and value == value}


def gwyddion_metadata(run: StoredRun, unix_s: float, details: Mapping[str, Any]) -> dict[str, Any]:
    """Return the date, the run's names and `details`, under names such as Gwyddion's own."""
    items = {"date": local_time(unix_s), **details, **run_details(run)}
    return {key[:1].upper() + key[1:].replace("_", " "): value for key, value in items.items()}


def nexus_heading(
    run: StoredRun, title: str, began_s: float, ended_s: float | None, details: Mapping[str, Any]
) -> Heading:
    names = run_details(run)
    return Heading(
        title=title,
        uid=run.uid,
        start_time=local_time(began_s),
        end_time=None if ended_s is None else local_time(ended_s),
        user=names.get("user"),
        sample=names.get("sample"),
        details={**details, **names},
    )
