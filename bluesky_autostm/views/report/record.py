"""The section with the run's notices, arguments and limits."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.model import Notice
from bluesky_autostm.views import words

from .parts import Section, Table
from .phrases import abridged

TIP_NOTICES = ("tip_change", "hazard", "pulse")  # these have a section of their own

_MOST_ITEMS = 24  # of a list
_INTERNAL = ("time", "hints", "map_axes", "plan_type")
_TITLES = {"plan_args": "Arguments", "limits": "Limits", "full_scan": "Full frame"}
_UNITS = {unit: f" {unit}" for unit in ("mV", "pA", "nm", "pm", "s")} | {"deg": "°", "MOhm": " MΩ"}
_NAME_AND_UNIT = re.compile(rf"(.+?)_({'|'.join(_UNITS)})(?:_per_(s|min))?")
_RANGES = ("bias", "setpoint", "excluded_bias", "gain", "height")  # two numbers are from and to


def record(run: StoredRun) -> Iterator[Section]:
    start = {key: value for key, value in run.start.items() if key not in _INTERNAL and value != ""}
    lists = {title: _entries(start.pop(key)) for key, title in _TITLES.items() if _is_group(start.get(key))}
    if run.start.get("plan_name") == "bias_series":  # whose two biases are no range
        lists["Arguments"] = _entries(run.start.get("plan_args", {}), ranges=())
    others = [notice for notice in run.notices if notice.kind not in TIP_NOTICES]
    yield Section(
        name="record",
        title="Record",
        tables=[notices_table(others)] if others else [],
        lists=lists | {"Run": _entries(start)},
    )


def notices_table(notices: Sequence[Notice]) -> Table:
    rows = [[words.duration(n.microscope_time_s), n.kind.replace("_", " "), n.message] for n in notices]
    return Table(("After", "Kind", "Notice"), abridged(rows, "notices"))


def _is_group(value: Any) -> bool:
    return isinstance(value, Mapping) and bool(value)


def _entries(values: Mapping[str, Any], ranges: Sequence[str] = _RANGES) -> list[tuple[str, str]]:
    """Put stored values in words: `"ramp_mV_per_s": 1000.0` becomes "ramp", "1000 mV/s"."""
    entries = []
    for key, value in values.items():
        name, unit = str(key), ""
        if parts := _NAME_AND_UNIT.fullmatch(name):
            name, unit = parts[1], _UNITS[parts[2]] + (f"/{parts[3]}" if parts[3] else "")
        entries.append((name.replace("_", " "), _in_words(value, unit, name in ranges)))
    return entries


def _in_words(value: Any, unit: str, is_range: bool) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case None:
            return "not set"
        case int() | float():
            return f"{value:.6g}{unit}" if isinstance(value, float) else f"{value}{unit}"
        case Mapping():
            return "; ".join(f"{name} {text}" for name, text in _entries(value)) or "none"
        case [int() | float() as low, int() | float() as high] if is_range:
            return f"{low:.6g} to {high:.6g}{unit}"
        case [*items]:
            texts = [_in_words(item, unit, is_range) for item in items[:_MOST_ITEMS]]
            more = [f"and {len(items) - _MOST_ITEMS:,} more"] * (len(items) > _MOST_ITEMS)
            are_plain = not any(isinstance(item, list | tuple | Mapping) for item in items)
            return (", " if are_plain else "; ").join(texts + more) or "none"
    return str(value)
