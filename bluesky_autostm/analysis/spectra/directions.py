"""How the backward sweep differs from the forward one, once the harmless differences are taken out."""

from dataclasses import dataclass

import numpy as np

from .curves import RESOLVING_POINTS, Array, rms
from .noise import noise_of

_SIGMAS = 3.0


@dataclass(frozen=True, kw_only=True)
class Mismatch:
    """Differences between the directions, as shares of the current."""

    drift: float  # the factor that grows steadily from the turning point, at the far end
    is_gradual: bool  # whether that stands out of the noise, and fits better than a constant factor
    total: float  # rms of all that neither noise, capacitance nor lag explains
    beside_drift: float  # the same, without the drift
    is_significant: bool  # whether `total` stands out of the noise


def longest_lag(points: int) -> int:
    """By how many points a filter may shift the two directions against each other, in a sound sweep."""
    return max(3, round(0.03 * points))


def compare_directions(axis: Array, forward: Array, backward: Array) -> Mismatch:
    """Fit forward - backward with a constant (capacitance), a shift (lag) and a growing factor (Z drift)."""
    if len(axis) >= RESOLVING_POINTS:  # the ends have not settled, and carry no capacitive current
        axis, forward, backward = axis[1:-1], forward[1:-1], backward[1:-1]
    points = len(axis)
    mean, difference = (forward + backward) / 2, forward - backward
    size = rms(mean) or 1.0
    noise = noise_of(axis, difference, mean)
    weights = 1 / np.hypot(noise, 0.01 * (size + abs(mean)))
    # A first-order filter of time constant t makes forward - backward equal to -2 t times the mean's slope.
    harmless = np.column_stack([np.ones(points), np.gradient(mean)])
    bounds = np.array([np.inf, longest_lag(points)])

    def fit(columns: Array, limits: Array) -> tuple[Array, Array, Array]:
        inverse = np.asarray(np.linalg.pinv(columns * weights[:, None]), np.float64)
        terms = inverse @ (difference * weights)
        if (abs(terms) > limits).any():  # more lag than a filter gives: the rest must be explained otherwise
            terms[1] = np.clip(terms[1], -limits[1], limits[1])
            free = np.arange(len(terms)) != 1
            rest = (difference - terms[1] * columns[:, 1]) * weights
            terms[free] = np.linalg.lstsq(columns[:, free] * weights[:, None], rest)[0]
        return terms, difference - columns @ terms, inverse

    # The sweep turned at one end or the other, and files do not always say which.
    since_turn = np.linspace(1, 0, points)
    fits = [
        fit(np.column_stack([harmless, mean * time]), np.append(bounds, np.inf))
        for time in (since_turn, since_turn[::-1])
    ]
    # Drift counts only where there is current. On an exponential, lag and drift can mimic each other, so of
    # two fits that are about as good, the one with less drift is taken.
    has_current = abs(mean) >= 0.1 * abs(mean).max()
    extents = [time[has_current].max() for time in (since_turn, since_turn[::-1])]
    misfits = [rms(residuals * weights) for _, residuals, _ in fits]
    end = min((0, 1), key=lambda at: (misfits[at] > 1.2 * min(misfits), abs(fits[at][0][2]) * extents[at]))
    terms, beside_drift, inverse = fits[end]
    stepped = rms(fit(np.column_stack([harmless, mean]), np.append(bounds, np.inf))[1] * weights)
    # In a sweep that drifts, the harmless terms alone would take up part of the drift.
    total = difference - harmless @ terms[:2]
    drift_error = float(np.linalg.norm(inverse[2] * weights * noise))
    if abs(terms[2]) < _SIGMAS * drift_error:
        total = fit(harmless, bounds)[1]
    total = min(total, difference, key=rms)

    variance = float(np.mean(noise**2))
    # Both the measured power and the estimate of the noise scatter, the latter about twice as much.
    variance_error = 2 * np.sqrt(2 * np.sum(noise**4)) / points
    return Mismatch(
        drift=float(terms[2] * extents[end]),
        is_gradual=bool(abs(terms[2]) > _SIGMAS * drift_error and misfits[end] < 1.2 * stepped),
        total=np.sqrt(max(rms(total) ** 2 - variance, 0)) / size,
        beside_drift=np.sqrt(max(rms(beside_drift) ** 2 - variance, 0)) / size,
        is_significant=bool(rms(total) ** 2 - variance > _SIGMAS * variance_error),
    )
