"""Nanosurf `.nid`. Parsed here because NSFopen fails on STM files, which name no cantilever."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bluesky_autostm.files.channel import Channel, Settings, image_at
from bluesky_autostm.files.formats.sections import read_sections
from bluesky_autostm.files.units import convert, number, quantity


def read(path: Path) -> Iterator[Channel]:
    """One block of integers for each channel of each group, bottom row first."""
    data = path.read_bytes()
    marker = re.search(rb"\n#!", data)
    if not marker:
        raise EOFError("it ends within its header")
    sections = read_sections(data[: marker.start()].decode("latin-1"), "=")
    entries = {
        (int(match[1]), int(match[2])): section
        for key, section in sections["DataSet"].items()
        if (match := re.fullmatch(r"Gr(\d+)-Ch(\d+)", key))
    }
    start = marker.end()
    for _, section in sorted(entries.items()):
        entry = sections[section]
        shape, bits = (int(entry["Lines"]), int(entry["Points"])), int(entry["SaveBits"])
        if bits not in (8, 16, 32):
            raise ValueError(f"samples of {bits} bits")
        settings = _settings(entry, sections.get("DataSet-Info", {}))
        frame = entry.get("Frame", "").lower()
        if settings.width_nm and settings.height_nm and "spec" not in frame:
            span = number(entry["Dim2Range"])
            yield Channel(
                name=entry["Dim2Name"],
                raw=image_at(data, start, shape, np.dtype(f"<i{bits // 8}"), flip_rows=True),
                unit=entry["Dim2Unit"],
                settings=settings,
                backward="backward" in frame,
                scale=span / 2**bits,
                offset=number(entry["Dim2Min"]) + span / 2,
                zero_filled=True,
            )
        start += shape[0] * shape[1] * bits // 8


def _settings(entry: dict[str, str], info: dict[str, str]) -> Settings:
    width_nm, height_nm = (
        convert(abs(number(entry[f"Dim{axis}Range"])), entry.get(f"Dim{axis}Unit", ""), "nm") for axis in "01"
    )
    return Settings(
        width_nm=width_nm,
        height_nm=height_nm,
        bias_mV=quantity(info.get("Tip voltage"), "mV"),
        setpoint_pA=quantity(info.get("Setpoint") or info.get("Set point"), "pA"),
        line_time_s=2 * (quantity(info.get("Time/Line"), "s") or 0),
        feedback=info.get("Const.Height-Mode", "Disabled") == "Disabled",
    )
