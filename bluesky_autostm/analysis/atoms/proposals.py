"""Where the fit starts: at a lattice's sites if one shows, and else at the bumps that stand out."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..lattice import Lattice
from ..leveling import level
from ..quality import find_lattice
from .blobs import bumps_beside, scattered_atoms
from .geometry import Spacing
from .sites import Sites, lattice_sites
from .waves import Detail, high_pass

_SECOND_LOOKS_PX = (11, 5, 3)
# Of the power at a lattice's own scale. On the real scans, most lattices have over 0.2, and hum 0.06.
_CONVINCING_SHARE = 0.12


@dataclass(frozen=True)
class Proposals:
    xy_px: NDArray
    kind: NDArray  # which of the cell's atoms each is, or -1 off the lattice
    spacing: Spacing
    sites: Sites | None


def propose(image: NDArray, pixel_nm: NDArray, lattice: Lattice | None) -> Proposals:
    """`image` has no tilt. `lattice`, in nm, is the caller's."""
    detail = _given(image, pixel_nm, lattice) or _found(image, pixel_nm / pixel_nm[0])
    if detail is None:
        xy_px, spacing = scattered_atoms(level(image), pixel_nm[0] / pixel_nm[1])
        return Proposals(xy_px, np.full(len(xy_px), -1), spacing, None)
    sites = lattice_sites(detail)
    others_px = np.empty((0, 2)) if sites.ordered.all() else bumps_beside(level(image), sites)
    kind = np.append(sites.kind, np.full(len(others_px), -1))
    return Proposals(np.vstack([sites.xy_px, others_px]), kind, sites.spacing, sites)


def _given(image: NDArray, pixel_nm: NDArray, lattice: Lattice | None) -> Detail | None:
    """Unless the lattice shows in this very image, noise would fill its sites."""
    if lattice is None:
        return None
    peaks = lattice.peaks_per_nm * pixel_nm
    if abs(peaks).max() >= 0.5 or np.hypot(*(peaks * image.shape[::-1]).T).min() < 2:
        return None
    detail = Detail(image, Lattice(peaks))
    return detail if detail.shows() else None


def _found(image: NDArray, pixel: NDArray) -> Detail | None:
    """Defects far taller than the atoms can hide a lattice until they are cut down, so look again."""
    size = pixel * image.shape[::-1]
    if lattice := find_lattice(image, size):
        return Detail(image, Lattice(lattice.peaks_per_nm * pixel))
    for period_px in _SECOND_LOOKS_PX:
        if lattice := find_lattice(high_pass(image, Spacing(period_px * np.eye(2))), size):
            detail = Detail(image, Lattice(lattice.peaks_per_nm * pixel))
            if detail.share() > _CONVINCING_SHARE:
                return detail
    return None
