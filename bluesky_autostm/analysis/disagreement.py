"""What trace and retrace do not share, which is the noise."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .alignment import aligned
from .frame import Frame, Pass
from .leveling import steep_limit


@dataclass(frozen=True)
class Disagreement:
    """`retrace` is laid over the trace; `lines` is their difference, but for the edges of real steps."""

    retrace: Pass
    lines: NDArray[np.float32]
    edges: NDArray[np.bool_]


def disagree(frame: Frame, bins: NDArray | None) -> Disagreement | None:
    """None without a retrace. `bins` are the lattice's peaks, if known."""
    overlay = aligned(frame, bins)
    if overlay is None:
        return None
    retrace, seen = overlay
    forward, backward = frame.trace.lines[:, seen], retrace.lines[:, seen]
    difference = forward - backward
    edges = shared_edges(forward, backward)
    if edges.any():
        # Feedback takes a step differently uphill and downhill, by more than all the noise in the frame.
        difference = _bridged(difference, edges) / np.float32(np.sqrt(1 - min(edges.mean(), 0.75)))
    return Disagreement(retrace, difference - difference.mean(axis=1, keepdims=True), edges)


def shared_edges(lines: NDArray, witness: NDArray) -> NDArray[np.bool_]:
    """The surroundings of steep slopes that go on in the next line, and that a second look has too."""
    reach = max(6, lines.shape[1] // 20)
    slopes = [one[:, 3:] - one[:, :-3] for one in (lines, witness)]
    limits = [0.8 * steep_limit(one) for one in slopes]
    edges = np.zeros(lines.shape, bool)
    for sign in (1, -1):
        first, second = (sign * one > limit for one, limit in zip(slopes, limits, strict=True))
        both = widened(first, reach // 2) & widened(second, reach // 2)
        near = widened(both, reach)
        edges[1:, 1:-2] |= both[1:] & near[:-1]
        edges[:-1, 1:-2] |= both[:-1] & near[1:]
    return widened(edges, reach)


def widened(mask: NDArray, reach: int) -> NDArray[np.bool_]:
    """The mask grown by `reach` pixels each way along the lines."""
    mask = mask.copy()
    done = 0 if mask.any() else reach
    while done < reach:
        step = min(done + 1, reach - done)
        before = mask.copy()
        mask[:, step:] |= before[:, :-step]
        mask[:, :-step] |= before[:, step:]
        done += step
    return mask


def _bridged(difference: NDArray, edges: NDArray) -> NDArray:
    kept = ~edges
    level = (difference * kept).sum(axis=1, keepdims=True) / np.maximum(kept.sum(axis=1, keepdims=True), 1)
    return ((difference - level) * kept).astype(np.float32)
