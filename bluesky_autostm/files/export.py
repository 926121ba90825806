"""Images to Gwyddion, and tables to CSV."""

import csv
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from gwyfile.objects import GwyContainer, GwyDataField

from bluesky_autostm.files.scan import Image, Scan

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_gwy(path: str | os.PathLike[str], scan: Scan) -> None:
    """Write a scan's images, bias and setpoint as a Gwyddion file, in SI units.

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
    if scan.size_nm is None:
        raise ValueError("A Gwyddion file needs the scan's size. Give read_scan a size_nm.")
    settings = {"Bias": (scan.bias_mV, "mV"), "Setpoint": (scan.setpoint_pA, "pA")}
    meta = {key: f"{float(value)} {unit}" for key, (value, unit) in settings.items() if value is not None}
    if scan.feedback is not None:
        meta["Feedback"] = "on" if scan.feedback else "off"
    channels = [
        ("Z (Forward)", "m", scan.z_pm),
        ("Z (Backward)", "m", scan.retrace_pm),
        ("Current (Forward)", "A", scan.current_pA),
        ("Current (Backward)", "A", scan.current_retrace_pA),
    ]
    container = GwyContainer()
    for number, (title, unit, image) in enumerate(channels):
        if image is None:
            continue
        values = np.asarray(image, np.float64) * 1e-12
        unscanned = ~np.isfinite(values)
        if unscanned.any():
            values[unscanned] = 0.0 if unscanned.all() else values[~unscanned].mean()
            container[f"/{number}/mask"] = _data_field(unscanned.astype(np.float64), "", scan.size_nm)
        container[f"/{number}/data"] = _data_field(values, unit, scan.size_nm)
        container[f"/{number}/data/title"] = title
        container[f"/{number}/data/realsquare"] = True
        container[f"/{number}/meta"] = GwyContainer(meta)
    if not container:
        raise ValueError("The scan has no image to write.")
    container.tofile(os.fspath(path))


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


def _data_field(values: Image, unit: str, size_nm: tuple[float, float]) -> GwyDataField:
    width_m, height_m = (float(side) * 1e-9 for side in size_nm)
    return GwyDataField(values, xreal=width_m, yreal=height_m, si_unit_xy="m", si_unit_z=unit)


def _cell(value: Any) -> str | float:
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, int | float):
        return value
    text = str(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r")) else text
