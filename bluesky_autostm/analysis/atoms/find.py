"""Every atom in an image, with no parameter to choose."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..inputs import as_size
from ..lattice import Lattice
from .defects import find_defects
from .errors import DecompositionError
from .geometry import Spacing, inside, pixel_at
from .inputs import Progress, checked_image
from .mosaic import fit_atoms
from .pixels import scanned_part, smoothed, without_plane, without_spikes
from .proposals import propose
from .result import Atoms
from .strain import deformation

MAX_SIDE = 4096
_VAGUEST = 0.18  # spacings; half of the error that an atom would have with no data at all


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
    lattice: one already found, as by `assess`, which has the retrace to help it. It only sets the scale.
    progress: called with the number of tiles done and their total.

    Noise gives no atoms. Raises `DecompositionError` if too little was scanned, if a lattice is too faint to
    place its atoms, or if the fit does not settle.
    """
    whole = checked_image(image, MAX_SIDE)
    size = None if size_nm is None else as_size(size_nm)
    pixel_nm = np.ones(2) if size is None else size / whole.shape[::-1]
    heights, corner_px = scanned_part(whole)
    heights = without_plane(without_spikes(heights))
    unit = float(np.nanstd(heights)) or 1.0
    heights /= unit

    start = propose(heights, pixel_nm, lattice)
    sites, spacing = start.sites, start.spacing
    fit = fit_atoms(heights, start.xy_px, start.kind, spacing, progress or (lambda done, total: None))

    count = len(fit.xy_px)
    shown = fit.real & _scanned(fit.xy_px, heights, spacing)
    adatom, vacancies_px, cell_px = np.ones(count, bool), np.empty((0, 2)), None
    displacement_px, strain = np.full((count, 2), np.nan), np.full((count, 3), np.nan)
    if lattice and not shown.any():
        raise DecompositionError(
            "No atom of that lattice can be placed: it shows only in the spectrum. Scan a smaller area with "
            "more pixels, or more slowly."
        )
    if sites and shown.any():
        _require_located(fit.uncertainty_px[shown], spacing)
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


def _require_located(uncertainty_px: NDArray, spacing: Spacing) -> None:
    """Atoms that the data hardly place would stay at their sites, and pass a lattice off as a measurement."""
    error = np.median(np.hypot(*(uncertainty_px / spacing.xy_px).T))
    if error > _VAGUEST:
        raise DecompositionError(
            f"A lattice shows, but too faintly to place single atoms: each is uncertain by {error:.2f} of "
            "their spacing. It may be hum. Scan more slowly, or pass the lattice that `assess` finds with "
            "the retrace."
        )


def _scanned(xy_px: NDArray, heights: NDArray, spacing: Spacing) -> NDArray:
    """Mark the points in the frame whose close surroundings were mostly scanned."""
    known = np.isfinite(heights).astype(np.float32)
    share = known if known.all() else smoothed(known, spacing.xy_px / 2)
    return inside(xy_px, heights.shape) & (pixel_at(share, xy_px) > 0.5)
