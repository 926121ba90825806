"""Which defects of an image can be aimed at, where its surface is clean, and which kinds were seen before."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from ..defects import DefectKind, Defects
from ..defects.filters import directions, sample
from ..inputs import filled

_CLEARANCE_PER_EXTENT = 0.6  # from a defect's center to the nearest edge of the image or of a step
_JUST_LIKE = 0.2  # share by which extent and height may differ
# The error of a center, set on simulated surfaces: shares of the extent, and one of a pixel.
_CENTER_PER_EXTENT, _CENTER_PER_SIGNIFICANCE, _CENTER_PER_PIXEL = 0.01, 0.6, 0.1
_CLEAN_NM = 5.0  # no further from defects and steps need the clean place be
_LATTICE_BLUR_NM, _MOST_ROUGHNESS, _SMOOTH_PM_PER_NM = 0.3, 4.0, 5.0
_RINGS, _TURNS = (np.arange(8) + 0.5) / 8, 24
_SAME_KIND = 0.5  # the rms difference of two mean images, over their rms height...
_MOST_GAIN = 1.4  # ...once one is scaled by up to this, as another tip or setting does


def whole_defects(defects: Defects) -> NDArray[np.bool_]:
    """Say which defects lie clear of steps and of the frame's edges.

    One that is cut has its center in the wrong place, and one lobe of it can pass for a defect of its own.
    So near an edge only one counts that is just like those of its kind that lie further in.
    """
    if not len(defects):
        return np.zeros(0, bool)
    room_nm = sample(_room_to_edges_nm(defects), defects.xy_px, outside=0)
    fits = room_nm > _CLEARANCE_PER_EXTENT * defects.extent_nm
    is_inside = fits & (room_nm > np.percentile(defects.extent_nm, 90, method="lower"))
    if not is_inside.any():  # a close-up
        return fits
    looks, whole = np.column_stack([defects.extent_nm, defects.height_pm]), is_inside.copy()
    for kind in np.unique(defects.kind[is_inside]):
        usual = np.median(looks[is_inside & (defects.kind == kind)], axis=0)
        whole |= fits & (defects.kind == kind) & (abs(looks / usual - 1) < _JUST_LIKE).all(axis=1)
    return whole


def center_errors_nm(defects: Defects) -> NDArray[np.float64]:
    """Return the rms distance of each defect's center from the truth."""
    if not len(defects):
        return np.zeros(0)
    shares = np.hypot(_CENTER_PER_EXTENT, _CENTER_PER_SIGNIFICANCE / defects.significance)
    pixel_nm = np.divide(defects.size_nm, defects.flat_pm.shape[::-1]).max()
    errors_nm = np.hypot(shares * defects.extent_nm, _CENTER_PER_PIXEL * pixel_nm)
    # Two that would fit into one of the larger defects may be lobes of such a one.
    apart_nm = KDTree(defects.xy_nm).query(defects.xy_nm, k=2)[0][:, 1]
    may_be_lobe = apart_nm < _CLEARANCE_PER_EXTENT * np.percentile(defects.extent_nm, 90, method="lower")
    return np.where(may_be_lobe, np.maximum(errors_nm, apart_nm / 2), errors_nm)


def searched_area_nm2(defects: Defects) -> float:
    """Return the area in which a defect would count as whole, over which their density is to be taken."""
    clearance_nm = _CLEARANCE_PER_EXTENT * defects.extent_nm.mean() if len(defects) else 0.0
    return float(np.mean(_room_to_edges_nm(defects) > clearance_nm) * np.prod(defects.size_nm))


def clean_place_px(defects: Defects) -> NDArray[np.float64]:
    """Return the (x, y) nearest to the middle that is about as far from defects, steps and dirt as any."""
    free, pixel_nm = defects.judged.copy(), np.divide(defects.size_nm, defects.flat_pm.shape[::-1])
    columns, rows = np.rint(defects.xy_px).astype(int).clip(0, np.subtract(free.shape[::-1], 1)).T
    free &= _is_smooth(defects.flat_pm, pixel_nm)
    free[rows, columns] = False
    # Beyond the frame's edge there may be a defect too, but not everywhere along it.
    room_nm = 2 * _room_nm(np.pad(np.ones_like(free), 1), defects)[1:-1, 1:-1]
    if not free.all():
        room_nm = np.minimum(room_nm, _room_nm(free, defects))
    clean_px = np.argwhere(room_nm >= min(0.9 * room_nm.max(), _CLEAN_NM))[:, ::-1].astype(float)
    return clean_px[np.hypot(*((clean_px - np.divide(free.shape[::-1], 2)) * pixel_nm).T).argmin()]


def find_kind(kind: DefectKind, known: Sequence[DefectKind]) -> int | None:
    """Return the index of the known kind that looks most like this one, in any orientation, if any does."""
    differences = [_difference(kind, other) for other in known]
    return int(np.argmin(differences)) if min(differences, default=np.inf) < _SAME_KIND else None


def _is_smooth(flat_pm: NDArray, pixel_nm: NDArray) -> NDArray[np.bool_]:
    """Say where the surface, without its lattice and its tilt, is not much rougher than its calmest parts."""
    known = np.isfinite(flat_pm)
    if not known.any():
        return known
    blur_px = np.maximum(_LATTICE_BLUR_NM / pixel_nm[::-1], 1)
    slopes = np.gradient(ndimage.gaussian_filter(filled(flat_pm), blur_px), *pixel_nm[::-1])
    roughness = ndimage.gaussian_filter(np.hypot(*(slope - np.median(slope) for slope in slopes)), blur_px)
    return roughness < max(_MOST_ROUGHNESS * np.percentile(roughness, 20), _SMOOTH_PM_PER_NM)


def _room_to_edges_nm(defects: Defects) -> NDArray:
    return _room_nm(np.pad(defects.judged, 1), defects)[1:-1, 1:-1]


def _room_nm(free: NDArray[np.bool_], defects: Defects) -> NDArray:
    return ndimage.distance_transform_edt(free, np.divide(defects.size_nm[::-1], defects.flat_pm.shape))


def _difference(one: DefectKind, other: DefectKind) -> float:
    points_nm = 0.7 * max(one.extent_nm, other.extent_nm) * _RINGS[:, None, None] * directions(_TURNS)
    mine, theirs = (
        np.sqrt(_RINGS[:, None])
        * sample(np.nan_to_num(image), len(image) * (points_nm / kind.image_size_nm + 0.5) - 0.5, outside=0)
        for kind, image in ((one, one.mean_image_pm), (other, other.mean_image_pm))
    )
    ratio = np.linalg.norm(mine) / (np.linalg.norm(theirs) or 1)
    gain = np.clip(ratio, 1 / _MOST_GAIN, _MOST_GAIN)
    turned = theirs[:, np.arange(_TURNS) - np.arange(_TURNS)[:, None]]  # [ring, turn, angle]
    misfit = np.sum((mine[:, None] - gain * turned) ** 2, axis=(0, 2)).min()
    # Of two kinds with one shape, the one of the nearer height is meant.
    return float(np.sqrt(2 * misfit / np.sum(mine**2 + (gain * theirs) ** 2)) + 0.3 * abs(np.log(gain)))
