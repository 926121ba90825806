"""Spectra as a text table with named columns: Nanonis `.dat`, and the same from a spreadsheet.

Parsed here because nanonispy2 knows neither decimal commas nor files cut short, and picks no signals.
"""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from bluesky_autostm.files.formats import rows
from bluesky_autostm.files.formats.nanonis_header import Header, Title, split_title, sweep_settings, value_of
from bluesky_autostm.files.limits import MAX_SWEEP_POINTS, check_spectra
from bluesky_autostm.files.recording import Recording, Signal
from bluesky_autostm.files.scan import ScanFileError
from bluesky_autostm.files.spectra import Values
from bluesky_autostm.files.units import standard_unit, to_si

_MAX_TITLE_LINES = 5000
_AXES = {"V": re.compile(r"bias|volt|^[uv]$", re.IGNORECASE), "m": re.compile(r"^z\b|height", re.IGNORECASE)}


def read(path: Path) -> Recording | None:
    """One column is the sweep, and both directions share it."""
    lines = rows.read_text(path).split("\n")
    start = [line.strip(rows.PADDING).upper() for line in lines[:_MAX_TITLE_LINES]]
    marker = start.index("[DATA]") if "[DATA]" in start else None
    if marker is None and start[0].startswith("EXPERIMENT\t"):
        raise EOFError("it ends within its header")
    first = next((n for n in range(marker or 0, len(start)) if rows.is_row(lines[n], 2)), None)
    titles = next((n for n in reversed(range(marker or 0, first or 0)) if start[n] and n != marker), None)
    if first is None or titles is None:
        if marker is not None:
            raise ScanFileError("is cut short, and no point is left. Copy it again from its source.")
        return None

    separator = rows.separator_of(lines[first])
    names = _titles(lines[titles], separator)
    above = _titles(lines[titles - 1], separator) if titles else []
    if (
        len(above) == len(names) and to_si(standard_unit(names[0].strip("()[]")))[1] in _AXES
    ):  # a row of units
        names = [f"{name} ({unit.strip('()[]')})" for name, unit in zip(above, names, strict=True)]
    columns = [split_title(name) for name in names]
    swept = _swept_column(columns, is_nanonis=marker is not None)
    if swept is None:
        if marker is not None:
            raise ScanFileError(f"holds a sweep of {names[0]!r:.40}, not of the bias or the height.")
        return None
    axis_column = columns[swept]
    table, is_cut = rows.read_columns(lines, first)
    is_padded = len(rows.cells_of(lines[first], separator)) >= len(columns)  # with empty cells
    if is_padded:
        table = np.pad(table, [(0, 0), (0, max(len(columns) - table.shape[1], 0))], constant_values=np.nan)
    if not is_padded or np.isfinite(table[:, len(columns) :]).any():
        raise ScanFileError(
            f"has {len(columns)} names on line {titles + 1}, and {table.shape[1]} values below. "
            "Give every column a name, and keep the separator out of names and numbers."
        )
    check_spectra(1, len(table))

    header = _header(lines[: marker or 0], separator)
    planned = _planned_axis(table[:, swept] * to_si(axis_column.unit)[0], to_si(axis_column.unit)[1], header)
    missing = len(planned) - len(table)
    table = np.vstack([table, np.full((missing, table.shape[1]), np.nan)])
    lost = (f"the last {missing} points",) if missing else ("the last points",) * is_cut

    # Single sweeps and filtered copies are used only where the plain or averaged signal is absent.
    found: dict[tuple[str, str, bool], dict[int, list[Values]]] = defaultdict(lambda: defaultdict(list))
    for place, (column, values) in enumerate(zip(columns, table.T, strict=False)):
        if place == swept or not column.name:
            continue
        if column.name.lower() == axis_column.name.lower() and column.rank == 0 and marker is None:
            if not np.allclose(values, table[:, swept], equal_nan=True):
                raise ScanFileError(
                    "holds several sweeps with different axes. Save each in a file of its own."
                )
            continue
        found[column.name, column.unit, column.backward][column.rank].append(values)
    signals = [
        Signal(name=name, unit=unit, raw=np.array(ranks[min(ranks)]), backward=backward)
        for (name, unit, backward), ranks in found.items()
    ]
    count = max((len(signal.raw) for signal in signals), default=1)
    x_m, y_m, z_m = (value_of(header, f"{axis} (m)") for axis in "xyz")
    return Recording(
        axis=planned,
        axis_unit=to_si(axis_column.unit)[1],
        signals=signals,
        settings=sweep_settings(header),
        xy_nm=None if x_m is None or y_m is None else np.full((count, 2), [x_m * 1e9, y_m * 1e9]),
        z_pm=None if z_m is None else np.full(count, z_m * 1e12),
        lost=lost,
    )


def _swept_column(columns: list[Title], *, is_nanonis: bool) -> int | None:
    """Which column is the axis. Nanonis puts it first, and may record bias and height in any sweep."""
    names = [column.name.lower() for column in columns]
    for name in ("bias calc", "z rel"):
        if name in names:
            return names.index(name)
    named = [n for n, name in enumerate(names) if name]  # a spreadsheet may have put row numbers first
    for n in named[: 1 if is_nanonis else None]:
        axis = _AXES.get(to_si(columns[n].unit)[1])
        if axis and axis.search(names[n]):
            return n
    return None


def _titles(line: str, separator: str) -> list[str]:
    line = line.lstrip("#% ").rstrip(" \t,;|")
    if separator != " ":
        return [cell.strip() for cell in rows.cells_of(line, separator)]
    # Between spaces, a title runs up to its unit, and takes in the tags after that.
    line = line.replace('"', "")
    return re.findall(r"\S.*?\([^()]*\)(?: \[\w+\])*(?=\s|$)", line) or re.split(r"\s+(?!\[)", line)


def _header(lines: list[str], separator: str) -> Header:
    entries = (rows.cells_of(line[:1000], separator) for line in lines)
    if separator == " ":
        entries = (line.strip().rsplit(None, 1) for line in lines)
    return {cells[0].strip().lower(): cells[1].strip() for cells in entries if len(cells) > 1}


def _planned_axis(axis: Values, unit: str, header: Header) -> Values:
    """The axis, continued to where the header says that the sweep ends. So a cut between two rows shows."""
    if unit == "m":
        span, points = value_of(header, "z sweep distance (m)"), value_of(header, "z spectroscopy>num pixel")
    else:
        ends = [value_of(header, f"bias spectroscopy>sweep {end} (v)") for end in ("start", "end")]
        span = None if ends[0] is None or ends[1] is None else ends[1] - ends[0]
        points = value_of(header, "bias spectroscopy>num pixel")
    step = (axis[-1] - axis[0]) / max(len(axis) - 1, 1)
    if not span or not step or not np.allclose(np.diff(axis), step, rtol=0.02, atol=0):
        return axis
    # The header also describes modules that did not take this sweep, so it must fit the axis.
    fitting = abs(span / step) + 1
    if not len(axis) + 0.5 < fitting < MAX_SWEEP_POINTS or abs(fitting - (points or round(fitting))) > 0.1:
        return axis
    return np.concatenate([axis, axis[-1] + step * np.arange(1, round(fitting) - len(axis) + 1)])
