"""What every file format is read into."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from bluesky_autostm.files.channel import Channel

Image = NDArray[np.float64]

CUT_SHORT = "is cut short"
NOTHING_LEFT = ", and no whole image is left. Copy it again from its source."
NO_WHOLE_IMAGE = CUT_SHORT + NOTHING_LEFT
USE_READ_SPECTRA = "Open it with read_spectra."


class ScanFileError(ValueError):
    """A file gives no usable image or spectrum. The message names the file and the cause."""


class NotAnImageError(ScanFileError):
    """A file holds no image, and may hold spectra."""


class HoldsSpectraError(ScanFileError):
    """A file gives no image, but holds spectra."""


class TruncatedFileWarning(UserWarning):
    """A file is cut short or damaged, and only its whole channels or spectra were read."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Scan:
    """One frame. Images are `[row, column]`, row 0 at the top, NaN where unscanned.

    Retraces have the orientation of their traces. A field is None where the file lacks it.
    """

    z_pm: Image | None = None
    retrace_pm: Image | None = None
    current_pA: Image | None = None
    current_retrace_pA: Image | None = None
    size_nm: tuple[float, float] | None = None
    """Width and height."""
    center_nm: tuple[float, float] | None = None
    """With `angle_deg`, the place of a `Frame` that was exported for Gwyddion."""
    angle_deg: float | None = None
    bias_mV: float | None = None
    setpoint_pA: float | None = None
    line_time_s: float | None = None
    """From the start of one row to the start of the next, so trace and retrace together."""
    feedback: bool | None = None
    other_channels: tuple["Channel", ...] = ()
    """The frame's other signals, such as a lock-in's. Each has `name`, `backward`, `unit` and `image()`."""
    image_names: tuple[str, ...] = ()
    """Every image or pass in the file, in the order that `read_scan`'s `index` counts them."""
    lost: tuple[str, ...] = ()
    """Channels that the file declares but does not hold whole."""
    notes: tuple[str, ...] = ()
    """What was lost or had to be assumed, in words."""

    @property
    def constant_height(self) -> bool:
        """Whether the picture is in the current: feedback was off, or Z is absent or never moved."""
        if self.current_pA is None:
            return False
        if self.z_pm is None or self.feedback is False:
            return True
        return bool(np.nanmin(self.z_pm) == np.nanmax(self.z_pm))

    @property
    def current_sign(self) -> int:
        """-1 for a negative current. Times this, the current is greatest on atoms, as a height is."""
        return -1 if self.current_pA is not None and np.nanpercentile(self.current_pA, 90) < 0 else 1
