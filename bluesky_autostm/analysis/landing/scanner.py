"""What the scanner was told to do, and how much creep each moment owes to that."""

import cmath
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bluesky_autostm.model import Frame

# A move D goes on by c D log10(t), which is a sum of first-order lags with evenly spaced ln(tau).
_TAUS_S = 0.4 * np.exp(np.arange(14))
_PER_DECADE = np.full(len(_TAUS_S), 1 / math.log(10))
_BEND = _PER_DECADE * np.log10(_TAUS_S / 10).clip(max=2)  # for a law that is not quite logarithmic

# What a piezo may do with each of `Place.levers_nm`, as the sd of a share of it:
LEVER_SD = np.array(
    [
        0.02,  # creep for each decade of time
        0.002,  # its change from one decade to the next
        0.015,  # creep toward the start of the lines, if a scan rests there and not at their middle
        0.02,  # the fast axis is over before it has crept, so it has another gain
    ]
)


@dataclass(frozen=True, eq=False)
class Place:
    """A place on the sample, known by where the scanner had to be sent at one moment to be over it.

    `levers_nm`, times the piezo's unknown shares, give its creep at that moment. With NaN, only drift counts.
    """

    xy_nm: complex
    time_s: float
    levers_nm: NDArray[np.complex128]
    error_nm: float = 0.0  # the sd of `xy_nm` in each axis


@dataclass(frozen=True, eq=False)
class Scanner:
    """The scanner's commands so far, in a state of fixed size. Each step returns a new one."""

    xy_nm: complex
    time_s: float
    _lagged_nm: NDArray[np.complex128]  # [path, tau]: of the tip or its line's middle; of the line's start

    @classmethod
    def at_rest(cls, xy_nm: complex, time_s: float) -> "Scanner":
        return cls(xy_nm, time_s, np.outer([xy_nm, 0j], np.ones_like(_TAUS_S)))

    def place(self) -> Place:
        """Return the place that is under the tip now."""
        return Place(self.xy_nm, self.time_s, _levers_nm(self._lagged_nm, 0j))

    def waited(self, until_s: float) -> "Scanner":
        return self._glided(self.xy_nm, 0j, 0j, until_s)

    def moved(self, xy_nm: complex, time_s: float) -> "Scanner":
        return replace(self.waited(time_s), xy_nm=xy_nm)

    def scanned(self, frame: Frame) -> tuple["Scanner", Callable[[ArrayLike], Place]]:
        """Return the scanner after `frame`, and a function from the frame's (x_px, y_px) to a `Place`."""
        across = cmath.rect(1, math.radians(frame.angle_deg))
        (width_nm, height_nm), (lines, pixels) = frame.size_nm, frame.z_pm.shape
        began = self.waited(frame.time_s - frame.duration_s)
        top_nm, to_start_nm = complex(*frame.center_nm) - 0.5j * across * height_nm, -across * width_nm / 2
        velocity = 1j * across * height_nm / frame.duration_s

        def after(share: float) -> Scanner:
            return began._glided(top_nm, velocity, to_start_nm, began.time_s + share * frame.duration_s)

        def place_of(xy_px: ArrayLike) -> Place:
            x_px, y_px = np.asarray(xy_px, float)
            then = after(min(max((y_px + 0.5) / lines, 0.0), 1.0))
            along_line_nm = across * width_nm * ((x_px + 0.5) / pixels - 0.5)
            xy_nm = complex(*frame.to_scanner_nm(xy_px))
            return Place(xy_nm, then.time_s, _levers_nm(then._lagged_nm, along_line_nm))

        ended = after(1.0)
        return replace(ended, xy_nm=ended.xy_nm + to_start_nm), place_of

    def _glided(self, from_nm: complex, velocity: complex, to_start_nm: complex, until_s: float) -> "Scanner":
        elapsed_s = max(until_s - self.time_s, 0.0)
        inputs_nm = np.array([from_nm - velocity * _TAUS_S, np.full(len(_TAUS_S), to_start_nm)])
        lagged_nm = self._lagged_nm - np.expm1(-elapsed_s / _TAUS_S) * (inputs_nm - self._lagged_nm)
        lagged_nm[0] += velocity * elapsed_s
        return Scanner(from_nm + velocity * elapsed_s, self.time_s + elapsed_s, lagged_nm)


def _levers_nm(lagged_nm: NDArray, along_line_nm: complex) -> NDArray[np.complex128]:
    path_nm, start_nm = lagged_nm
    return np.array([_PER_DECADE @ path_nm, _BEND @ path_nm, _PER_DECADE @ start_nm, along_line_nm])
