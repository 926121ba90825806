"""Sudden steps and flat tops in one direction of a sweep."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import median_filter

from .curves import Array
from .noise import MAD_TO_SD, fit_variance

_MIN_POINTS = 16  # in a shorter sweep, every feature is a step
_SIGMAS = 6.0
_LEAST_SHARE = 0.08  # of the current there; a tip that moves by 4 pm changes it so much
_LEAST_OF_PEAK = 0.005
_LOWEST_RANGE_PA = 50.0  # no preamplifier saturates below this


@dataclass(frozen=True)
class Jump:
    """A step in the current between the point at `index` and the next."""

    index: int
    size_pA: float
    before_pA: float
    after_pA: float


def find_jumps(axis: Array, current: Array) -> list[Jump]:
    """The steps that stand out of the noise, are large enough to matter, and start within one point."""
    if len(axis) < _MIN_POINTS:
        return []
    spacing = abs(np.diff(axis))
    slopes = np.diff(current) / spacing
    near = sliding_window_view(np.pad(slopes, 3, mode="reflect"), 7)
    sides = np.sort(near[:, [[0, 1, 2], [4, 5, 6]]], axis=-1)[..., 1]
    gentler, steeper = sides.min(axis=1), sides.max(axis=1)
    # At a kink the slope lies between those on either side. Only at a step does it pass both.
    excess = (slopes - np.clip(slopes, gentler, steeper)) * spacing
    level = np.maximum(abs(current[1:]), abs(current[:-1]))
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
        if size > max(_LEAST_SHARE * level[index], _LEAST_OF_PEAK * level.max()):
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


def clipped_points(current: Array, noise: Array, range_pA: float | None) -> np.ndarray:
    """True for each point at the amplifier's limit: a top far flatter than the approach to it allows."""
    size = abs(current)
    if range_pA is not None and size.max() >= 0.995 * range_pA:
        return size >= 0.995 * range_pA
    clipped = np.zeros(len(current), bool)
    for signed in (current, -current):
        top = signed.max()
        if top < max(0.5 * size.max(), _LOWEST_RANGE_PA):
            continue
        at_top = np.concatenate([[False], signed >= 0.998 * top, [False]])
        for first, end in np.flatnonzero(np.diff(at_top)).reshape(-1, 2):
            count = end - first
            if _bends_into_a_decade(signed, top, noise[first], first, end):
                clipped[first:end] = True
            if count < 2:
                continue
            reach = min(count // 2 + 1, 8)
            approach = top - signed[max(first - reach, 0) : end + reach].min()
            # The run's outer points may still be on their way up. A short run is more easily flat by chance.
            spread = np.std(signed[first + count // 4 : end - count // 4])
            if count == 2:
                clipped[first:end] |= spread <= 1e-6 * top and approach > 0.04 * top
            else:
                clipped[first:end] |= spread <= (
                    approach / 40 if count > 5 else min(approach / 300, 5e-5 * top)
                )
    return clipped


def _bends_into_a_decade(signed: Array, top: float, noise_pA: float, first: int, end: int) -> bool:
    """Whether the sweep ends by leveling off at 1, 10 or 100 nA, the ranges of the usual preamplifiers."""
    if top < 900 or abs(np.log10(top) - round(np.log10(top))) > 0.001 or (first > 0 and end < len(signed)):
        return False
    rises = -np.diff(signed[:5] if first == 0 else signed[:-6:-1])
    return bool(rises.max() - rises[0] > max(0.02 * top, 12 * noise_pA))
