"""Gwyddion `.gwy` and `.gsf`.

gwyfile loses untitled channels, gives nothing from a file cut short, and can loop forever on a
damaged one; gsffile allocates whatever a header claims.
"""

import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bluesky_autostm.files.channel import Channel, Raw, Settings, image_at
from bluesky_autostm.files.formats.sections import read_sections
from bluesky_autostm.files.limits import check_shape
from bluesky_autostm.files.units import convert, number, quantity

_SCALARS = {"b": "<?", "c": "<c", "i": "<i", "q": "<q", "d": "<d"}
_ARRAYS = {"C": "u1", "I": "<i4", "Q": "<i8", "D": "<f8"}
_MAX_DEPTH = 16


def read_gwy(path: Path) -> Iterator[Channel]:
    """The images, by their number. Graphs, spectra and volumes are passed over."""
    data = path.read_bytes()
    root: dict[str, Any] = {}
    try:
        _read_object(data, len(b"GWYP"), root, 0)
        cut_short = False
    except struct.error:
        cut_short = True
    numbers = sorted(int(match[1]) for key in root if (match := re.fullmatch(r"/(\d+)/data", key)))
    for n in numbers:
        field, meta = root[f"/{n}/data"], root.get(f"/{n}/meta", {})
        lateral_unit = field.get("si_unit_xy", {}).get("unitstr", "")
        # The offsets of other programs' files count in other directions, and say nothing of an angle.
        x_nm, y_nm = (quantity(meta.get(key), "nm") for key in ("Center x", "Center y"))
        center_nm = None if x_nm is None or y_nm is None else (x_nm, y_nm)
        settings = Settings(
            width_nm=convert(field.get("xreal", 0), lateral_unit, "nm"),
            height_nm=convert(field.get("yreal", 0), lateral_unit, "nm"),
            center_nm=center_nm,
            angle_deg=quantity(meta.get("Angle"), "deg") if center_nm else None,
            line_time_s=quantity(meta.get("Line time"), "s") if center_nm else None,
            bias_mV=quantity(meta.get("Bias"), "mV"),
            setpoint_pA=quantity(meta.get("Setpoint"), "pA"),
            feedback={"on": True, "off": False}.get(meta.get("Feedback")),
        )
        raw = _values(field, root.get(f"/{n}/mask", {}))
        unit = field.get("si_unit_z", {}).get("unitstr", "")
        yield Channel.titled(root.get(f"/{n}/data/title", f"channel {n}"), raw, unit, settings)
    if cut_short:
        yield Channel.unreadable("whatever followed")


def read_gsf(path: Path) -> Iterator[Channel]:
    """One image, after a text header that NULs pad to a multiple of four bytes."""
    data = path.read_bytes()
    header_bytes = data.index(b"\0")
    header = read_sections(data[:header_bytes].decode("utf-8", "replace"), "=")[""]
    width_nm, height_nm = (
        convert(number(header.get(key, "0")), header.get("XYUnits", ""), "nm") for key in ("XReal", "YReal")
    )
    shape = int(header["YRes"]), int(header["XRes"])
    raw = image_at(data, header_bytes // 4 * 4 + 4, shape, "<f4")
    settings = Settings(width_nm=width_nm, height_nm=height_nm)
    yield Channel.titled(header.get("Title", ""), raw, header.get("ZUnits", ""), settings)


def _values(field: dict[str, Any], mask: dict[str, Any]) -> Raw | None:
    if "yres" in field:
        check_shape(field["yres"], field["xres"])
    if "data" not in field:
        return None
    values = field["data"].reshape(field["yres"], field["xres"])
    if "data" in mask and _marks_unscanned(masked := mask["data"].reshape(values.shape) > 0, values):
        return np.where(masked, np.nan, values)
    return values


def _marks_unscanned(masked: Raw, values: Raw) -> bool:
    """Tell filled-in gaps from a user's selection: they hold one value, or are the rows not reached."""
    if masked.sum() < 2:  # `write_gwy` fills in the mean of the rest
        return bool(masked.any() and np.allclose(values[masked], values[~masked].mean(), rtol=1e-9, atol=0))
    whole_rows = np.asarray(masked.all(axis=1))
    partial_rows = masked.any(axis=1) & ~whole_rows
    return bool(np.ptp(values[masked]) == 0 or (whole_rows[0] != whole_rows[-1] and partial_rows.sum() <= 1))


def _read_object(data: bytes, position: int, components: dict[str, Any], depth: int) -> int:
    """Fill `components` as far as the data go, and return where the object ends."""
    if depth > _MAX_DEPTH:
        raise ValueError("objects nested without end")
    _, position = _text(data, position)
    (size,) = struct.unpack_from("<I", data, position)
    position += 4
    end = position + size
    while position < end:
        name, position = _text(data, position)
        kind = struct.unpack_from("c", data, position)[0].decode("latin-1")
        position += 1
        if kind == "o":
            components[name] = {}
            position = _read_object(data, position, components[name], depth + 1)
        elif kind == "s":
            components[name], position = _text(data, position)
        elif kind in _SCALARS:
            (components[name],) = struct.unpack_from(_SCALARS[kind], data, position)
            position += struct.calcsize(_SCALARS[kind])
        else:
            position = _read_array(data, position, kind, name, components, depth)
    return end


def _read_array(
    data: bytes, position: int, kind: str, name: str, components: dict[str, Any], depth: int
) -> int:
    (count,) = struct.unpack_from("<I", data, position)
    position += 4
    if kind in ("S", "O"):  # logs and curves, of no use here
        for _ in range(count):
            position = (
                _text(data, position)[1] if kind == "S" else _read_object(data, position, {}, depth + 1)
            )
        return position
    end = position + count * np.dtype(_ARRAYS[kind]).itemsize
    if end > len(data):
        raise struct.error("the file ends within an array")
    components[name] = np.frombuffer(data, _ARRAYS[kind], count, position)
    return end


def _text(data: bytes, position: int) -> tuple[str, int]:
    end = data.find(b"\0", position)
    if end < 0:
        raise struct.error("the file ends within a name")
    return data[position:end].decode("utf-8", "replace"), end + 1
