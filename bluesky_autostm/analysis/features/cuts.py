"""Finding features that moved while they were being scanned."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ..steps import median_of_three_lines
from .detail import spread

# These were set on simulated molecules and on half of the real scans. A cut must be higher than each.
_OVER_SHARPEST = 1.5  # times the sharpest edge along the rows
_OVER_NOISE = 8.0  # standard deviations
_OVER_UNSHARED = 1.6  # times the largest jump on which trace and retrace disagree
_LEAST_SHARE = 0.22  # of the features' height
_TEAR_OVER_NOISE = 10.0  # standard deviations
_WIDEST = 3.0  # of a cut, in sizes of detail; a hop of the tip shifts a longer stretch


def has_cut(slopes: NDArray, pitch_nm: NDArray, detail_px: NDArray) -> bool:
    """Say whether a feature ends or begins from one row to the next, in both trace and retrace.

    That is what a molecule looks like when the tip pushes it away, or puts it down. A tip blurs whatever
    stands still about equally in all directions, so no edge across the rows is much sharper than the sharpest
    along them. A spike, or an adsorbate that passes by, shows in one pass only and does not count.
    """
    heights = np.cumsum(slopes, axis=-1)
    heights -= heights.mean(axis=-1, keepdims=True)
    blurred = ndimage.gaussian_filter1d(heights, max(detail_px[0] / 12, 0.7))
    trace, retrace = (_narrow(_jumps(one), _WIDEST * detail_px[0]) for one in blurred)

    mean = median_of_three_lines(heights.mean(axis=0))
    at_row_pitch = mean[:, :: np.clip(round(pitch_nm[1] / pitch_nm[0]), 1, max(mean.shape[1] // 4, 1))]
    least = max(
        _OVER_SHARPEST * abs(_jumps(at_row_pitch.T)).max(),
        _OVER_NOISE * spread(np.diff(blurred[0] - blurred[1], axis=0)) / 2,
        _OVER_UNSHARED * _in_both(trace, -retrace),
        _LEAST_SHARE * abs(mean - np.median(mean, axis=1, keepdims=True)).max(),
    )
    free = ~_on_step(np.diff(blurred.mean(axis=0), axis=0)[1:-1], least, _WIDEST * detail_px[0])
    return bool(_in_both(trace * free, retrace) > least)


def has_tear(slopes: NDArray, detail_px: NDArray) -> bool:
    """Say whether one pass lacks a part of a feature that the other pass, and the row before, still show.

    That is a molecule that left between the two passes. An adsorbate that passes by only adds height.
    """
    heights = ndimage.gaussian_filter1d(np.cumsum(slopes, axis=-1), detail_px[0] / 8)
    # An opening keeps terraces, tilt and line offsets, so what it takes away is the features.
    features = ndimage.white_tophat(heights, (1, 1, round(_WIDEST * detail_px[0])), mode="nearest")
    lower, higher = features.min(axis=0), features.max(axis=0)
    apart = higher - lower
    # Lag and hysteresis part the passes too, but alike in neighboring rows.
    torn = np.minimum(apart[1:] - apart[:-1], lower[:-1] - lower[1:])
    rises = np.diff(heights[0] - heights[1], axis=0)
    noise = spread(rises - np.median(rises, axis=1, keepdims=True))
    return bool(torn.max() > max(_TEAR_OVER_NOISE * noise, _LEAST_SHARE * median_of_three_lines(lower).max()))


def _on_step(rises: NDArray, least: float, widest_px: float) -> NDArray:
    """Say which rises belong to an edge that runs on, from row to row, for longer than any feature."""
    on_step = np.zeros(rises.shape, bool)
    for sign in (1, -1):
        edges, _ = ndimage.label(sign * rises > least, np.ones((3, 3)))
        widths_px = [columns.stop - columns.start for _, columns in ndimage.find_objects(edges)]
        on_step |= np.array([0, *widths_px])[edges] > widest_px
    return ndimage.maximum_filter(on_step, 3)


def _jumps(heights: NDArray) -> NDArray:
    """Return by how much each row's rise exceeds the two beside it together. A blurred edge's does not."""
    rises = np.diff(heights, axis=0)
    beside = abs(rises[:-2]) + abs(rises[2:])
    return rises[1:-1] - np.clip(rises[1:-1], -beside, beside)


def _narrow(jumps: NDArray, widest_px: float) -> NDArray:
    """Keep the jumps that run along a row for less than this."""
    up, down = (ndimage.white_tophat(np.maximum(sign * jumps, 0), (1, round(widest_px))) for sign in (1, -1))
    return up - down


def _in_both(trace: NDArray, retrace: NDArray) -> float:
    """Return the largest jump that both passes make at one place, in the same row or the next."""
    return max(
        float(np.minimum(sign * trace, ndimage.maximum_filter1d(sign * retrace, 3, axis=0)).max())
        for sign in (1, -1)
    )
