"""The kinds of PV that the simulated IOC's groups share."""

from collections.abc import Callable
from typing import Any

from .channels import Double, Integer
from .instrument import Instrument


def number_pv(getter: Callable[[], float], units: str, putter: Any = None, **kwargs: Any) -> Double:
    return Double(getter, putter, units=units, precision=3, **kwargs)


def command_pv(action: Callable[[], object], **kwargs: Any) -> Integer:
    return Integer(lambda: 0, lambda value: action() if value else None, **kwargs)


def status_field(instrument: Instrument, name: str, cast: Callable[[Any], Any] = float) -> Callable[[], Any]:
    return lambda: cast(getattr(instrument.status(), name))
