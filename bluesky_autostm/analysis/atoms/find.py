"""Every atom in an image, with no parameter to choose."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..frame import as_size
from ..lattice import Lattice
from ..leveling import level
from ..quality import find_lattice
from .blobs import bumps_beside, scattered_atoms
from .defects import find_defects
from .geometry import Spacing, inside, pixel_at
from .inputs import Progress, checked_image
from .mosaic import fit_atoms
from .pixels import scanned_part, smoothed, without_plane, without_spikes
from .result import Atoms
from .sites import Sites, lattice_sites
from .strain import deformation
from .waves import Detail, high_pass

MAX_SIDE = 4096
_SECOND_LOOKS_PX = (11, 5, 3)
_LEAST_SHARE = (
    0.15  # of the power at its own scale, for a lattice that took a second look; hum has a third of it
)


def find_atoms(
    image: ArrayLike,
    size_nm: ArrayLike | None = None,
    *,
    lattice: Lattice | None = None,
    progress: Progress | None = None,
) -> Atoms:
    """Decompose an image into Gaussian atoms, and find its vacancies, adatoms and strain.

    image: heights or currents in any unit, [row, column], with NaN where unscanned. Rows are scan lines.
    size_nm: (width, height), or one number for a square frame. Without it, results are in pixels only.
    lattice: one already found, as by `assess`, which has the retrace to help it. Ignored unless it shows.
    progress: called with the number of tiles done and their total.

    Noise gives no atoms. Raises `DecompositionError` if too little was scanned or the fit does not settle.
    """
    whole = checked_image(image, MAX_SIDE)
    size = None if size_nm is None else as_size(size_nm)
    pixel_nm = np.ones(2) if size is None else size / whole.shape[::-1]
    heights, corner_px = scanned_part(whole)
    heights = without_plane(without_spikes(heights))
    unit = float(np.nanstd(heights)) or 1.0
    heights /= unit

    lattice = _given_lattice_px(heights, pixel_nm, lattice) or _lattice_px(heights, pixel_nm)
    sites = lattice_sites(heights, lattice) if lattice else None
    starts_px, kind, spacing = _proposals(heights, sites, pixel_nm)
    fit = fit_atoms(heights, starts_px, kind, spacing, progress or (lambda done, total: None))

    count = len(fit.xy_px)
    shown = fit.real & _scanned(fit.xy_px, heights, spacing)
    adatom, vacancies_px, cell_px = np.ones(count, bool), np.empty((0, 2)), None
    displacement_px, strain = np.full((count, 2), np.nan), np.full((count, 3), np.nan)
    if sites and shown.any():
        defects = find_defects(heights, fit, sites)
        adatom, vacancies_px = (
            defects.adatom,
            defects.vacancies_px[_scanned(defects.vacancies_px, heights, spacing)],
        )
        placed = shown & (defects.site >= 0)
        if placed.any():
            cell_px, displacement_px[placed], strain[placed] = deformation(
                fit.xy_px[placed], defects.site[placed], sites, pixel_nm
            )
    order = np.flatnonzero(shown)[np.lexsort(fit.xy_px[shown].T)]
    return Atoms(
        xy_px=fit.xy_px[order] + corner_px,
        strength=fit.strength[order] * unit,
        uncertainty_px=fit.uncertainty_px[order],
        displacement_px=displacement_px[order],
        strain=strain[order],
        adatom=adatom[order],
        vacancies_px=vacancies_px + corner_px,
        other_sources=np.column_stack([fit.xy_px + corner_px, fit.strength * unit])[~shown],
        covariance_px2=fit.covariance_px2,
        lam=fit.lam * unit,
        cell_px=cell_px,
        shape=(whole.shape[0], whole.shape[1]),
        size_nm=None if size is None else (float(size[0]), float(size[1])),
    )


def _given_lattice_px(heights: NDArray, pixel_nm: NDArray, lattice: Lattice | None) -> Lattice | None:
    """The caller's lattice in cycles a pixel, if it shows in this image: else noise would fill its sites."""
    if lattice is None:
        return None
    peaks = lattice.peaks_per_nm * pixel_nm
    resolved = abs(peaks).max() < 0.5 and np.hypot(*(peaks * heights.shape[::-1]).T).min() > 2
    return Lattice(peaks) if resolved and Detail(heights, Lattice(peaks)).shows(peaks) else None


def _lattice_px(heights: NDArray, pixel_nm: NDArray) -> Lattice | None:
    """The lattice in cycles a pixel. Defects far taller than the atoms can hide it until cut down."""
    pixel = pixel_nm / pixel_nm[0]
    size = pixel * heights.shape[::-1]
    if found := find_lattice(heights, size):
        return Lattice(found.peaks_per_nm * pixel)
    for period_px in _SECOND_LOOKS_PX:
        if found := find_lattice(high_pass(heights, Spacing(period_px * np.eye(2))), size):
            lattice = Lattice(found.peaks_per_nm * pixel)
            if Detail(heights, lattice).share(lattice.peaks_per_nm) > _LEAST_SHARE:
                return lattice
    return None


def _proposals(heights: NDArray, sites: Sites | None, pixel_nm: NDArray) -> tuple[NDArray, NDArray, Spacing]:
    """Where to start the fit, which atom of the cell each start is or -1, and the distance between atoms."""
    if sites is None:
        xy_px, spacing = scattered_atoms(level(heights), pixel_nm[0] / pixel_nm[1])
        return xy_px, np.full(len(xy_px), -1), spacing
    others_px = np.empty((0, 2)) if sites.ordered.all() else bumps_beside(level(heights), sites)
    return (
        np.vstack([sites.xy_px, others_px]),
        np.append(sites.kind, np.full(len(others_px), -1)),
        sites.spacing,
    )


def _scanned(xy_px: NDArray, heights: NDArray, spacing: Spacing) -> NDArray:
    """Mark the points in the frame whose close surroundings were mostly scanned."""
    known = np.isfinite(heights).astype(np.float32)
    share = known if known.all() else smoothed(known, spacing.xy_px / 2)
    return inside(xy_px, heights.shape) & (pixel_at(share, xy_px) > 0.5)
