"""Nanonis `.sxm`. Parsed here because nanonispy fails on files cut short or written by converters."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bluesky_autostm.files.channel import Channel, Raw, Settings, image_at
from bluesky_autostm.files.units import number, quantity

_DIRECTIONS = {"both": (False, True), "backward": (True,), "bwd": (True,)}  # whether each image is backward


def read(path: Path) -> Iterator[Channel]:
    """Each channel's forward image and then its backward one, with rows in the order of scanning."""
    data = path.read_bytes()
    header_end = data.find(b":SCANIT_END:")
    start = data.find(b"\x1a\x04", header_end) + 2
    if header_end < 0 or start < 2:
        raise EOFError("it ends within its header")
    parts = re.split(r"^:(.*):\r?$", data[:header_end].decode("latin-1"), flags=re.MULTILINE)
    header = {key: value.strip("\r\n\0") for key, value in zip(parts[1::2], parts[2::2], strict=True)}

    columns, rows = map(int, header["SCAN_PIXELS"].split())
    dtype = "<f4" if "LSBFIRST" in header.get("SCANIT_TYPE", "") else ">f4"
    upward = header["SCAN_DIR"].strip() == "up"
    settings = _settings(header)
    planes = [
        (entry["Name"], entry["Unit"], backward)
        for entry in _table(header["DATA_INFO"])
        for backward in _DIRECTIONS.get(entry["Direction"], (False,))
    ]
    is_short = start + len(planes) * 4 * rows * columns > len(data)
    in_step = True
    for name, unit, backward in planes:
        raw = image_at(data, start, (rows, columns), dtype, flip_rows=upward, flip_columns=backward)
        # A copy made in text mode drops bytes from the middle, and all that follows is nonsense.
        in_step = in_step and not (is_short and raw is not None and _is_nonsense(raw, unit))
        yield Channel(
            name=name, raw=raw if in_step else None, unit=unit, settings=settings, backward=backward
        )
        start += 4 * rows * columns


def _is_nonsense(raw: Raw, unit: str) -> bool:
    with np.errstate(invalid="ignore"):
        return bool((np.abs(raw) > (1 if unit in ("m", "A") else 1e20)).any())


def _settings(header: dict[str, str]) -> Settings:
    width_m, height_m = map(number, header["SCAN_RANGE"].split())
    controller = next(iter(_table(header.get("Z-CONTROLLER", ""))), {})
    return Settings(
        width_nm=width_m * 1e9,
        height_nm=height_m * 1e9,
        bias_mV=quantity(header.get("BIAS", "") + " V", "mV"),
        setpoint_pA=quantity(controller.get("Setpoint"), "pA"),
        line_time_s=sum(map(number, header.get("SCAN_TIME", "").split())),
        feedback={"0": False, "1": True}.get(controller.get("on", "")),
    )


def _table(text: str) -> list[dict[str, str]]:
    rows = [[cell.strip() for cell in line.split("\t")] for line in text.split("\n") if line.strip()]
    return [dict(zip(rows[0], row, strict=False)) for row in rows[1:]]
