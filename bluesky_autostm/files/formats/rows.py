"""Rows of numbers in text, as programs and spreadsheets save them."""

import csv
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from bluesky_autostm.files.limits import MAX_SIDE_PX
from bluesky_autostm.files.scan import ScanFileError
from bluesky_autostm.files.spectra import Values
from bluesky_autostm.files.units import number

PADDING = ' \t,;|"\n\x1a'
MAX_LINE_CHARACTERS = 100 * MAX_SIDE_PX
EMPTY = np.inf
"""The value of an empty cell."""

_NUMBER = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
_MISSING = ("", "na", "n/a", "#n/a", "null")
# A comma that cannot be a thousands separator: after a lone 0 or four digits, or not before three.
_DECIMAL_COMMA = re.compile(r"(?<!\d)0,|\d{4},|,(?!\d{3}(?![\deE]))|,\d+[eE]")

Line = tuple[int, str]
"""A line's number, counted from 1, and its text."""


def read_text(path: Path) -> str:
    """A text file's content, with plain line ends and minus signs."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise ScanFileError("is binary or UTF-16, not text. Save it as UTF-8 text.")
    return text.replace("\u2212", "-")


def is_row(line: str, least: int) -> bool:
    """Whether a line is mostly numbers, `least` or more. A row with one bad cell is still no title."""
    words = re.findall(r'[^\s,;|"]+', line[:MAX_LINE_CHARACTERS])
    words = ["nan" if word.lower() in _MISSING else word for word in words]
    numbers = sum(bool(_NUMBER.fullmatch(word)) for word in words)
    return numbers >= max(least, 0.75 * len(words)) and not is_comment(line)


def is_comment(line: str) -> bool:
    start = line.lstrip(' "')[:4]
    return start.startswith(("#", "%")) and start.lower() != "#n/a"


def separator_of(row: str) -> str:
    for separator in ";\t|":
        if separator in row.strip():
            return separator
    return " " if "," not in row or re.search(r"\d +[-+\d]", row) else ","


def cells_of(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.replace('"', "").split()
    if '"' in line:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return line.split(separator)


def parse_rows(lines: Iterable[Line], separator: str) -> Iterator[tuple[int, Values]]:
    """Each line's number and values."""
    has_comma = has_decimal_comma = False
    for line_number, line in lines:
        cells = cells_of(line[:MAX_LINE_CHARACTERS], separator)
        if (separator != "," or '"' in line) and "," in (joined := "\t".join(cells)):
            has_comma, has_decimal_comma = True, has_decimal_comma or bool(_DECIMAL_COMMA.search(joined))
        yield line_number, _values(cells, line_number)
    if has_comma and not has_decimal_comma:
        raise ScanFileError(
            "has numbers such as 1,234, whose comma could mark decimals or thousands. "
            "Save it with decimal points and no thousands separator."
        )


def _values(cells: list[str], line_number: int) -> Values:
    try:
        return np.array([cell.replace(",", ".") for cell in cells], np.float64)
    except ValueError:
        values = np.empty(len(cells))
    for column, cell in enumerate(map(str.strip, cells)):
        try:
            values[column] = EMPTY if cell.lower() in _MISSING else number(cell)
        except ValueError:
            raise ScanFileError(
                f"has {cell[:30]!r} on line {line_number}, column {column + 1}, where a number should be."
            ) from None
    return values


def stack_rows(rows: dict[int, Values]) -> Values:
    """Join rows of one length, by line number. Empty cells beyond the usual length are dropped."""
    width = int(np.median([len(row) for row in rows.values()]))
    for line_number, row in rows.items():
        if len(row) < width or np.isfinite(row[width:]).any():
            raise ScanFileError(
                f"has {len(row)} values on line {line_number}, and {width} on most: "
                "it is cut short, or is not a matrix."
            )
    return np.stack([row[:width] for row in rows.values()])


def read_columns(lines: list[str], first: int) -> tuple[Values, bool]:
    """The table from index `first` on, with NaN in empty cells, and whether its end is cut off.

    A last row that is cut off is left out.
    """
    body = [
        (line_number, line.rstrip("\x1a"))
        for line_number, line in enumerate(lines[first:], start=first + 1)
        if line.strip(PADDING) and not is_comment(line)
    ]
    if not body or body[0][0] == len(lines):
        raise ScanFileError("is cut short, and no point is left. Copy it again from its source.")
    separator = separator_of(body[0][1])
    ends_within_a_row = body[-1][0] == len(lines)
    table = _table(body[:-1] if ends_within_a_row else body, separator)
    if not ends_within_a_row:
        return table, False
    # An editor may have dropped the last line's end. A cut drops cells, or leaves one without its exponent.
    try:
        last = _table([body[0], body[0], body[-1]], separator)[-1]
    except ScanFileError:
        return table, True
    if len(last) < table.shape[1]:
        return table, True
    column = int(np.flatnonzero(np.isfinite(table).any(axis=0))[-1])
    cell, usual = (cells_of(line, separator)[column].strip().lower() for _, line in (body[-1], body[-2]))
    is_shorter = len(cell.partition("e")[2]) < len(usual.partition("e")[2]) and cell != "nan"
    before = abs(table[-1, column])
    if not cell or (is_shorter and not before / 5 <= abs(last[column]) <= 5 * before):
        return table, True
    return np.vstack([table, last[: table.shape[1]]]), False


def _table(body: list[Line], separator: str) -> Values:
    try:  # as the instrument wrote it; this is ten times faster than reading cell by cell
        texts = [line.rstrip(separator + " ") for _, line in body]
        table = np.loadtxt(texts, delimiter=separator.strip(" ") or None, comments=None, ndmin=2)
    except ValueError:
        table = stack_rows(dict(parse_rows(body, separator)))
    table[np.isinf(table)] = np.nan
    if np.isnan(table).all():
        raise ScanFileError("holds no measured point: the sweep was stopped at its start.")
    return table
