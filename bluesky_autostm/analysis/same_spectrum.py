"""Whether spectra of one place are the same, judged on the current itself.

Hum, vibration and flicker move the current by a percent or two. That is a tenth of dI/dV, which hides a tip's
new state; in the current, the same state makes a step of ten percent or more.
"""

from collections import deque
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_BANDS = 12
_REMEMBERED = 8
_SIGMAS = 3.0
_LEAST_CHANGE = 0.012  # as a share of the current: less than this harms no mean
_FLOOR = 0.5  # of the rms current, so that a gap's noise counts for no more than it is


class Scatter:
    """How much the spectra of one place and one tip differ in shape, as learned from the latest."""

    def __init__(self) -> None:
        self._within: deque[float] = deque(maxlen=_REMEMBERED)  # from the two directions of one spectrum
        self._between: deque[float] = deque(maxlen=_REMEMBERED)

    def note_directions(self, forward_pA: NDArray, backward_pA: NDArray) -> None:
        mean_pA = (forward_pA + backward_pA) / 2
        # Capacitance, a filter's lag and Z drift all cancel in the mean.
        harmless = [np.ones_like(mean_pA), np.gradient(mean_pA), mean_pA * np.linspace(1, 0, len(mean_pA))]
        self._within.append(_misfit(forward_pA - backward_pA, harmless, mean_pA) / 2)

    def note_pair(self, one_pA: NDArray, other_pA: NDArray) -> None:
        self._between.append(shape_difference(one_pA, other_pA) / np.sqrt(2))

    def differs(self, current_pA: NDArray, others_pA: NDArray, leeway: float = 0.0) -> bool:
        """Say whether a spectrum differs from the median of others, by more than `leeway` and the scatter."""
        noise = max(
            (np.sqrt(np.mean(np.square(each))) for each in (self._within, self._between) if each), default=0
        )
        limit = max(_SIGMAS * noise * np.sqrt(1 + 1 / len(others_pA)), _LEAST_CHANGE) + leeway
        sizes_pA = np.sqrt(np.mean(others_pA**2, axis=1, keepdims=True))
        return bool(shape_difference(current_pA, np.median(others_pA / sizes_pA, axis=0)) > limit)


def shape_difference(one_pA: NDArray, other_pA: NDArray) -> float:
    """Return the rms difference as a share of the current, without a common factor, which height gives."""
    return _misfit(one_pA, [other_pA], one_pA)


def _misfit(values_pA: NDArray, terms: Sequence[NDArray], current_pA: NDArray) -> float:
    """Return the rms, over bands of bias, of what the terms cannot fit, as a share of the current."""
    scale_pA = abs(current_pA) + _FLOOR * np.sqrt(np.mean(current_pA**2)) + 1e-30
    starts = np.unique(np.linspace(0, len(values_pA), _BANDS, endpoint=False).astype(int))
    counts = np.diff(starts, append=len(values_pA))
    bands = (np.add.reduceat(np.array([values_pA, *terms]) / scale_pA, starts, axis=1) / counts).T
    residuals = bands[:, 0] - bands[:, 1:] @ np.linalg.lstsq(bands[:, 1:], bands[:, 0])[0]
    return float(np.sqrt(residuals @ residuals / (len(starts) - len(terms))))
