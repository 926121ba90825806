"""What every file of spectra is read into."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]


@dataclass(frozen=True, kw_only=True, eq=False)
class Spectra:
    """The spectra of one file. A field is None where the file lacks it.

    Signals are `[point]` for one spectrum, `[spectrum, point]` for several, and `[row, column, point]` for a
    grid, with row 0 at the top. Both directions are in the order of the axis. Points that were not reached
    are NaN.
    """

    bias_mV: Values | None = None
    """The axis of a bias sweep."""
    height_pm: Values | None = None
    """The axis of an I-z sweep. Positive is further from the sample."""
    current_pA: Values | None = None
    current_back_pA: Values | None = None
    didv: Values | None = None
    """The lock-in's signal, in `didv_unit`. `calibrate_lockin` turns it into nS."""
    didv_back: Values | None = None
    didv_unit: str | None = None
    xy_nm: Values | None = None
    """Each spectrum's place in the scanner's coordinates, `[..., (x, y)]`."""
    z_pm: Values | None = None
    """The height at each spectrum's place. For a grid, this is its topography."""
    topography_pm: Values | None = None
    """An image that was stored with the spectra, on pixels of its own."""
    size_nm: tuple[float, float] | None = None
    """Width and height of the grid or the image."""
    held_bias_mV: float | None = None
    """Feedback set the height at this bias, and at `setpoint_pA`."""
    setpoint_pA: float | None = None
    signal_names: tuple[str, ...] = ()
    """Every signal in the file. `read_spectra`'s `lockin` takes any of them."""
    lost: tuple[str, ...] = ()
    """What the file declares but does not hold whole."""
    notes: tuple[str, ...] = ()
    """What was lost or had to be assumed, in words."""

    @property
    def shape(self) -> tuple[int, ...]:
        """() for one spectrum, (count,) for several, and (rows, columns) for a grid."""
        signal = self.didv if self.current_pA is None else self.current_pA
        return () if signal is None else signal.shape[:-1]
