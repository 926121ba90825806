"""Createc `.dat`, in its three versions. Parsed here so that its compressed stream is bounded."""

import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bluesky_autostm.files.channel import Channel, Settings, image_at
from bluesky_autostm.files.limits import check_inflated, check_shape
from bluesky_autostm.files.scan import NotAnImageError, ScanFileError
from bluesky_autostm.files.units import number

_SAMPLE_TYPES = {b"[Parameter]": "<i2", b"[Paramet32]": "<f4", b"[Paramco32]": "<f4"}
_COMPRESSED = b"[Paramco32]"
_HEADER_BYTES = 16384
_MAX_PLANES = 64  # a 32-bit mask selects the signals, and each has two directions
_TOPOGRAPHY, _CURRENT, _LOCKIN = 0, 1, 5
_FEEDBACK_ON_CURRENT = "0"
_USUAL_GAIN = 9  # the exponent of the preamplifier's gain, in V/A


def read(path: Path) -> Iterator[Channel]:
    """All forward images and then all backward ones, after one unused value."""
    if is_spectrum(path):
        raise NotAnImageError("holds no image.")
    data = path.read_bytes()
    version = data[: len(_COMPRESSED)]
    dtype = np.dtype(_SAMPLE_TYPES[version])
    # Editing the header moves the stream, so look for its marker and zlib's first byte.
    marker = data.find(b"\nDATAx") if version == _COMPRESSED else -1
    start = marker + len(b"\nDATA") if marker > 0 else _HEADER_BYTES
    header = read_header(data[:start])

    shape = int(header["num.y"]), int(header["num.x"])
    check_shape(*shape)
    planes, plane_bytes = int(header["channels"]), shape[0] * shape[1] * dtype.itemsize
    if not 0 < planes <= _MAX_PLANES:
        raise ScanFileError(f"claims {planes} channels; the limit is {_MAX_PLANES}.")
    body = _inflate(data[start:], planes * plane_bytes) if version == _COMPRESSED else data[start:]

    volts = volts_per_count(header)
    calibrations = {
        _TOPOGRAPHY: ("Z", "angstrom", number(header["zpiezoconst"]) * number(header["gainz"])),
        _CURRENT: ("Current", "A", 10 ** -_gain(header)),
        _LOCKIN: ("dI/dV", "counts", 1 / volts),
    }
    settings = _settings(header)
    signals = _signals(header, planes)
    for plane in range(planes):
        signal = signals[plane % len(signals)]
        name, unit, per_volt = calibrations.get(signal, (f"Signal {signal}", "V", 1.0))
        yield Channel(
            name=name,
            raw=image_at(body, dtype.itemsize + plane * plane_bytes, shape, dtype),
            unit=unit,
            settings=settings,
            backward=plane >= len(signals),
            scale=per_volt * volts,
            zero_filled=True,
        )


def is_spectrum(path: Path) -> bool:
    """Whether a Createc file holds a spectrum. The oldest ones begin as images do."""
    with path.open("rb") as file:
        start = file.read(32)
    return b"[ParVERT" in start or (start.startswith(b"[Parameter]") and path.suffix.lower() == ".vert")


def volts_per_count(header: dict[str, str]) -> float:
    """The converters span +-10 V. The header's own Dacto[A] factors are rounded, and omit the gain."""
    return 20 / 2.0 ** int(header.get("dac-type", "16").lower().removesuffix("bit"))


def setpoint_pA(header: dict[str, str]) -> float | None:
    """The stored setpoint is the preamplifier's output in mV, which is in pA only at the usual gain."""
    if header.get("fbchannel", _FEEDBACK_ON_CURRENT) != _FEEDBACK_ON_CURRENT or not header.get("fblogiset"):
        return None
    return number(header["fblogiset"]) * 10 ** (_USUAL_GAIN - _gain(header))


def _gain(header: dict[str, str]) -> float:
    return number(header["gainpreamp"]) if "gainpreamp" in header else _USUAL_GAIN


def read_header(data: bytes) -> dict[str, str]:
    """Values by lower-case key. Newer files write "key / caption=value"."""
    lines = (line.decode("latin-1").partition("=") for line in data.splitlines())
    return {key.split(" / ")[0].strip().lower(): value.strip() for key, _, value in lines}


def _inflate(stream: bytes, declared_bytes: int) -> bytes:
    check_inflated(declared_bytes)
    room = declared_bytes + max(declared_bytes, 2**20)  # real streams carry a few spare rows
    # The zeros that fill up a broken-off copy would unpack to nonsense.
    body = zlib.decompressobj().decompress(stream.rstrip(b"\0"), room)
    if len(body) == room:
        raise ScanFileError(
            f"has a compressed stream that runs past the limit set by its header, {declared_bytes} bytes."
        )
    return body


def _signals(header: dict[str, str], planes: int) -> list[int]:
    """The signals recorded in each direction. Older files count them, and newer ones have a mask."""
    mask = int(header.get("channelselectval", "0"))
    selected = [bit for bit in range(32) if mask >> bit & 1]
    if planes in (len(selected), 2 * len(selected)):
        return selected
    return list(range(int(header["chan(1,2,4)"])))


def _settings(header: dict[str, str]) -> Settings:
    def side_nm(axis: str) -> float:
        if stated := header.get(f"length {axis}[a]"):
            return number(stated) / 10
        keys = (f"num.{axis}", f"delta {axis}", f"gain{axis}", f"{axis}piezoconst")
        return abs(float(np.prod([number(header[key]) for key in keys]))) * volts_per_count(header) / 10

    def value(key: str) -> float | None:
        return number(header[key]) if header.get(key) else None

    return Settings(
        width_nm=side_nm("x"),
        height_nm=side_nm("y"),
        bias_mV=value("biasvoltage"),
        setpoint_pA=setpoint_pA(header),
        line_time_s=(value("sec/image:") or 0) / int(header["num.y"]),
        feedback=not (value("chmode") or value("fboff")),
    )
