"""Laying the retrace over the trace, when there is no lattice to go by."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ..alignment import shifted

# As shares of the frame's width. Lag shifts a whole line; hysteresis shifts its middle.
_MOST_SHIFT, _MOST_BOW = 0.12, 0.07
_SEARCH_PIXELS = 128  # a wider image is searched at about this resolution
_REFINEMENTS = 3


def overlaid(passes: NDArray, shift_px: NDArray) -> NDArray:
    """Move trace and retrace, [pass, row, column], half way each. Keep the columns that both have seen."""
    return _moved(passes, shift_px)[..., _seen(shift_px)]


def retrace_shift_px(detail: NDArray) -> NDArray:
    """Return, for each column, how much further right the retrace shows the same detail as the trace."""
    columns = detail.shape[-1]
    across = np.linspace(-1, 1, columns)
    shapes = np.array([np.ones(columns), 1 - across**2, across])
    smooth = ndimage.gaussian_filter1d(detail, max(0.7, columns / _SEARCH_PIXELS / 2))
    coefficients = _search(smooth, shapes)
    for _ in range(_REFINEMENTS):
        trace, retrace = _moved(smooth, coefficients @ shapes)
        seen = _seen(coefficients @ shapes)
        rise = np.gradient((trace + retrace) / 2, axis=1)
        pull, stiffness = (rise * (trace - retrace)).sum(axis=0) * seen, (rise**2).sum(axis=0) * seen
        # The small ridge holds the shape where the features are too few to set it.
        normal = (shapes * stiffness) @ shapes.T + (1e-4 * stiffness.sum() + 1e-30) * np.eye(len(shapes))
        coefficients += np.clip(np.linalg.solve(normal, shapes @ pull), -2, 2)
    return np.clip(coefficients @ shapes, -columns / 4, columns / 4)


def _search(detail: NDArray, shapes: NDArray) -> NDArray:
    """Return the shift and bow, in pixels, at which the passes match best. Hysteresis may bow either way."""
    columns = detail.shape[-1]
    step = max(columns // _SEARCH_PIXELS, 1)
    trace, retrace = detail[:, :: 1 + detail.shape[1] // 512, ::step]
    products, at = trace.T @ retrace, np.arange(trace.shape[1])
    shifts, bows = (
        np.arange(-round(most * len(at)), round(most * len(at)) + 1) for most in (_MOST_SHIFT, _MOST_BOW)
    )
    lags = np.rint(shifts[:, None, None] + bows[:, None] * shapes[1, ::step]).astype(int)
    in_trace, in_retrace = at - lags // 2, at - lags // 2 + lags
    match = np.pad(products, (0, len(at)))[in_trace, in_retrace].sum(axis=-1)  # zero beyond either edge
    # A regular pattern matches a period further on too, so the smaller move is preferred.
    match *= 1 - 0.1 * (shifts[:, None] / shifts[-1]) ** 2 - 0.05 * (bows / bows[-1]) ** 2
    shift, bow = np.unravel_index(match.argmax(), match.shape)
    return step * np.array([shifts[shift], bows[bow], 0.0])


def _moved(passes: NDArray, shift_px: NDArray) -> NDArray:
    return np.array([shifted(passes[0], -shift_px / 2), shifted(passes[1], shift_px / 2)], float)


def _seen(shift_px: NDArray) -> NDArray:
    to_edge = np.minimum(np.arange(len(shift_px)), np.arange(len(shift_px))[::-1])
    return to_edge >= abs(shift_px) / 2 + 2
