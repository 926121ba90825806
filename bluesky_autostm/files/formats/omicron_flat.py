"""Omicron Flat files (`.Z_flat`, `.I_flat`): one MATRIX signal, exported with its axes and parameters."""

import struct
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bluesky_autostm.files.channel import Channel, Settings
from bluesky_autostm.files.formats.omicron import split_passes
from bluesky_autostm.files.formats.omicron_log import Cursor, scale_and_offset
from bluesky_autostm.files.limits import check_shape
from bluesky_autostm.files.scan import ScanFileError
from bluesky_autostm.files.units import convert, quantity

SIGNATURE = b"FLAT0100"
_EXPERIMENT_TEXTS = 9  # its name, version, description, files, programs and users
_UNITS = {"Volt": "V", "Ampere": "A", "Seconds": "s"}


class _Axis(NamedTuple):
    points: int  # in one direction
    directions: int
    length_nm: float | None


def read(path: Path) -> Iterator[Channel]:
    """The file's passes. Its bias and setpoint follow the samples, so a file cut short lacks them."""
    cursor = Cursor(path.read_bytes(), len(SIGNATURE))
    axes = [_axis(cursor) for _ in range(cursor.take("<I"))]
    if len(axes) != 2:
        raise ScanFileError("holds spectra, not an image. Open its .I(V)_mtrx original with read_spectra.")
    x, y = axes
    check_shape(y.points, x.points)
    signal, function, unit = cursor.text(), cursor.text(), cursor.text()
    terms = {cursor.text(): cursor.take("<d") for _ in range(cursor.take("<I"))}
    scale, offset = scale_and_offset(function, terms)
    _skip_list(cursor, item_bytes=4)  # how to display it
    cursor.take("<Q"), cursor.text()  # time and comment
    planned, recorded = cursor.take("<I"), cursor.take("<I")
    if planned != x.points * x.directions * y.points * y.directions:
        raise ValueError(f"{planned} samples do not fill {x.points} x {y.points} pixels")
    present = min(recorded, (len(cursor.data) - cursor.position) // 4)
    samples = np.frombuffer(cursor.data, "<i4", present, cursor.position)
    cursor.position += 4 * recorded

    settings = Settings(width_nm=x.length_nm, height_nm=y.length_nm)
    try:
        settings = _with_parameters(settings, _parameters(cursor), x)
    except struct.error:
        yield Channel.unreadable("bias and setpoint")
    whole = Channel(name=signal, raw=samples, unit=unit, settings=settings, scale=scale, offset=offset)
    yield from split_passes(whole, recorded, (y.points, x.directions, x.points))


def _axis(cursor: Cursor) -> _Axis:
    _name, _trigger, unit = cursor.text(), cursor.text(), cursor.text()
    samples, pitch, directions = cursor.take("<I"), cursor.take("<16xd"), 2 if cursor.take("<I") else 1
    for _ in range(cursor.take("<I")):  # where along another axis spectra were taken
        cursor.text()
        _skip_list(cursor, item_bytes=12)
    points = samples // directions
    return _Axis(points, directions, convert(abs(pitch) * points, unit, "nm"))


def _skip_list(cursor: Cursor, item_bytes: int) -> None:
    count = cursor.take("<I")
    cursor.position += count * item_bytes


def _parameters(cursor: Cursor) -> dict[str, str]:
    """Each parameter as text, with its unit if that is one of `_UNITS`."""
    _skip_list(cursor, item_bytes=16)  # positions of spectra
    for _ in range(_EXPERIMENT_TEXTS):
        cursor.text()
    cursor.position += 8  # run and scan numbers
    parameters = {}
    for _ in range(cursor.take("<I")):
        element = cursor.text()
        for _ in range(cursor.take("<I")):
            name, _type, unit, value = cursor.text(), cursor.take("<I"), cursor.text(), cursor.text()
            parameters[f"{element}.{name}"] = f"{value} {_UNITS.get(unit, '')}".strip()
    return parameters


def _with_parameters(settings: Settings, parameters: dict[str, str], x: _Axis) -> Settings:
    forth_s = quantity(parameters.get("XYScanner.Raster_Time"), "s") or 0.0
    move_s = quantity(parameters.get("XYScanner.Move_Raster_Time"), "s") or forth_s
    return replace(
        settings,
        bias_mV=quantity(parameters.get("GapVoltageControl.Voltage"), "mV"),
        setpoint_pA=quantity(parameters.get("Regulator.Setpoint_1"), "pA"),
        line_time_s=(forth_s + (forth_s if x.directions == 2 else move_s)) * x.points,
        feedback=parameters.get("Regulator.Feedback_Loop_Enabled") != "false",
    )
