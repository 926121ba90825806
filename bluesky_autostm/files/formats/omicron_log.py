"""MATRIX's `.mtrx` log: an experiment's first parameters, each change, and each file stored."""

import re
import struct
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bluesky_autostm.files.channel import Settings
from bluesky_autostm.files.scan import ScanFileError

_SIGNATURE_BYTES = 12
_TIME_BYTES = 8
_PLACE_MARK = "MTRX$STS_LOCATION".encode("utf-16-le")
_PLACE = re.compile(r";([-+.\de]+),([-+.\de]+)")  # after the same in pixels
_VALUE_FORMATS = {b"LOOB": "<I", b"GNOL": "<i", b"BUOD": "<d"}  # like block tags, spelled backward


@dataclass
class Experiment:
    """The instrument's state at one point of the log."""

    parameters: dict[str, Any] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    signals: dict[str, int] = field(default_factory=dict)
    transfers: dict[int, tuple[str, str, dict[str, float]]] = field(default_factory=dict)
    names_the_file: bool = False
    place_m: tuple[float, float] | None = None
    """Where the last single spectrum was taken, from the center of the frame."""

    def calibration(self, signal: str) -> tuple[str, float, float]:
        """A signal's unit, and the scale and offset that turn its samples into that unit."""
        function, unit, terms = self.transfers[self.signals[signal.upper()]]
        return unit, *scale_and_offset(function, terms)

    def settings(self) -> Settings:
        """How the image was recorded, if the log knows."""
        if not self.names_the_file:
            return Settings(note="The companion .mtrx file ends before this image, so its size is unknown.")
        value = self.parameters
        bias_V = value.get("GapVoltageControl.Voltage")
        on_current = self.units.get("Regulator.Setpoint_1") == "Ampere"
        forth_s = value.get("XYScanner.Raster_Time", 0)
        back_s = forth_s if value["XYScanner.X_Retrace"] else value.get("XYScanner.Move_Raster_Time", forth_s)
        zoom = value.get("XYScanner.Zoom") or 1
        return Settings(
            width_nm=value["XYScanner.Width"] * 1e9 / zoom,
            height_nm=value["XYScanner.Height"] * 1e9 / zoom,
            bias_mV=None if bias_V is None else bias_V * 1e3,
            setpoint_pA=value["Regulator.Setpoint_1"] * 1e12 if on_current else None,
            line_time_s=(forth_s + back_s) * value["XYScanner.Points"],
            feedback=bool(value.get("Regulator.Feedback_Loop_Enabled", True)),
        )


def scale_and_offset(function: str, terms: dict[str, float]) -> tuple[float, float]:
    """Reduce one of MATRIX's transfer functions to `sample * scale + offset`."""
    if function == "TFF_Linear1D":
        scale = 1 / terms["Factor"]
    elif function == "TFF_MultiLinear1D":
        scale = (terms["Raw_1"] - terms["PreOffset"]) / (terms["NeutralFactor"] * terms["PreFactor"])
    else:
        raise ScanFileError(f"is calibrated by {function}, which is not supported.")
    return scale, -terms["Offset"] * scale


class Cursor:
    """Reads MATRIX's numbers and strings one after another."""

    def __init__(self, data: bytes, position: int) -> None:
        self.data, self.position = data, position

    def take(self, layout: str) -> Any:
        (value,) = struct.unpack_from(layout, self.data, self.position)
        self.position += struct.calcsize(layout)
        return value

    def text(self) -> str:
        return self.take(f"{2 * self.take('<I')}s").decode("utf-16-le", "replace")

    def value(self) -> Any:
        tag = self.take("4s")
        return self.text() if tag == b"GRTS" else self.take(_VALUE_FORMATS[tag])


def replay(chain: Iterable[Path], image_name: str) -> Experiment:
    """Follow the log up to the moment when it stored the named file."""
    experiment = Experiment()
    # Run, scan and signal identify the file, even if the whole experiment was renamed.
    wanted = image_name.rpartition("--")[2].lower()
    data = b"".join(path.read_bytes()[_SIGNATURE_BYTES:] for path in chain)
    blocks: list[tuple[bytes, bytes]] = []
    position = 0
    while position + 8 <= len(data):
        tag, length = struct.unpack_from("<4sI", data, position)
        start = position + 8 + _TIME_BYTES
        position = start + length
        if position > len(data):  # the experiment is still running, or its log was cut short
            break
        if tag == b"FERB" and Cursor(data, start + 4).text().rpartition("--")[2].lower() == wanted:
            experiment.names_the_file = True
            break
        if tag == b"KRAM" and data.startswith(_PLACE_MARK, start + 4):
            place = _PLACE.search(Cursor(data, start).text())
            experiment.place_m = (float(place[1]), float(place[2])) if place else None
        if tag == b"APEE":  # a list of all parameters outdates the lists and changes before it
            blocks = [block for block in blocks if block[0] == b"YSCC"]
        if tag in _BLOCK_READERS:
            blocks.append((tag, data[start:position]))
    for tag, content in blocks:
        _BLOCK_READERS[tag](Cursor(content, 4), experiment)
    if not experiment.parameters:
        raise ScanFileError("has a companion .mtrx file that is cut short. Copy it again from its source.")
    return experiment


def _read_parameter(cursor: Cursor, experiment: Experiment, element: str) -> None:
    key = f"{element}.{cursor.text()}"
    experiment.units[key] = cursor.text()
    cursor.position += 4
    experiment.parameters[key] = cursor.value()


def _read_all_parameters(cursor: Cursor, experiment: Experiment) -> None:
    for _ in range(cursor.take("<I")):
        element = cursor.text()
        for _ in range(cursor.take("<I")):
            _read_parameter(cursor, experiment, element)


def _read_change(cursor: Cursor, experiment: Experiment) -> None:
    _read_parameter(cursor, experiment, cursor.text())


def _read_channel_setup(cursor: Cursor, experiment: Experiment) -> None:
    while cursor.position < len(cursor.data):
        tag, length = cursor.take("4s"), cursor.take("<I")
        block = Cursor(cursor.take(f"{length}s"), 0)
        if tag == b"TCID":
            _read_signal_names(block, experiment)
        elif tag == b"REFX":
            _read_transfers(block, experiment)


def _read_signal_names(cursor: Cursor, experiment: Experiment) -> None:
    for _ in range(cursor.take("<8xI")):  # the axes
        cursor.position += 16
        cursor.text(), cursor.text()
    for _ in range(cursor.take("<I")):
        number = cursor.take("<4xI8x")
        experiment.signals[cursor.text().upper()] = number
        cursor.text()


def _read_transfers(cursor: Cursor, experiment: Experiment) -> None:
    while cursor.position < len(cursor.data):
        number, function, unit = cursor.take("<4xI"), cursor.text(), cursor.text()
        terms = {cursor.text(): cursor.value() for _ in range(cursor.take("<I"))}
        experiment.transfers[number] = function, unit, terms


_BLOCK_READERS = {b"APEE": _read_all_parameters, b"DOMP": _read_change, b"YSCC": _read_channel_setup}
