"""From the controller's units, signs and row order to ours."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

RowOrder = Literal["as_scanned", "top_first", "bottom_first"]

MILLI, NANO, PICO = 3, 9, 12
_PACKET_PIXELS = 16  # the scan buffer fills this many at a time


@dataclass(frozen=True, kw_only=True)
class Conventions:
    """What the protocol leaves open, and the operator confirms once (see docs/first-hour.md)."""

    bias_on: Literal["sample", "tip"] = "sample"  # the electrode that the controller's bias is wired to
    backward_mirrored: bool = True  # backward lines arrive right to left
    row_order: RowOrder = "as_scanned"  # which puts the bottom line of an upward frame first

    def __post_init__(self) -> None:
        if self.bias_on not in ("sample", "tip"):
            raise ValueError(f'bias_on must be "sample" or "tip", not {self.bias_on!r}.')
        if self.row_order not in get_args(RowOrder):
            raise ValueError(f"row_order must be one of {get_args(RowOrder)}, not {self.row_order!r}.")

    @property
    def bias_sign(self) -> int:
        """The factor between the controller's bias and the sample's."""
        return 1 if self.bias_on == "sample" else -1

    def orient(self, data: NDArray[np.float32], *, forward: bool, upward: bool) -> NDArray[np.float32]:
        """Return a grabbed frame with row 0 at the top and column 0 on the left."""
        row_step = (
            -1 if self.row_order == "bottom_first" or (upward and self.row_order == "as_scanned") else 1
        )
        column_step = -1 if not forward and self.backward_mirrored else 1
        return data[::row_step, ::column_step]


def from_si(value: float, prefix: int) -> float:
    """Scale a float32 by 10**prefix as the shortest decimal that it stands for: 0.1 V is 100 mV exactly."""
    return float(Decimal(str(np.float32(value))).scaleb(prefix)) + 0.0  # adding 0 turns -0 into 0


def unscanned_lines(z_m: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Mark the lines of a Z frame that hold NaN or end in a packet of zeros: either is a fill value."""
    both_ends_filled = z_m[:, :_PACKET_PIXELS].any(axis=1) & z_m[:, -_PACKET_PIXELS:].any(axis=1)
    return np.asarray(~(both_ends_filled & np.isfinite(z_m).all(axis=1)))
