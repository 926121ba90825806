"""Signs of a bad tip: one that changed, and one that hops."""

import numpy as np

from ..disagreement import Disagreement
from ..frame import Frame, Pass
from ..spectrum import MEDIAN_MAGNITUDE, quantile
from ..steps import shared_edges, widened
from .finding import Finding

# Standard deviations from which a jump is not noise: plans stop on these findings, so it is generous.
_JUMP = 7.0
_LINES_EITHER_SIDE = 4
# As a share of the surface's relief: anything smaller is only the noise of a very quiet image.
_LEAST_HOP = 0.1
# Hops make a tip unstable once they have this many times the power of all other noise.
_DOMINANT = 5.0


def tip_faults(frame: Frame, disagreement: Disagreement | None) -> list[Finding]:
    rows = frame.shape[0]
    jumps = _jumps(frame.trace)
    if jumps and frame.retrace:
        backward = _jumps(frame.retrace)
        jumps = [line for line in jumps if any(abs(line - other) <= 2 for other in backward)]
    hopping = max(_hopping_lines(frame, disagreement), len(jumps))
    if hopping >= max(4, 0.08 * rows) or len(jumps) > 3:
        return [Finding("unstable", f"unstable tip: it hops on {hopping} of {rows} lines")]
    lines = [frame.first_line + line for line in jumps]
    return [Finding("tip_change", f"the tip changed at line {line}", line=line) for line in lines]


def _jumps(one: Pass) -> list[int]:
    """Lines at which the height jumps across the whole frame, at once, and stays there.

    A step edge crosses part of a line at a time, or takes several lines to climb.
    """
    heights = one.lines[:, :: max(1, one.lines.shape[1] // 64)] + one.offsets[:, None]
    # Over two lines, since the change may strike in the middle of one.
    change = heights[2:] - heights[:-2]
    change -= quantile(quantile(change))
    typical = quantile(change)
    noise = quantile(abs(typical)) / MEDIAN_MAGNITUDE
    limit = _JUMP * noise + 0.5 * quantile(abs(change).ravel()) + _LEAST_HOP * one.terrace.lines[::4].std()
    single = np.diff(heights, axis=0)
    jumps: list[int] = []
    for i in np.argsort(-abs(typical))[: np.count_nonzero(abs(typical) > limit)]:
        line, size = int(i) + 1, typical[i]
        if any(abs(line - other) <= 2 for other in jumps) or not 2 <= line < len(heights) - 2:
            continue
        parts = np.array([quantile(part) for part in np.array_split(change[i] / size, 6)])
        before, after = (
            heights[max(0, line - _LINES_EITHER_SIDE) : line],
            heights[line + 1 :][:_LINES_EITHER_SIDE],
        )
        lasting = quantile(quantile(after) - quantile(quantile(before))) / size
        beside = abs((single[[line - 2, line + 1]]).mean(axis=1) / size).sum()
        if parts.min() > 0.5 and lasting > 0.5 and beside < 0.15 + 2.5 * noise / abs(size):
            jumps.append(line)
    return sorted(jumps)


def _hopping_lines(frame: Frame, disagreement: Disagreement | None) -> int:
    """How many lines have a sudden hop that neither the other pass nor the next lines show.

    None, unless hops are most of the noise: a good tip close to the surface makes a few brief ones.
    """
    lines = frame.trace.lines
    if disagreement:
        difference, real = disagreement.lines, disagreement.edges
    else:
        difference, real = lines[1:] - lines[:-1], shared_edges(lines[1:], lines[:-1])
    span = 3
    flat = ~(real[:, span:] | real[:, :-span])
    hops = (difference[:, span:] - difference[:, :-span]) * flat
    sample = np.s_[:: max(1, len(hops) // 32)]
    if not flat[sample].any():
        return 0
    noise = quantile(abs(hops[sample][flat[sample]])) / MEDIAN_MAGNITUDE
    limit = _JUMP * noise + _LEAST_HOP * frame.trace.terrace.lines[sample].std()
    hopping = np.zeros(len(hops), bool)
    for sudden in (hops > limit, hops < -limit):
        near = widened(sudden, 2 * span)
        sudden[1:] &= ~near[:-1]
        sudden[:-1] &= ~near[1:]
        hopping |= sudden.any(axis=1)
    if not hopping.any():
        return 0
    # A brief hop leaves most of its line as it was.
    by_line = np.mean(difference**2, axis=1) if disagreement else difference.var(axis=1)
    calm = min(quantile(by_line, 0.2), 10 * noise**2)
    if by_line @ hopping < _DOMINANT * calm * len(by_line):
        return 0
    return int(hopping.sum()) // (1 if disagreement else 2)
