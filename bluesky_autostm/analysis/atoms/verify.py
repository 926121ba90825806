"""Checks, on the image itself, that each fitted source stands for an atom."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from .geometry import Spacing, inside, robust_sd
from .sources import Sources

_PEERS = 19  # two shells of neighbors
_LEAST_BUMP = 0.45  # of that which the peers show
_OUTLYING_SD = 4.0
_ROUGHEST = 0.35  # of a source's height


def _sample(image: NDArray, xy_px: NDArray) -> NDArray:
    return ndimage.map_coordinates(image, np.moveaxis(xy_px, -1, 0)[::-1], order=1, mode="nearest")


def flattened(image: NDArray, sources: Sources, spacing: Spacing, well_seen: NDArray) -> NDArray:
    """Mark the lattice sites that lack the bump which all their neighbors show.

    Wide Gaussians overlap into a sheet, in which a small loss of strength is enough to leave a hollow.
    """
    sigma_px = spacing.chords_px[::-1] / 6
    bumps = ndimage.gaussian_filter(image, sigma_px) - ndimage.gaussian_filter(image, 1.6 * sigma_px)
    bump = np.maximum(_sample(bumps, sources.xy_px), _sample(bumps, sources.start_px))
    judged = well_seen & (sources.kind >= 0) & inside(sources.start_px, image.shape, -0.6 * spacing.xy_px)
    flat = np.zeros(len(sources), bool)
    for kind in np.unique(sources.kind[judged]):
        alike = judged & (sources.kind == kind)
        xy_px, own = sources.xy_px[alike], bump[alike]
        usual = np.median(own[spacing.neighbors(xy_px, xy_px, _PEERS)], axis=1)
        flat[alike] = own < np.minimum(_LEAST_BUMP * usual, usual - _OUTLYING_SD * robust_sd(own - usual))
    return flat & (sources.share < 1)


def on_rough_ground(residual: NDArray, sources: Sources, covariance_px2: NDArray) -> NDArray:
    """Mark the sources that leave much of their surroundings unexplained: a step's brow, or a pit's rim."""
    root = np.linalg.cholesky(covariance_px2)
    smooth = ndimage.gaussian_filter(residual, np.sqrt(covariance_px2.diagonal())[::-1])
    angle = np.arange(8) * np.pi / 4
    ring_px = 2.5 * np.column_stack([np.cos(angle), np.sin(angle)]) @ root.T
    relief = _sample(smooth, sources.xy_px[:, None] + ring_px) - _sample(smooth, sources.xy_px)[:, None]
    height = sources.strength / (2 * np.pi * root.diagonal().prod())
    return abs(relief).max(1) > _ROUGHEST * height
