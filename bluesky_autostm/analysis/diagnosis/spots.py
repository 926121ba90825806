"""Round bumps and pits that are no part of a periodic pattern: adsorbates, vacancies and their ghosts."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from ..prepared import Pass, PreparedScan
from ..spectrum import MEDIAN_MAGNITUDE, quantile

# Narrower frames seldom hold several features, and coarser pixels do not show their shape.
_LEAST_FRAME_NM, _MOST_PIXEL_NM = 6.0, 0.5
_LEAST_PIXELS, _MOST_PIXELS = 32, 384
# The scales searched: that of a vacancy or adatom, and that of a molecule or cluster.
_BLURS_NM = (0.1, 0.3)
_MOST_SPOTS, _MOST_FEATURES = 300, 20
# In standard deviations of the background: a spot, and one that no mere texture reaches.
_FAINT, _PLAIN = 4.5, 6.5
# The lesser curvature over the greater. Steps, streaks and the rings of standing waves stay below it.
_ROUND = 0.25
# Hysteresis and lag move a spot along its line by up to this share of the frame.
_MOST_SHIFT = 0.08


@dataclass(frozen=True)
class Spots:
    """The spots of one pass at one scale, the tallest first.

    `relief` is the filtered image in which they were found, and `noise` its standard deviation.
    `places_px` is (2, n): rows and columns. `heights` are negative for pits.
    """

    relief: NDArray
    noise: float
    places_px: NDArray
    heights: NDArray

    def only(self, index: NDArray) -> "Spots":
        return Spots(self.relief, self.noise, self.places_px[:, index], self.heights[index])

    def surroundings(self, reach_px: NDArray, blur_px: NDArray) -> NDArray:
        """Return [spot, row offset, column offset]: the relief over the spot's height.

        It is NaN beyond the frame, and on steps: crests with a trough beside them, both as tall as the spots.
        """
        size, known = 2 * np.ceil(4 * blur_px).astype(int) + 1, np.nan_to_num(self.relief)
        step = np.minimum(ndimage.maximum_filter(known, size), ndimage.maximum_filter(-known, size))
        relief = np.where(step > 0.8 * np.median(abs(self.heights)), np.nan, self.relief)
        padded = np.pad(relief, np.column_stack([reach_px, reach_px]), constant_values=np.nan)
        windows = np.lib.stride_tricks.sliding_window_view(padded, tuple(2 * reach_px + 1))
        return windows[tuple(self.places_px)] / self.heights[:, None, None]


@dataclass(frozen=True)
class Features:
    """The tallest spots at one scale, in one order in each pass. Pairs of numbers are (y, x)."""

    passes: list[Spots]
    blur_px: NDArray
    pixel_nm: NDArray

    @property
    def heights(self) -> NDArray:
        return abs(self.passes[0].heights)

    @property
    def noise(self) -> float:
        return self.passes[0].noise

    def thinned(self, least_blur_px: float) -> "Features":
        """Return the same features with as few pixels as leave this many to a blur."""
        step = np.maximum(self.blur_px // least_blur_px, 1).astype(int)
        passes = []
        for one in self.passes:
            relief = one.relief[:: step[0], :: step[1]]
            places_px = np.rint(one.places_px / step[:, None]).astype(int)
            passes.append(Spots(relief, one.noise, places_px, one.heights))
        return Features(passes, self.blur_px / step, self.pixel_nm * step)


def plainest_features(scan: PreparedScan) -> Iterator[Features]:
    """Yield the features of each scale at which some stand clear of the background."""
    if scan.size_nm.min() < _LEAST_FRAME_NM or min(scan.shape) < _LEAST_PIXELS:
        return
    images, (pixel_nm, *_) = zip(*(_binned(one, scan.size_nm) for one in scan.passes), strict=True)
    if pixel_nm.max() > _MOST_PIXEL_NM:
        return
    for blur_nm in sorted({max(blur_nm, 0.7 * pixel_nm.max()) for blur_nm in _BLURS_NM}):
        blur_px = blur_nm / pixel_nm
        passes = [_find_spots(images[0], blur_px)]
        if scan.retrace and len(passes[0].heights) > 1:
            passes = _in_both(passes[0], _find_spots(images[1], blur_px), blur_px)
        heights = abs(passes[0].heights)
        plain = heights[heights > _PLAIN * passes[0].noise]
        if len(plain) > 1:
            # The third tallest sets the bar, so that a cluster or two do not put all others out of account.
            tallest = np.flatnonzero(heights > 0.55 * plain[:3][-1])[:_MOST_FEATURES]
            yield Features([one.only(tallest) for one in passes], blur_px, pixel_nm)


def _binned(one: Pass, size_nm: NDArray) -> tuple[NDArray, NDArray]:
    """Return the heights, averaged down to a size that is quick to search, and the pixel's (y, x) size."""
    shape = np.array(one.lines.shape)
    block = -(-shape // _MOST_PIXELS)
    rows, columns = shape // block
    heights = one.lines[: rows * block[0], : columns * block[1]]
    heights = heights.reshape(rows, block[0], -1).mean(axis=1).reshape(rows, columns, -1).mean(axis=2)
    heights -= quantile(np.diff(heights[::4]).ravel()) * np.arange(columns, dtype=np.float32)
    # Each line is laid on the one before, so that a tall feature casts no shadow along its lines.
    heights[1:] -= np.cumsum(quantile(np.diff(heights, axis=0)))[:, None]
    return heights, size_nm[::-1] * block / shape


def _find_spots(heights: NDArray, blur_px: NDArray) -> Spots:
    """Find the spots that are one to three times as wide as a Gaussian of deviation `blur_px`, (y, x)."""
    relief = _relief(heights, blur_px)
    noise = float(quantile(abs(relief[::2, ::2]).ravel())) / MEDIAN_MAGNITUDE
    # The filters are not to be trusted at the edge of the frame.
    top, left = np.ceil(2.5 * blur_px).astype(int)
    y, x = np.nonzero(abs(relief[top:-top, left:-left]) > _FAINT * noise)
    y, x = y + top, x + left
    down, right = np.mgrid[-1:2, -1:2][..., None]
    patch = relief[y + down, x + right] / relief[y, x]
    is_summit = patch.max(axis=(0, 1), initial=0) == 1
    y, x, patch = y[is_summit], x[is_summit], patch[..., is_summit]

    yy, xx = (2 - patch[[0, 1], [1, 0]] - patch[[2, 1], [1, 2]]) * blur_px[:, None] ** 2
    xy = (patch[0, 0] + patch[2, 2] - patch[0, 2] - patch[2, 0]) / 4 * blur_px.prod()
    mean, spread = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy)
    around = np.multiply.outer([2.5, 4, 6], np.exp(2j * np.pi * np.arange(16) / 16))[..., None]
    index = [y + around.imag * blur_px[0], x + around.real * blur_px[1]]
    beside = ndimage.map_coordinates(relief, index, order=1, mode="nearest") / relief[y, x]
    # A knot in a step has a trough as deep beside it, or a crest that runs on to both sides.
    on_step = beside.min(axis=(0, 1)) < -0.65
    on_step |= np.minimum(beside[1:, :8], beside[1:, 8:]).max(axis=(0, 1)) > 0.3
    # Where the steps are periodic, and so were filtered out, the ground is still higher on one side.
    ground = ndimage.map_coordinates(heights, [axis[1] for axis in index], order=1, mode="nearest")
    on_step |= abs(np.mean(ground * around[1] / 2, axis=0)) > 3 * abs(relief[y, x])
    kept = (mean - spread > _ROUND * (mean + spread)) & ~on_step
    y, x = y[kept], x[kept]
    relief[:top] = relief[-top:] = relief[:, :left] = relief[:, -left:] = np.nan
    spots = Spots(relief, noise, np.array([y, x]), relief[y, x])
    return spots.only(np.argsort(-abs(spots.heights))[:_MOST_SPOTS])


def _in_both(trace: Spots, retrace: Spots, blur_px: NDArray) -> list[Spots]:
    """Return the spots that both passes show, in one order. The rest are spikes, or things that moved."""
    if not len(trace.heights) or not len(retrace.heights):
        return [one.only(np.arange(0)) for one in (trace, retrace)]
    down, right = abs(trace.places_px[:, :, None] - retrace.places_px[:, None])
    ratio = trace.heights[:, None] / retrace.heights
    alike = (down <= max(1, blur_px[0])) & (right < _MOST_SHIFT * trace.relief.shape[1])
    alike &= (ratio > 0.5) & (ratio < 2)
    distance = np.where(alike, right + 10 * blur_px[1] * abs(np.log(abs(ratio))), np.inf)
    found = np.flatnonzero(alike.any(axis=1))
    return [trace.only(found), retrace.only(distance.argmin(axis=1)[found])]


def _relief(heights: NDArray, blur_px: NDArray) -> NDArray:
    """Return a difference of Gaussians, less all that is periodic."""
    ky, kx = (np.arange(length) / (2 * length) for length in heights.shape)

    def blur(sd_px: NDArray) -> NDArray:
        down, right = (np.exp(-2 * (np.pi * sd * k) ** 2) for sd, k in zip(sd_px, (ky, kx), strict=True))
        return np.outer(down, right).astype(np.float32)

    relief = fft.idctn(fft.dctn(heights) * (blur(blur_px) - blur(2 * blur_px)))
    relief -= quantile(relief)[:, None]
    # Lattices, moires and hum stand out of the spectrum as peaks. Tall spots are clipped first, since
    # filtering their spectrum would itself give them ghosts.
    limit = 4 * quantile(abs(relief[::2, ::2]).ravel())
    spectrum = fft.rfft2(np.clip(relief, -limit, limit))
    amplitude = abs(spectrum) + np.float32(1e-20)
    typical = np.exp(ndimage.uniform_filter(np.log(amplitude), 11, mode=("wrap", "reflect")))
    return relief - fft.irfft2(spectrum * (1 - np.minimum(1, 3 * typical / amplitude) ** 2), relief.shape)
