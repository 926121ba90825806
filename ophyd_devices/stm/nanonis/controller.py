"""A controller's release, channels, sample period and clock."""

import math
import time
from dataclasses import dataclass
from functools import cached_property

from ..errors import STMError
from . import commands
from .client import Client
from .protocol import printable

Z_NAME, CURRENT_NAME, BIAS_NAME = "Z (m)", "Current (A)", "Bias (V)"
_USUAL_SAMPLE_PERIOD_S = 0.02
_SIGNAL_INDEXES_SINCE = 11798
_SIMULATING_S = 60.0  # a dwell may have to compute a whole frame


@dataclass(frozen=True)
class Channel:
    """A signal, with its index among all 128 and the number that the scan buffer knows it by."""

    name: str
    signal: int
    number: int


@dataclass(frozen=True, kw_only=True)
class Channels:
    z: Channel
    current: Channel
    in_slots: bool  # the buffer counts the 24 slots of the Signals Manager


def same_name(first: str, second: str) -> bool:
    return first.strip().casefold() == second.strip().casefold()


class Controller:
    """Asks for each fact when it is first needed, and remembers it."""

    def __init__(self, client: Client) -> None:
        self.client = client

    def clear_cache(self) -> None:
        """Ask again from now on: between runs the software may be restarted or set up anew."""
        for name in ("_version", "signal_names", "channels", "_slots", "sample_period_s"):
            vars(self).pop(name, None)

    @property
    def product(self) -> str:
        """The software's name and version; empty if it does not say."""
        return printable(" ".join(self._version[:2])) if self._version else ""

    @property
    def release(self) -> int | None:
        """The real-time engine's release, by which layouts are told apart."""
        return (self._version[3] or self._version[2]) if self._version else None

    @cached_property
    def _version(self) -> list | None:
        return self.client.call_optional(commands.VERSION_GET)

    @cached_property
    def signal_names(self) -> list[str]:
        return self.client.call(commands.SIGNALS_GET)[0]

    @cached_property
    def channels(self) -> Channels:
        """Z and current, found by name: their numbers differ from one instrument to the next."""
        return Channels(
            z=self.channel(Z_NAME), current=self.channel(CURRENT_NAME), in_slots=bool(self._slots)
        )

    @cached_property
    def sample_period_s(self) -> float:
        """How often Z and the current are published. All reads within one period give the same sample."""
        reply = self.client.call_optional(commands.SAMPLE_PERIOD_GET)
        return reply[0] if reply and 0 <= reply[0] < math.inf else _USUAL_SAMPLE_PERIOD_S

    def signal_range(self, name: str) -> tuple[float, float] | None:
        """Read the lowest and highest value of a signal, which a change of gain or range alters."""
        signal = self.signal(name)
        ends = None if signal is None else self.client.call_optional(commands.SIGNAL_RANGE_GET, signal)
        return (min(ends), max(ends)) if ends and min(ends) < max(ends) else None

    def signal(self, name: str) -> int | None:
        """Return the index of the first signal of that name."""
        return next((i for i, other in enumerate(self.signal_names) if same_name(name, other)), None)

    def channel(self, name: str, *, recorded: bool = True) -> Channel:
        """Find a signal by name. One that is to be `recorded` needs a slot, where slots are in use."""
        signal, slots = self.signal(name), self._slots if recorded else []
        if signal is None:
            raise STMError(f"The controller has no signal named {name!r}. Name it so in the Signals Manager.")
        if slots and signal not in slots:
            raise STMError(f"{name!r} is in none of the scan's slots. Give it one in the Signals Manager.")
        return Channel(name, signal, slots.index(signal) if slots else signal)

    @cached_property
    def _slots(self) -> list[int]:
        """The signal in each slot, or nothing if the buffer holds signal indexes."""
        _, slots = self.client.call_optional(commands.SLOTS_GET) or (None, [])
        if not slots:
            return []
        # The name on a grabbed frame is evidence, whereas the release number rests on one source.
        for number in self.client.call(commands.BUFFER_GET)[0]:
            if not 0 <= number < len(slots):
                return []
            if slots[number] != number and (grabbed := self.client.call_optional(commands.GRAB, number, 1)):
                return [] if self.signal(grabbed[0]) == number else slots
        return slots if (self.release or 0) < _SIGNAL_INDEXES_SINCE else []


class ControllerClock:
    """The wall clock, unless the controller is this package's simulator, which may run faster."""

    def __init__(self, controller: Controller) -> None:
        self._controller = controller

    @cached_property
    def _simulated(self) -> bool:
        return self._controller.product.startswith(commands.SIMULATOR)

    @cached_property
    def speedup(self) -> float:
        return self._controller.client.call(commands.SIM_CLOCK_GET)[1] if self._simulated else 1.0

    def now_s(self) -> float:
        if self._simulated:
            return self._controller.client.call(commands.SIM_CLOCK_GET)[0]
        return time.monotonic()

    def sleep(self, duration_s: float) -> None:
        if math.isinf(self.speedup):
            self._controller.client.call(commands.SIM_DWELL, duration_s, takes_s=_SIMULATING_S)
        else:
            time.sleep(duration_s / self.speedup)
