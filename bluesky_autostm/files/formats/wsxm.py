"""WSxM `.stp` and `.top`: a text header and one image."""

import re
from collections.abc import Iterator
from pathlib import Path

from bluesky_autostm.files.channel import Channel, Settings, image_at
from bluesky_autostm.files.formats.sections import read_sections
from bluesky_autostm.files.units import number, quantity

_SAMPLE_TYPES = {"short": "<i2", "integer": "<i2", "simple": "<f4", "float": "<f4", "double": "<f8"}


def read(path: Path) -> Iterator[Channel]:
    """One image, stored from its bottom right corner."""
    data = path.read_bytes()
    marker = re.search(rb"\[Header end\]\r?\n", data)
    if not marker:
        raise EOFError("it ends within its header")
    sections = read_sections(data[: marker.start()].decode("latin-1"), ":")
    info, control = sections["General Info"], sections.get("Control", {})
    shape = int(info["Number of rows"]), int(info["Number of columns"])
    dtype = _SAMPLE_TYPES[info.get("Image Data Type", "short")]
    raw = image_at(data, marker.end(), shape, dtype, flip_rows=True, flip_columns=True)

    amplitude, _, unit = info.get("Z Amplitude", "1").partition(" ")
    scale = 1.0
    if raw is not None and raw.dtype.kind == "i":  # integers span the amplitude; floats are in its unit
        scale = number(amplitude) / max(int(raw.max()) - int(raw.min()), 1)
    lines_per_s = control.get("X-Frequency", "0").split()[0]
    width_nm = quantity(control.get("X Amplitude"), "nm")
    settings = Settings(
        width_nm=width_nm,
        height_nm=quantity(control.get("Y Amplitude"), "nm") or width_nm,
        bias_mV=quantity(control.get("Topography Bias") or control.get("Bias"), "mV"),
        setpoint_pA=quantity(control.get("Set Point"), "pA"),
        line_time_s=1 / number(lines_per_s) if number(lines_per_s) else None,
    )
    name = info.get("Acquisition channel", "Topography")
    yield Channel(name=name, raw=raw, unit=unit, settings=settings, scale=scale)
