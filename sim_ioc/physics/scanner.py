"""Why the tip is not where it was sent: thermal drift, and the piezo's creep and hysteresis."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .environment import Environment
from .raster import Raster
from .surface import Points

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
        shortest, longest = np.log(_WANDER_PERIODS_S)
        self._rates = 2 * math.pi / np.exp(rng.uniform(shortest, longest, (3, _WANDER_TERMS)))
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
        self.hysteresis = environment.hysteresis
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

    def creep_after_nm(self, times_s: NDArray) -> NDArray:
        """Return the creep that a rest would show at each of these times from now, (n, 3)."""
        relaxed = -np.expm1(-times_s[:, None] / self._taus_s)
        return self.creep_nm + (relaxed * self._weights) @ (self.command_nm - self._lagged_nm)

    def z_creep_nm(self, heights_nm: NDArray, tick_s: float) -> NDArray:
        """Return the creep that an excursion of z, of one height a tick, would add at each tick."""
        return np.convolve(heights_nm, self._lag_shares(len(heights_nm), tick_s) @ self._weights)[
            : len(heights_nm)
        ]

    def remember_z(self, heights_nm: NDArray, tick_s: float) -> None:
        """Add what is left of such an excursion, which has just ended."""
        self._lagged_nm[:, 2] += heights_nm[::-1] @ self._lag_shares(len(heights_nm), tick_s)

    def _lag_shares(self, count: int, tick_s: float) -> NDArray:
        """Return what each lag keeps of one tick's height, so many ticks later, [tick, lag]."""
        return -np.expm1(-tick_s / self._taus_s) * np.exp(
            -np.outer(np.arange(count) * tick_s, 1 / self._taus_s)
        )

    def rest(self, duration_s: float) -> None:
        self._lagged_nm -= np.expm1(-duration_s / self._taus_s)[:, None] * (self.command_nm - self._lagged_nm)


@dataclass(frozen=True, kw_only=True)
class Path:
    """Where the tip really is during some whole lines, as [line, tick]. A tick lasts one pixel."""

    points: Points
    z_error_pm: NDArray  # how much further from the sample than z says
    starts_s: NDArray  # of the lines
    ticks_s: NDArray  # from a line's start
    centers_nm: NDArray  # of the traces

    @property
    def tick_s(self) -> float:
        return float(self.ticks_s[1])

    def place_nm(self, tick: int) -> NDArray:
        return self.points.origin_nm + np.array([self.points.x_nm.flat[tick], self.points.y_nm.flat[tick]])


def travel(raster: Raster, first_line: int, count: int, time_s: float, piezo: Piezo, drift: Drift) -> Path:
    """Move the piezo through these lines. Drift and creep are slow enough to run straight within one."""
    sweep_nm = raster.sweep_nm(piezo.hysteresis)
    ticks_s = np.arange(len(sweep_nm)) * raster.pixel_time_s
    edges_s = np.arange(count + 1) * raster.line_time_s
    velocity = np.append(raster.axes[1] * raster.height_nm / raster.duration_s, 0.0)
    errors_nm = piezo.glide(velocity, edges_s) - drift.offset_nm(time_s + edges_s)
    slips_nm = np.diff(errors_nm, axis=0)
    centers_nm = raster.line_centers_nm(first_line + np.arange(count)) + errors_nm[:-1, :2]

    along = np.array([np.ones_like(ticks_s), ticks_s / raster.line_time_s, sweep_nm])
    x_nm, y_nm = (
        np.column_stack([centers_nm[:, i] - centers_nm[0, i], slips_nm[:, i], np.full(count, fast)]) @ along
        for i, fast in enumerate(raster.axes[0])
    )
    return Path(
        points=Points(centers_nm[0], x_nm, y_nm),
        z_error_pm=1e3 * np.column_stack([errors_nm[:-1, 2], slips_nm[:, 2]]) @ along[:2],
        starts_s=time_s + edges_s[:-1],
        ticks_s=ticks_s,
        centers_nm=centers_nm + slips_nm[:, :2] / 4,
    )
