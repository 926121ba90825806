"""Finding a patch of one image in another, to a fraction of a pixel."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from ..defects.filters import sample
from ..paraboloid import slope_and_curvature

STEPS_PER_BLUR = 1.5  # of the grid on which images are compared
_LEAST_OVERLAP = 0.75  # of the patch's weight
_MOST_CONTRAST = 4.0  # between the two, either way: a faint ripple can have the shape of a defect


@dataclass(frozen=True)
class Slopes:
    """An image's smoothed slope along its lines, in which line offsets vanish and a tilt is constant."""

    values: NDArray
    pixel_nm: NDArray
    blur_nm: float

    @classmethod
    def of(cls, z_pm: NDArray, pixel_nm: NDArray, blur_nm: float) -> "Slopes":
        slopes = np.gradient(np.nan_to_num(z_pm).astype(np.float32), axis=1) / float(pixel_nm[0])
        return cls(ndimage.gaussian_filter(slopes, blur_nm / pixel_nm[::-1]), pixel_nm, blur_nm)

    @property
    def step_nm(self) -> float:
        return self.blur_nm / STEPS_PER_BLUR

    def around(self, xy_px: NDArray, reach_nm: NDArray | float, shear: complex = 0j) -> NDArray:
        """Sample a rectangle about a point, with NaN outside the image.

        `shear` is how far the image's features have slipped, as x + iy, for each unit down the rows.
        """
        x_steps, y_steps = np.ceil(np.broadcast_to(reach_nm, 2) / self.step_nm)
        down = np.arange(-y_steps, y_steps + 1)[:, None]
        offsets_nm = self.step_nm * (np.arange(-x_steps, x_steps + 1) + (1j + shear) * down)
        return sample(self.values, xy_px + np.dstack([offsets_nm.real, offsets_nm.imag]) / self.pixel_nm)


class Peak(NamedTuple):
    """One place where a patch fits."""

    offset: complex  # from the image's middle, in steps of the grid
    correlation: float
    error: float  # the sd in each axis, in steps


def fits_of(patch: NDArray, image: NDArray, least_correlation: float) -> list[Peak]:
    """Return the peaks of the weighted correlation, which ignores NaN in both. Sides must be odd."""
    radius = len(patch) // 2
    from_middle = np.hypot(*(np.indices(patch.shape) - radius)) / radius
    weights = np.cos(np.pi / 2 * (2.5 * from_middle - 1.5).clip(0, 1)) ** 2 * np.isfinite(patch)
    known = np.isfinite(image)
    if not (weights.any() and known.any()):
        return []
    patch, image = np.nan_to_num(patch - np.nanmean(patch)), np.nan_to_num(image - np.nanmean(image))
    shape = [fft.next_fast_len(side + radius, real=True) for side in np.maximum(image.shape, radius + 1)]
    of_patch = fft.rfft2(np.array([weights, weights * patch, weights * patch**2]), shape).conj()
    of_image = fft.rfft2(np.array([known, image, image**2], float), shape)
    sums = fft.irfft2(of_patch[[0, 1, 2, 0, 0, 1]] * of_image[[0, 0, 0, 1, 2, 1]], shape)
    sums = np.roll(sums, (radius, radius), (1, 2))[:, : image.shape[0], : image.shape[1]]
    weight, mine, mine2, theirs, theirs2, both = sums
    overlap, weight = weight / weights.sum(), weight.clip(1e-9)
    mine2, theirs2 = (mine2 - mine**2 / weight).clip(1e-12), (theirs2 - theirs**2 / weight).clip(1e-12)
    correlation = (both - mine * theirs / weight) / np.sqrt(mine2 * theirs2)
    is_peak = (correlation == ndimage.maximum_filter(correlation, 3)) & (correlation > least_correlation)
    is_peak &= (overlap > _LEAST_OVERLAP) & (abs(np.log(mine2 / theirs2)) < 2 * math.log(_MOST_CONTRAST))
    middle = complex(image.shape[1] // 2, image.shape[0] // 2)
    peaks = (
        _refined(
            correlation[row : row + 3, column : column + 3], complex(column + 1, row + 1) - middle, weights
        )
        for row, column in np.argwhere(is_peak[1:-1, 1:-1])
    )
    return [peak for peak in peaks if peak]


def _refined(near: NDArray, offset: complex, weights: NDArray) -> Peak | None:
    """Fit a paraboloid to the 3 x 3 correlations about a peak."""
    slope, curvature = slope_and_curvature(near.T)
    if np.linalg.det(curvature) <= 0:
        return None
    spread = np.linalg.inv(curvature)
    step = np.clip(spread @ slope, -1, 1)
    best = min(float(near[1, 1] + step @ slope / 2), 0.9999)
    # What does not match is taken as noise, of which each blurred spot holds one independent value.
    samples = weights.sum() / (2 * math.pi * STEPS_PER_BLUR**2)
    variance = np.trace(spread) / 2 * (1 / best**2 - 1) / samples
    return Peak(offset + complex(*step), best, math.sqrt(variance))
