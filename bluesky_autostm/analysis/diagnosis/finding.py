"""One thing that is wrong with an image."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["tip_change", "unstable", "double_tip", "blunt_tip", "hum", "ringing", "calibration"]

# The kinds that are evidence against the tip. The others blame the setting, the instrument or the sample.
TIP_KINDS: frozenset[Kind] = frozenset({"tip_change", "unstable", "double_tip", "blunt_tip"})


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong with an image.

    Attributes
    ----------
    kind
        What is wrong, for programs.
    message
        The same in words.
    line
        For a tip change, its row in the image as given.
    frequency_Hz
        For hum and ringing, if the time of a line was given.
    ghost_nm
        For a double tip, the ghost's offset along the image's rows and down its columns.

    Examples
    --------
    >>> Finding("hum", "hum at 50 Hz", frequency_Hz=50.0).kind in TIP_KINDS
    False
    """

    kind: Kind
    message: str
    line: int | None = None
    frequency_Hz: float | None = None
    ghost_nm: tuple[float, float] | None = None


def as_frequency(cycles_a_line: float, line_time_s: float | None) -> tuple[str, float | None]:
    """Return a frequency in words, and in Hz if the time of a trace and retrace together is known."""
    if line_time_s is None:
        return f"{cycles_a_line:.1f} cycles a line", None
    frequency_Hz = float(2 * cycles_a_line / line_time_s)
    return f"{frequency_Hz:.0f} Hz", frequency_Hz
