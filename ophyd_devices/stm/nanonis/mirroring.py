"""Decides from the data whether backward lines arrive mirrored, which the vendor's manual does not say.

A mirrored line is in the order of time: its first value is the right edge of the frame. Plain correlation of
trace and retrace cannot settle this. Hum matches best the wrong way round, hysteresis can shift a lattice by
half a period, and a symmetric lattice matches both ways. Two other tests are used instead: the timing of
the feedback loop, and what trace and retrace share beyond hum.
"""

import logging
import math
from collections import deque

import numpy as np
from numpy.typing import NDArray

from ..backend import Images

logger = logging.getLogger(__package__)

# In standard errors. The first must be passed by both directions; the second by any of many wavelengths.
_CLEAR_LEAD, _CLEAR_SURFACE = 4.0, 6.0
_LIKELY_LEAD = 1.5  # enough for a guess
_POOLED_FRAMES = 16  # whose weak evidence may add up to a vote
_LEAST_LINES = 8  # fewer give no usable standard error


class MirrorDetector:
    """Adds up the votes of successive frames. A frame without clear evidence casts none.

    Parameters
    ----------
    stated : bool or None
        What the operator says. It is obeyed, with a warning if the data contradict it.
    """

    def __init__(self, stated: bool | None = None) -> None:
        self._stated = stated
        self._feedback_votes = self._surface_votes = 0
        self._weak_agreements: deque[float] = deque(maxlen=_POOLED_FRAMES)  # since the last vote
        self._warned = False

    @property
    def measured(self) -> bool | None:
        """Whether the frames so far show that backward lines are mirrored; None if they do not tell."""
        # Hum can mislead the surface test where the two turnarounds of a line differ, so it comes second.
        votes = self._feedback_votes or self._surface_votes
        return votes > 0 if votes else None

    def is_mirrored(self, images: Images) -> bool:
        """Examine one more frame, as it arrived, and return whether its backward images must be flipped."""
        self._vote(images)
        if self._stated is None:
            return self._guess(images) if self.measured is None else self.measured
        if self.measured not in (None, self._stated) and not self._warned:
            self._warned = True
            logger.warning(
                "The data contradict backward_mirrored=%s, so trace and retrace will not match. "
                "Leave that option out.",
                self._stated,
            )
        return self._stated

    def _guess(self, images: Images) -> bool:
        if abs(agreement := self._pooled_agreement()) > _LIKELY_LEAD:
            return agreement > 0
        return _matches_better_flipped(images.z_pm, images.retrace_pm)

    def _pooled_agreement(self) -> float:
        return sum(self._weak_agreements) / math.sqrt(len(self._weak_agreements) or 1)

    def _vote(self, images: Images) -> None:
        stack = np.array(
            [images.z_pm, images.retrace_pm, images.current_pA, images.current_retrace_pA], float
        )
        stack = stack[:, np.isfinite(stack).all(axis=(0, 2))]
        if min(stack.shape[1:]) < _LEAST_LINES:
            return
        z, retrace, current, current_retrace = stack - stack.mean(axis=2, keepdims=True)
        forward, backward = _lead(z, current), _lead(retrace, current_retrace)
        agreement = math.copysign(min(abs(forward), abs(backward)), forward * backward)
        self._weak_agreements.append(agreement)
        if abs(strongest := max(agreement, self._pooled_agreement(), key=abs)) > _CLEAR_LEAD:
            self._feedback_votes += 1 if strongest > 0 else -1
            self._weak_agreements.clear()
        if not self._feedback_votes:
            vote = _surface_vote(z, retrace)
            if vote * self._pooled_agreement() > -_LIKELY_LEAD:  # not against the feedback's weak evidence
                self._surface_votes += vote


def _lead(z: NDArray, current: NDArray) -> float:
    """Return how clearly the current leads Z along the lines, in standard errors.

    Feedback moves Z in answer to the current, whether the cause is the surface, hum or noise. So the sign
    gives the direction of time, and is the same forward and backward only if backward lines are mirrored.
    """
    slope = z[:, 2:] - z[:, :-2]
    by_line = np.sum((slope - slope.mean(axis=1, keepdims=True)) * current[:, 1:-1], axis=1)
    return float(by_line.mean() / _standard_error(by_line))


def _surface_vote(z: NDArray, retrace: NDArray) -> int:
    """Return 1 if a surface pattern matches only with the retrace flipped, -1 if only without, and else 0."""
    window = np.hanning(z.shape[1])
    forward, backward, flipped = (np.fft.rfft(image * window) for image in (z, retrace, retrace[:, ::-1]))
    return int(_shares_surface(forward, flipped, backward)) - int(_shares_surface(forward, backward, flipped))


def _shares_surface(forward: NDArray, backward: NDArray, opposite: NDArray) -> bool:
    """Return whether, at some wavelength, `backward` shares a surface with `forward` and `opposite` does not.

    The arguments are spectra, [line, wavelength], so a shift between trace and retrace does no harm. Hum and
    vibration advance by the same phase from a trace to its retrace as from there to the next trace. Only
    what is shared beyond that counts as surface. The next trace may be the line above or the line below.
    """
    same_line = backward[1:-1] * forward[1:-1].conj()
    shared_by_opposite = abs(np.mean(opposite * forward.conj(), axis=0))
    clear = np.ones(forward.shape[1], bool)
    for next_trace in (forward[2:], forward[:-2]):
        surface = (same_line - next_trace * backward[1:-1].conj()) / 2
        margin = _CLEAR_SURFACE * _standard_error(surface)
        clear &= abs(surface.mean(axis=0)) > shared_by_opposite + margin
    return bool(clear[2:].any())  # the longest waves hold tilt and creep


def _matches_better_flipped(z: NDArray, retrace: NDArray) -> bool:
    """Return whether flipping raises the plain correlation. Tilt counts, since it is part of the surface."""
    return bool(np.nansum((z - z[:, ::-1]).astype(float) * (retrace - retrace[:, ::-1])) < 0)


def _standard_error(by_line: NDArray) -> NDArray:
    return by_line.std(axis=0) / np.sqrt(len(by_line) - 1) + np.finfo(np.float32).tiny
