"""SPECS Aarhus `.mul` and `.flm`. mulfile scrambles oblong images, and refuses a file cut short."""

import struct
from collections.abc import Iterator
from pathlib import Path

from bluesky_autostm.files.channel import Channel, Settings, image_at

_BLOCK_BYTES = 128
_INDEX_BLOCKS = 3
# number, blocks, columns, rows, width and height [angstrom], Z range [V],
# bias [counts], setpoint [10 pA], mode, the current's range [10 nA]
_LABEL = struct.Struct("<hHhh14xhh4xh4xhh46xhh")
_NM_PER_COUNT_AND_VOLT = -0.1 / 1.36 / 2000  # this and the next are mulfile's calibration
_MV_PER_COUNT = -1 / 3.2768
# Name, unit and scale. The other modes sweep the bias or the setpoint across the frame, and give no plain
# image.
_MODES = {
    0: ("Z", "nm", _NM_PER_COUNT_AND_VOLT),
    1: ("Current", "nA", 10 / 2**15),
    7: ("Z", "nm", _NM_PER_COUNT_AND_VOLT),
    8: ("Voltage", "mV", _MV_PER_COUNT),
}


def read(path: Path) -> Iterator[Channel]:
    """Each image follows a label of one block, bottom row first. A film has no index before them."""
    data = path.read_bytes()
    has_index = struct.unpack_from("<i", data, 2) == (_INDEX_BLOCKS,)
    start = first = _INDEX_BLOCKS * _BLOCK_BYTES if has_index else 0
    while start == first or start + _BLOCK_BYTES <= len(data):
        number, blocks, columns, rows, width, height, z_range, bias, setpoint, mode, factor = (
            _LABEL.unpack_from(data, start)
        )
        if blocks == 0 and start > first:  # padding
            return
        raw = image_at(data, start + _BLOCK_BYTES, (rows, columns), "<i2", flip_rows=True)
        if 2 * rows * columns > blocks * _BLOCK_BYTES:
            raise ValueError(f"image {number} is larger than its {blocks} blocks")
        settings = Settings(
            width_nm=width / 10,
            height_nm=height / 10,
            bias_mV=bias * _MV_PER_COUNT,
            setpoint_pA=setpoint * factor * 10.0,
        )
        name, unit, scale = _MODES.get(mode, (f"Mode {mode}", "other", 1.0))
        scale *= {"Z": z_range, "Current": factor}.get(name, 1)
        yield Channel(name=f"{name} {number}", raw=raw, unit=unit, settings=settings, scale=scale)
        start += blocks * _BLOCK_BYTES
