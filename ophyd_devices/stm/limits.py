"""The safety envelope. What lies outside it is refused, never clipped."""

import math
import tomllib
from dataclasses import dataclass, fields
from difflib import get_close_matches
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .backend import ScanSettings
from .errors import LimitError

Range = tuple[float, float]

_SLACK = 1e-6  # controllers keep float32, so a value on a limit can read back just beyond it
_MIN_PIXELS = 2


def number(value: Any, name: str) -> float:
    """Return `value` as a float, refusing text, booleans, NaN and infinity."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise LimitError(f"{name} must be a finite number, not {value!r}.")
    return float(value)


def pair(values: Any, name: str) -> Range:
    """Return two finite floats."""
    if not np.iterable(values) or isinstance(values, str) or len(tuple(values)) != 2:
        raise LimitError(f"{name} must be two numbers, not {values!r}.")
    first, second = (number(value, f"Each of {name}") for value in values)
    return first, second


def _range(values: Any, name: str) -> Range:
    low, high = pair(values, name)
    if low >= high:
        raise LimitError(f"{name} runs from {low:g} to {high:g}. Give the lower end first.")
    return low, high


def _within(value: Any, bounds: Range) -> Any:
    return (value >= bounds[0] * (1 - _SLACK)) & (value <= bounds[1] * (1 + _SLACK))


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What the device may do. The defaults are cautious for a metal; set them for each sample.

    Every field is a keyword, with its unit in its name. docs/reference/devices.md explains each.

    Examples
    --------
    >>> limits = Limits(min_resistance_MOhm=1000, excluded_bias_mV=[(-150, 300)])
    >>> limits.allows([200, 500], 100).tolist()
    [False, True]
    """

    bias_mV: Range = (10.0, 2000.0)  # magnitude, for either polarity
    setpoint_pA: Range = (5.0, 2000.0)
    excluded_bias_mV: tuple[Range, ...] = ()  # signed, such as a sample's gap; the ends are allowed
    min_resistance_MOhm: float = 10.0

    ramp_mV_per_s: float = 1000.0
    ramp_pA_per_s: float = 10_000.0
    max_step_mV: float = 50.0
    max_step_fraction: float = 0.1  # of bias or setpoint, with feedback on
    settle_s: float = 0.2
    max_dive_pm: float = 120.0  # beyond what the change of resistance explains
    z_margin: float = 0.05  # share of the Z range, at each end, in which the tip is withdrawn
    max_feedback_off_s: float = 30.0
    gain_nm_per_s: Range = (5.0, 500.0)

    max_size_nm: float = 500.0
    max_offset_nm: float = 1000.0  # of any part of the frame from the scanner's center, in x and y
    max_speed_nm_per_s: float = 500.0
    max_pixels: int = 1024  # and lines
    max_scan_s: float = 7200.0

    max_pulse_mV: float = 5000.0  # 0 forbids pulses
    max_pulse_s: float = 0.2

    max_sweep_s: float = 600.0  # with all repeats; each of them keeps to max_feedback_off_s
    max_sweep_current_pA: float = 10_000.0  # with Z held; the preamplifier's range if that is less
    max_approach_pm: float = 150.0  # below the height at which feedback holds the tip; 0 forbids any
    max_lockin_mV: float = 100.0

    def __post_init__(self) -> None:
        for item in fields(self):
            object.__setattr__(self, item.name, self._validated(item.name, item.default))
        if self.bias_mV[1] <= 10:
            raise LimitError(f"bias_mV is {self.bias_mV}, which looks like volts. Give it in mV.")
        if self.setpoint_pA[0] < 0.1 or self.setpoint_pA[1] <= 2:
            raise LimitError(f"setpoint_pA is {self.setpoint_pA}, which looks like nA or A. Give it in pA.")
        for low, high in self.excluded_bias_mV:
            if max(abs(low), abs(high)) < self.bias_mV[0]:
                raise LimitError(
                    f"excluded_bias_mV ({low:g}, {high:g}) excludes nothing, since the least bias is "
                    f"{self.bias_mV[0]:g} mV. If that is in volts, give it in mV; otherwise leave it out."
                )
        for name in ("z_margin", "max_step_fraction"):
            if getattr(self, name) >= 0.5:
                raise LimitError(f"{name} is a share, such as 0.1, and must be under 0.5.")

    def _validated(self, name: str, default: Any) -> Any:
        value = getattr(self, name)
        if name == "excluded_bias_mV":
            if isinstance(value, list | tuple | np.ndarray) and all(np.iterable(item) for item in value):
                return tuple(_range(item, name) for item in value)
            return (_range(value, name),)
        if isinstance(default, tuple):
            low, high = _range(value, name)
            if low <= 0:
                raise LimitError(f"{name} bounds a magnitude, so both ends must be above 0, not {low:g}.")
            return low, high
        value = number(value, name)
        if value < 0 or (value == 0 and name not in ("settle_s", "max_pulse_mV", "max_approach_pm")):
            raise LimitError(f"{name} must be above 0, not {value:g}.")
        return type(default)(value)

    @classmethod
    def from_file(cls, path: str | PathLike[str]) -> Self:
        """Read a TOML file whose keys, in any letter case, are these fields, bare or under `[limits]`."""
        names = {item.name.lower(): item.name for item in fields(cls)}
        try:
            table = tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
        except ValueError as error:
            raise LimitError(
                f"{path} is not TOML in UTF-8 ({error}). Write lines such as: bias_mV = [10, 500]"
            ) from None
        entries = [
            entry
            for key, value in table.items()
            for entry in (
                value.items() if key.lower() == "limits" and type(value) is dict else [(key, value)]
            )
        ]
        if not entries:
            raise LimitError(f"{path} holds no limits. Write lines such as: bias_mV = [10, 500]")
        values: dict[str, Any] = {}
        for key, value in entries:
            if key.lower() not in names:
                nearest = get_close_matches(key.lower(), names, n=1) or names
                raise LimitError(f"{path}: {key} is not a limit. Use {', '.join(names[n] for n in nearest)}.")
            if names[key.lower()] in values:
                raise LimitError(f"{path}: {key} is given twice. Keep one.")
            values[names[key.lower()]] = value
        try:
            return cls(**values)
        except LimitError as error:
            raise LimitError(f"{path}: {error}") from None

    def allows(self, bias_mV: ArrayLike, setpoint_pA: ArrayLike) -> NDArray[np.bool_]:
        """Say, for numbers or arrays, where the feedback may be on."""
        bias, setpoint = np.asarray(bias_mV, float), np.asarray(setpoint_pA, float)
        allowed = _within(abs(bias), self.bias_mV) & _within(setpoint, self.setpoint_pA)
        allowed &= 1e3 * abs(bias) >= self.min_resistance_MOhm * setpoint * (1 - _SLACK)
        return allowed & np.logical_not(self.excludes(bias, bias))

    def undo_rounding(self, setting: Range, rounding: Range) -> Range:
        """Move a (bias_mV, setpoint_pA) that is no more than `rounding` outside the limits onto them.

        Any other setting is returned as it is.
        """
        if self.allows(*setting):
            return setting
        by_mV, by_pA = (min(most, abs(value) / 10) for most, value in zip(rounding, setting, strict=True))
        bias_mV = math.copysign(np.clip(abs(setting[0]), *self.bias_mV), setting[0])
        for low, high in self.excluded_bias_mV:
            if low < bias_mV < high:
                bias_mV = low if bias_mV < (low + high) / 2 else high
        most_pA = max(1e3 * abs(bias_mV) / self.min_resistance_MOhm, setting[1] - by_pA / 2)
        setpoint_pA = float(np.clip(min(setting[1], most_pA), *self.setpoint_pA))
        bias_mV = math.copysign(max(abs(bias_mV), self.min_resistance_MOhm * setpoint_pA / 1e3), bias_mV)
        near = abs(bias_mV - setting[0]) <= by_mV and abs(setpoint_pA - setting[1]) <= by_pA
        return (bias_mV, setpoint_pA) if near and self.allows(bias_mV, setpoint_pA) else setting

    def excludes(self, from_mV: Any, to_mV: Any) -> Any:
        """Say whether an excluded range lies between two biases, or holds either."""
        low, high = np.minimum(from_mV, to_mV), np.maximum(from_mV, to_mV)
        found = np.False_
        for start, end in self.excluded_bias_mV:
            found = found | ((high > start + _SLACK * abs(start)) & (low < end - _SLACK * abs(end)))
        return found

    def check(self, bias_mV: float, setpoint_pA: float) -> None:
        """Raise `LimitError`, naming cause and cure, unless the feedback may be on at this setting."""
        bias_mV, setpoint_pA = self.check_bias(bias_mV), self.check_setpoint(setpoint_pA)
        if abs(bias_mV) < self.bias_mV[0] * (1 - _SLACK):
            hint = " If that is in volts, give it in mV." if 0 < abs(bias_mV) <= 10 else ""
            raise LimitError(
                f"A bias of {bias_mV:g} mV is under the limit of {self.bias_mV[0]:g} mV (bias_mV), "
                f"where feedback would drive the tip down.{hint}"
            )
        if self.excludes(bias_mV, bias_mV):
            raise LimitError(
                f"A bias of {bias_mV:g} mV lies in excluded_bias_mV {self.excluded_bias_mV}. "
                "Choose one outside."
            )
        if not self.allows(bias_mV, setpoint_pA):
            least = self.min_resistance_MOhm
            raise LimitError(
                f"{bias_mV:g} mV at {setpoint_pA:g} pA is {1e3 * abs(bias_mV) / setpoint_pA:.3g} "
                f"MOhm, under the limit of {least:g} (min_resistance_MOhm). Use at least "
                f"{least * setpoint_pA / 1e3:g} mV or at most {1e3 * abs(bias_mV) / least:g} pA; "
                "both can move at once."
            )

    def check_bias(self, bias_mV: Any) -> float:
        """Apply the one limit on bias that holds even with feedback off."""
        bias = number(bias_mV, "The bias in mV")
        if abs(bias) > self.bias_mV[1] * (1 + _SLACK):
            raise LimitError(
                f"A bias of {bias:g} mV is over the limit of {self.bias_mV[1]:g} mV (bias_mV). Ask for less."
            )
        return bias

    def check_setpoint(self, setpoint_pA: Any) -> float:
        setpoint = number(setpoint_pA, "The setpoint in pA")
        if not _within(setpoint, self.setpoint_pA):
            low, high = self.setpoint_pA
            hint = "If that is in nA or A, give it in pA" if 0 < setpoint < low else "Choose one inside"
            raise LimitError(
                f"A setpoint of {setpoint:g} pA is outside {low:g} to {high:g} pA (setpoint_pA). {hint}."
            )
        return setpoint

    def check_gain(self, gain_nm_per_s: Any) -> float:
        gain = number(gain_nm_per_s, "The gain in nm/s")
        if not _within(gain, self.gain_nm_per_s):
            low, high = self.gain_nm_per_s
            raise LimitError(
                f"A gain of {gain:g} nm/s is outside {low:g} to {high:g} (gain_nm_per_s). Choose one inside."
            )
        return gain

    def check_pulse(self, pulse: Any) -> Range:
        bias_mV, duration_s = pair(pulse, "a pulse's (bias_mV, duration_s)")
        if not (abs(bias_mV) <= self.max_pulse_mV and 0 < duration_s <= self.max_pulse_s):
            raise LimitError(
                f"A pulse of {bias_mV:g} mV for {duration_s:g} s is outside the limits of "
                f"{self.max_pulse_mV:g} mV (max_pulse_mV) and {self.max_pulse_s:g} s (max_pulse_s)."
            )
        if abs(bias_mV) <= 10:
            raise LimitError(f"A pulse of {bias_mV:g} mV does nothing. If that is in volts, give it in mV.")
        return bias_mV, duration_s

    def check_scan_value(self, name: str, value: Any) -> float:
        """Check one field of `ScanSettings` by itself, and return it as its proper type."""
        value = number(value, name)
        low, high, limit = {
            "width_nm": (0.01, self.max_size_nm, "max_size_nm"),
            "height_nm": (0.01, self.max_size_nm, "max_size_nm"),
            "center_x_nm": (-self.max_offset_nm, self.max_offset_nm, "max_offset_nm"),
            "center_y_nm": (-self.max_offset_nm, self.max_offset_nm, "max_offset_nm"),
            "angle_deg": (-360, 360, "one turn"),
            "pixels": (_MIN_PIXELS, self.max_pixels, "max_pixels"),
            "lines": (_MIN_PIXELS, self.max_pixels, "max_pixels"),
            "speed_nm_per_s": (0.01, self.max_speed_nm_per_s, "max_speed_nm_per_s"),
        }[name]
        if not low - _SLACK * abs(low) <= value <= high * (1 + _SLACK):
            raise LimitError(f"{name} = {value:g} is outside {low:g} to {high:g} ({limit}). Check its unit.")
        if name not in ("pixels", "lines"):
            return value
        if not value.is_integer():
            raise LimitError(f"{name} must be a whole number, not {value:g}.")
        return int(value)

    def check_scan(self, scan: ScanSettings, reach_nm: float = math.inf) -> None:
        """Check a whole frame, also against how far the scanner reaches from its center."""
        for name, value in vars(scan).items():
            self.check_scan_value(name, value)
        cos, sin = (abs(turn(math.radians(scan.angle_deg))) for turn in (math.cos, math.sin))
        corner_nm = max(
            abs(scan.center_x_nm) + (scan.width_nm * cos + scan.height_nm * sin) / 2,
            abs(scan.center_y_nm) + (scan.width_nm * sin + scan.height_nm * cos) / 2,
        )
        if corner_nm > min(self.max_offset_nm, reach_nm) * (1 + _SLACK):
            limit = "max_offset_nm" if self.max_offset_nm <= reach_nm else "the scanner's range"
            raise LimitError(
                f"The frame reaches {corner_nm:g} nm from the scanner's center, beyond "
                f"{min(self.max_offset_nm, reach_nm):g} nm ({limit}). Move it in or shrink it."
            )
        if scan.duration_s > self.max_scan_s:
            raise LimitError(
                f"The frame would take {scan.duration_s:.0f} s, over the limit of {self.max_scan_s:g} s "
                "(max_scan_s). Scan faster or take fewer lines."
            )
