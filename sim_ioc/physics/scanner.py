"""Why the tip is not where it was sent: thermal drift and piezo creep."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .environment import Environment

_WANDER_PERIODS_S = (2_500.0, 20_000.0)
_WANDER_TERMS = 4
_Z_SHARE = 1 / 3
_CREEP_SPACING = 1.25  # between the logarithms of neighboring time constants
_CREEP_TERMS = 14


class Drift:
    """The sample's displacement: a steady velocity plus slow sinusoids, so that it needs no state."""

    def __init__(self, environment: Environment, rng: np.random.Generator) -> None:
        speed, wander = environment.drift_nm_per_min / 60, environment.drift_wander
        heading = rng.uniform(0, 2 * math.pi)
        direction = np.array([math.cos(heading), math.sin(heading), _Z_SHARE * rng.choice([-1, 1])])
        self._steady_nm_per_s = speed * math.sqrt(1 - wander**2) * direction
        self._rates = 2 * math.pi / np.exp(rng.uniform(*np.log(_WANDER_PERIODS_S), (3, _WANDER_TERMS)))
        self._phases = rng.uniform(0, 2 * math.pi, (3, _WANDER_TERMS))
        peak_nm_per_s = speed * wander / math.sqrt(_WANDER_TERMS) * np.array([[1], [1], [2**0.5 * _Z_SHARE]])
        self._swings_nm = peak_nm_per_s / self._rates
        self._start_nm = (self._swings_nm * np.sin(self._phases)).sum(-1)

    def offset_nm(self, time_s: ArrayLike) -> NDArray:
        """Return (x, y, z) for each time, in a last axis."""
        time_s = np.asarray(time_s)[..., None]
        swings_nm = self._swings_nm * np.sin(self._rates * time_s[..., None] + self._phases)
        return self._steady_nm_per_s * time_s + swings_nm.sum(-1) - self._start_nm


class Piezo:
    """A scanner in which a move D goes on by c D log10(1 + t / t_c), and all moves add up.

    ln(1 + t / t_c) is the integral of (1 - exp(-t / tau)) exp(-t_c / tau) over ln tau (Frullani). Sampling
    tau gives a fixed bank of first-order lags, which holds any number of moves and is good for weeks.
    """

    def __init__(self, environment: Environment) -> None:
        self._taus_s = environment.creep_s / 4 * np.exp(_CREEP_SPACING * np.arange(_CREEP_TERMS))
        per_e_fold = environment.creep / math.log(10)
        self._weights = per_e_fold * _CREEP_SPACING * np.exp(-environment.creep_s / self._taus_s)
        self.command_nm = np.zeros(3)
        self._lagged_nm = np.zeros((_CREEP_TERMS, 3))

    @property
    def creep_nm(self) -> NDArray:
        return self._weights @ self._lagged_nm

    def glide(self, velocity_nm_per_s: NDArray, times_s: NDArray) -> NDArray:
        """Move the command steadily until the last of `times_s`, and return the creep at each, (n, 3)."""
        commands_nm = self.command_nm + np.outer(times_s, velocity_nm_per_s)
        steady_lag_nm = np.outer(self._taus_s, velocity_nm_per_s)
        relaxed = -np.expm1(-np.outer(times_s, 1 / self._taus_s))[..., None]
        lagged_nm = self._lagged_nm + relaxed * (self.command_nm - self._lagged_nm - steady_lag_nm)
        lagged_nm += (commands_nm - self.command_nm)[:, None]
        self.command_nm, self._lagged_nm = commands_nm[-1].copy(), lagged_nm[-1].copy()
        return self._weights @ lagged_nm

    def rest(self, duration_s: float) -> None:
        self._lagged_nm -= np.expm1(-duration_s / self._taus_s)[:, None] * (self.command_nm - self._lagged_nm)
