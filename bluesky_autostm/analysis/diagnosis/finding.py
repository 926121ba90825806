"""One thing that is wrong with an image."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["tip_change", "unstable", "double_tip", "hum", "ringing", "calibration"]


@dataclass(frozen=True)
class Finding:
    """`line` is a row of the image as given; `frequency_Hz` needs the time of a line."""

    kind: Kind
    message: str
    line: int | None = None
    frequency_Hz: float | None = None
