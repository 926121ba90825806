"""ISO 28600 text, which shares the suffix `.spm` with an unrelated format of Bruker."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from bluesky_autostm.files.channel import Channel, Settings
from bluesky_autostm.files.limits import check_shape
from bluesky_autostm.files.scan import ScanFileError
from bluesky_autostm.files.units import convert, number

_HEADER_LINES = 128


def read(path: Path) -> Iterator[Channel]:
    """A header with each field on a fixed line, then one line a pixel and one column a channel."""
    with path.open(encoding="latin-1") as file:
        line = dict(enumerate((text.strip() for text in islice(file, _HEADER_LINES)), start=1))
        if line.get(_HEADER_LINES) != "end of header":
            raise ValueError(f'line {_HEADER_LINES} should be "end of header"')
        if not line[8].startswith("MAP") or line[17] != "REGULAR MAPPING":
            raise ScanFileError(f"holds spectra or scattered points ({line[8]}, {line[17]}), not an image.")
        rows, columns = int(line[25]), int(line[24])
        check_shape(rows, columns)
        body = file.read()

    # Each channel has a name line and a unit line.
    name_lines = [69] if line[8] == "MAP_SC" else range(95, 95 + 3 * int(line[94]), 3)
    body = body.replace(",", "." if len(name_lines) == 1 else " ")
    values = np.fromstring(body.rpartition("end of experiment")[0] or body.rpartition("\n")[0], sep=" ")
    expected = rows * columns * len(name_lines)
    if values.size > expected:
        raise ValueError(f"{values.size} values where the header declares {expected}")
    images = values.reshape(rows, columns, -1) if values.size == expected else None

    sign = -1 if line[40] == "tip biased" else 1
    settings = Settings(
        width_nm=convert(number(line[28]), line[26], "nm"),
        height_nm=convert(number(line[29]), line[27], "nm"),
        bias_mV=sign * 1e3 * number(line[41] or "0") or None,  # converters write 0 for unknown
    )
    down = -1 if "bottom to top" in (line[21], line[23]) else 1
    across = -1 if "right to left" in (line[21], line[23]) else 1
    for column, name_line in enumerate(name_lines):
        raw = None if images is None else images[::down, ::across, column]
        yield Channel.titled(line[name_line], raw, line[name_line + 1], settings)
