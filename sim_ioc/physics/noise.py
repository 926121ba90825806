"""Noise, made in time along the raster, as the height that the loop takes it for.

Each source has its own random stream, so a frame is the same whether taken whole or line by line.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.signal import sosfilt

from .environment import Environment
from .junction import Junction
from .scanner import Path

ELECTRON_PC = 1.602e-7
HARMONICS = np.array([1.0, 0.3, 0.4])  # of the mains, in amplitude
_VIBRATION_HZ = np.array([[1.0, 30.0], [1.0, 30.0], [20.0, 1500.0], [20.0, 1500.0]])
FLICKER_POLES_HZ = np.array([0.1, 1.0, 10.0, 100.0])
_FLICKER_VARIANCE_HZ = 0.4  # the integral of the pink spectrum, over its density at 0 Hz
HEIGHT_NOISE_HZ = 1000.0  # the bandwidth in which `height_noise_pm` is stated
_MAINS_WANDER_S = 200.0  # the period with which the mains frequency strays
_READING_S = 0.01  # over which one reading is averaged


class Noise:
    def __init__(self, environment: Environment, rng: np.random.Generator) -> None:
        self._environment = environment
        low, high = np.log(_VIBRATION_HZ).T
        harmonics_Hz = environment.mains_Hz * np.arange(1, len(HARMONICS) + 1)
        self._tones_Hz = np.concatenate([harmonics_Hz, np.exp(rng.uniform(low, high))])
        self._phases = rng.uniform(0, 2 * math.pi, len(self._tones_Hz) + 1)
        strengths = rng.uniform(0.5, 1, len(_VIBRATION_HZ))
        self._vibration_pm = environment.vibration_pm * math.sqrt(2) * strengths / np.linalg.norm(strengths)
        self._flicker_state = np.zeros((len(FLICKER_POLES_HZ) // 2, 2))
        self.reseed(rng)

    def reseed(self, rng: np.random.Generator) -> None:
        self._white_rng, self._flicker_rng, self._reading_rng = rng.spawn(3)
        self.loose_atom, self.pulled_atom, self.adsorbate = map(Telegraph, rng.spawn(3))
        self._slow_flicker = 0.0, np.zeros(len(FLICKER_POLES_HZ))  # as z last read it: time and state

    def current_density(self, junction: Junction, current_pA: float) -> float:
        """Return the white noise of preamplifier, shot and bias, in pA per root Hz."""
        environment = self._environment
        from_bias_pA = environment.bias_noise_mV * junction.log_slope_per_mV * current_pA
        electronic = (environment.preamplifier_pA**2 + from_bias_pA**2) / environment.preamplifier_Hz
        return math.sqrt(electronic + environment.shot_noise * 2 * ELECTRON_PC * current_pA)

    def reading_pA(self, junction: Junction, current_pA: float) -> float:
        """Return the error of one reading, averaged over 10 ms."""
        return (
            self.current_density(junction, current_pA)
            * self._reading_rng.normal()
            / math.sqrt(2 * _READING_S)
        )

    def z_reading_pm(self, junction: Junction, current_pA: float, time_s: float) -> float:
        """Return the error of one reading of z with feedback on, averaged over 10 ms."""
        environment, rng = self._environment, self._reading_rng
        # 1/f noise is a sum of equal parts that each forget at their own rate.
        kept = np.exp(-math.tau * FLICKER_POLES_HZ * (time_s - self._slow_flicker[0]))
        parts = kept * self._slow_flicker[1] + np.sqrt(1 - kept**2) * rng.standard_normal(len(kept))
        self._slow_flicker = time_s, parts
        flicker_pm = 1e3 * environment.flicker / junction.decay_per_nm * parts.sum() / math.sqrt(len(parts))
        white_pm = math.sqrt(self._white_density(junction, current_pA) / (2 * _READING_S)) * rng.normal()
        Hz, sizes_pm = self.tones(junction, current_pA, _READING_S)
        visited = rng.random() < environment.adsorbate_visits_Hz * environment.adsorbate_stay_s
        tones_pm = sizes_pm @ np.sin(math.tau * Hz * time_s + self._phases[:-1])
        return float(flicker_pm + white_pm + tones_pm + visited * environment.adsorbate_pm)

    def height_density(self, junction: Junction, current_pA: float, Hz: NDArray) -> NDArray:
        """Return the spectrum of the white and 1/f noise in `height_pm`, in pm^2/Hz."""
        zeros_Hz = FLICKER_POLES_HZ[:-1, None] * math.sqrt(10)
        pink = (1 + (Hz / zeros_Hz) ** 2).prod(0) / (1 + (Hz / FLICKER_POLES_HZ[:, None]) ** 2).prod(0)
        flicker_pm = 1e3 * self._environment.flicker / junction.decay_per_nm
        return self._white_density(junction, current_pA) + flicker_pm**2 / _FLICKER_VARIANCE_HZ * pink

    def tones(self, junction: Junction, current_pA: float, mean_over_s: float) -> tuple[NDArray, NDArray]:
        """Return the frequencies of hum and vibration, and their amplitudes in pm after averaging."""
        environment = self._environment
        hum_pm = 1e3 / junction.decay_per_nm * environment.hum_pA / current_pA + environment.hum_pm
        sizes_pm = np.concatenate([hum_pm * HARMONICS, self._vibration_pm])
        return self._tones_Hz, sizes_pm * np.sinc(self._tones_Hz * mean_over_s)

    @property
    def shaking_pm(self) -> NDArray:
        """The amplitudes of the tones that move the tip, whatever the current."""
        return np.concatenate([self._environment.hum_pm * HARMONICS, self._vibration_pm])

    def in_time(self, sizes: NDArray, start_s: float, tick_s: float, count: int) -> NDArray:
        """Return the sum of the first tones, with these amplitudes, as the mean over each of some ticks."""
        Hz, phases = self._tones_Hz[: len(sizes)], self._phases[: len(sizes)]
        angles = math.tau * Hz[:, None] * (start_s + tick_s * (np.arange(count) + 0.5)) + phases[:, None]
        return sizes * np.sinc(Hz * tick_s) @ np.sin(angles)

    def _white_density(self, junction: Junction, current_pA: float) -> float:
        """Return all white noise as a height, in pm^2/Hz."""
        from_current = 1e3 / junction.decay_per_nm * self.current_density(junction, current_pA) / current_pA
        return from_current**2 + self._environment.height_noise_pm**2 / HEIGHT_NOISE_HZ

    def begin(self) -> None:
        """Start a frame, whose tick may differ from the last one's."""
        self._flicker_state[:] = 0

    def height_pm(self, junction: Junction, current_pA: float, path: Path) -> NDArray:
        """Return all noise along a path, each tick's mean: dz = dI / (2 kappa I)."""
        shape, pm_per_share = path.z_error_pm.shape, 1e3 / junction.decay_per_nm
        per_density = pm_per_share / math.sqrt(2 * path.tick_s)
        white = self._white_rng.standard_normal(shape, np.float32)
        white *= math.sqrt(self._white_density(junction, current_pA) / (2 * path.tick_s))
        drive = self._flicker_rng.standard_normal(white.size, np.float32)
        drive *= per_density * self._environment.flicker / math.sqrt(_FLICKER_VARIANCE_HZ)
        pink, self._flicker_state = sosfilt(_pinking(path.tick_s), drive, zi=self._flicker_state)

        Hz, tones_pm = self.tones(junction, current_pA, path.tick_s)
        phases = np.tile(self._phases[:-1], (shape[0], 1))
        strayed = np.sin(math.tau * path.starts_s / _MAINS_WANDER_S + self._phases[-1]) * _MAINS_WANDER_S
        harmonics = np.arange(len(HARMONICS))
        phases[:, harmonics] += np.outer(strayed * self._environment.mains_wander_Hz, harmonics + 1)
        if self._environment.hum_in_step:
            periods = Hz[0] * path.ticks_s.size * path.tick_s
            slip_Hz = Hz[harmonics] * (max(round(periods), 1) / periods - 1)
            phases[:, harmonics] += math.tau * np.outer(path.starts_s, slip_Hz)
        return _sinusoids(tones_pm, Hz, phases, path) + pink.reshape(shape) + white

    def oscillation_pm(self, size_pm: float, frequency_Hz: float, path: Path) -> NDArray:
        return _sinusoids(np.array([size_pm]), np.array([frequency_Hz]), self._phases[-1:], path)


class Telegraph:
    """An atom that hops between two sites: a two-state Markov chain."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng, self._hopped = rng, False

    def hopped(self, out_Hz: float, back_Hz: float, tick_s: float, shape: tuple[int, ...]) -> NDArray:
        """Say, for each tick, whether it is on its other site."""
        mixed = -math.expm1(-(out_Hz + back_Hz) * tick_s)
        draws = self._rng.random(math.prod(shape), np.float32)
        events = np.flatnonzero(draws < mixed)
        states = np.append(self._hopped, draws[events] < mixed * out_Hz / (out_Hz + back_Hz))
        self._hopped = bool(states[-1])
        return np.repeat(states, np.diff(events, prepend=0, append=len(draws))).reshape(shape)


def _sinusoids(sizes: NDArray, Hz: NDArray, phases: NDArray, path: Path) -> NDArray:
    # The angle-sum rule makes this one small matrix product.
    by_line = 2 * math.pi * np.outer(path.starts_s, Hz) + phases
    by_tick = 2 * math.pi * np.outer(Hz, path.ticks_s)
    lines = np.hstack([sizes * np.sin(by_line), sizes * np.cos(by_line)])
    return lines @ np.vstack([np.cos(by_tick), np.sin(by_tick)])


@lru_cache(maxsize=16)
def _pinking(tick_s: float) -> NDArray:
    """A pole and a zero in each decade give 1/f. The gain at 0 Hz is 1."""
    poles = np.exp(-2 * math.pi * FLICKER_POLES_HZ * tick_s)
    zeros = np.append(poles[:-1] ** math.sqrt(10), 0.0)
    sections = np.array([[*np.poly(zeros[i : i + 2]), *np.poly(poles[i : i + 2])] for i in (0, 2)])
    sections[:, :3] *= sections[:, 3:].sum(1, keepdims=True) / sections[:, :3].sum(1, keepdims=True)
    return sections
