"""The z loop. With a logarithmic error it is linear in height, so it is one filter along the raster.

Open loop: 2 kappa (P + K / s), then the preamplifier's lag, then the piezo's resonance.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter, lfilter_zi

from .environment import Environment

_RINGING_DAMPING = 0.01  # left to a mode that has saturated
_LIMIT_CYCLE = 4.0  # amplitude in ln I at unit growth per radian; a modeling choice


@dataclass(frozen=True, kw_only=True)
class Loop:
    """The closed loop, sampled once a pixel."""

    numerator: NDArray
    denominator: NDArray
    settled: NDArray  # the filter's state after a long unit input
    oscillation_Hz: float
    oscillation_pm: float  # 0 while the loop is stable

    def follow(self, height_pm: NDArray, state: NDArray) -> tuple[NDArray, NDArray]:
        """Return z for a run of heights, and the state with which to go on."""
        return lfilter(self.numerator, self.denominator, height_pm, zi=state)

    def power_gain(self, cycles_per_tick: NDArray) -> NDArray:
        """Return the share of a wave's variance that reaches z."""
        delays = np.exp(-1j * math.tau * np.outer(cycles_per_tick, np.arange(len(self.denominator))))
        return abs(delays @ self.numerator / (delays @ self.denominator)) ** 2


@lru_cache(maxsize=64)
def close_loop(gain_nm_per_s: float, decay_per_nm: float, tick_s: float, environment: Environment) -> Loop:
    resonance = 2 * math.pi * environment.piezo_Hz  # s is in these units, which keeps the roots accurate
    forward = decay_per_nm * np.array([environment.proportional_pm / 1e3, gain_nm_per_s / resonance])
    preamplifier = [environment.piezo_Hz / environment.preamplifier_Hz, 1.0]
    closed = np.convolve(preamplifier, [1.0, 1 / environment.piezo_quality, 1.0, 0.0])
    closed[-2:] += forward
    poles = np.roots(closed).astype(complex)
    shares = -np.polyval(forward, poles) / np.polyval(np.polyder(closed), poles) / poles

    # A growing mode saturates: it becomes a steady oscillation, and rings on after every step.
    worst = poles[poles.real.argmax()]
    growth = max(worst.real / abs(worst), 0.0)
    poles = np.where(poles.real < 0, poles, 1j * poles.imag - _RINGING_DAMPING * abs(poles))

    # Each mode is integrated exactly, for a height that runs straight from one pixel to the next.
    steps = poles * resonance * tick_s
    decays, means = np.exp(steps), np.expm1(steps) / steps
    modes = [
        np.convolve([1 - mean, mean - decay], np.poly(np.delete(decays, mode)))
        for mode, (mean, decay) in enumerate(zip(means, decays, strict=True))
    ]
    numerator = (shares @ np.array(modes)).real
    denominator = np.poly(decays).real
    numerator *= denominator.sum() / numerator.sum()
    return Loop(
        numerator=numerator,
        denominator=denominator,
        settled=lfilter_zi(numerator, denominator),
        oscillation_Hz=abs(worst.imag) * environment.piezo_Hz,
        oscillation_pm=1e3 * _LIMIT_CYCLE * math.sqrt(growth) / decay_per_nm,
    )
