"""RHK `.sm4`. Parsed here because spym scrambles oblong pages and needs xarray and hvplot."""

import struct
from collections.abc import Iterator
from pathlib import Path

from bluesky_autostm.files.channel import Channel, Settings, image_at
from bluesky_autostm.files.units import convert

# A file is a tree of objects, each listed as (kind, offset, size) after its parent.
_OBJECT = struct.Struct("<III")
_PAGE_INDEX_HEADER, _PAGE_INDEX_ARRAY, _PAGE_HEADER, _PAGE_DATA, _STRINGS = 1, 2, 3, 4, 10
_PAGE_INDEX = struct.Struct("<16xI4xI4x")  # data type, objects
# strings, page type, columns, rows, direction, x y z scales, z offset, pixel time, bias, setpoint, objects
_PAGE = struct.Struct("<2xHI16xII4xI16xfff12xffff16xI64x")
_IMAGE_DATA = 0
_PAGE_NAMES = {1: "Topography", 2: "Current"}
_LABEL, _X_UNIT, _Y_UNIT, _Z_UNIT, _SETPOINT_UNIT = 0, 7, 8, 9, 17


def read(path: Path) -> Iterator[Channel]:
    """The image pages. Spectra, which many files also hold, are passed over."""
    data = path.read_bytes()
    header_bytes, count = struct.unpack_from("<H40xI", data)
    position = _objects(data, header_bytes + 2, count)[_PAGE_INDEX_HEADER]
    pages, count = struct.unpack_from("<II", data, position)
    position = _objects(data, position + 16, count)[_PAGE_INDEX_ARRAY]
    for page in range(1, pages + 1):
        data_type, count = _PAGE_INDEX.unpack_from(data, position)
        objects = _objects(data, position + _PAGE_INDEX.size, count)
        position += _PAGE_INDEX.size + count * _OBJECT.size
        if data_type != _IMAGE_DATA:
            continue
        try:
            yield _page(data, objects[_PAGE_HEADER], objects[_PAGE_DATA])
        except struct.error:  # the file ends before this page says what it holds
            yield Channel.unreadable(f"page {page}")


def _page(data: bytes, header_start: int, data_start: int) -> Channel:
    string_count, page_type, columns, rows, direction, *numbers, count = _PAGE.unpack_from(data, header_start)
    x_step, y_step, z_scale, z_offset, pixel_time_s, bias_V, setpoint = numbers
    strings = _strings(data, _objects(data, header_start + _PAGE.size, count)[_STRINGS], string_count)
    settings = Settings(
        width_nm=convert(abs(x_step) * columns, strings.get(_X_UNIT) or "m", "nm"),
        height_nm=convert(abs(y_step) * rows, strings.get(_Y_UNIT) or "m", "nm"),
        bias_mV=bias_V * 1e3,
        setpoint_pA=convert(setpoint, strings.get(_SETPOINT_UNIT) or "A", "pA"),
        line_time_s=2 * pixel_time_s * columns,
    )
    return Channel(
        name=strings.get(_LABEL) or _PAGE_NAMES.get(page_type, f"type {page_type}"),
        raw=image_at(data, data_start, (rows, columns), "<i4", flip_rows=y_step > 0, flip_columns=x_step < 0),
        unit=strings.get(_Z_UNIT, ""),
        settings=settings,
        backward=direction % 2 == 1,  # right, left, up, down
        scale=z_scale,
        offset=z_offset,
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
