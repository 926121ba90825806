"""A matrix of numbers as text, one row of the image a line, as programs and spreadsheets save it."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bluesky_autostm.files.channel import Channel, Settings
from bluesky_autostm.files.formats.arrays import MIN_SIDE_PX
from bluesky_autostm.files.formats.sections import read_sections
from bluesky_autostm.files.limits import MAX_SIDE_PX, check_shape
from bluesky_autostm.files.scan import Image, ScanFileError
from bluesky_autostm.files.units import number, quantity

_NUMBER = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
_MISSING = ("", "na", "n/a", "#n/a", "null")
_PADDING = ' \t,;|"\n\x1a'
_MAX_TITLE_LINES = 1000
_MAX_LINE_CHARACTERS = 100 * MAX_SIDE_PX
_TABLE_COLUMNS, _TABLE_ROWS = (
    16,
    64,
)  # narrower and longer than this, a matrix is a table of spectra or points
# A comma that cannot be a thousands separator: after a lone 0 or four digits, or not before three.
_DECIMAL_COMMA = re.compile(r"(?<!\d)0,|\d{4},|,(?!\d{3}(?![\deE]))")


def read(path: Path) -> Iterator[Channel]:
    """The matrix, and the size and unit if the lines above it are Gwyddion's or WSxM's."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise ScanFileError("is binary or UTF-16, not a text matrix. Save it as UTF-8 text.")
    lines = text.replace("\u2212", "-").split("\n", 4 * MAX_SIDE_PX)
    first = next((n for n, line in enumerate(lines[:_MAX_TITLE_LINES]) if _is_row(line)), None)
    if first is None:
        raise ScanFileError("holds no matrix of numbers: it is a spectrum or other text, not an image.")
    separator = _separator(lines[first])
    image = _matrix(lines, first, separator)
    titles = [line.strip(_PADDING).lstrip("#% ") for line in lines[:first] if line.strip(_PADDING)]
    if titles and _names_columns(_cells(titles[-1], separator), image.shape[1]):
        raise ScanFileError(f"is a table with named columns ({titles[-1]:.40}), not an image.")

    header = read_sections("\n".join(titles), ":")[""]
    settings = Settings(
        width_nm=quantity(header.get("Width") or header.get("X Amplitude"), "nm"),
        height_nm=quantity(header.get("Height") or header.get("Y Amplitude"), "nm"),
    )
    unit = header.get("Value units") or header.get("Z Amplitude", "").partition(" ")[2]
    yield Channel.titled(header.get("Channel", "matrix"), _without_labels(image), unit, settings)


def _is_row(line: str) -> bool:
    """Whether a line is mostly numbers. A first row with one bad cell must not pass for a title."""
    words = re.findall(r'[^\s,;|"]+', line[:_MAX_LINE_CHARACTERS])
    numbers = sum(bool(_NUMBER.fullmatch(word)) for word in words)
    return numbers >= max(3, 0.75 * len(words)) and words[0] not in ("#", "%")


def _separator(row: str) -> str:
    for separator in ";\t|":
        if separator in row.strip():
            return separator
    return " " if "," not in row or re.search(r"\d +[-+\d]", row) else ","


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.replace('"', "").split()
    return (
        next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        if '"' in line
        else line.split(separator)
    )


def _matrix(lines: list[str], first: int, separator: str) -> Image:
    rows: dict[int, Image] = {}
    empty_rows = []
    has_comma = has_decimal_comma = False
    for n, line in enumerate(lines, start=1):
        if not line.strip(_PADDING):
            empty_rows += [n] if separator != " " and separator in line else []
        elif n > first and not line.lstrip().startswith(("# ", "%")):
            cells = _cells(line[:_MAX_LINE_CHARACTERS], separator)
            _check_table(len(rows) + 1, len(cells))
            if (separator != "," or '"' in line) and "," in (joined := "\t".join(cells)):
                has_comma, has_decimal_comma = True, has_decimal_comma or bool(_DECIMAL_COMMA.search(joined))
            rows[n] = _row(cells, n)
    if has_comma and not has_decimal_comma:
        raise ScanFileError(
            "has numbers such as 1,234, whose comma could mark decimals or thousands. "
            "Save it with decimal points and no thousands separator."
        )
    image = _stack(rows)
    # Lines of bare separators are a spreadsheet's padding, unless at one end they complete a square frame.
    if empty_rows and len(rows) + len(empty_rows) == image.shape[1]:
        unscanned = np.full((len(empty_rows), image.shape[1]), np.nan)
        if empty_rows[-1] < min(rows):
            return np.vstack([unscanned, image])
        if empty_rows[0] > max(rows):
            return np.vstack([image, unscanned])
    return image


def _check_table(rows: int, columns: int) -> None:
    if columns < _TABLE_COLUMNS and rows > _TABLE_ROWS:
        raise ScanFileError(
            f"is a long table of {columns} columns: spectra or a list of points, not an image."
        )
    check_shape(rows, columns)


def _row(cells: list[str], line_number: int) -> Image:
    """A row's values, with infinity for an empty cell."""
    try:
        return np.array([cell.replace(",", ".") for cell in cells], np.float64)
    except ValueError:
        values = np.empty(len(cells))
    for column, cell in enumerate(map(str.strip, cells)):
        try:
            values[column] = np.inf if cell.lower() in _MISSING else number(cell)
        except ValueError:
            raise ScanFileError(
                f"has {cell[:30]!r} on line {line_number}, column {column + 1}, where a number should be."
            ) from None
    return values


def _stack(rows: dict[int, Image]) -> Image:
    """Join the rows, less the empty columns that separators at either end of the lines leave."""
    width = int(np.median([len(row) for row in rows.values()]))
    for line_number, row in rows.items():
        if len(row) < width or np.isfinite(row[width:]).any():
            raise ScanFileError(
                f"has {len(row)} values on line {line_number}, and {width} on most: "
                "it is cut short, or is not a matrix."
            )
    image = np.stack([row[:width] for row in rows.values()])
    filled = np.flatnonzero(~np.isinf(image).all(axis=0))
    image = image[:, filled[0] : filled[-1] + 1]
    if min(image.shape) < MIN_SIDE_PX:
        raise ScanFileError(
            f"has {image.shape[0]} rows of {image.shape[1]} numbers: "
            "a spectrum or a list of points, not an image."
        )
    return image


def _names_columns(cells: list[str], width: int) -> bool:
    """Whether a title line gives every column a name of its own, as "V1 V2 V3" does not."""
    stems = {re.sub(r"\d+", "", cell).strip().lower() for cell in cells}
    return len(cells) == width and len(stems) > max(2, width // 2)


def _without_labels(image: Image) -> Image:
    """Drop a first row and a first column that only number the others, as pandas writes them."""

    def counts(values: Image) -> bool:
        return values[0] in (0, 1) and bool((values == values[0] + np.arange(len(values))).all())

    if np.isinf(image[0, 0]) and np.isfinite(image[0, 1:]).all() and (np.diff(image[0, 1:]) > 0).all():
        return image[1:, 1:]  # under an empty corner they may be coordinates
    if counts(image[0]) and not counts(image[1] - image[1, 0]):
        image = image[1:]
    if counts(image[:, 0]) and not counts(image[:, 1] - image[0, 1]):
        image = image[:, 1:]
    return image
