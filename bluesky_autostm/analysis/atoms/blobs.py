"""Where to look for atoms, and how wide they are, without a lattice's help."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ..steps import median_of_three_lines
from .geometry import Spacing, pixel_at, robust_sd
from .pixels import binned, filled, unbinned_px
from .sites import Sites

SIGMAS_PER_SPACING = 3.0  # with no lattice, this stands in for the distance between neighbors
_CLEAR_SD = 5.0
_CERTAIN_SD = 12.0  # stands even beside deep pits, which may be real too
_FALSE_SHARE = 0.03
_LEAST_CROWD = 16  # that so many bumps outdo every pit has a chance of 2^-16 in symmetric noise


class Curvature:
    """How much the smoothed image bends in its flattest direction: 0 on steps, streaks and slopes.

    Scaled so that a Gaussian of width `sigma_px` (x, y) gives its height.
    """

    def __init__(self, image: NDArray, known: NDArray, sigma_px: NDArray) -> None:
        self._factor = np.maximum(sigma_px // 1.5, 1).astype(int)
        small = binned(image, self._factor)
        self._known = np.isfinite(binned(np.where(known, 0, np.nan), self._factor))
        sx, sy = sigma_px / self._factor
        smooth = ndimage.gaussian_filter(small, (sy, sx), mode="reflect")
        padded = np.pad(smooth, 1, mode="edge")
        xx = np.diff(padded[1:-1], 2, axis=1) * sx**2
        yy = np.diff(padded[:, 1:-1], 2, axis=0) * sy**2
        xy = (padded[2:, 2:] + padded[:-2, :-2] - padded[2:, :-2] - padded[:-2, 2:]) * sx * sy / 4
        self._mean, self._spread = -2 * (xx + yy), 4 * np.hypot((xx - yy) / 2, xy)
        self._slope = (
            np.hypot((padded[1:-1, 2:] - padded[1:-1, :-2]) * sx, (padded[2:, 1:-1] - padded[:-2, 1:-1]) * sy)
            / 2
        )
        self.sd = robust_sd(self._mean[self._known])
        # Mirrored at the edge, a slope looks like a ridge and noise counts double.
        y, x = (np.minimum(np.arange(n), np.arange(n)[::-1]) + 0.5 for n in small.shape)
        self._inner = np.outer(y > sy, x > sx)

    def peaks(self, sign: int = 1) -> tuple[NDArray, NDArray]:
        """The positions and heights of the bumps or, with `sign` -1, of the pits."""
        bend = sign * self._mean - self._spread
        summit = (bend > 0.3 * abs(self._mean)) & (bend > 2 * self._slope)  # round, and not a step's brow
        tops = (bend == ndimage.maximum_filter(bend, 3)) & summit & self._known & self._inner
        return unbinned_px(np.argwhere(tops)[:, ::-1], self._factor), bend[tops]


def scattered_atoms(image: NDArray, aspect: float) -> tuple[NDArray, Spacing]:
    """The bumps that noise cannot explain, at the width where they add up to most.

    `aspect` is a pixel's width over its height.
    """
    unit = np.array([1, aspect]) / min(1, aspect)
    best = 0.0, np.empty((0, 2)), unit
    sigma_px, known, image = unit, np.isfinite(image), _without_glitches(image)
    while (8 * sigma_px <= image.shape[::-1]).all():
        curvature = Curvature(image, known, sigma_px)
        xy_px, height = curvature.peaks()
        real = height > _threshold(height, curvature.peaks(-1)[1], curvature.sd)
        if height[real].sum() > best[0]:
            best = height[real].sum(), xy_px[real], sigma_px
        sigma_px = sigma_px * 2**0.5
    return best[1], Spacing(np.diag(SIGMAS_PER_SPACING * best[2]))


def bumps_beside(image: NDArray, sites: Sites) -> NDArray:
    """The bumps outside the lattice that are much like its atoms: another grain, or a disordered patch."""
    xy_px, height = Curvature(
        _without_glitches(image), np.isfinite(image), sites.spacing.chords_px / 4
    ).peaks()
    ordered = pixel_at(sites.ordered, xy_px)
    if not ordered.any():
        return xy_px[:0]
    apart = sites.spacing.nearest(xy_px, sites.xy_px)[0] > 0.7
    return xy_px[~ordered & apart & (height > 0.6 * np.median(height[ordered]))]


def _without_glitches(image: NDArray) -> NDArray:
    """An atom shows in several lines, and a hop of the tip in one."""
    return median_of_three_lines(filled(image))


def _threshold(bumps: NDArray, pits: NDArray, sd: float) -> float:
    """Noise makes as many pits as bumps, so the pits tell how many bumps of each height are false.

    That holds for any spectrum and any tails, and in a crowd of atoms, which would inflate `sd`.
    """
    if not len(bumps):
        return np.inf
    bumps = np.sort(bumps)[::-1]
    count = np.arange(1, len(bumps) + 1)
    false = len(pits) - np.searchsorted(np.sort(pits), bumps)
    trusted = false <= _FALSE_SHARE * count
    clear = trusted & (bumps > _CLEAR_SD * sd)
    crowd = (false + 1) * _LEAST_CROWD <= count
    accepted = bumps[clear | (trusted & crowd) | (bumps > _CERTAIN_SD * sd)]
    return max(0.999 * accepted.min(), 0.05 * bumps[0]) if len(accepted) else np.inf
