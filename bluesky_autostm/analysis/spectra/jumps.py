"""Sudden steps in one direction of a sweep."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import median_filter

from .curves import RESOLVING_POINTS, Array
from .noise import MAD_TO_SD, fit_variance

_SIGMAS = 6.0
_LEAST_SHARE = 0.08  # of the current there; a tip that moves by 4 pm changes it so much
_LEAST_OF_PEAK = 0.005


@dataclass(frozen=True)
class Jump:
    """A step in the current between the point at `index` and the next."""

    index: int
    size_pA: float
    before_pA: float
    after_pA: float


def find_jumps(axis: Array, current: Array) -> list[Jump]:
    """The steps that stand out of the noise, are large enough to matter, and start within one point."""
    if len(axis) < RESOLVING_POINTS:
        return []
    spacing = abs(np.diff(axis))
    slopes = np.diff(current) / spacing
    near = sliding_window_view(np.pad(slopes, 3, mode="reflect"), 7)
    sides = np.sort(near[:, [[0, 1, 2], [4, 5, 6]]], axis=-1)[..., 1]
    gentler, steeper = sides.min(axis=1), sides.max(axis=1)
    # At a kink the slope lies between those on either side. Only at a step does it pass both.
    excess = (slopes - np.clip(slopes, gentler, steeper)) * spacing
    level = np.maximum(abs(current[1:]), abs(current[:-1]))
    least = np.maximum(_LEAST_SHARE * level, _LEAST_OF_PEAK * level.max())
    if (2 * abs(excess) <= least).all():  # as in most sound sweeps, whose noise then need not be known
        return []
    scatter = (slopes - sides.mean(axis=1)) * spacing
    floor, share = fit_variance(scatter, level)
    noise = np.maximum(np.sqrt(floor + share * level**2), MAD_TO_SD * median_filter(abs(scatter), 25))
    stands_out = abs(excess) > _SIGMAS * noise
    stands_out[[0, -1]] = False  # the first and last points may not have settled

    jumps: list[Jump] = []
    for index in sorted(np.flatnonzero(stands_out), key=lambda at: -abs(excess[at])):
        sign = np.sign(excess[index])
        if any(abs(index - other.index) <= 2 and sign * other.size_pA > 0 for other in jumps):
            continue
        trio = slice(index - 1, index + 2)
        rises = sign * (slopes[trio] - (gentler if sign > 0 else steeper)[index]) * spacing[trio]
        # A step may fall within a point, and so be shared by two intervals. A peak in dI/dV has two flanks.
        if min(rises[0], rises[2]) > 0.12 * rises[1] + 2 * noise[index]:
            continue
        size = abs(excess[index]) + max(sign * excess[index - 1], sign * excess[index + 1], 0)
        if size > least[index]:
            jumps.append(Jump(int(index), sign * size, current[index - 1], current[index + 2]))
    return sorted(jumps, key=lambda jump: jump.index)


def repeats_in(jump: Jump, axis: Array, other: Array, reach: int) -> bool:
    """Whether the other direction takes the same step within `reach` points, even if rounded by a filter."""
    first, last = max(jump.index - reach, 0), min(jump.index + reach + 1, len(axis) - 1)
    spacing = abs(np.diff(axis))
    slopes = np.sign(jump.size_pA) * np.diff(other) / spacing
    usual = np.median(slopes[max(first - 2 * reach, 0) : last + 2 * reach])
    rises = np.convolve(((slopes - usual) * spacing)[first:last], np.ones(3))
    return bool(rises.max() > 0.4 * abs(jump.size_pA))


def could_be_a_level(jump: Jump, bias: Array, current: Array) -> bool:
    """Whether a step may be a state narrower than the points' spacing.

    So it is where the current sets in at a gap's edge, and where the same step recurs at the opposite bias,
    as it does for a superconductor, its impurity states and a Coulomb staircase.
    """
    inner, outer = (jump.before_pA, jump.after_pA)[
        :: 1 if abs(bias[jump.index + 1]) > abs(bias[jump.index]) else -1
    ]
    at_zero = current[abs(bias).argmin()] if bias.min() <= 0 <= bias.max() else 0.0
    is_after_gap = abs(inner - at_zero) < 0.1 * abs(outer - at_zero)
    if is_after_gap:
        return True
    opposite = int(abs(bias + bias[jump.index : jump.index + 2].mean()).argmin())
    if abs(opposite - jump.index) <= 4 or not 0 < opposite < len(bias) - 1:
        return False
    return repeats_in(Jump(opposite, jump.size_pA, 0, 0), bias, current, 2)
