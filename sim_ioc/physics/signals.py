"""z and the current, as the tip passes over the ground: hops, noise, the loop and the preamplifier."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

from .environment import Environment
from .feedback import Loop, close_loop
from .junction import Junction
from .noise import Noise, Telegraph
from .scanner import Path
from .sweep_noise import SweepNoise
from .tip import Hops, Tip, pulled_hops


class LockInFilter:
    """A lock-in's first-order output filter, read as the mean over each tick. It starts out settled."""

    def __init__(self) -> None:
        self._output: complex | None = None

    def __call__(self, inputs: NDArray, tick_s: float, time_constant_s: float) -> NDArray:
        if not time_constant_s:
            return inputs
        kept = math.exp(-tick_s / time_constant_s)
        start = inputs[0] if self._output is None else self._output
        ends = lfilter([1 - kept], [1, -kept], inputs, zi=[kept * start])[0]
        self._output = ends[-1]
        return inputs + (np.append(start, ends[:-1]) - inputs) * (1 - kept) * time_constant_s / tick_s


class Signals:
    """Holds what runs on from one line to the next. Currents are magnitudes."""

    def __init__(self, environment: Environment, rng: np.random.Generator) -> None:
        self._environment = environment
        self.noise = Noise(environment, rng)
        self.sweep_noise = SweepNoise(environment, self.noise, *rng.spawn(1))
        self.lockin_filter = LockInFilter()
        self._running: tuple[Loop, NDArray] | None = None

    def reseed(self, rng: np.random.Generator) -> None:
        self.noise.reseed(rng)
        self.sweep_noise.reseed(*rng.spawn(1))

    def begin(self) -> None:
        """Start a frame, with the loop settled."""
        self._running, self.lockin_filter = None, LockInFilter()
        self.noise.begin()

    def hops(self, tip: Tip, junction: Junction, closeness: float) -> list[tuple[Telegraph, Hops]]:
        """List what hops under the tip: a loose apex atom, one that the sample pulls at, and adsorbates."""
        environment, noise, taller = self._environment, self.noise, junction.magnification
        pulled = pulled_hops(closeness)
        visits = Hops(
            environment.adsorbate_pm, environment.adsorbate_visits_Hz, 1 / environment.adsorbate_stay_s
        )
        sources = (
            (noise.loose_atom, Hops(taller * tip.hop_pm, tip.hops_Hz, tip.hops_Hz)),
            (noise.pulled_atom, pulled._replace(size_pm=taller * pulled.size_pm)),
            (noise.adsorbate, visits),
        )
        return [(source, hops) for source, hops in sources if hops.out_Hz > 1e-4]

    def following(
        self, ground_pm: NDArray, path: Path, junction: Junction, setpoint_pA: float, gain_nm_per_s: float
    ) -> tuple[NDArray, NDArray]:
        """Return z and the current with feedback on."""
        sensed_pm = ground_pm + self.noise.height_pm(junction, setpoint_pA, path)
        sensed_pm += 1e3 * junction.gap_nm(setpoint_pA)
        loop = close_loop(gain_nm_per_s, junction.decay_per_nm, path.tick_s, self._environment)
        # A filter's state means nothing to another, so a loop that has changed starts out settled.
        same = self._running and np.array_equal(self._running[0].denominator, loop.denominator)
        state = self._running[1] if self._running and same else loop.settled * sensed_pm[0, 0]
        z_pm, state = loop.follow(sensed_pm.ravel(), state)
        z_pm, self._running = z_pm.reshape(ground_pm.shape), (loop, state)
        if loop.oscillation_pm:
            z_pm += self.noise.oscillation_pm(loop.oscillation_pm, loop.oscillation_Hz, path)
        reach_pm = 1e3 * self._environment.z_range_nm
        np.clip(z_pm, -reach_pm, reach_pm, out=z_pm)
        excess = np.clip((sensed_pm - z_pm).astype(np.float32) * (junction.decay_per_nm / 1e3), -50, 50)
        return z_pm, np.minimum(setpoint_pA * np.exp(excess), self._environment.preamplifier_range_pA)

    def held(self, gaps_pm: NDArray, path: Path, junction: Junction) -> NDArray:
        """Return the current with z held."""
        self._running = None
        per_pm, limit_pA = junction.decay_per_nm / 1e3, self._environment.preamplifier_range_pA
        current_pA = junction.contact_pA * np.exp(-np.clip(per_pm * gaps_pm, 0, 60))
        mean_pA = min(max(float(current_pA.mean()), 1.0), limit_pA)
        current_pA += mean_pA * per_pm * self.noise.height_pm(junction, mean_pA, path)
        return np.minimum(current_pA, limit_pA)
