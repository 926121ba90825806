"""Filters on an image whose pixels need not be square. Lengths are in nm, and pairs are (x, y)."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import fft, ndimage

from ..spectrum import robust_sd
from ..steps import widened

__all__ = ["ScaleSpace", "directions", "robust_sd", "sample", "widen"]


def widen(mask: NDArray, reach_nm: float, pixel_nm: NDArray) -> NDArray[np.bool_]:
    """Grow a mask by `reach_nm` each way."""
    x_px, y_px = np.rint(reach_nm / pixel_nm).astype(int)
    return widened(widened(mask, x_px).T, y_px).T


def sample(image: NDArray, xy_px: ArrayLike, outside: float = np.nan) -> NDArray:
    """Interpolate the image at points (..., 2)."""
    rows_and_columns = np.moveaxis(np.asarray(xy_px), -1, 0)[::-1]
    return ndimage.map_coordinates(image, rows_and_columns, order=1, cval=outside)


def directions(count: int) -> NDArray:
    """Return `count` unit vectors, evenly spread around the circle from +x toward +y."""
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return np.column_stack([np.cos(angles), np.sin(angles)])


class ScaleSpace:
    """An image under Gaussian filters of any width, each for the price of one cosine transform."""

    def __init__(self, image: NDArray, pixel_nm: NDArray) -> None:
        self._coefficients = fft.dctn(image.astype(np.float32))
        ky, kx = (
            np.pi * np.arange(n) / (n * pitch) for n, pitch in zip(image.shape, pixel_nm[::-1], strict=True)
        )
        self._k_squared = (kx**2 + ky[:, None] ** 2).astype(np.float32)

    def blurred(self, sd_nm: float) -> NDArray:
        return fft.idctn(self._coefficients * self._gaussian(sd_nm))

    def blobs(self, sd_nm: float) -> NDArray:
        """Return the Laplacian of Gaussian, scaled so that a Gaussian bump of this sd gives its height."""
        return fft.idctn(self._coefficients * self._gaussian(sd_nm) * self._k_squared * float(2 * sd_nm**2))

    def _gaussian(self, sd_nm: float) -> NDArray:
        return np.exp(np.maximum(self._k_squared * float(-(sd_nm**2) / 2), -30))  # underflow is slow
