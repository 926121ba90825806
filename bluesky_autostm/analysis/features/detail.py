"""Separating an image's fine detail from its tilt, line offsets and broad shapes."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import fft, ndimage

from ..inputs import as_image, as_size, without_blank_rows
from ..spectrum import sd_about_median

LEAST_LINES, LEAST_PIXELS = 8, 16
_DETAIL_NM = 1.0  # about the size of an adatom's image, or of a small molecule's
_LEAST_DETAIL_PX = 8  # in a coarse image, the finest things that it can show take that place
_TAPER_PX = 6  # at a row's ends, where one noisy pixel would otherwise look like a step
_NOTCH = np.array([1, -6, 15, 44, 15, -6, 1]) / 64  # a gain of 1 - sin^6(pi f)


def read_images(size_nm: ArrayLike, **images: ArrayLike) -> tuple[NDArray, NDArray, NDArray]:
    """Return the images, [image, row, column], the pixel pitch (x, y) in nm, and which rows were kept.

    Rows that any image lacks for the most part are dropped, and smaller gaps are bridged along the row.
    """
    size, arrays = as_size(size_nm), {name: as_image(image, name) for name, image in images.items()}
    if len({array.shape for array in arrays.values()}) > 1:
        shapes = " and ".join(f"{name} is {array.shape}" for name, array in arrays.items())
        raise ValueError(f"The images differ in shape: {shapes}. Give images of one frame.")
    stack = np.array([without_blank_rows(array) for array in arrays.values()])
    pitch_nm = size / stack.shape[:0:-1]
    kept = (np.isnan(stack).mean(axis=2) < 0.2).all(axis=0)
    stack = stack[:, kept]
    for image, row in np.argwhere(np.isnan(stack).any(axis=2)):
        line, known = stack[image, row], np.flatnonzero(~np.isnan(stack[image, row]))
        line[:] = np.interp(np.arange(len(line)), known, line[known])
    return stack, pitch_nm, kept


def is_too_small(images: NDArray) -> bool:
    return images.shape[-2] < LEAST_LINES or images.shape[-1] < LEAST_PIXELS


def detail_size_px(pitch_nm: NDArray) -> NDArray:
    """Return the wavelength below which a wave is fine detail, in pixels along x and y."""
    return max(_DETAIL_NM, _LEAST_DETAIL_PX * pitch_nm[0]) / pitch_nm


def slopes_of(heights: NDArray) -> NDArray:
    """Return the rise from each pixel to the next along its row, less the tilt. It has no line offsets."""
    slopes = np.diff(heights)
    return slopes - slopes.mean(axis=(-2, -1), keepdims=True)


def high_pass(slopes: NDArray, corner_px: float, order: int = 2) -> NDArray:
    """Turn slopes into heights without the waves longer than `corner_px`, by a Butterworth filter.

    Each wave comes out a quarter period early, which changes no variance. Filtering slopes, not heights,
    keeps a tilted or bowed row from ringing at its ends.
    """
    cycles = np.arange(1, slopes.shape[-1]) / (2 * slopes.shape[-1])
    gain = (1 + (cycles * corner_px) ** (-2 * order)) ** -0.5 / (2 * np.sin(np.pi * cycles))
    to_end = np.minimum(np.arange(slopes.shape[-1]), np.arange(slopes.shape[-1])[::-1])
    taper = np.sin(np.pi / 2 * np.minimum((to_end + 0.5) / _TAPER_PX, 1)) ** 2
    return fft.idct(fft.dct(slopes * taper) * np.append(0, gain))


def fine_detail(slopes: NDArray, corner_px: float) -> NDArray:
    """Return heights without waves longer than `corner_px`, or within about 3 pixels or lines.

    No feature changes its sign from pixel to pixel or from line to line, but hum and oscillations can.
    """
    heights = high_pass(slopes, corner_px)
    for axis in (-1, -2):
        heights = ndimage.correlate1d(heights, _NOTCH, axis, mode="mirror")
    return heights


def outlines(slopes: NDArray, detail_px: NDArray) -> NDArray:
    """Return heights with all waves up to three sizes of detail: whole features, which show best in noise."""
    across = np.linspace(-1, 1, slopes.shape[-1])
    bow = (slopes.mean(axis=-2, keepdims=True) @ across)[..., None] * across / (across @ across)
    return fine_detail(slopes - bow, 3 * detail_px[0])


def local_mean(values: NDArray, size_px: NDArray) -> NDArray:
    """Return the mean over about `size_px` (x, y) around each pixel."""
    size = np.maximum(np.rint(size_px[::-1]), 1).astype(int) | 1
    return ndimage.uniform_filter(ndimage.uniform_filter(values, size), size)


def spread(values: NDArray) -> float:
    """Return the standard deviation, as the median deviation tells it: features and spikes do not count."""
    return sd_about_median(values.ravel()[:: 1 + values.size // 20_000])
