"""Nanonis `.sxm`. Parsed here because nanonispy fails on files cut short or written by converters."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bluesky_autostm.files.channel import Channel, Settings, image_at
from bluesky_autostm.files.damage import is_impossible
from bluesky_autostm.files.units import number, quantity

_DIRECTIONS = {"both": (False, True), "backward": (True,), "bwd": (True,)}  # whether each image is backward
_PASS = re.compile(r"\[P(\d+)\]")


def read(path: Path) -> Iterator[Channel]:
    """Each channel's forward image and then its backward one, with rows in the order of scanning."""
    data = path.read_bytes()
    header_end = data.find(b":SCANIT_END:")
    start = data.find(b"\x1a\x04", header_end) + 2
    if header_end < 0 or start < 2:
        raise EOFError("it ends within its header")
    parts = re.split(r"^:(.*):\r*$", data[:header_end].decode("latin-1"), flags=re.MULTILINE)
    header = {key: value.strip("\r\n\0") for key, value in zip(parts[1::2], parts[2::2], strict=True)}

    is_version_1 = header["NANONIS_VERSION"].strip() == "1"
    columns, rows = map(int, header["SCAN_PIXELS"].split()[:: -1 if is_version_1 else 1])
    upward = header["SCAN_DIR"].strip() == "up"
    settings = _settings(header)
    entries = _table(header["DATA_INFO"])
    # Slices that the software cuts from a grid say "both", and hold one direction. They took no time to scan.
    is_slices = len(data) - start == 4 * rows * columns * len(entries) and (
        is_version_1 or not settings.line_time_s
    )
    # The controller writes big-endian whatever its label says. Only converters mean LSBFIRST.
    dtype = ">f4"
    if "LSBFIRST" in header.get("SCANIT_TYPE", ""):
        big, little = (image_at(data, start, (rows, columns), order) for order in (">f4", "<f4"))
        if big is not None and little is not None and is_impossible(big) and not is_impossible(little):
            dtype = "<f4"

    passes = _table(header.get("Multipass-Config", ""))
    for entry in entries:
        name, directions = entry["Name"], _DIRECTIONS.get(entry["Direction"], (False,))
        for backward in directions[: 1 if is_slices else 2]:
            yield Channel(
                name=name,
                raw=image_at(data, start, (rows, columns), dtype, flip_rows=upward, flip_columns=backward),
                unit=entry["Unit"],
                settings=_of_pass(settings, passes, name, backward),
                backward=backward,
            )
            start += 4 * rows * columns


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


def _of_pass(settings: Settings, passes: list[dict[str, str]], name: str, backward: bool) -> Settings:
    """A multi-pass scan has a row for each direction of each pass, which may override the file's settings."""
    numbered = _PASS.search(name)
    index = 2 * (int(numbered[1]) - 1 if numbered else 0) + backward
    if not numbered or not 0 <= index < len(passes):
        return settings
    row = passes[index]
    if row.get("Bias_override") == "TRUE":
        settings = replace(settings, bias_mV=number(row["Bias_override_value"]) * 1e3)
    if row.get("Z_Setp_override") == "TRUE" and settings.setpoint_pA is not None:
        settings = replace(settings, setpoint_pA=number(row["Z_Setp_override_value"]) * 1e12)
    # In playback the tip follows the heights of an earlier pass, with feedback off.
    return replace(settings, feedback=False) if row.get("Playback") == "TRUE" else settings


def _table(text: str) -> list[dict[str, str]]:
    """Rows by title. Cells are parted by tabs, but the titles may be parted by spaces."""
    lines = [line.strip("\r").lstrip(" ").removeprefix("\t") for line in text.split("\n") if line.strip()]
    rows = [[cell.strip() for cell in (line.split("\t") if "\t" in line else line.split())] for line in lines]
    if len(rows) < 2:
        return []
    titles = rows[0] if len(rows[0]) == len(rows[1]) else lines[0].split()
    return [dict(zip(titles, row, strict=False)) for row in rows[1:]]
