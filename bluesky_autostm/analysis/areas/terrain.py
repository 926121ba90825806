"""Mark the steps and the debris of an overview.

The limits come from the size of atoms, and rise with the image's own noise and corrugation.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from ..defects.filters import robust_sd
from ..inputs import as_image, as_size, filled, in_picometers
from ..quality import find_lattice
from .ground import binned, leveled, running_median, without_dead_pixels, without_streaks

_LOWEST_STEP_PM = 136.0  # on Si(001); those of metals and layered crystals are higher
# The rise that counts as a step, in a quiet image and in a noisy one. A step may look lower than it is.
RISE_PM = (0.45 * _LOWEST_STEP_PM, 0.8 * _LOWEST_STEP_PM)
_STEP_NM = 5.0  # even a blunt tip climbs a step within this distance
POINT_NM = 3.0  # a median over this width removes point defects, and keeps steps
_TALLEST_ATOM_PM = 110.0  # a single atom on a terrace looks no higher
_LOWEST_DEBRIS_PM = 45.0  # for what is wider than a point defect
_WIDEST_POINT_NM2 = 5.0
_SIGMAS = 5.0
_THIRD_OF_NORMAL = 0.431  # a third of normal deviates are smaller in size
_LEAST_PX = 8


@dataclass(frozen=True, kw_only=True, eq=False)
class Terrain:
    """What an overview shows, on a grid that may be coarser than its pixels. Images are `[row, column]`."""

    pixel_nm: NDArray[np.float64]  # width and height
    terraces_pm: NDArray[np.floating]  # level, and without point defects
    spots: NDArray[np.floating]  # by how many sd point defects exceed the noise; 0 elsewhere
    steps: NDArray[np.bool_]  # and the flanks of islands, pits and mounds
    debris: NDArray[np.bool_]
    unseen: NDArray[np.bool_]
    rise_pm: float  # the least that counted as a step

    @property
    def blocked(self) -> NDArray[np.bool_]:
        return self.steps | self.debris | self.unseen


def map_terrain(z_pm: ArrayLike, size_nm: ArrayLike, tallest_defect_pm: float = 0.0) -> Terrain:
    """Find the steps, the debris and the point defects of an image, which needs no leveling.

    A small spot is debris if it is taller than an atom, and than `tallest_defect_pm`.
    """
    image, size = in_picometers(as_image(z_pm)), as_size(size_nm)
    if not np.isnan(image).all():
        image = without_dead_pixels(image)
    image, pixel_nm = binned(image, size / image.shape[::-1])
    unseen = np.isnan(image)
    if min((~unseen).any(axis=0).sum(), (~unseen).any(axis=1).sum()) < _LEAST_PX:
        zeros, nowhere = np.zeros(image.shape), np.zeros(image.shape, bool)
        blank = {"terraces_pm": zeros, "spots": zeros, "steps": nowhere, "debris": nowhere}
        return Terrain(pixel_nm=pixel_nm, unseen=~nowhere, rise_pm=RISE_PM[0], **blank)

    flat_pm, offsets_pm = leveled(image)
    flat_pm = without_streaks(filled(flat_pm, unseen).astype(np.float32), pixel_nm[1])
    rows, columns = _window(POINT_NM, pixel_nm)
    terraces_pm = running_median(running_median(flat_pm, columns).T, rows).T
    relief_pm = flat_pm - terraces_pm
    # A median leaves many pixels as they were, so all noise is measured between pixels instead.
    noise_pm = _texture_pm(flat_pm, (rows // 2 + 1, columns // 2 + 1), unseen) / 2**0.5
    is_rough = _SIGMAS * noise_pm > _LOWEST_DEBRIS_PM
    period_nm = _period_nm(flat_pm, pixel_nm, unseen) if is_rough else 0.0
    if is_rough and not period_nm:  # roughness that does not repeat may be dirt, and excuses nothing
        noise_pm = min(noise_pm, _pixel_noise_pm(flat_pm, unseen))
    terraces_pm, steps, rise_pm = _steps(terraces_pm, period_nm, pixel_nm, unseen)
    steps |= _jumps(offsets_pm, rise_pm)[:, None]
    return Terrain(
        pixel_nm=pixel_nm,
        terraces_pm=terraces_pm,
        spots=np.maximum(abs(relief_pm) / (noise_pm or 1) - _SIGMAS, 0),
        steps=steps,
        debris=_debris(relief_pm, noise_pm, pixel_nm, max(_TALLEST_ATOM_PM, tallest_defect_pm)),
        unseen=unseen,
        rise_pm=rise_pm,
    )


def _window(width_nm: float, pixel_nm: NDArray) -> tuple[int, int]:
    """Return the odd numbers of rows and columns that are nearest to this width, and 3 at least."""
    columns, rows = 2 * np.clip(width_nm / pixel_nm // 2, 1, 16).astype(int) + 1
    return int(rows), int(columns)


def _texture_pm(z_pm: NDArray, lag: tuple[int, int], unseen: NDArray) -> float:
    """Return the sd of the height between points `lag` apart, from the smallest third of the differences."""
    z_pm = np.where(unseen, np.nan, z_pm)
    down, along = z_pm[lag[0] :] - z_pm[: -lag[0]], z_pm[:, lag[1] :] - z_pm[:, : -lag[1]]
    differences = abs(np.r_[down.ravel()[::7], along.ravel()[::7]])
    differences = differences[differences > 0]  # neither NaN, nor equal through rounding
    return float(np.quantile(differences, 1 / 3)) / _THIRD_OF_NORMAL if differences.size else 0.0


def _pixel_noise_pm(z_pm: NDArray, unseen: NDArray) -> float:
    """Return the sd of what changes from one pixel to the next, along the lines or across them."""
    z_pm = np.where(unseen, np.nan, z_pm)
    return max(robust_sd(np.diff(z_pm, 2, axis=axis)) for axis in (0, 1)) / 6**0.5


def _steps(
    terraces_pm: NDArray, period_nm: float, pixel_nm: NDArray, unseen: NDArray
) -> tuple[NDArray, NDArray[np.bool_], float]:
    """Return the terraces without any superstructure, the steps between them, and the least rise of one."""
    window = _window(_STEP_NM, pixel_nm)
    if period_nm and _SIGMAS * _texture_pm(terraces_pm, window, unseen) > RISE_PM[0]:
        terraces_pm = ndimage.gaussian_filter(terraces_pm, 0.4 * period_nm / pixel_nm[::-1])
        window = _window(max(_STEP_NM, 1.5 * period_nm), pixel_nm)
    rise_pm = float(np.clip(_SIGMAS * _texture_pm(terraces_pm, window, unseen), *RISE_PM))
    is_near = ndimage.morphological_gradient(terraces_pm, window) > rise_pm
    is_steep = ndimage.morphological_gradient(terraces_pm, 3) > rise_pm / (max(window) // 2)
    return terraces_pm, is_near & is_steep, rise_pm


def _period_nm(flat_pm: NDArray, pixel_nm: NDArray, unseen: NDArray) -> float:
    """Return the period of a moire or a reconstruction, or 0."""
    seen = flat_pm[~unseen.all(axis=1)]
    if min(seen.shape) < 4 * _LEAST_PX:
        return 0.0
    lattice = find_lattice(seen, pixel_nm * seen.shape[::-1])
    return max(lattice.constants_nm) if lattice else 0.0


def _jumps(offsets_pm: NDArray, rise_pm: float) -> NDArray[np.bool_]:
    """Mark the lines at which the whole image rises for good: leveling hides a step that runs along them."""
    rows = np.flatnonzero(~np.isnan(offsets_pm))
    heights_pm = offsets_pm[rows] - np.median(np.diff(offsets_pm[rows]) / np.diff(rows)) * rows
    lasting_pm = np.pad(ndimage.median_filter(heights_pm, 5, mode="nearest"), 2, "edge")
    rises_pm = lasting_pm[4:] - lasting_pm[:-4]
    rises_pm -= ndimage.median_filter(rises_pm, 21, mode="mirror")
    jumps = np.zeros(len(offsets_pm), bool)
    jumps[rows] = abs(rises_pm) > max(rise_pm, _SIGMAS * robust_sd(np.diff(heights_pm)))
    return jumps


def _debris(relief_pm: NDArray, noise_pm: float, pixel_nm: NDArray, tallest_pm: float) -> NDArray[np.bool_]:
    """Mark what stands out from its terrace, and is taller or wider than a point defect."""
    marks, count = ndimage.label(abs(relief_pm) > max(_LOWEST_DEBRIS_PM, _SIGMAS * noise_pm), np.ones((3, 3)))
    is_debris = np.bincount(marks.ravel(), minlength=count + 1) > max(_WIDEST_POINT_NM2 / pixel_nm.prod(), 4)
    is_debris[marks[relief_pm > tallest_pm + 2 * noise_pm]] = True
    is_debris[0] = False
    return is_debris[marks]
