"""SPIP's `.bcr` and `.bcrf`: a text header of fixed length, and one image of integers or floats."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bluesky_autostm.files.channel import Channel, Settings, image_at
from bluesky_autostm.files.formats.sections import read_sections
from bluesky_autostm.files.units import convert, number

SIGNATURE = rb"(\xff\xfe)?f\0?i\0?l\0?e\0?f\0?o\0?r\0?m\0?a\0?t[\0 ]*=[\0 ]*b\0?c\0?r"
_HEADER_CHARACTERS = 2048
_VOID_INTEGER, _VOID_FLOAT = 32767, 1.7e38  # pixels with no value hold this or more


def read(path: Path) -> Iterator[Channel]:
    """One image, top row first. The header is in UTF-16 if the format's name ends in "_unicode"."""
    data = path.read_bytes()
    encoding, character_bytes = ("utf-16", 2) if b"\0" in data[:8] else ("latin-1", 1)
    text = data[: _HEADER_CHARACTERS * character_bytes].decode(encoding, "replace")
    header = read_sections(text.replace("\0", "\n"), "=")[""]
    is_float = header["fileformat"].startswith("bcrf")
    dtype = ("<" if int(header.get("intelmode", "1")) else ">") + ("f4" if is_float else "i2")
    start = int(header.get("headersize", _HEADER_CHARACTERS)) * character_bytes
    raw = image_at(data, start, (int(header["ypixels"]), int(header["xpixels"])), dtype)
    if raw is not None and (is_float or int(header.get("voidpixels", "0"))):
        with np.errstate(invalid="ignore"):
            raw = np.where(raw >= (_VOID_FLOAT if is_float else _VOID_INTEGER), np.nan, raw)

    def stated(key: str, unit: str, to: str) -> float | None:
        return convert(number(header[key]), unit, to) if header.get(key) else None

    settings = Settings(
        width_nm=stated("xlength", header.get("xunit", "nm"), "nm"),
        height_nm=stated("ylength", header.get("yunit", "nm"), "nm"),
        bias_mV=stated("bias", "V", "mV") or None,  # 0 stands for unknown
        setpoint_pA=stated("current", "nA", "pA") or None,
    )
    scale = 1.0 if is_float else number(header.get("bit2nm", "1"))
    name = header.get("zlabel") or "Z"
    yield Channel(name=name, raw=raw, unit=header.get("zunit", "nm"), settings=settings, scale=scale)
