"""How far the surface moved between two frames, from its defects: a lattice tells it only modulo one cell.

The thresholds were set on simulated frames.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import fft, ndimage

from .inputs import as_image, as_size
from .paraboloid import slope_and_curvature
from .steps import median_of_three_lines

_LEAST_PIXELS = 16
_GRID = 128  # larger images are binned to about this many pixels a side
_BAND_CYCLES = (2.5, 13.0)  # per frame: below lie bow and tilt, above lies mostly noise
_SHARP = 6.0  # a spectral peak this far over its ring's power is a lattice or hum
_FAINTEST = 0.35  # the strongest defect's height, as a share of the whole image's rms
_REACH = 0.4  # the largest shift sought, as a share of the frame
_PEAK_RADIUS = 0.07  # a match must fall off within this share of the frame; along a step it does not
_LEAST_LEAD = 1.6  # of the best match over the next
_LEAST_CORRELATION = 0.55  # unrelated areas with a few vacancies each pass this about 3 times in 1,000
_SHEAR = 0.025  # of one frame against the other, as under a wandering drift of 0.3 nm/min


@dataclass(frozen=True)
class Shift:
    """How far features have moved since the reference frame: x along a row, y down the rows."""

    x_nm: float
    y_nm: float
    stderr_nm: float


def estimate_shift(reference_pm: ArrayLike, image_pm: ArrayLike, size_nm: ArrayLike) -> Shift | None:
    """Measure how far the surface moved between two frames, by matching its defects.

    Parameters
    ----------
    reference_pm, image_pm
        The earlier and the later frame, of one size and shape. Unscanned pixels may be NaN.
    size_nm
        (width, height), or one number.

    Returns
    -------
    Shift or None
        None unless one shift clearly fits best: for a bare lattice, noise, steps alone, or a shift beyond 0.4
        of the frame.

    Examples
    --------
    >>> shift = estimate_shift(before.z_pm, after.z_pm, size_nm=10)  # doctest: +SKIP
    """
    shapes = np.shape(reference_pm), np.shape(image_pm)
    if shapes[0] != shapes[1] or min(shapes[0], default=0) < _LEAST_PIXELS:
        raise ValueError(
            f"Images of shapes {shapes[0]} and {shapes[1]} cannot be compared. "
            f"Give two frames with the same pixels and lines, {_LEAST_PIXELS} or more of each."
        )
    reference, image, size = as_image(reference_pm, "reference"), as_image(image_pm), as_size(size_nm)

    binning = np.maximum(np.array(image.shape) // _GRID, 1)
    before, after = (_defects(_slopes(frame, binning)) for frame in (reference, image))
    match = _best_match(before, after)
    if match is None:
        return None
    pitch_nm = binning * size[::-1] / image.shape
    (y_nm, x_nm), errors_nm = match[0] * pitch_nm, match[1] * pitch_nm
    return Shift(float(x_nm), float(y_nm), float(errors_nm.max()))


def _slopes(z_pm: NDArray, binning: NDArray) -> NDArray:
    """Return the slope along each row, which has no line offsets.

    A tip change or hop is a spike in one row's slope, which a median over three rows removes.
    """
    slopes = np.diff(z_pm, axis=1).astype(np.float32)
    scanned = np.isfinite(slopes)
    slopes = np.where(scanned, slopes - np.median(slopes[scanned]) if scanned.any() else 0, 0)
    slopes = median_of_three_lines(slopes)
    for axis, factor in enumerate(binning):
        slopes = np.add.reduceat(slopes, np.arange(0, slopes.shape[axis], factor), axis)
    return _without_steps(slopes)


def _without_steps(slopes: NDArray) -> NDArray:
    """Clip what is steep, and blank it if it leaves the frame: a step slides along itself unseen."""
    limit = 3 * np.percentile(abs(slopes[slopes != 0]), 80) if slopes.any() else 0.0
    limit = np.maximum(limit, 4 * np.median(abs(slopes), axis=1, keepdims=True))  # rows with a sharper tip
    regions, _ = ndimage.label(ndimage.maximum_filter(abs(slopes) > limit, 5))
    at_edge = np.concatenate([regions[0], regions[-1], regions[:, 0], regions[:, -1]])
    return np.where(np.isin(regions, at_edge[at_edge > 0]), 0, np.clip(slopes, -limit, limit))


def _defects(slopes: NDArray) -> NDArray:
    """Return band-passed heights without what is periodic."""
    shape = _padded(slopes.shape)
    spectrum = fft.rfft2(_unbowed(slopes) * np.outer(*map(_taper, slopes.shape)), shape)
    ky, kx = fft.fftfreq(shape[0])[:, None] * slopes.shape[0], fft.rfftfreq(shape[1]) * slopes.shape[1]
    k = np.hypot(kx, ky)
    spectrum = spectrum * (-1j / np.hypot(kx, _BAND_CYCLES[0]))
    power = ndimage.uniform_filter(abs(spectrum) ** 2, 3, mode=("wrap", "mirror"))
    power = np.maximum(power, 1e-12 * power.max() + 1e-100)
    rings = (k / 2).astype(int)
    typical = np.exp(np.bincount(rings.ravel(), np.log(power).ravel()) / np.bincount(rings.ravel()).clip(1))
    excess = ndimage.maximum_filter(power / typical[rings], 3, mode=("wrap", "mirror")) / _SHARP
    band = -np.expm1(-((k / _BAND_CYCLES[0]) ** 2) / 2) * np.exp(-((k / _BAND_CYCLES[1]) ** 2) / 2)
    defects = fft.irfft2(spectrum * band / (1 + excess**2), shape)[: slopes.shape[0], : slopes.shape[1]]
    # Of a clean, bare lattice a faint trace is left, which would match itself.
    rms = math.sqrt(2 * power.sum() / math.prod(shape) / slopes.size)
    return defects * (abs(defects).max() > _FAINTEST * rms)


def _unbowed(slopes: NDArray) -> NDArray:
    """Remove a quadratic from the slopes: smooth relief, cut off by the frame, would match at no shift."""
    down, across = (np.linalg.qr(np.vander(np.linspace(-1, 1, side), 3))[0] for side in slopes.shape)
    return slopes - down @ (down.T @ slopes @ across) @ across.T


def _best_match(before: NDArray, after: NDArray) -> tuple[NDArray, NDArray] | None:
    """Return the shift and its standard error, each as (rows, columns)."""
    shape, reach = _padded(before.shape), (_REACH * np.array(before.shape)).astype(int)
    products = fft.irfft2(fft.rfft2(after, shape) * fft.rfft2(before, shape).conj(), shape)
    products = products[np.ix_(*(np.arange(-steps, steps + 1) for steps in reach))]
    peak = np.array(np.unravel_index(products.argmax(), products.shape))
    best = products.max()
    if best <= 0 or (abs(peak - reach) == reach).any():
        return None

    rivals = products == ndimage.maximum_filter(products, 3)
    rows, columns = np.indices(products.shape, sparse=True)
    rivals |= (
        np.hypot((rows - peak[0]) / before.shape[0], (columns - peak[1]) / before.shape[1]) > _PEAK_RADIUS
    )
    rivals[tuple(peak)] = False
    if best < _LEAST_LEAD * products[rivals].max(initial=0):
        return None

    shift = peak - reach
    old, new = _overlap(before, -shift), _overlap(after, shift)
    correlation = best / math.sqrt((old**2).sum() * (new**2).sum())
    near = products[peak[0] - 1 : peak[0] + 2, peak[1] - 1 : peak[1] + 2] / best
    slope, curvature = slope_and_curvature(near)
    if correlation < _LEAST_CORRELATION or np.linalg.det(curvature) <= 0:
        return None

    # What does not match is taken as noise with the features' own correlation area.
    spread = np.linalg.inv(curvature)
    patches = old.size / (math.pi * math.sqrt(np.linalg.det(spread)))
    mismatch = max(1 / correlation**2 - 1, 1e-3)
    # Drift that differs between the frames shears one, which tells the more as the defects lie off center.
    lever = (old * new).sum(1) @ (np.arange(len(old)) - (len(old) - 1) / 2) / best
    variance = spread.diagonal() * mismatch / patches + (_SHEAR * lever) ** 2
    return shift + np.clip(spread @ slope, -1, 1), np.sqrt(variance)


def _overlap(image: NDArray, shift: NDArray) -> NDArray:
    rows, columns = (slice(steps, None) if steps >= 0 else slice(steps) for steps in shift)
    return image[rows, columns]


def _padded(shape: tuple[int, ...]) -> list[int]:
    return [fft.next_fast_len(math.ceil((1 + _REACH) * side) + 1, real=True) for side in shape]


def _taper(count: int) -> NDArray:
    from_edge = np.minimum(np.arange(count), np.arange(count)[::-1]) + 0.5
    return np.sin(math.pi / 2 * np.minimum(from_edge / (0.12 * count), 1)) ** 2
