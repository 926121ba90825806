"""dI/dV with its error, from the current or from a lock-in."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.integrate import cumulative_trapezoid
from scipy.sparse import csr_array

from .curves import RESOLVING_POINTS, Array, as_axis, as_both_directions, as_curves, both_ways, one_pass
from .noise import noise_of

USUAL_WIDTH = 0.025  # of the sweep's span
_MOST_WEIGHTS = 5_000_000  # points times window: 200 MB while the filter is made


@dataclass(frozen=True, kw_only=True)
class Conductance:
    """dI/dV against bias, for one spectrum or a stack. One nS is one pA per mV.

    Attributes
    ----------
    bias_mV
        The points of the sweep in their own order, without repeats of one bias.
    didv_nS, error_nS
        dI/dV and its standard error, with the sweep as the last axis.
    width_mV
        The width over which it was smoothed. Finer features are blurred, and errors are alike within it.
    """

    bias_mV: Array
    didv_nS: Array
    error_nS: Array
    width_mV: float

    def ascending(self) -> tuple[Array, Array, Array]:
        """Bias, dI/dV and error of a single spectrum, by rising bias and without the missing points."""
        if self.didv_nS.ndim != 1:
            raise ValueError(
                f"This dI/dV has shape {self.didv_nS.shape}. Give one spectrum, or their mean from mean_didv."
            )
        order = np.argsort(self.bias_mV)
        order = order[np.isfinite(self.didv_nS[order])]
        least = 1e-9 * abs(self.didv_nS[order]).max(initial=0) + 1e-30
        return self.bias_mV[order], self.didv_nS[order], np.maximum(self.error_nS[order], least)


def differentiate(
    bias_mV: ArrayLike,
    current_pA: ArrayLike,
    current_back_pA: ArrayLike | None = None,
    *,
    width_mV: float | None = None,
) -> Conductance:
    """Return dI/dV as the slope of a parabola fitted around each point (Savitzky-Golay, for any axis).

    Parameters
    ----------
    bias_mV
        The bias at each point. It may descend or be uneven.
    current_pA, current_back_pA
        One spectrum or a stack, with the sweep last. The two directions are averaged, which cancels
        capacitive current and lag.
    width_mV
        The width of the fit. Keep it under that of the finest feature. By default 2.5% of the sweep, and five
        points or more.

    Returns
    -------
    Conductance
        NaN within the width of a missing point.

    Examples
    --------
    >>> bias = np.linspace(100, -100, 101)
    >>> differentiate(bias, 0.5 * bias).didv_nS[:3].round(3).tolist()
    [0.5, 0.5, 0.5]
    """
    axis = as_axis(bias_mV)
    current = both_ways(*as_both_directions(axis, current_pA, current_back_pA))
    kept = one_pass(axis)
    axis, current = axis[kept], current[..., kept]
    return _filter(axis, current, current, width_mV, derivative=1)


def _filter(
    axis: Array, curves: Array, current: Array, width_mV: float | None, *, derivative: int
) -> Conductance:
    window = _window(axis, width_mV)
    weights = _parabola_weights(axis.tobytes(), window, derivative=derivative)
    noise = noise_of(axis, curves, current, block=(window + 1) // 3)
    return Conductance(
        bias_mV=axis,
        didv_nS=_apply(weights, curves),
        error_nS=np.sqrt(_apply(weights.power(2), noise**2)),
        width_mV=float((window - 1) * np.median(abs(np.diff(axis)))),
    )


def _window(axis: Array, width_mV: float | None) -> int:
    if width_mV is not None and not 0 < width_mV < np.inf:
        raise ValueError(f"width_mV is {width_mV!r}. Give a positive width, or None for the usual one.")
    step = np.median(abs(np.diff(axis)))
    if width_mV is None:
        window = max(2 * round(USUAL_WIDTH * len(axis) / 2) + 1, 5 if len(axis) >= RESOLVING_POINTS else 3)
    else:
        window = max(2 * round(width_mV / step / 2) + 1, 3)
    return min(window, len(axis), max(_MOST_WEIGHTS // len(axis), 3))


@lru_cache(maxsize=8)
def _parabola_weights(axis_bytes: bytes, window: int, *, derivative: int) -> csr_array:
    """The matrix that gives the value (0) or the slope (1) of a parabola fitted around each point."""
    axis = np.frombuffer(axis_bytes)
    points = len(axis)
    near = np.clip(np.arange(points) - window // 2, 0, points - window)[:, None] + np.arange(window)
    reach = np.ptp(axis[near], axis=1, keepdims=True)
    offsets = (axis[near] - axis[:, None]) / reach
    powers = np.stack([np.ones_like(offsets), offsets, offsets**2], axis=1)
    row = np.linalg.inv(powers @ powers.mT)[:, [derivative]]
    weights = (row @ powers)[:, 0] / reach**derivative
    return csr_array((weights.ravel(), near.ravel(), window * np.arange(points + 1)), shape=(points, points))


def _apply(weights: csr_array, curves: Array) -> Array:
    return (weights @ curves.reshape(-1, curves.shape[-1]).T).T.reshape(curves.shape)


def calibrate_lockin(
    bias_mV: ArrayLike, current_pA: ArrayLike, lockin: ArrayLike, *, width_mV: float | None = None
) -> Conductance:
    """Return a lock-in's signal as dI/dV in nS, by fitting its gain and offset to the current's derivative.

    The offset, which is capacitive current leaking through a wrong phase, is fitted only where dI/dV varies
    enough to tell it from the gain.

    Parameters
    ----------
    bias_mV, current_pA, width_mV
        As for `differentiate`. A stack shares one gain and one offset.
    lockin
        The lock-in's signal at the same points, in any unit and of either sign.

    Returns
    -------
    Conductance

    Raises
    ------
    ValueError
        If the signal does not follow the derivative, as when the lock-in was off.

    Examples
    --------
    >>> bias = np.linspace(-100, 100, 101)
    >>> volts = 0.3 - 2 * (1 + bias / 200)
    >>> calibrate_lockin(bias, bias + bias**2 / 400, volts).didv_nS[[0, -1]].round(2).tolist()
    [0.5, 1.5]
    """
    axis = as_axis(bias_mV)
    current, signal = as_curves(current_pA, axis), as_curves(lockin, axis, "lockin")
    if signal.shape != current.shape:
        raise ValueError(
            f"current_pA has shape {current.shape} and lockin {signal.shape}. They must be alike."
        )
    kept = one_pass(axis)
    axis, current, signal = axis[kept], current[..., kept], signal[..., kept]
    # Both pass through one wide filter, so that the lock-in's own broadening and lag do not bias the gain.
    wide_mV = 0.1 * float(np.ptp(axis))
    slope = differentiate(axis, current, width_mV=wide_mV)
    integral = cumulative_trapezoid(np.nan_to_num(signal), axis, initial=0)
    smooth = differentiate(axis, np.where(np.isnan(signal), np.nan, integral), width_mV=wide_mV).didv_nS
    known = np.isfinite(slope.didv_nS + smooth)
    x, y = smooth[known], slope.didv_nS[known]
    if not x.any() or not y.any():
        raise ValueError(
            "The lock-in's signal or the current is empty. Use differentiate if there was no lock-in."
        )
    weights = 1 / (slope.error_nS[known] ** 2 + 0.01 * np.mean(y**2))
    (xx, xy), (_, yy) = np.cov(x, y, aweights=weights, ddof=0)
    if xy**2 > 0.8 * xx * yy and yy > 1e-4 * np.mean(y**2):
        gain = xy / xx
        offset = np.average(y - gain * x, weights=weights)
    else:
        gain, offset = np.sum(weights * x * y) / np.sum(weights * x * x), 0.0
    calibrated = _filter(axis, gain * signal + offset, current, width_mV, derivative=0)
    misfit = np.average((y - gain * x - offset) ** 2 + calibrated.error_nS[known] ** 2, weights=weights)
    if misfit > 0.25 * np.average(y**2, weights=weights):
        raise ValueError(
            "The lock-in's signal does not follow the current's derivative. "
            "It was off, out of phase or overloaded: use differentiate instead."
        )
    return calibrated


def normalize_didv(conductance: Conductance, *, floor: float = 0.02) -> Array:
    """Return (dI/dV) / (I/V), which depends little on the tip's height.

    I/V is taken as the mean of dI/dV between zero and each bias, so that an offset in the current or the bias
    makes no pole at zero.

    Parameters
    ----------
    conductance
        From a sweep that reaches zero bias.
    floor
        I/V vanishes in a gap. This share of its largest value is added to it in quadrature.

    Returns
    -------
    numpy.ndarray
        Without unit, at the points of ``conductance.bias_mV``; 1 for an ohmic junction.

    Examples
    --------
    >>> bias = np.linspace(-100, 100, 101)
    >>> normalize_didv(differentiate(bias, 7 * bias))[:2].round(2).tolist()
    [1.0, 1.0]
    """
    bias, didv = conductance.bias_mV, conductance.didv_nS
    zero = int(abs(bias).argmin())
    if abs(bias[zero]) > 0.05 * np.ptp(bias):
        raise ValueError(
            f"The sweep runs from {bias[0]:g} to {bias[-1]:g} mV, and I/V is counted from zero. "
            "Give a sweep that reaches zero bias."
        )
    current = cumulative_trapezoid(np.nan_to_num(didv), bias, initial=0)
    from_zero = bias - bias[zero]
    ratio = np.divide(current - current[..., [zero]], from_zero, out=didv.copy(), where=from_zero != 0)
    divisor = np.hypot(ratio, floor * np.nan_to_num(abs(ratio)).max(axis=-1, keepdims=True))
    return np.divide(didv, divisor, out=np.full_like(didv, np.nan), where=divisor > 0)
