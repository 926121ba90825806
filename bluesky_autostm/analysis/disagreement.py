"""What trace and retrace do not share, which is the noise."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .alignment import aligned
from .prepared import Pass, PreparedScan
from .spectrum import Spectrum
from .steps import shared_edges


@dataclass(frozen=True)
class Disagreement:
    """The two passes, compared.

    `retrace` is laid over the trace, and `overlaid` holds the columns that both have seen.
    `lines` is their difference, but for the `edges` of real steps.
    """

    retrace: Pass
    overlaid: tuple[NDArray[np.float32], NDArray[np.float32]]
    lines: NDArray[np.float32]
    edges: NDArray[np.bool_]

    @cached_property
    def spectrum(self) -> Spectrum:
        return Spectrum.of(self.lines, np.zeros(len(self.lines), np.float32))


def disagree(frame: PreparedScan, bins: NDArray | None) -> Disagreement | None:
    """None without a retrace. `bins` are the lattice's peaks, if known."""
    overlay = aligned(frame, bins)
    if overlay is None:
        return None
    retrace, seen = overlay
    forward, backward = frame.trace.lines[:, seen], retrace.lines[:, seen]
    edges = shared_edges(forward, backward)
    return Disagreement(retrace, (forward, backward), _off_edges(forward - backward, edges), edges)


def spikes_between_lines(one: Pass) -> NDArray[np.float32]:
    """Without a retrace: how the steep parts, which the spectrum leaves out, differ from line to line."""
    return _off_edges(
        np.diff(one.lines - one.terrace.lines, axis=0), shared_edges(one.lines[1:], one.lines[:-1])
    )


def _off_edges(difference: NDArray, edges: NDArray) -> NDArray[np.float32]:
    """Feedback takes a step differently uphill and downhill, by more than all the noise in the frame."""
    kept = (~edges).astype(np.float32)
    per_line, per_column = np.maximum(kept.sum(axis=1, keepdims=True), 1), kept.sum(axis=0)
    terms = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(per_column)), 2)
    difference = difference * kept
    # Each pass was leveled on its own, and hysteresis bends a tilt: neither is noise.
    for _ in range(3 if edges.any() else 1):
        difference -= kept * (difference.sum(axis=1, keepdims=True) / per_line)
        bow = np.linalg.lstsq((terms.T * per_column) @ terms, terms.T @ difference.sum(axis=0))[0]
        difference -= kept * (terms @ bow).astype(np.float32)
    return difference / np.sqrt(np.maximum(kept.mean(), 0.25))
