"""RHK `.sm4`. Parsed here because spym scrambles oblong pages and needs xarray and hvplot."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bluesky_autostm.files.channel import Channel, Settings, image_at
from bluesky_autostm.files.units import convert

IMAGE_PAGE, LINE_PAGE = 0, 1

# A file is a tree of objects, each listed as (kind, offset, size) after its parent.
_OBJECT = struct.Struct("<III")
_PAGE_INDEX_HEADER, _PAGE_INDEX_ARRAY, _PAGE_HEADER, _PAGE_DATA, _STRINGS = 1, 2, 3, 4, 10
_PAGE_INDEX = struct.Struct("<16xI4xI4x")  # data type, objects
_PAGE = struct.Struct("<2xHI4xI8xII4xI16xfff4xf4xfffff4xIII64x")
_PAGE_NAMES = {1: "Topography", 2: "Current"}
_LABEL, _X_UNIT, _Y_UNIT, _Z_UNIT, _SETPOINT_UNIT = 0, 7, 8, 9, 17


class PageHeader(NamedTuple):
    """The fields of `_PAGE`."""

    string_count: int
    page_type: int
    line_type: int
    columns: int
    rows: int
    direction: int  # right, left, up, down
    x_step: float
    y_step: float
    z_scale: float
    x_offset: float
    z_offset: float
    pixel_time_s: float
    bias_V: float
    setpoint: float
    angle_deg: float
    grid_columns: int
    grid_rows: int
    object_count: int


class Page(NamedTuple):
    header: PageHeader
    objects: dict[int, int]
    strings: dict[int, str]
    data_start: int

    @property
    def name(self) -> str:
        return self.strings.get(_LABEL) or _PAGE_NAMES.get(
            self.header.page_type, f"type {self.header.page_type}"
        )

    @property
    def x_unit(self) -> str:
        return self.strings.get(_X_UNIT, "")

    @property
    def unit(self) -> str:
        return self.strings.get(_Z_UNIT, "")

    @property
    def setpoint_pA(self) -> float | None:
        return convert(self.header.setpoint, self.strings.get(_SETPOINT_UNIT) or "A", "pA")


def read(path: Path) -> Iterator[Channel]:
    """The image pages. Spectra, which many files also hold, are passed over."""
    data = path.read_bytes()
    for number, page in pages(data, IMAGE_PAGE):
        yield image_channel(data, page) if page else Channel.unreadable(f"page {number}")


def pages(data: bytes, wanted: int) -> Iterator[tuple[int, Page | None]]:
    """Each page of one kind with its number; None where the file ends before the page says what it holds."""
    header_bytes, count = struct.unpack_from("<H40xI", data)
    position = _objects(data, header_bytes + 2, count)[_PAGE_INDEX_HEADER]
    page_count, count = struct.unpack_from("<II", data, position)
    position = _objects(data, position + 16, count)[_PAGE_INDEX_ARRAY]
    for number in range(1, page_count + 1):
        kind, count = _PAGE_INDEX.unpack_from(data, position)
        objects = _objects(data, position + _PAGE_INDEX.size, count)
        position += _PAGE_INDEX.size + count * _OBJECT.size
        if kind == wanted:
            yield number, _page(data, objects[_PAGE_HEADER], objects[_PAGE_DATA])


def _page(data: bytes, header_start: int, data_start: int) -> Page | None:
    try:
        header = PageHeader(*_PAGE.unpack_from(data, header_start))
        objects = _objects(data, header_start + _PAGE.size, header.object_count)
        return Page(header, objects, _strings(data, objects[_STRINGS], header.string_count), data_start)
    except struct.error:
        return None


def image_channel(data: bytes, page: Page) -> Channel:
    header = page.header
    settings = Settings(
        width_nm=convert(abs(header.x_step) * header.columns, page.x_unit or "m", "nm"),
        height_nm=convert(abs(header.y_step) * header.rows, page.strings.get(_Y_UNIT) or "m", "nm"),
        bias_mV=header.bias_V * 1e3,
        setpoint_pA=page.setpoint_pA,
        line_time_s=2 * header.pixel_time_s * header.columns,
    )
    shape = header.rows, header.columns
    return Channel(
        name=page.name,
        raw=image_at(
            data, page.data_start, shape, "<i4", flip_rows=header.y_step > 0, flip_columns=header.x_step < 0
        ),
        unit=page.unit,
        settings=settings,
        backward=header.direction % 2 == 1,
        scale=header.z_scale,
        offset=header.z_offset,
        zero_filled=True,
    )


def _objects(data: bytes, start: int, count: int) -> dict[int, int]:
    """The offset of each kind of object in a list."""
    entries = (_OBJECT.unpack_from(data, start + entry * _OBJECT.size) for entry in range(count))
    return {kind: offset for kind, offset, _ in entries}


def _strings(data: bytes, position: int, count: int) -> dict[int, str]:
    strings = {}
    for number in range(min(count, _SETPOINT_UNIT + 1)):
        (length,) = struct.unpack_from("<H", data, position)
        (text,) = struct.unpack_from(f"{2 * length}s", data, position + 2)
        strings[number] = text.decode("utf-16-le", "replace").strip("\0 ")
        position += 2 + 2 * length
    return strings
