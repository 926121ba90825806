"""Converts the controller's units, signs and row order to the device's."""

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
    """How one instrument is set up, where the protocol does not say.

    Parameters
    ----------
    bias_on : {"sample", "tip"}
        The electrode that the controller's bias is wired to.
    backward_mirrored : bool or None
        Whether backward lines arrive right to left. None decides it from the data.
    row_order : {"top_first", "as_scanned", "bottom_first"}
        Which line of a frame arrives first. With "as_scanned" it is the bottom line of an upward frame.
    lockin_signal : str
        The signal that an external lock-in is wired to, such as "LockIn (V)". The operator then sets its
        modulation. By default the controller's own lock-in is used.

    Examples
    --------
    >>> Conventions(bias_on="tip").bias_sign
    -1
    """

    bias_on: Literal["sample", "tip"] = "sample"
    backward_mirrored: bool | None = None
    row_order: RowOrder = "top_first"
    lockin_signal: str = ""

    def __post_init__(self) -> None:
        if self.bias_on not in ("sample", "tip"):
            raise ValueError(f'bias_on must be "sample" or "tip", not {self.bias_on!r}.')
        if self.backward_mirrored not in (None, True, False):
            raise ValueError(
                f"backward_mirrored must be True, False or None, not {self.backward_mirrored!r}."
            )
        if self.row_order not in get_args(RowOrder):
            raise ValueError(f"row_order must be one of {get_args(RowOrder)}, not {self.row_order!r}.")

    @property
    def bias_sign(self) -> int:
        """The factor between the controller's bias and the sample's."""
        return 1 if self.bias_on == "sample" else -1

    def lockin_scale(self, name: str) -> float:
        """The factor from a lock-in's signal to pA, as dI/dV of the sample. Any unit but A is kept."""
        return self.bias_sign * (1e12 if name.strip().endswith("(A)") else 1.0)

    def top_first(self, data: NDArray[np.float32], *, upward: bool) -> NDArray[np.float32]:
        """Return a grabbed frame with row 0 at the top."""
        bottom_first = self.row_order == "bottom_first" or (upward and self.row_order == "as_scanned")
        return data[::-1] if bottom_first else data


def from_si(value: float, prefix: int) -> float:
    """Scale a float32 by 10**prefix as the shortest decimal that it stands for: 0.1 V is 100 mV exactly."""
    return float(Decimal(str(np.float32(value))).scaleb(prefix)) + 0.0  # adding 0 turns -0 into 0


def unscanned_lines(z_m: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Mark the lines of a Z frame that hold NaN or end in a packet of zeros: either is a fill value."""
    both_ends_filled = z_m[:, :_PACKET_PIXELS].any(axis=1) & z_m[:, -_PACKET_PIXELS:].any(axis=1)
    return np.asarray(~(both_ends_filled & np.isfinite(z_m).all(axis=1)))
