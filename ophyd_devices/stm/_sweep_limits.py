"""Checks of sweeps, and of frames with a lock-in or at constant height, against the limits."""

import math
from dataclasses import replace
from typing import Any, TypeVar

from bluesky_autostm.model import Sweep, ZSweep

from ._dive import Setting
from ._survey import CLEAN_SLOPE_PM
from .backend import Ranges
from .errors import LimitError
from .limits import Limits, number, pair

AnySweep = TypeVar("AnySweep", Sweep, ZSweep)

_MOST_POINTS = 16384
_MOST_REPEATS = 10_000
_SHORTEST_POINT_S = 1e-4
_HEIGHTS_PM = (5.0, 10_000.0)  # the least span that changes the current, and the furthest retraction
_FAINTEST_PA = 0.5
_SLACK = 1 + 1e-6


def most_current_pA(limits: Limits, ranges: Ranges) -> float:
    return min(limits.max_sweep_current_pA, ranges.current_pA)


def valid_sweep(limits: Limits, sweep: Any, kind: type[AnySweep]) -> AnySweep:
    """Check what can be checked without the instrument, and return the sweep with plain numbers."""
    if not isinstance(sweep, kind):
        raise LimitError(f"This takes a {kind.__name__}, from bluesky_autostm, not {sweep!r}.")
    values: dict[str, Any] = {
        "points": _count(sweep.points, "points", 2, _MOST_POINTS),
        "repeats": _count(sweep.repeats, "repeats", 1, _MOST_REPEATS),
        "point_time_s": number(sweep.point_time_s, "point_time_s"),
    }
    if values["point_time_s"] < _SHORTEST_POINT_S:
        raise LimitError(f"point_time_s must be at least {_SHORTEST_POINT_S:g}, not {sweep.point_time_s:g}.")
    if isinstance(sweep, Sweep):
        values["lockin_mV"] = valid_lockin_mV(limits, sweep.lockin_mV)
        values["bias_mV"] = _bias_span(limits, sweep.bias_mV, values["lockin_mV"])
    else:
        values["height_pm"] = _height_span(limits, sweep.height_pm)
    sweep = replace(sweep, **values)
    check_held_time(
        limits, sweep.duration_s / sweep.repeats, "One sweep, out and back,", "Use more repeats of"
    )
    if sweep.duration_s > limits.max_sweep_s * _SLACK:
        raise LimitError(
            f"The sweep would take {sweep.duration_s:.4g} s, over the limit of {limits.max_sweep_s:g} s "
            "(max_sweep_s). Use fewer repeats, or raise that limit."
        )
    return sweep


def check_sweep_from(limits: Limits, ranges: Ranges, sweep: Sweep | ZSweep, setting: Setting) -> None:
    """Check a valid sweep for a tip that is held where feedback puts it at `setting`."""
    limits.check(*setting)
    if isinstance(sweep, ZSweep):
        check_approach(limits, ranges, -min(sweep.height_pm), setting[1], "Keep further away")
        return
    low_mV, high_mV = ranges.bias_mV
    if not low_mV <= min(sweep.bias_mV) <= max(sweep.bias_mV) <= high_mV:
        raise LimitError(
            f"The controller takes biases from {low_mV:g} to {high_mV:g} mV, not {sweep.bias_mV}. "
            "Narrow the sweep."
        )
    check_modulation(sweep.lockin_mV, setting[0])
    widest_mV, pA_per_mV = max(map(abs, sweep.bias_mV)), abs(setting[1] / setting[0])
    held = f"With Z held as at {setting[0]:g} mV and {setting[1]:g} pA, {widest_mV:g} mV would draw"
    if widest_mV * pA_per_mV > (most_pA := most_current_pA(limits, ranges)) * _SLACK:
        raise LimitError(
            f"{held} {widest_mV * pA_per_mV:.0f} pA, over {_current_limit(limits, ranges)}. Stay within "
            f"{most_pA / pA_per_mV:.4g} mV, or start from a higher bias or a lower setpoint."
        )
    if widest_mV <= 10 and widest_mV * pA_per_mV < _FAINTEST_PA:
        raise LimitError(
            f"{held} too little to measure. If the sweep is in volts, give it in mV; if not, start from a "
            "lower bias or a higher setpoint."
        )


def check_approach(limits: Limits, ranges: Ranges, approach_pm: float, setpoint_pA: float, cure: str) -> None:
    """Check a tip that comes this much closer than feedback would hold it, as on a clean junction."""
    most_pm = CLEAN_SLOPE_PM * math.log(most_current_pA(limits, ranges) / setpoint_pA)
    if approach_pm > min(limits.max_approach_pm, most_pm) * _SLACK:
        cause = f"that is over the limit of {limits.max_approach_pm:g} pm (max_approach_pm)"
        if most_pm < limits.max_approach_pm:
            cause = f"from {setpoint_pA:g} pA the current would pass {_current_limit(limits, ranges)}"
        excess_pm = math.ceil(approach_pm - min(limits.max_approach_pm, most_pm))
        raise LimitError(
            f"The tip would come {approach_pm:.0f} pm closer than feedback holds it, and {cause}. "
            f"{cure} by {excess_pm} pm or more."
        )


def check_held_time(limits: Limits, duration_s: float, what: str, cure: str) -> None:
    if duration_s > limits.max_feedback_off_s * _SLACK:
        raise LimitError(
            f"{what} would hold Z for {duration_s:.4g} s, over the limit of {limits.max_feedback_off_s:g} s "
            f"(max_feedback_off_s). {cure} a quicker one, or raise that limit if Z drifts little."
        )


def valid_lockin_mV(limits: Limits, value: Any) -> float:
    if not 0 <= (lockin_mV := number(value, "lockin_mV")) <= limits.max_lockin_mV:
        raise LimitError(
            f"lockin_mV = {lockin_mV:g} is outside 0 to {limits.max_lockin_mV:g} (max_lockin_mV). "
            "Modulate by less, or raise that limit."
        )
    return lockin_mV


def check_modulation(lockin_mV: float, bias_mV: float) -> None:
    """The modulation begins with feedback on, so it has to keep the bias well clear of zero."""
    if lockin_mV > abs(bias_mV) / 2:
        raise LimitError(
            f"A modulation of {lockin_mV:g} mV is too much for feedback at {bias_mV:g} mV. Keep lockin_mV "
            "to half of the bias, or start from a higher bias."
        )


def _current_limit(limits: Limits, ranges: Ranges) -> str:
    if ranges.current_pA <= limits.max_sweep_current_pA:
        return f"the preamplifier's {ranges.current_pA:g} pA"
    return f"the limit of {limits.max_sweep_current_pA:g} pA (max_sweep_current_pA)"


def _count(value: Any, name: str, least: int, most: int) -> int:
    count = number(value, name)
    if not (count.is_integer() and least <= count <= most):
        raise LimitError(f"{name} must be a whole number from {least} to {most}, not {count:g}.")
    return int(count)


def _bias_span(limits: Limits, span: Any, lockin_mV: float) -> tuple[float, float]:
    first_mV, last_mV = pair(span, "the sweep's bias_mV")
    if first_mV == last_mV:
        raise LimitError(f"The sweep goes from {first_mV:g} mV to the same. Give two different ends.")
    limits.check_bias(max(abs(first_mV), abs(last_mV)) + lockin_mV)
    return first_mV, last_mV


def _height_span(limits: Limits, span: Any) -> tuple[float, float]:
    first_pm, last_pm = pair(span, "the sweep's height_pm")
    if abs(last_pm - first_pm) < _HEIGHTS_PM[0] or max(first_pm, last_pm) > _HEIGHTS_PM[1]:
        raise LimitError(
            f"height_pm must span {_HEIGHTS_PM[0]:g} pm or more and stay under {_HEIGHTS_PM[1]:g} pm, unlike "
            f"({first_pm:g}, {last_pm:g}). If that is in nm, give it in pm."
        )
    if -min(first_pm, last_pm) > limits.max_approach_pm:
        raise LimitError(
            f"height_pm goes {-min(first_pm, last_pm):g} pm toward the sample, over the limit of "
            f"{limits.max_approach_pm:g} pm (max_approach_pm). Positive heights lead away from it."
        )
    return first_pm, last_pm
