"""What the simulated software's modules have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..instrument import Instrument
from .quirks import release

DATA_FOLDER = "C:\\Simulated"  # only a name: no file is written
CURRENT_SIGNAL, BIAS_SIGNAL, Z_SIGNAL = 0, 24, 30
SIGNALS = [f"Signal {index} (V)" for index in range(128)]
SIGNALS[CURRENT_SIGNAL], SIGNALS[BIAS_SIGNAL], SIGNALS[Z_SIGNAL] = "Current (A)", "Bias (V)", "Z (m)"
INPUT_SIGNAL, X_SIGNAL, Y_SIGNAL = 2, 86, 87  # an external lock-in's output, and those of the internal one
SIGNALS[X_SIGNAL], SIGNALS[Y_SIGNAL] = "LI Demod 1 X (A)", "LI Demod 1 Y (A)"
SLOTS = [*range(8), *range(24, 32), *range(80, 88)]  # the signal in each; Z is in slot 14
SIGNAL_INDEXES_SINCE = 11798  # the release from which the scan buffer counts signals, not slots


@dataclass(frozen=True)
class Handler:
    """The layouts of a command, as `wire` writes them, and what carries it out."""

    arguments: str
    returns: str
    run: Callable[..., Any]  # gives a tuple, or None if nothing is returned


class Module:
    """A group of commands, in SI units."""

    def __init__(self, instrument: Instrument, quirks: frozenset[str]) -> None:
        self.instrument, self.quirks = instrument, quirks
        self.release = release(quirks)
        self.bias_sign = -1 if "tip_bias" in quirks else 1
        self.bias_range_V = 2.0 if "small_bias_range" in quirks else 10.0
        self.current_sign = -1 if "negative_current" in quirks else 1
        in_slots = self.release < SIGNAL_INDEXES_SINCE
        self.signals = SLOTS if in_slots else list(range(len(SIGNALS)))  # by channel number

    def checked(self, channels: list[int]) -> list[int]:
        if not all(0 <= channel < len(self.signals) for channel in channels):
            raise ValueError(f"Channels run from 0 to {len(self.signals) - 1}.")
        return channels

    def output_mV(self, volts: float) -> float:
        """Return the sample's bias for this output."""
        return 1e3 * self.bias_sign * min(max(volts, -self.bias_range_V), self.bias_range_V)

    def handlers(self) -> dict[str, Handler]:
        raise NotImplementedError

    def tick(self) -> None:
        """Run before each request. Some delays count requests, since unpaced time stands still."""
