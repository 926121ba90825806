"""A double tip shows every defect twice, at one offset. On a perfect lattice it cannot be proved."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from ..frame import Frame
from ..spectrum import MEDIAN_MAGNITUDE, quantile
from .finding import Finding

# Narrower frames seldom hold several defects and their copies.
_LEAST_FRAME_NM = 6.0
_MOST_OFFSET_NM = 5.2
_MOST_PIXELS = 256
_MOST_DEFECTS = 16
# A copy has at least this share of its defect's height, and outdoes the best other offset by this factor.
_LEAST_WEIGHT, _MARGIN = 0.1, 1.5
# A frame under this width is one that a run scans again and again, and a chance pairing in it would recur.
_SURVEY_NM, _CAUTION = 15.0, 2.0


def double_tip(frame: Frame) -> list[Finding]:
    """Lay the surroundings of the plainest defects on each other, and look for what nearly all have.

    The retrace stays out of it: were it misaligned by one cell, the sum would be a double image.
    """
    block = -(-np.array(frame.shape) // _MOST_PIXELS)
    rows, columns = frame.shape // block
    pixel_nm = frame.size_nm * (block / frame.shape)[::-1]
    if frame.size_nm.min() < _LEAST_FRAME_NM or min(rows, columns) < 32 or pixel_nm.max() > 1:
        return []
    heights = (frame.trace.lines + frame.trace.offsets[:, None])[: rows * block[0], : columns * block[1]]
    heights = heights.reshape(rows, block[0], -1).sum(axis=1).reshape(rows, columns, -1).sum(axis=2)
    # Half the size of a vacancy, if the pixels allow.
    blur_nm = max(0.11, 0.6 * pixel_nm.max())
    blur_px = blur_nm / pixel_nm[::-1]
    relief = _point_relief(heights, blur_px)
    y, x = _plainest_defects(relief, blur_px)
    if len(y) < 2:
        return []

    reach = np.minimum(np.rint(_MOST_OFFSET_NM / pixel_nm[::-1]).astype(int), (rows // 3, columns // 3))
    padded = np.pad(relief, np.column_stack([reach, reach]), constant_values=np.nan)
    around = np.lib.stride_tricks.sliding_window_view(padded, tuple(2 * reach + 1))[y, x]
    down, right = (np.arange(-one, one + 1) for one in reach)
    offsets = (right * pixel_nm[0] + 1j * down[:, None] * pixel_nm[1]) / blur_nm
    shared, seen = _shared(around / relief[y, x, None, None], offsets)
    best = np.unravel_index(shared.argmax(), shared.shape)
    offset, weight = offsets[best], shared[best]
    runner_up = shared[np.minimum(abs(offsets - offset), abs(offsets + offset)) > 5].max(initial=0)
    caution = 1 if frame.size_nm.min() >= _SURVEY_NM else _CAUTION
    if weight < caution * max(_LEAST_WEIGHT, _MARGIN * runner_up) or seen[best] < 2 * caution:
        return []
    # Two equal defects are always each other's copy, and two of anything are often alike by chance.
    if seen[best] == 2 and not 0.18 < weight < 0.55:
        return []
    where = f"{abs(offset) * blur_nm:.1f} nm away at {np.degrees(np.angle(offset)) % 180:.0f} degrees"
    return [Finding("double_tip", f"double tip: defects have a copy {where}")]


def _shared(around: NDArray, offsets: NDArray) -> tuple[NDArray, NDArray]:
    """The relief that two in three defects have at each offset (x + iy, in blurs), and the count in view."""
    # A defect may be an original or a copy, so either side will do.
    either = np.sort(np.fmax(around, around[:, ::-1, ::-1]), axis=0)
    seen = np.count_nonzero(~np.isnan(either), axis=0)
    shared = np.take_along_axis(either, np.maximum(seen - 1, 0)[None] // 3, axis=0)[0]
    shared = np.where(seen >= max(2, 0.6 * len(around)), shared, 0)
    # Less the defect's own flanks, which are alike in every direction but for the pixels' squareness.
    distance = abs(offsets)
    near = distance < 8
    ring = abs(distance[near] - distance[near][:, None]) < 0.3 + 0.05 * distance[near][:, None]
    shared[near] -= np.maximum(ring @ shared[near] / ring.sum(axis=1), 0)
    shared[distance < 3.5] -= 0.12
    shared[distance < 2.5] = 0
    return shared, seen


def _gaussian(ky: NDArray, kx: NDArray, sd_px: NDArray) -> NDArray[np.float32]:
    """A blur's response at frequencies in cycles a pixel."""
    down, right = (np.exp(-2 * (np.pi * sd * k) ** 2) for sd, k in zip(sd_px, (ky, kx), strict=True))
    return np.outer(down, right).astype(np.float32)


def _point_relief(heights: NDArray, blur_px: NDArray) -> NDArray:
    """The image less all that is periodic or slow, and NaN along steps. `blur_px` is (y, x)."""
    rows, columns = heights.shape
    # The terraces' own tilt would leave a rim around the frame.
    heights = heights - quantile(np.diff(heights[::4]).ravel()) * np.arange(columns, dtype=np.float32)
    heights[1:] -= np.cumsum(quantile(np.diff(heights[:, ::2], axis=0)))[:, None]
    slow = _gaussian(np.arange(rows) / (2 * rows), np.arange(columns) / (2 * columns), 4 * blur_px)
    detail = fft.idctn(fft.dctn(heights) * (1 - slow))
    detail -= quantile(detail)[:, None]
    steps = _steps(detail, blur_px)
    detail[steps] = 0

    spectrum = fft.rfft2(detail)
    amplitude = abs(spectrum) + np.float32(1e-20)
    # Defects spread over the spectrum, while lattices, moires and hum stand in spots.
    level = np.exp(ndimage.uniform_filter(np.log(amplitude), 11, mode=("wrap", "reflect")))
    spectrum *= np.minimum(1, 3 * level / amplitude) ** 2
    relief = fft.irfft2(spectrum * _gaussian(fft.fftfreq(rows), fft.rfftfreq(columns), blur_px), detail.shape)
    relief[steps] = relief[[0, -1]] = relief[:, [0, 1, -2, -1]] = np.nan
    return relief


def _steps(detail: NDArray, blur_px: NDArray) -> NDArray[np.bool_]:
    """The surroundings of relief that is tall and, unlike a defect's, long."""
    labels, count = ndimage.label(abs(detail) > 12 * quantile(abs(detail[::4]).ravel()))
    sides = np.reshape(
        [[side.stop - side.start for side in box] for box in ndimage.find_objects(labels)], (count, 2)
    )
    is_long = np.r_[False, np.hypot(*(sides / blur_px).T) > 30]
    if not is_long.any():
        return np.zeros(detail.shape, bool)
    return ndimage.maximum_filter(is_long[labels], 2 * np.rint(6 * blur_px).astype(int) + 1)


def _plainest_defects(relief: NDArray, blur_px: NDArray) -> tuple[NDArray, NDArray]:
    """Rows and columns of the tallest bumps, or else of the deepest pits."""
    known = np.nan_to_num(relief)
    sample = abs(relief[::4][~np.isnan(relief[::4])])
    y, x = np.nonzero(abs(known) > 5 * quantile(np.r_[sample, np.inf]) / MEDIAN_MAGNITUDE)

    def at(down: NDArray, right: NDArray) -> NDArray:
        rows, columns = y + np.rint(down).astype(int)[:, None], x + np.rint(right).astype(int)[:, None]
        return relief[np.clip(rows, 0, len(relief) - 1), np.clip(columns, 0, relief.shape[1] - 1)]

    size_y, size_x = np.clip(np.rint(2 * blur_px).astype(int), 1, 3)
    down, right = np.mgrid[-size_y : size_y + 1, -size_x : size_x + 1].reshape(2, -1)
    is_summit = abs(at(down, right)).max(axis=0) == abs(relief[y, x])
    y, x = y[is_summit], x[is_summit]
    # A ridge goes on to both sides.
    angles = np.pi * np.arange(4) / 4
    down, right = 5 * blur_px[0] * np.sin(angles), 5 * blur_px[1] * np.cos(angles)
    sides = np.nan_to_num([at(down, right), at(-down, -right)]) / relief[y, x]
    is_point = sides.min(axis=0).max(axis=0) < 0.35
    y, x = y[is_point], x[is_point]
    if len(y) < 2:
        return y, x
    height = relief[y, x] * np.sign(np.sum(relief[y, x] * abs(relief[y, x])))
    tallest = np.argsort(-height)[:_MOST_DEFECTS]
    tallest = tallest[height[tallest] > 0.6 * abs(height[tallest[1]])]
    return y[tallest], x[tallest]
