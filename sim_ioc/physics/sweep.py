"""What to sweep, the lock-in's settings, and the spectrum that comes back."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from .tip import Tip

MOST_POINTS = 16_384
_MOST_REPEATS = 10_000
_CYCLE = np.cos(math.pi * (np.arange(16) + 0.5) / 16)  # the modulation, at even steps through half a period


@dataclass(frozen=True, kw_only=True)
class LockIn:
    """A lock-in amplifier that modulates the bias. Its signal is the current's first harmonic, in pA peak.

    Parameters
    ----------
    amplitude_mV
        The peak modulation; 0 is off.
    frequency_Hz, time_constant_s
        Of the modulation, and of the first-order output filter.
    phase_deg
        The error of its phase, which lets the capacitive current into the signal.

    Examples
    --------
    >>> LockIn(amplitude_mV=10).frequency_Hz
    800.0
    """

    amplitude_mV: float = 0.0
    frequency_Hz: float = 800.0
    time_constant_s: float = 0.003
    phase_deg: float = 0.0

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, vars(self).values())):
            raise ValueError(f"A lock-in's settings must be finite numbers; got {self}.")
        if min(self.amplitude_mV, self.time_constant_s) < 0 or self.frequency_Hz <= 0:
            raise ValueError(
                f"A lock-in needs a frequency above 0, and nothing negative but phase; got {self}."
            )

    @property
    def swings_mV(self) -> NDArray:
        """What the modulation adds to the bias, at the instants over which a cycle is averaged."""
        return self.amplitude_mV * _CYCLE if self.amplitude_mV else np.zeros(1)

    def demodulated_pA(self, currents_pA: NDArray, capacitance_pF: float) -> NDArray:
        """Return X + iY from the currents at `swings_mV`, in a last axis."""
        capacitive_pA = math.tau * self.frequency_Hz * capacitance_pF * self.amplitude_mV / 1e3
        signal_pA = currents_pA @ (2 * _CYCLE / len(_CYCLE)) + 1j * capacitive_pA
        return signal_pA * np.exp(-1j * math.radians(self.phase_deg))


@dataclass(frozen=True, kw_only=True)
class SweepPlan:
    """A sweep of the bias or of the height, with z held.

    Parameters
    ----------
    span
        From where to where. Heights count from the held z, and positive is further away.
    swept
        "bias_mV" or "height_pm".
    points, point_time_s, repeats
        The points in each direction, the time for each, and how many sweeps are averaged.
    values
        The points themselves, if they are not evenly spaced. They replace `span` and `points`.
    backward
        Whether each sweep also returns.
    holds_z, restores_bias
        A controller lets its operator switch these off.
    offset_pm
        A retraction for the length of the sweep.
    settle_s, slew_mV_per_s
        The wait before the first point and after the last, and the rate of the ramps to and from them.
    guard_pA
        The sweep ends at a current outside this range.

    Examples
    --------
    >>> SweepPlan(span=(0, 300), swept="height_pm", points=4).axis.tolist()
    [0.0, 100.0, 200.0, 300.0]
    """

    span: tuple[float, float] = (-500.0, 500.0)
    swept: Literal["bias_mV", "height_pm"] = "bias_mV"
    points: int = 201
    point_time_s: float = 0.02
    repeats: int = 1
    values: tuple[float, ...] = ()
    backward: bool = True
    holds_z: bool = True
    restores_bias: bool = True
    offset_pm: float = 0.0
    settle_s: float = 0.02
    slew_mV_per_s: float = 1000.0
    guard_pA: tuple[float, float] = (-math.inf, math.inf)

    def __post_init__(self) -> None:
        if self.swept not in ("bias_mV", "height_pm"):
            raise ValueError(f"swept must be 'bias_mV' or 'height_pm', not {self.swept!r}.")
        if len(self.span) != 2 or not all(map(math.isfinite, (*self.span, *self.values, self.offset_pm))):
            raise ValueError(f"A sweep needs two finite ends and a finite offset; got {self.span}.")
        for name, least, most in (("points", 2, MOST_POINTS), ("repeats", 1, _MOST_REPEATS)):
            count = len(self.values) if name == "points" and self.values else getattr(self, name)
            if not least <= count <= most or count != int(count):
                raise ValueError(f"{name} must be a whole number from {least} to {most}, not {count}.")
            object.__setattr__(self, name, int(count))
        if not (
            0 < self.point_time_s < math.inf and 0 <= self.settle_s < math.inf and self.slew_mV_per_s > 0
        ):
            raise ValueError(
                "point_time_s and slew_mV_per_s must be above 0, and settle_s 0 or more; "
                f"got {self.point_time_s}, {self.slew_mV_per_s} and {self.settle_s}."
            )

    @cached_property
    def axis(self) -> NDArray:
        return np.array(self.values, float) if self.values else np.linspace(*self.span, self.points)

    @property
    def of_bias(self) -> bool:
        return self.swept == "bias_mV"

    @property
    def ticks(self) -> int:
        """The points of all directions and repeats."""
        return (1 + self.backward) * self.points * self.repeats

    def schedule(self, ticks: NDArray) -> tuple[NDArray, NDArray]:
        """Return the direction (0 is out) and the point that each tick measures."""
        back, along = np.divmod(ticks % ((1 + self.backward) * self.points), self.points)
        return back, np.where(back, self.points - 1 - along, along)


@dataclass(kw_only=True)
class SimulatedSpectrum:
    """The curves of one sweep, all in the order of `axis`. A point is NaN until all its repeats are done.

    Parameters
    ----------
    plan, x_nm, y_nm
        The sweep, and where the tip was sent, in scanner coordinates.
    currents_pA, harmonics_pA
        `[direction, point]`: the signed current, and the lock-in's X + iY, which is NaN where it was off.
    true_place_nm, true_tip, true_peak_pA
        Truth: the mean place on the sample, the tip at the start, and the largest current before clipping.

    Examples
    --------
    >>> scope.sweep(SweepPlan()).current_back_pA  # doctest: +SKIP
    """

    plan: SweepPlan
    x_nm: float
    y_nm: float
    currents_pA: NDArray
    harmonics_pA: NDArray
    true_place_nm: NDArray
    true_tip: Tip
    true_peak_pA: float = 0.0

    @classmethod
    def blank(cls, plan: SweepPlan, sent_nm: NDArray, place_nm: NDArray, tip: Tip) -> "SimulatedSpectrum":
        return cls(
            plan=plan,
            x_nm=float(sent_nm[0]),
            y_nm=float(sent_nm[1]),
            currents_pA=np.full((2, plan.points), np.nan),
            harmonics_pA=np.full((2, plan.points), complex(np.nan, np.nan)),
            true_place_nm=place_nm,
            true_tip=tip,
        )

    @property
    def axis(self) -> NDArray:
        return self.plan.axis

    @property
    def current_pA(self) -> NDArray:
        return self.currents_pA[0]

    @property
    def current_back_pA(self) -> NDArray:
        return self.currents_pA[1]

    @property
    def lockin_pA(self) -> NDArray:
        return self.harmonics_pA[0].real

    @property
    def lockin_back_pA(self) -> NDArray:
        return self.harmonics_pA[1].real
