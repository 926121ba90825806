"""Where the fit starts: at the bumps that the image shows, and at a lattice's sites where it shows none."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ..inputs import filled
from ..lattice import Lattice
from ..quality import find_lattice
from .bumps import CLEAR_SD, Bumps, Relief, curvatures
from .geometry import Spacing, inside, pixel_at
from .pixels import without_line_offsets
from .sites import lattice_sites
from .waves import Detail, high_pass

_SECOND_LOOKS_PX = (11, 5, 3)
# Of the power at a lattice's own scale. On the real scans, most lattices have over 0.2, and hum 0.06.
_CONVINCING_SHARE = 0.12
_LEAST_CELL_PX = 10  # in a cell; with about three each way, an atom falls between them
_LARGE_CELL = 2.5  # sites; more than a honeycomb has
_BUMP_WIDTH = 0.2  # spacings; the Laplacian of Gaussian that responds most to a close-packed layer
_SAME_ATOM = 0.4  # spacings
_OUT_OF_STEP = 0.25  # spacings from a patch's median bump to a site; an unrelated grain has 0.37
_ROOM = 0.75  # spacings that an atom keeps clear


@dataclass(frozen=True)
class Proposals:
    xy_px: NDArray
    on_site: NDArray  # a lattice expects an atom here
    visible: NDArray  # the image shows a clear bump here
    spacing: Spacing


def propose(image: NDArray, aspect: float, lattice: Lattice | None) -> Proposals:
    """`image` has no tilt, `aspect` is a pixel's width over its height, and `lattice` is in pixels."""
    relief = Relief(image)
    if lattice is None:
        return _at_bumps(relief.atoms(aspect))
    sites_px, spacing = lattice_sites(Detail(image, lattice))
    framed = inside(sites_px, image.shape).sum()
    is_large_cell = framed * lattice.area_nm2 > _LARGE_CELL * image.size
    least = framed * (1 if is_large_cell else 1.5)
    bumps = relief.atoms(aspect, _BUMP_WIDTH * spacing.area_px2**0.5, least)
    if bumps and len(bumps) > least:
        if is_large_cell:  # the mean cell has lost some of its many atoms
            return _at_bumps(relief.atoms(aspect) or bumps)
        if bumps.spacing.area_px2 < _ROOM * spacing.area_px2:
            return _at_bumps(bumps)  # the lattice is a superstructure, or only the brighter sublattice

    bumps = relief.at_width(_BUMP_WIDTH * spacing.chords_px)[0]
    bumps = bumps[bumps.height > CLEAR_SD * bumps.noise_sd]
    others_px = _off_the_lattice(bumps, sites_px, spacing)
    visible = spacing.nearest(sites_px, bumps.xy_px)[0] < _SAME_ATOM
    keep = spacing.nearest(sites_px, others_px)[0] > _ROOM
    return Proposals(
        xy_px=np.vstack([sites_px[keep], others_px]),
        on_site=np.repeat([True, False], [keep.sum(), len(others_px)]),
        visible=np.append(visible[keep], np.ones(len(others_px), bool)),
        spacing=spacing,
    )


def are_shown(xy_px: NDArray, image: NDArray, start: Proposals) -> NDArray:
    """Mark the sources that were proposed or lie on a bulge. The fit adds others to draw slopes."""
    proposed = start.spacing.nearest(xy_px, start.xy_px)[0] < _SAME_ATOM
    if proposed.all():
        return proposed
    sx, sy = _BUMP_WIDTH * start.spacing.chords_px
    bulge, _ = curvatures(ndimage.gaussian_filter(without_line_offsets(filled(image)), (sy, sx)), sx, sy)
    return proposed | (pixel_at(bulge, xy_px) > 0)


def _off_the_lattice(bumps: Bumps, sites_px: NDArray, spacing: Spacing) -> NDArray:
    """The bumps of other grains and disordered patches. A single stray one is left to the fit to find."""
    if not len(bumps):
        return bumps.xy_px
    xy_px = bumps[bumps.height > 0.4 * np.median(bumps.height)].xy_px
    miss = spacing.nearest(xy_px, sites_px)[0]
    patch = spacing.nearest(xy_px, xy_px[miss > _OUT_OF_STEP], within=2)[0] < 2  # the rest need no look
    patch[patch] = np.median(miss[spacing.neighbors(xy_px[patch], xy_px, 13)], axis=1) > _OUT_OF_STEP
    return xy_px[patch | (miss > _ROOM)]


def _at_bumps(bumps: Bumps | None) -> Proposals:
    xy_px, spacing = (bumps.xy_px, bumps.spacing) if bumps else (np.empty((0, 2)), Spacing(3 * np.eye(2)))
    return Proposals(xy_px, np.zeros(len(xy_px), bool), np.ones(len(xy_px), bool), spacing)


def lattice_in_pixels(image: NDArray, pixel_nm: NDArray, given: Lattice | None) -> Lattice | None:
    """Return the caller's lattice if it shows here, and else one that is found; None if it is too fine."""
    lattice = _shown_lattice(image, pixel_nm, given)
    return lattice if lattice and lattice.area_nm2 >= _LEAST_CELL_PX else None


def _shown_lattice(image: NDArray, pixel_nm: NDArray, given: Lattice | None) -> Lattice | None:
    if given:
        peaks = given.peaks_per_nm * pixel_nm
        resolved = abs(peaks).max() < 0.5 and np.hypot(*(peaks * image.shape[::-1]).T).min() >= 2
        if resolved and Detail(image, Lattice(peaks)).shows():
            return Lattice(peaks)
    pixel = pixel_nm / pixel_nm[0]
    size = pixel * image.shape[::-1]
    if found := find_lattice(image, size):
        return Lattice(found.peaks_per_nm * pixel)
    # Defects far taller than the atoms can hide a lattice until they are cut down.
    for period_px in _SECOND_LOOKS_PX:
        if found := find_lattice(high_pass(image, Spacing(period_px * np.eye(2))), size):
            lattice = Lattice(found.peaks_per_nm * pixel)
            if Detail(image, lattice).share() > _CONVINCING_SHARE:
                return lattice
    return None
