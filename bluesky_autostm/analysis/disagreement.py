"""What trace and retrace do not share, which is the noise."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .alignment import aligned
from .frame import Frame, Pass
from .steps import shared_edges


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


def _bridged(difference: NDArray, edges: NDArray) -> NDArray:
    kept = ~edges
    level = (difference * kept).sum(axis=1, keepdims=True) / np.maximum(kept.sum(axis=1, keepdims=True), 1)
    return ((difference - level) * kept).astype(np.float32)
