"""Images to Gwyddion, and tables to CSV."""

import csv
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from bluesky_autostm.files.gwyddion_file import GwyddionFile
from bluesky_autostm.files.scan import Scan

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_gwy(path: str | os.PathLike[str], scan: Scan) -> None:
    """Write all of a scan's channels, with its settings, as a Gwyddion file, in SI units.

    Gwyddion cannot hold NaN, so unscanned pixels get the image's mean and a mask;
    `read_scan` makes them NaN again.

    Parameters
    ----------
    path
        The file to write.
    scan
        It needs a size, and at least one image.

    Examples
    --------
    >>> write_gwy("scan.gwy", read_scan("scan.sxm"))  # doctest: +SKIP
    """
    gwyddion_file(scan, {}).save(path)


def gwyddion_file(scan: Scan, metadata: Mapping[str, Any]) -> GwyddionFile:
    """Return what `write_gwy` writes, with further `metadata`, so that more can be added."""
    if scan.size_nm is None:
        raise ValueError("A Gwyddion file needs the scan's size. Give read_scan a size_nm.")
    center_x_nm, center_y_nm = scan.center_nm or (None, None)
    settings = {
        "Bias": (scan.bias_mV, "mV"),
        "Setpoint": (scan.setpoint_pA, "pA"),
        "Line time": (scan.line_time_s, "s"),
        "Center x": (center_x_nm, "nm"),
        "Center y": (center_y_nm, "nm"),
        "Angle": (scan.angle_deg, "deg"),
    }
    own = {key: f"{float(value)} {unit}" for key, (value, unit) in settings.items() if value is not None}
    if scan.feedback is not None:
        own["Feedback"] = "on" if scan.feedback else "off"
    channels = [
        ("Z (Forward)", scan.z_pm, "pm"),
        ("Z (Backward)", scan.retrace_pm, "pm"),
        ("Current (Forward)", scan.current_pA, "pA"),
        ("Current (Backward)", scan.current_retrace_pA, "pA"),
    ]
    if all(image is None for _, image, _ in channels):
        raise ValueError("The scan has no image to write.")
    file = GwyddionFile(scan.size_nm, scan.center_nm, {**metadata, **own})
    for title, image, unit in channels:
        if image is not None:
            file.add_image(title, image, unit)
    for other in scan.other_channels:
        file.add_image(
            f"{other.name} ({'Backward' if other.backward else 'Forward'})", other.image(), other.unit
        )
    return file


def write_csv(
    destination: str | os.PathLike[str] | TextIO,
    rows: Iterable[Mapping[str, Any]],
    *,
    columns: Sequence[str] = (),
) -> None:
    """Write rows as a CSV file.

    Text that a spreadsheet would run as a formula gets a leading apostrophe; numbers stay numbers.

    Parameters
    ----------
    destination
        A path, or an open text file.
    rows
        A mapping for each row. None and NaN become empty cells.
    columns
        The columns to write; by default, the union of the rows' keys.

    Examples
    --------
    >>> write_csv("scores.csv", [{"sample": "HOPG", "score": 3.1}])  # doctest: +SKIP
    """
    if isinstance(destination, str | os.PathLike):
        with Path(destination).open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            return write_csv(file, rows, columns=columns)
    if not columns:
        rows = list(rows)
        columns = list(dict.fromkeys(key for row in rows for key in row))
    # Quoting all text keeps "a;=1" in one cell where the list separator is a semicolon.
    writer = csv.writer(destination, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    return writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)


def write_columns(path: str | os.PathLike[str], table: Mapping[str, Any]) -> None:
    """Write arrays of one length as the columns of a CSV file."""
    columns = (np.asarray(values).tolist() for values in table.values())
    rows = (dict(zip(table, row, strict=True)) for row in zip(*columns, strict=True))
    write_csv(path, rows, columns=list(table))


def _cell(value: Any) -> str | float:
    if type(value) is float and value == value:  # nearly every cell of a spectrum
        return value
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, int | float):
        return value
    text = str(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r")) else text
