"""Sweeps of the bias or of the height, and the spectra that they give."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

Curve = NDArray[np.floating]


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """A sweep of the bias, out and back, with the tip's height held.

    Parameters
    ----------
    bias_mV
        From where to where. The sweep may cross zero.
    points, point_time_s
        The number of points in each direction, and the time for each.
    repeats
        How many sweeps are averaged. Feedback sets the height afresh before each.
    lockin_mV
        The lock-in's peak modulation. With 0 the lock-in is not used.

    Examples
    --------
    >>> Sweep(bias_mV=(-500, 500), points=201, point_time_s=0.02).duration_s
    8.04
    """

    bias_mV: tuple[float, float]
    points: int = 201
    point_time_s: float = 0.02
    repeats: int = 1
    lockin_mV: float = 0.0

    @property
    def duration_s(self) -> float:
        """Time for both directions and all repeats, without ramps and settling."""
        return 2 * self.repeats * self.points * self.point_time_s


@dataclass(frozen=True, kw_only=True)
class ZSweep:
    """A sweep of the tip's height, out and back, at a fixed bias.

    Parameters
    ----------
    height_pm
        From where to where, counted from where feedback holds the tip. Positive is further away.
    points, point_time_s, repeats
        As for `Sweep`.

    Examples
    --------
    >>> ZSweep(height_pm=(0, 300), points=50).duration_s
    2.0
    """

    height_pm: tuple[float, float] = (0.0, 300.0)
    points: int = 61
    point_time_s: float = 0.02
    repeats: int = 1

    @property
    def duration_s(self) -> float:
        return 2 * self.repeats * self.points * self.point_time_s


@dataclass(frozen=True, kw_only=True)
class _Swept:
    """The currents of one sweep, and where and how it was taken. Both directions are in one order."""

    _AXIS_KEY: ClassVar[str]  # ends the event key of the swept quantity

    current_pA: Curve
    current_back_pA: Curve
    x_nm: float  # in scanner coordinates
    y_nm: float
    held_bias_mV: float  # feedback set the height at this bias and setpoint
    setpoint_pA: float
    z_before_pm: float  # with feedback on
    z_after_pm: float
    duration_s: float
    time_s: float  # the microscope's clock at the end of the sweep
    point_time_s: float = math.nan
    repeats: float = 1.0

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self | None:
        """Pick the spectrum out of an event's data, whatever the device's name; None if it holds none."""
        axis = next((key for key in data if key.endswith(f"_sweep_{cls._AXIS_KEY}")), None)
        if axis is None:
            return None
        prefix = axis.removesuffix(cls._AXIS_KEY)
        own = {item.name: data[key] for item in fields(cls) if (key := prefix + item.name) in data}
        return cls(**{key: np.asarray(v, float) if np.ndim(v) else float(v) for key, v in own.items()})  # type: ignore[arg-type]


@dataclass(frozen=True, kw_only=True)
class Spectrum(_Swept):
    """Current against bias. The lock-in's signal is NaN throughout where none was used."""

    _AXIS_KEY = "bias_mV"

    bias_mV: Curve
    lockin_pA: Curve
    lockin_back_pA: Curve
    lockin_mV: float = 0.0  # the peak modulation; dI/dV is the lock-in's signal over this


@dataclass(frozen=True, kw_only=True)
class ZSpectrum(_Swept):
    """Current against the tip's height."""

    _AXIS_KEY = "height_pm"

    height_pm: Curve
