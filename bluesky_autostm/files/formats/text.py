"""Matrices of numbers as text, one row of the image a line, as programs and spreadsheets save them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bluesky_autostm.files.channel import Channel, Settings
from bluesky_autostm.files.formats import rows as text_rows
from bluesky_autostm.files.formats.arrays import MIN_SIDE_PX
from bluesky_autostm.files.formats.labels import without_labels
from bluesky_autostm.files.formats.rows import PADDING, Line
from bluesky_autostm.files.formats.sections import read_sections
from bluesky_autostm.files.limits import MAX_SIDE_PX, check_shape
from bluesky_autostm.files.scan import Image, NotAnImageError, ScanFileError
from bluesky_autostm.files.units import quantity

_MAX_TITLE_LINES = 1000
_MAX_LINES = 16 * MAX_SIDE_PX
_TABLE_COLUMNS, _TABLE_ROWS = (
    16,
    64,
)  # narrower and longer than this, a matrix is a table of spectra or points
_DECIMAL = re.compile(r"^\W*\d+[.,]\d")
_HEADER_KEY = re.compile(r"(channel|width|value units)\s*:", re.IGNORECASE)


@dataclass
class _Block:
    """Rows with nothing between them, and the titles above them."""

    titles: list[str] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)


def read(path: Path) -> Iterator[Channel]:
    """Each matrix, with its size and unit if the lines above it are Gwyddion's or WSxM's."""
    lines = text_rows.read_text(path).split("\n", _MAX_LINES)
    first = next((n for n, line in enumerate(lines[:_MAX_TITLE_LINES]) if text_rows.is_row(line, 3)), None)
    if first is None:
        raise NotAnImageError("holds no matrix of numbers: it is a spectrum or other text, not an image.")
    separator = text_rows.separator_of(lines[first])
    # A row with many bad cells looks like a title, and must not be dropped as one.
    while first and _is_spoiled_row(lines[first - 1], lines[first], separator):
        first -= 1
    blocks, empty_rows = _blocks(lines, first, separator)
    matrices = _join(blocks, len(text_rows.cells_of(lines[first].rstrip(PADDING), separator)))
    for number, matrix in enumerate(matrices, start=1):
        image = _image(matrix, separator, empty_rows if len(matrices) == 1 else [])
        titles = matrix.titles
        if titles and _names_columns(text_rows.cells_of(titles[-1], separator), image.shape[1]):
            raise NotAnImageError(f"is a table with named columns ({titles[-1]:.40}), not an image.")
        header = {key.lower(): value for key, value in read_sections("\n".join(titles), ":")[""].items()}
        image, note = without_labels(image)
        _check_seams(image)
        settings = Settings(
            width_nm=quantity(header.get("width") or header.get("x amplitude"), "nm"),
            height_nm=quantity(header.get("height") or header.get("y amplitude"), "nm"),
            note=note,
        )
        unit = header.get("value units") or header.get("z amplitude", "").partition(" ")[2]
        name = "matrix" if len(matrices) == 1 else f"matrix {number}"
        yield Channel.titled(header.get("channel", name), image, unit, settings)


def _is_spoiled_row(line: str, next_row: str, separator: str) -> bool:
    decimals = sum(bool(_DECIMAL.search(cell)) for cell in text_rows.cells_of(line, separator))
    columns = len(text_rows.cells_of(next_row, separator))
    return decimals > max(0.75 * columns, 2) and not text_rows.is_comment(line)


def _blocks(lines: list[str], first: int, separator: str) -> tuple[list[_Block], list[int]]:
    """Cut the text at every blank line and comment. Also gives the lines of bare separators, by number."""
    blocks, empty_rows = [_Block()], []
    for n, line in enumerate(lines, start=1):
        is_blank = not line.strip(PADDING)
        if is_blank and separator != " " and separator in line:
            empty_rows.append(n)
        if is_blank or n <= first or text_rows.is_comment(line):
            if blocks[-1].lines:
                blocks.append(_Block())
            blocks[-1].titles += [] if is_blank else [line.strip(PADDING).lstrip("#% ")]
        else:
            blocks[-1].lines.append((n, line))
    return [block for block in blocks if block.lines], empty_rows


def _join(blocks: list[_Block], columns: int) -> list[_Block]:
    """Tell the gaps between matrices from stray blank lines within one."""
    sections: list[list[_Block]] = []
    for block in blocks:
        if not sections or any(map(_HEADER_KEY.match, block.titles)):
            sections.append([])
        sections[-1].append(block)
    matrices = []
    for section in sections:
        counts = [len(block.lines) for block in section]
        # A row or a column of labels makes a square image one longer or wider.
        is_one_square = abs(sum(counts) - columns) <= 1
        if len(section) > 1 and not is_one_square and min(counts) >= MIN_SIDE_PX:
            if any(abs(count - columns) <= 1 for count in counts):
                matrices += section
                continue
            if len(set(counts)) == 1:
                raise ScanFileError(
                    f"has {len(counts)} blocks of {counts[0]} rows, which could be one image or several. "
                    "Remove the lines between them, or save each in a file of its own."
                )
        matrices.append(_Block(section[0].titles, [line for block in section for line in block.lines]))
    return matrices


def _image(matrix: _Block, separator: str, empty_rows: list[int]) -> Image:
    columns = len(text_rows.cells_of(matrix.lines[0][1][: text_rows.MAX_LINE_CHARACTERS], separator))
    if columns < _TABLE_COLUMNS and len(matrix.lines) > _TABLE_ROWS:
        raise NotAnImageError(
            f"is a long table of {columns} columns: spectra or a list of points, not an image."
        )
    check_shape(len(matrix.lines), columns)
    rows = dict(text_rows.parse_rows(matrix.lines, separator))
    image = text_rows.stack_rows(rows)
    filled = np.flatnonzero(~np.isinf(image).all(axis=0))  # separators at either end leave empty columns
    image = image[:, filled[0] : filled[-1] + 1]
    if min(image.shape) < MIN_SIDE_PX:
        raise NotAnImageError(
            f"has {image.shape[0]} rows of {image.shape[1]} numbers: "
            "a spectrum or a list of points, not an image."
        )
    # Lines of bare separators are a spreadsheet's padding, unless at one end they complete a square frame.
    if empty_rows and len(rows) + len(empty_rows) == image.shape[1]:
        unscanned = np.full((len(empty_rows), image.shape[1]), np.nan)
        if empty_rows[-1] < min(rows):
            return np.vstack([unscanned, image])
        if empty_rows[0] > max(rows):
            return np.vstack([image, unscanned])
    return image


def _names_columns(cells: list[str], width: int) -> bool:
    """Whether a title line gives every column a name of its own, as "V1 V2 V3" does not."""
    stems = {re.sub(r"\d+", "", cell).strip().lower() for cell in cells}
    has_bias = bool(re.match(r"\W*(bias|volt)", cells[0], re.IGNORECASE))
    return len(cells) == width and (len(stems) > max(2, width // 2) or has_bias)


def _check_seams(image: Image) -> None:
    """Refuse square images that follow each other with nothing between them, where the seam shows."""
    tall = image if len(image) >= image.shape[1] else image.T
    side = tall.shape[1]
    if len(tall) == side or len(tall) % side or side < 16 or not np.isfinite(tall).all():
        return
    steps = np.abs(np.diff(tall, axis=0)).mean(axis=1)
    is_seam = np.arange(1, len(tall)) % side == 0
    if steps[is_seam].max() > 2 * steps[~is_seam].max() > 0:
        raise ScanFileError(
            f"seems to hold {len(tall) // side} images of {side} x {side} pixels with nothing between them. "
            "Save each in a file of its own."
        )
