"""A channel as a format's reader finds it: oriented, but not yet scaled or chosen."""

import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bluesky_autostm.files.limits import check_shape
from bluesky_autostm.files.scan import CUT_SHORT, Image

Raw = NDArray[Any]

_UNKNOWN = "?"
_DIRECTION = re.compile(r"(backward|bwd|retrace|\bleft\b)|forward|fwd|trace|\bright\b", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How a channel was recorded. The fields mean what they do in `Scan`."""

    width_nm: float | None = None
    height_nm: float | None = None
    center_nm: tuple[float, float] | None = None
    angle_deg: float | None = None
    bias_mV: float | None = None
    setpoint_pA: float | None = None
    line_time_s: float | None = None
    feedback: bool | None = None
    note: str = ""


@dataclass(frozen=True, kw_only=True, eq=False)
class Channel:
    """One image of a file. Its values, in `unit`, are `raw * scale + offset`."""

    name: str
    """The same for a trace and its retrace."""
    raw: Raw | None
    """Usually a view of the file's bytes; None if the file ends before the image does."""
    unit: str
    settings: Settings
    backward: bool = False
    scale: float = 1.0
    offset: float = 0.0
    zero_filled: bool = False
    """Whether the instrument leaves zeros in the rows that it did not reach."""
    damage: str = CUT_SHORT
    """What happened to the file, if `raw` is None."""

    def image(self) -> Image:
        """The values in `unit`, as a new array with NaN where there are none."""
        assert self.raw is not None
        with np.errstate(invalid="ignore", over="ignore"):  # files hold signalling NaNs and infinities
            image = self.raw.astype(np.float64, order="C")
            if self.zero_filled and (reached := np.flatnonzero(image.any(axis=1))).size:
                image[: reached[0]] = image[reached[-1] + 1 :] = np.nan
            image *= self.scale
            image += self.offset
        image[np.isinf(image)] = np.nan
        return image

    @property
    def label(self) -> str:
        """The name and direction, for messages."""
        return (
            self.name
            if self.unit == _UNKNOWN
            else f"{self.name} {'backward' if self.backward else 'forward'}"
        )

    @classmethod
    def unreadable(cls, name: str) -> Self:
        """A part of a file that is cut off before it says what it holds."""
        return cls(name=name, raw=None, unit=_UNKNOWN, settings=Settings())

    @classmethod
    def titled(cls, title: str, raw: Raw | None, unit: str, settings: Settings) -> Self:
        """A channel whose direction is part of its title, as in "Z (Backward)"."""
        direction = _DIRECTION.search(title)
        name = _DIRECTION.sub("", title).replace("()", "").replace("[]", "").strip(" _.") or "Z"
        return cls(
            name=name, raw=raw, unit=unit, settings=settings, backward=bool(direction and direction[1])
        )


def image_at(
    data: bytes,
    start: int,
    shape: tuple[int, int],
    dtype: DTypeLike,
    *,
    flip_rows: bool = False,
    flip_columns: bool = False,
) -> Raw | None:
    """View the image that begins at byte `start`, or give None if `data` ends before it does."""
    rows, columns = shape
    check_shape(rows, columns)
    if start + rows * columns * np.dtype(dtype).itemsize > len(data):
        return None
    image = np.frombuffer(data, dtype, rows * columns, start).reshape(shape)
    return image[:: -1 if flip_rows else 1, :: -1 if flip_columns else 1]
