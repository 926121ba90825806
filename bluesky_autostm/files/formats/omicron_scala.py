"""Omicron SCALA: a `.par` file of parameters, and beside it one file of samples for each image."""

import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from bluesky_autostm.files.channel import Channel, Settings, image_at
from bluesky_autostm.files.damage import check_line_ends
from bluesky_autostm.files.limits import check_shape
from bluesky_autostm.files.scan import ScanFileError
from bluesky_autostm.files.units import number

_SAMPLES_SUFFIX = re.compile(r"\.[ts][fb]\d+", re.IGNORECASE)  # topography or spectra; forward or backward
_CHANNEL_LINES = 8


def is_companion(path: Path) -> bool:
    """Whether this file holds the samples of a `.par` file beside it."""
    return bool(_SAMPLES_SUFFIX.fullmatch(path.suffix)) and any(
        path.with_suffix(suffix).is_file() for suffix in (".par", ".PAR")
    )


def read(path: Path) -> Iterator[Channel]:
    """Each image is 16-bit and big-endian, with its bottom row first."""
    lines = [line.partition(";")[0].strip() for line in path.read_text(encoding="latin-1").split("\n")]
    lines = [line for line in lines if line]
    values: dict[str, list[str]] = {}
    for key, _, value in (line.partition(":") for line in lines):
        values.setdefault(key.strip(), []).append(value.strip())
    shape = int(values["Image Size in Y"][0]), int(values["Image Size in X"][0])
    check_shape(*shape)
    beside = {file.name.lower(): file for file in path.parent.iterdir()}  # letter case is arbitrary

    found, wanted = False, ""
    for start in (n for n, line in enumerate(lines) if line.startswith("Topographic Channel")):
        direction, *ranges, _, unit, file_name = lines[start + 1 : start + 1 + _CHANNEL_LINES]
        raw_low, raw_high, low, high = map(number, ranges)
        wanted = PureWindowsPath(file_name).name
        # A scan that was renamed still lists its old name.
        file = beside.get(f"{path.stem}{Path(wanted).suffix}".lower()) or beside.get(wanted.lower())
        raw, backward = None, direction.lower() == "backward"
        if file and file.is_file():
            check_line_ends(file)
            with file.open("rb") as samples:
                raw = image_at(
                    samples.read(min(2 * shape[0] * shape[1], file.stat().st_size)),
                    0,
                    shape,
                    ">i2",
                    flip_rows=True,
                )
        found |= file is not None
        yield Channel(
            name=lines[start].partition(":")[2].strip(),
            raw=raw,
            unit=unit,
            settings=_settings(values, backward),
            backward=backward,
            scale=(high - low) / (raw_high - raw_low),
            damage="is cut short" if file else f"lacks its companion {wanted:.40}",
        )
    if wanted and not found:
        raise ScanFileError(
            f"needs its companion {wanted:.40}, which is missing. Copy it beside the .par file."
        )


def _settings(values: dict[str, list[str]], backward: bool) -> Settings:
    def stated(key: str, factor: float = 1.0) -> float | None:
        """In dual mode a key comes twice, the second time for the backward direction."""
        return number(values[key][-backward]) * factor if key in values else None

    width_nm, height_nm = (number(values[f"Field {axis} Size in nm"][0]) for axis in "XY")
    speed = stated("Scan Speed")
    on_current = values.get("SPM Method", ["STM"])[0] == "STM"
    return Settings(
        width_nm=width_nm,
        height_nm=height_nm,
        bias_mV=stated("Gap Voltage", -1e3 if values.get("VGAP Contact", [""])[0].upper() == "TIP" else 1e3),
        setpoint_pA=stated("Feedback Set", 1e3) if on_current else None,
        line_time_s=2 * width_nm / speed if width_nm and speed else None,
    )
