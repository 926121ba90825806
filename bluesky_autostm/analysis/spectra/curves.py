"""Checks on the sweeps that callers pass in, and the order of their points."""

from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]

MIN_POINTS = 3
RESOLVING_POINTS = 16  # with fewer, a feature cannot be told from a step or from noise


def as_axis(axis: ArrayLike, name: str = "bias_mV") -> Array:
    """The swept quantity as a float array."""
    values = _as_floats(axis, name)
    if values.ndim != 1 or len(values) < MIN_POINTS:
        raise ValueError(
            f"{name} has shape {values.shape}. Give one value for each of {MIN_POINTS} or more points."
        )
    return values


def as_curves(curves: ArrayLike, axis: Array, name: str = "current_pA") -> Array:
    """One curve or a stack of them as a new float array, with NaN for whatever is masked or not finite."""
    values = _as_floats(curves, name)
    if values.shape[-1:] != axis.shape or values.size == 0:
        raise ValueError(
            f"{name} has shape {values.shape}, and the sweep has {len(axis)} points. "
            "Give one or more curves, with the sweep as their last axis."
        )
    return values


def as_both_directions(
    axis: Array, forward: ArrayLike, backward: ArrayLike | None
) -> tuple[Array, Array | None]:
    """The forward and backward currents, which must have one shape."""
    out = as_curves(forward, axis)
    back = None if backward is None else as_curves(backward, axis, "current_back_pA")
    if back is not None and back.shape != out.shape:
        raise ValueError(
            f"current_pA has shape {out.shape} and current_back_pA {back.shape}. "
            "Give one backward sweep for each forward sweep, or None."
        )
    return out, back


def both_ways(forward: Array, backward: Array | None) -> Array:
    """The mean of the two directions; the forward one alone where the backward sweep ended sooner."""
    if backward is None:
        return forward
    is_short = (np.isnan(backward) & ~np.isnan(forward)).any(axis=-1, keepdims=True)
    return np.where(is_short, forward, (forward + backward) / 2)


def _as_floats(values: ArrayLike, name: str) -> Array:
    if values is None:
        raise ValueError(f"{name} is None. Give an array with one number for each point of the sweep.")
    try:
        floats = np.ma.filled(np.ma.asarray(values).astype(float, casting="same_kind"), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from None
    return np.where(np.isinf(floats), np.nan, floats)


def split_passes(axis: Array) -> list[NDArray[np.intp]]:
    """The indices of each stretch in which the axis runs one way. A hold is stood for by its last point."""
    known = np.flatnonzero(np.isfinite(axis))
    moving = known[np.append(np.diff(axis[known]) != 0, True)] if len(known) else known
    turns = np.flatnonzero(np.diff(np.sign(np.diff(axis[moving])))) + 1
    ends = [0, *turns, len(moving) - 1]
    return [moving[first : last + 1] for first, last in pairwise(ends)]


def fold(axis: Array, curves: Array) -> tuple[Array, Array, Array | None]:
    """Turn a record that holds, or runs out and back, into an axis, a forward and a backward curve.

    The longest pass gives the axis. Further passes over the same range are averaged by direction.
    """
    passes = split_passes(axis)
    spans = np.array([np.ptp(axis[one]) if len(one) else 0.0 for one in passes])
    widest = [one for one, span in zip(passes, spans, strict=True) if span >= 0.95 * spans.max()]
    whole = [
        one for one in widest if 4 * len(one) >= max(map(len, widest))
    ]  # a leap back to the start is no pass
    if len(whole[0]) < MIN_POINTS:
        return axis, curves, None
    common = axis[whole[0]]
    forward, backward = [curves[..., whole[0]]], list[Array]()
    for one in whole[1:]:
        order = one[np.argsort(axis[one])]
        rows = [np.interp(common, axis[order], curve[order]) for curve in curves.reshape(-1, len(axis))]
        resampled = np.reshape(rows, forward[0].shape)
        beyond = np.maximum(axis[order[0]] - common, common - axis[order[-1]])
        resampled[..., beyond > 1.5 * abs(np.diff(common)).max()] = np.nan
        is_forward = (axis[one[-1]] > axis[one[0]]) == (common[-1] > common[0])
        (forward if is_forward else backward).append(resampled)
    return common, np.mean(forward, axis=0), np.mean(backward, axis=0) if backward else None


def one_pass(axis: Array, name: str = "bias_mV") -> NDArray[np.intp]:
    """The indices of an axis that runs one way, without its holds."""
    passes = split_passes(axis)
    if len(passes) > 1 or len(passes[0]) < MIN_POINTS:
        cause = "turns back on itself" if len(passes) > 1 else "is not swept"
        raise ValueError(f"{name} {cause}. Give one direction of a sweep, of {MIN_POINTS} points or more.")
    return passes[0]


def runs_of(mask: NDArray[np.bool_]) -> NDArray[np.intp]:
    """The start and the end, exclusive, of each run of True."""
    return np.flatnonzero(np.diff(np.concatenate([[False], mask, [False]]))).reshape(-1, 2)


def rms(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
