"""How many defects of a kind an image would fail to show, found by planting some in it.

Astronomers count faint stars the same way. It covers edges, steps, noise and tall neighbors at once.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from bluesky_autostm.model import Frame

from .defects import DefectKind, find_defects
from .defects.filters import sample
from .landing.sites import find_kind, whole_defects

_ROOM_EXTENTS = 8  # each planted defect has a cell this wide, so that they do not hide each other
_CELLS_A_SIDE = (2, 5)
_MOST_GAIN = 1.5
_FADING_EXTENTS = (0.6, 0.9)  # from its center; beyond, a mean image holds only noise and neighbors


def plant_and_find(
    frame: Frame, kinds: Sequence[DefectKind], number: int, rng: np.random.Generator
) -> NDArray[np.bool_]:
    """Plant kind `number` at random places of a frame. Say of each whether it is counted as that kind."""
    kind, shape_px = kinds[number], np.array(frame.z_pm.shape[::-1])
    side = int(np.clip(min(frame.size_nm) / (_ROOM_EXTENTS * kind.extent_nm), *_CELLS_A_SIDE))
    cells = np.indices((side, side)).reshape(2, -1).T
    places_px = (cells + rng.random(cells.shape)) / side * shape_px - 0.5
    z_pm, image_pm = frame.z_pm.astype(float), _at_full_height(kind, frame.pixel_nm)
    for place_px in places_px:
        _plant(z_pm, image_pm, kind, place_px, frame.pixel_nm)

    found = find_defects(z_pm, frame.size_nm)
    alike = [own for own, each in enumerate(found.kinds) if find_kind(each, kinds) == number]
    counted_px = found.xy_px[whole_defects(found) & np.isin(found.kind, alike)]
    apart_nm = cdist(places_px * frame.pixel_nm, counted_px * frame.pixel_nm).min(axis=1, initial=math.inf)
    return apart_nm < max(kind.extent_nm / 2, 2 * frame.pixel_nm.max())


def _at_full_height(kind: DefectKind, pixel_nm: NDArray) -> NDArray:
    """Return the kind's image, raised by what averaging and the search's own filters take from its height."""
    image_pm, side_nm = np.nan_to_num(kind.mean_image_pm), max(2 * kind.image_size_nm, 32 * pixel_nm.max())
    shape_px = np.rint(side_nm / pixel_nm).astype(int)
    blank_pm = np.zeros(shape_px[::-1])
    _plant(blank_pm, image_pm, kind, shape_px / 2, pixel_nm)
    heights_pm = find_defects(blank_pm, shape_px * pixel_nm).height_pm
    return image_pm * (np.clip(kind.height_pm / heights_pm[0], 1, _MOST_GAIN) if len(heights_pm) else 1)


def _plant(z_pm: NDArray, image_pm: NDArray, kind: DefectKind, place_px: NDArray, pixel_nm: NDArray) -> None:
    reach_px = kind.image_size_nm / 2 / pixel_nm
    (left, top), (right, bottom) = np.clip(
        [place_px - reach_px, place_px + reach_px + 1], 0, z_pm.shape[::-1]
    )
    patch = np.s_[int(top) : int(bottom), int(left) : int(right)]
    offsets_nm = (np.moveaxis(np.mgrid[patch][::-1], 0, -1) - place_px) * pixel_nm
    heights_pm = sample(image_pm, len(image_pm) * (offsets_nm / kind.image_size_nm + 0.5) - 0.5, outside=0)
    extents = np.linalg.norm(offsets_nm, axis=-1) / kind.extent_nm
    z_pm[patch] += heights_pm * np.interp(extents, _FADING_EXTENTS, (1, 0))
