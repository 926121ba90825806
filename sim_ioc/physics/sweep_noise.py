"""Noise while the tip is held: the sources of `noise`, averaged over the long points of a sweep."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

from .environment import Environment
from .noise import ELECTRON_PC, FLICKER_POLES_HZ, HARMONICS, HEIGHT_NOISE_HZ, Noise, Telegraph
from .tip import Hops

_MOST_LOOKS = 16  # at something that hops, within one point


class SweepNoise:
    """It has its own random stream, so that frames do not depend on the sweeps between them."""

    def __init__(self, environment: Environment, tones: Noise, rng: np.random.Generator) -> None:
        self._environment, self._tones = environment, tones
        self.reseed(rng)

    def reseed(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._flicker = -math.inf, np.zeros(len(FLICKER_POLES_HZ))  # when it was last drawn, and its parts

    def current_density(self, currents_pA: NDArray, slopes_pA_per_mV: NDArray) -> NDArray:
        """Return the white noise of preamplifier, shot and bias, in pA per root Hz."""
        environment = self._environment
        electronic = environment.preamplifier_pA**2 + (environment.bias_noise_mV * slopes_pA_per_mV) ** 2
        shot = environment.shot_noise * 2 * ELECTRON_PC * currents_pA
        return np.sqrt(electronic / environment.preamplifier_Hz + shot)

    def current_pA(self, densities: NDArray, start_s: float, tick_s: float) -> NDArray:
        """Return what is added to the current: white noise and hum."""
        white_pA = densities * self._rng.standard_normal(len(densities)) / math.sqrt(2 * tick_s)
        hum_pA = self._environment.hum_pA * HARMONICS
        return white_pA + self._tones.in_time(hum_pA, start_s, tick_s, len(densities))

    def harmonic_pA(self, densities: NDArray, tick_s: float) -> NDArray:
        """Return the noise in a lock-in's X + iY. Each has the band on both sides of the modulation."""
        return densities * self._rng.standard_normal(2 * len(densities)).view(complex) / math.sqrt(tick_s)

    def height_pm(self, decay_per_nm: float, start_s: float, tick_s: float, count: int) -> NDArray:
        """Return what multiplies the current, as a height: vibration, hum in z, white and 1/f noise."""
        environment = self._environment
        white_pm = environment.height_noise_pm / math.sqrt(2 * tick_s * HEIGHT_NOISE_HZ)
        height_pm = self._tones.in_time(self._tones.shaking_pm, start_s, tick_s, count)
        height_pm += white_pm * self._rng.standard_normal(count)
        return height_pm + 1e3 * environment.flicker / decay_per_nm * self._pink(start_s, tick_s, count)

    def hopping_pm(self, source: Telegraph, hops: Hops, tick_s: float, count: int) -> NDArray:
        looks = min(math.ceil(2 * tick_s * (hops.out_Hz + hops.back_Hz)), _MOST_LOOKS)
        return hops.size_pm * source.hopped(hops.out_Hz, hops.back_Hz, tick_s / looks, (count, looks)).mean(1)

    def _pink(self, start_s: float, tick_s: float, count: int) -> NDArray:
        """Return 1/f noise of unit variance, less what a point averages away: parts that each forget."""
        drawn_s, parts = self._flicker
        kept = np.exp(-math.tau * FLICKER_POLES_HZ * max(start_s - drawn_s, 0.0))
        draws = self._rng.standard_normal((len(parts), count + 1))
        parts = kept * parts + np.sqrt(1 - kept**2) * draws[:, 0]
        forgetting = math.tau * FLICKER_POLES_HZ * tick_s
        runs = np.array(
            [
                lfilter([math.sqrt(1 - keep**2)], [1, -keep], drive, zi=[keep * part])[0]
                for keep, drive, part in zip(np.exp(-forgetting), draws[:, 1:], parts, strict=True)
            ]
        )
        self._flicker = start_s + count * tick_s, runs[:, -1]
        return np.sqrt(2 * (forgetting + np.expm1(-forgetting)) / len(parts)) / forgetting @ runs
