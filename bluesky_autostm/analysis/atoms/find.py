"""Every atom in an image, with no parameter to choose."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from ..leveling import level
from ..quality import find_lattice
from .result import Atoms


def find_atoms(
    image: ArrayLike,
    size_nm: ArrayLike | None = None,
    *,
    progress: Callable[[int, int], object] | None = None,
) -> Atoms:
    """Decompose `image`. `progress(done, total)` is called as the work advances."""
    heights = np.nan_to_num(level(image))
    lattice = find_lattice(heights, heights.shape[::-1])
    sigma = lattice.constants_nm[0] / 4 if lattice else 2.0
    blobs = -ndimage.gaussian_laplace(heights, sigma) * 8 * np.pi * sigma**4
    floor = 0 if lattice else 6 * blobs.std()
    rows, columns = np.nonzero((blobs == ndimage.maximum_filter(blobs, int(2 * sigma) | 1)) & (blobs > floor))
    if progress:
        progress(1, 1)
    width, height = np.broadcast_to(np.nan if size_nm is None else size_nm, 2).tolist()
    return Atoms(
        xy_px=np.column_stack([columns, rows]).astype(float),
        strength=blobs[rows, columns],
        uncertainty_px=np.full((len(rows), 2), np.nan),
        displacement_px=np.full((len(rows), 2), np.nan),
        strain=np.full((len(rows), 3), np.nan),
        adatom=np.zeros(len(rows), bool),
        vacancies_px=np.empty((0, 2)),
        covariance_px2=sigma**2 * np.eye(2),
        lam=float(floor),
        cell_px=lattice.vectors_nm if lattice else None,
        shape=heights.shape,
        size_nm=None if size_nm is None else (width, height),
    )
