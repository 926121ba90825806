"""Checks on the arguments that the plans share. All run before anything moves."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from bluesky_autostm.callbacks import Notifier
from ophyd_devices.stm import STM


def require_stm(stm: Any) -> None:
    if not isinstance(stm, STM):
        raise TypeError(f"The first argument must be the microscope, an EpicsSTM or NanonisSTM, not {stm!r}.")


def given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


def require_positive(**arguments: Any) -> None:
    for name, value in arguments.items():
        if not (isinstance(value, Real) and 0 < float(value) < math.inf):
            raise ValueError(f"{name} must be a number above 0, not {value!r}.")


def require_count(**arguments: Any) -> None:
    for name, value in arguments.items():
        if not (isinstance(value, Integral) and int(value) > 0):
            raise ValueError(f"{name} must be a whole number above 0, not {value!r}.")


def notifier_for(notify: Any) -> Notifier | None:
    return notify if isinstance(notify, Notifier | None) else Notifier(notify)


def stored_ranges(arguments: Mapping[str, Any]) -> dict[str, list[float] | None]:
    ranges = {name: arguments[name] for name in ("bias_mV", "setpoint_pA")}
    return {name: None if ends is None else [float(end) for end in ends] for name, ends in ranges.items()}


def nearby_ranges(setting: Mapping[str, float], closer: float, further: float) -> dict[str, list[float]]:
    """Return ranges that reach by the factor `closer` toward the sample, and by `further` away from it."""
    bias_mV, setpoint_pA = setting["bias_mV"], setting["setpoint_pA"]
    return {
        "bias_mV": sorted((bias_mV / closer, bias_mV * further)),
        "setpoint_pA": [setpoint_pA / further, setpoint_pA * closer],
    }
