"""Gaussian atoms at any position, drawn on the pixels that they reach."""

import numpy as np
from numpy.typing import NDArray

REACH = 4.0  # in sigmas; beyond it lies 0.03% of an atom
_ATOMS_AT_ONCE = 4096  # bounds the memory of `render`


class Patches:
    """Each atom's Gaussian, of unit volume, on its own few pixels: arrays are [atom, pixel of the patch]."""

    def __init__(self, xy_px: NDArray, covariance_px2: NDArray, shape: tuple[int, ...]) -> None:
        self.shape = shape
        precision = np.linalg.inv(covariance_px2)
        offset_x, offset_y = _offsets(covariance_px2)
        center = np.rint(xy_px).astype(np.int32)
        column, row = center[:, :1] + offset_x, center[:, 1:] + offset_y
        inside = (column >= 0) & (column < shape[1]) & (row >= 0) & (row < shape[0])
        self.pixel = (row * np.int32(shape[1]) + column) * inside
        fraction = (xy_px - center).astype(np.float32)
        dx, dy = offset_x.astype(np.float32) - fraction[:, :1], offset_y.astype(np.float32) - fraction[:, 1:]
        (xx, xy), (_, yy) = precision.tolist()
        self.slope_x, self.slope_y = xx * dx + xy * dy, xy * dx + yy * dy  # d log(value) / d position
        peak = float(np.sqrt(xx * yy - xy**2) / (2 * np.pi))
        self.value = np.exp(-0.5 * (dx * self.slope_x + dy * self.slope_y)) * inside * peak

    def image(self, values: NDArray) -> NDArray:
        """Add up per-patch `values` on the frame."""
        size = self.shape[0] * self.shape[1]
        return np.bincount(self.pixel.ravel(), values.ravel(), size).reshape(self.shape).astype(np.float32)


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
