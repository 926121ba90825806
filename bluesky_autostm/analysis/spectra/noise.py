"""A spectrum's own noise: a floor from the amplifier, and a share of the current from vibration."""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .curves import Array

MAD_TO_SD = 1.4826
_LONGEST_BLOCK = 6  # over longer ones, a sharp feature would pass for noise
_OUTLIER = 3.0**2  # in variances; larger residuals are features or jumps, and count only this much


def noise_of(axis: Array, curves: Array, level: Array | None = None, *, block: int = 1) -> Array:
    """The standard deviation of each point, from how far it lies off the cubic through its four neighbors.

    `level` is the current that vibration multiplies, if the curves are not that current themselves. With
    `block`, points are first averaged in runs of that length. This gives the white noise that would scatter
    such averages as much, which is more than the scatter of single points when a filter has made neighbors
    alike.
    """
    level = curves if level is None else level
    block = max(1, min(block, len(axis) // 16, _LONGEST_BLOCK))
    if len(axis) < 5:
        return np.zeros_like(curves)
    weights = _difference_weights(axis.tobytes(), block)
    values, strength = _block_means(curves, block), _block_means(level, block)
    residuals = np.sum(
        [values[..., n * block :][..., : len(weights)] * weights[:, n] for n in range(5)], axis=0
    )
    floor, share = fit_variance(residuals, strength[..., 2 * block : -2 * block])
    return np.sqrt(block * (floor + share * np.nan_to_num(level) ** 2))


def _block_means(values: Array, block: int) -> Array:
    return values if block == 1 else sliding_window_view(values, block, axis=-1).mean(axis=-1)


@lru_cache(maxsize=16)
def _difference_weights(axis_bytes: bytes, block: int) -> Array:
    """Those of the fourth divided difference, which vanishes for any cubic, however the points are spaced."""
    nodes = sliding_window_view(_block_means(np.frombuffer(axis_bytes), block), 4 * block + 1)[:, ::block]
    apart = (nodes[:, :, None] - nodes[:, None, :]) / np.ptp(nodes, axis=1)[:, None, None]
    weights = 1 / (apart + np.eye(5)).prod(axis=2)
    return weights / np.linalg.norm(weights, axis=1, keepdims=True)


def fit_variance(residuals: Array, level: Array) -> tuple[Array, Array]:
    """Fit variance = floor + share * level**2 to each curve's residuals, discounting outliers and NaN."""
    known = np.isfinite(residuals) & np.isfinite(level)
    squares, power = np.where(known, residuals, 0) ** 2, np.where(known, level, 0) ** 2
    count = known.sum(axis=-1, keepdims=True)
    # Rounding is the least noise that there can be. It also keeps a noiseless curve from dividing by zero.
    least = 1e-14 * power.max(axis=-1, keepdims=True) + 1e-60

    def median(values: Array) -> Array:
        ordered = np.sort(np.where(known, values, np.inf), axis=-1)
        return np.where(count > 0, np.take_along_axis(ordered, count // 2, axis=-1), 0)

    floor = MAD_TO_SD**2 * median(squares) + least
    share = floor / (power.mean(axis=-1, keepdims=True) + least)
    for _ in range(8):  # the multiplicative steps to the greatest likelihood, which keep both terms positive
        inverse = known / (floor + share * power)
        ratio = np.minimum(squares * inverse, _OUTLIER) * inverse
        floor = np.maximum(floor * _quotient(ratio, inverse), least)
        share = share * _quotient(ratio * power, inverse * power)
    return floor, share


def _quotient(above: Array, below: Array) -> Array:
    return above.sum(axis=-1, keepdims=True) / (below.sum(axis=-1, keepdims=True) + 1e-300)
