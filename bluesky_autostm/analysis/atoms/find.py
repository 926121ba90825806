"""Every atom in an image, with no parameter to choose."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..inputs import as_size
from ..lattice import Lattice
from .defects import find_adatoms, find_vacancies
from .errors import DecompositionError
from .geometry import Spacing, inside, pixel_at
from .inputs import Progress, checked_image
from .kernel import render
from .mosaic import Fit, fit_atoms
from .pixels import scanned_part, smoothed, without_plane, without_spikes
from .proposals import are_shown, lattice_in_pixels, propose
from .result import Atoms
from .strain import deformation
from .unjudged import bad_lines, on_one_level, steps, unexplained_slope, unjudged_part

MAX_SIDE = 4096
_TALLEST = 1.5  # of its neighbors' strength, up to which a source explains a slope
_DISTURBING = 5.0  # an edge this many times as steep as the atoms spoils the fit far around it
_VAGUEST = 0.18  # spacings; half of the error that an atom would have with no data at all


def find_atoms(
    image: ArrayLike,
    size_nm: ArrayLike | None = None,
    *,
    lattice: Lattice | None = None,
    progress: Progress | None = None,
) -> Atoms:
    """Decompose an image into Gaussian atoms, and find its vacancies, adatoms and strain.

    The atoms may lie in any arrangement. Nothing is counted on steps, tall adsorbates and bad lines, which
    the result marks as `unjudged`. Noise gives no atoms.

    Parameters
    ----------
    image : (rows, columns) array_like
        Heights or currents in any unit, with NaN where unscanned. Rows are scan lines.
    size_nm : float or (width, height), optional
        The frame's size. Without it, results are in pixels only.
    lattice : Lattice, optional
        One already found, as by `assess`, which has the retrace to help it. It suggests where to look for
        atoms that are too faint to show singly.
    progress : callable, optional
        Called with the number of tiles done and their total.

    Returns
    -------
    Atoms

    Raises
    ------
    DecompositionError
        If too little was scanned, or if all that shows is a lattice too faint to place its atoms.

    Examples
    --------
    >>> y, x = np.indices((48, 48))
    >>> atom = np.exp(-((x - 20) ** 2 + (y - 30) ** 2) / 18)
    >>> find_atoms(atom + np.random.default_rng(0).normal(0, 0.02, atom.shape)).xy_px.round()
    array([[20., 30.]])
    """
    whole = checked_image(image, MAX_SIDE)
    size = None if size_nm is None else as_size(size_nm)
    pixel_nm = np.ones(2) if size is None else size / whole.shape[::-1]
    heights, corner_px = scanned_part(whole)
    scanned = np.isfinite(heights)
    heights = without_plane(without_spikes(np.where(bad_lines(heights)[:, None], np.nan, heights)))
    unit = float(np.nanstd(heights)) or 1.0
    heights /= unit

    aspect, report = pixel_nm[0] / pixel_nm[1], progress or (lambda done, total: None)
    lattice_px = lattice_in_pixels(heights, pixel_nm, lattice)
    judged, fit, spacing, shown = _decompose(heights, aspect, lattice_px, report)
    if (lattice or lattice_px) and not _are_located(fit.uncertainty_px[shown], spacing):
        # Adatoms may be plain on a lattice that only the spectrum shows, or beside hum.
        lattice_px = None
        judged, fit, spacing, shown = _decompose(heights, aspect, None, report)
        if not shown.any():
            raise DecompositionError(
                "No atom of that lattice can be placed: it shows too faintly, or only in the spectrum, and "
                "may be hum. Scan a smaller area with more pixels, or more slowly."
            )

    unjudged_here = scanned & np.isnan(judged)
    shown &= ~pixel_at(unjudged_here, fit.xy_px)
    order = np.flatnonzero(shown)[np.lexsort(fit.xy_px[shown].T)]
    xy_px = fit.xy_px[order]
    cell_px, displacement_px, strain = (
        None,
        np.full((len(order), 2), np.nan),
        np.full((len(order), 3), np.nan),
    )
    if lattice_px:
        cell_px, displacement_px, strain = deformation(xy_px, lattice_px.vectors_nm, spacing, pixel_nm)
    unjudged = np.zeros(whole.shape, bool)
    (left, top), (rows, columns) = corner_px, heights.shape
    unjudged[top : top + rows, left : left + columns] = unjudged_here
    return Atoms(
        xy_px=xy_px + corner_px,
        strength=fit.strength[order] * unit,
        uncertainty_px=fit.uncertainty_px[order],
        displacement_px=displacement_px,
        strain=strain,
        adatom=find_adatoms(judged, xy_px, fit.strength[order], fit.usual[order], spacing, cell_px),
        vacancies_px=find_vacancies(judged, xy_px, spacing, cell_px) + corner_px,
        unjudged=unjudged,
        other_sources=np.column_stack([fit.xy_px + corner_px, fit.strength * unit])[~shown],
        covariance_px2=fit.covariance_px2,
        lam=fit.lam * unit,
        cell_px=cell_px,
        shape=(whole.shape[0], whole.shape[1]),
        size_nm=None if size is None else (float(size[0]), float(size[1])),
    )


def _decompose(
    heights: NDArray, aspect: float, lattice_px: Lattice | None, progress: Progress
) -> tuple[NDArray, Fit, Spacing, NDArray]:
    """Return the image with NaN where it cannot be judged, the fit, its scale, and which sources to list."""

    def fit_and_slope(heights: NDArray, left_out: NDArray) -> tuple[Fit, Spacing, NDArray, NDArray]:
        start, heights = propose(heights, aspect, lattice_px), np.where(left_out, np.nan, heights)
        fit = fit_atoms(heights, start, progress)
        fit = replace(fit, real=fit.real & are_shown(fit.xy_px, heights, start))
        strength = np.minimum(fit.strength, _TALLEST * fit.usual)
        model = render(fit.xy_px, strength, fit.covariance_px2, heights.shape)
        proposed_px = start.xy_px[_scanned(start.xy_px, heights, start.spacing)]
        slope = unexplained_slope(heights, model, proposed_px, start.spacing)
        atom_height = np.median(pixel_at(model, proposed_px)) if len(proposed_px) else np.inf
        return fit, start.spacing, slope, steps(heights - model, slope, atom_height, start.spacing)

    unjudged = np.zeros(heights.shape, bool)
    fit, spacing, slope, edges = fit_and_slope(heights, unjudged)
    if slope.max() > _DISTURBING:
        unjudged = unjudged_part(slope, spacing, _DISTURBING) | edges
        heights = on_one_level(heights, unjudged)
        fit, spacing, slope, edges = fit_and_slope(heights, unjudged)
    unjudged |= unjudged_part(slope, spacing) | edges
    shown = fit.real & _scanned(fit.xy_px, heights, spacing) & ~pixel_at(unjudged, fit.xy_px)
    return np.where(unjudged, np.nan, heights), fit, spacing, shown


def _are_located(uncertainty_px: NDArray, spacing: Spacing) -> bool:
    """Atoms that the data hardly place would stay at their sites, and pass a lattice off as a measurement."""
    return len(uncertainty_px) > 0 and np.median(np.hypot(*(uncertainty_px / spacing.xy_px).T)) <= _VAGUEST


def _scanned(xy_px: NDArray, heights: NDArray, spacing: Spacing) -> NDArray:
    """Mark the points in the frame whose close surroundings were mostly scanned."""
    known = np.isfinite(heights).astype(np.float32)
    share = known if known.all() else smoothed(known, spacing.xy_px / 2)
    return inside(xy_px, heights.shape) & (pixel_at(share, xy_px) > 0.5)
