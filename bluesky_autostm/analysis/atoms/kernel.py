"""Gaussian atoms at any position, drawn as narrow Gaussians that one blur of the whole image then widens."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

REACH = 4.0  # in sigmas; beyond it lies 0.03% of an atom
_NARROWEST_PX2 = 0.8**2  # the variance of a Gaussian that pixels still sample to 0.05%
_ATOMS_AT_ONCE = 200_000  # bounds the memory of `render`


class Patches:
    """Each atom's narrow Gaussian, of unit volume, on its own few points of a grid a little over the frame.

    Arrays are [atom, point of the patch]. The blur is separable, so any tilt is in the narrow Gaussian.
    """

    def __init__(self, xy_px: NDArray, covariance_px2: NDArray, shape: tuple[int, ...]) -> None:
        variances = covariance_px2.diagonal()
        blur_px2 = variances * (1 - abs(covariance_px2[0, 1]) / variances.prod() ** 0.5) - _NARROWEST_PX2
        blur_px2 = blur_px2 * (blur_px2 > _NARROWEST_PX2)
        narrow_px2 = covariance_px2 - np.diag(blur_px2)
        self._blur_px = np.sqrt(blur_px2[::-1])
        self._margin = top, left = np.ceil(REACH * self._blur_px).astype(int).tolist()
        self._frame = np.s_[top : top + shape[0], left : left + shape[1]]
        self.grid_shape = rows, columns = shape[0] + 2 * top, shape[1] + 2 * left
        self.precision = np.linalg.inv(narrow_px2)

        offset_x, offset_y = _offsets(narrow_px2)
        center = np.rint(xy_px).astype(np.int32)
        column, row = center[:, :1] + (offset_x + left), center[:, 1:] + (offset_y + top)
        inside = (column >= 0) & (column < columns) & (row >= 0) & (row < rows)
        self.point = (row * columns + column) * inside
        fraction = (xy_px - center).astype(np.float32)
        dx, dy = offset_x.astype(np.float32) - fraction[:, :1], offset_y.astype(np.float32) - fraction[:, 1:]
        (xx, xy), (_, yy) = self.precision.tolist()
        self.slope_x, self.slope_y = xx * dx + xy * dy, xy * dx + yy * dy  # d log(value) / d position
        peak = float(np.sqrt(xx * yy - xy**2) / (2 * np.pi))
        self.value = np.exp(-0.5 * (dx * self.slope_x + dy * self.slope_y)) * inside * peak

    def grid(self, values: NDArray) -> NDArray:
        """Add up per-patch `values`."""
        total = np.bincount(self.point.ravel(), values.ravel(), self.grid_shape[0] * self.grid_shape[1])
        return total.reshape(self.grid_shape).astype(np.float32)

    def image(self, values: NDArray) -> NDArray:
        """Add up per-patch `values` and blur them onto the frame."""
        return self._blurred(self._blurred(self.grid(values), 0), 1)[self._frame]

    def on_grid(self, profiles: NDArray, axis: int) -> NDArray:
        """Carry columns of values along one `axis` of the frame back to the grid: the blur's transpose."""
        return self._blurred(np.pad(profiles.T, ((0, 0), (self._margin[axis],) * 2)), axis, along=1).T

    def _blurred(self, values: NDArray, axis: int, along: int | None = None) -> NDArray:
        if not self._margin[axis]:
            return values
        where = axis if along is None else along
        return ndimage.gaussian_filter1d(
            values, self._blur_px[axis], where, mode="constant", radius=self._margin[axis]
        )


def _offsets(covariance_px2: NDArray) -> tuple[NDArray, NDArray]:
    # Half a pixel more, since an atom lies up to that far from its patch's center.
    variances, axes = np.linalg.eigh(covariance_px2)
    radii = REACH * np.sqrt(variances) + 0.5
    span = np.arange(-int(radii.max()), int(radii.max()) + 1, dtype=np.int32)
    grid = np.stack(np.meshgrid(span, span), axis=-1).reshape(-1, 2)
    x, y = grid[((grid @ axes / radii) ** 2).sum(1) <= 1].T
    return x, y


def render(xy_px: NDArray, strength: NDArray, covariance_px2: NDArray, shape: tuple[int, ...]) -> NDArray:
    """Draw atoms of these volumes."""
    image = np.zeros(shape)
    for start in range(0, len(xy_px), _ATOMS_AT_ONCE):
        part = slice(start, start + _ATOMS_AT_ONCE)
        patches = Patches(xy_px[part], covariance_px2, shape)
        image += patches.image(patches.value * strength[part, None])
    return image


def transfer(covariance_px2: NDArray, kx: NDArray, ky: NDArray) -> NDArray:
    """The Fourier transform of an atom, at frequencies in cycles a pixel."""
    (xx, xy), (_, yy) = covariance_px2
    return np.exp(
        np.maximum(-2 * np.pi**2 * (xx * kx**2 + 2 * xy * kx * ky + yy * ky**2), -20), dtype=np.float32
    )
