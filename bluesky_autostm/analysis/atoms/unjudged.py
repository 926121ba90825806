"""The parts of an image in which atoms cannot be counted: steps, tall adsorbates and bad lines."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ..inputs import filled
from ..terraces import bridged, step_edges
from .geometry import Spacing, pixel_at
from .pixels import without_line_offsets, without_plane

# Slopes are in units of the steepest that a typical atom has. Tuned on half of the real scans.
_EDGE = 2.0  # that an edge reaches somewhere
_FLANK = 1.2  # down to which it is followed
_WIDEST_ADSORBATE = 10.0  # spacings; anything wider is an island
_BAD_LINE = 3.0  # its noise over that of the median line
_HARMLESS = 0.2  # noise, as a share of the relief along a typical line


def bad_lines(image: NDArray) -> NDArray:
    """Mark the lines that are far noisier than the rest."""
    heights = filled(image)
    # Atoms are smooth from line to line, so a fourth difference leaves only the noise.
    noise, relief = (
        np.median(abs(part - np.median(part, axis=1, keepdims=True)), axis=1)
        for part in (ndimage.correlate1d(heights, np.array([1, -4, 6, -4, 1]) / 70**0.5, axis=0), heights)
    )
    scanned = np.isfinite(image).any(1)
    bad = noise > max(_BAD_LINE * np.median(noise[scanned]), _HARMLESS * np.median(relief[scanned]))
    return scanned & ndimage.binary_erosion(bad, border_value=1)  # the difference spreads to the next lines


def unexplained_slope(image: NDArray, model: NDArray, atoms_px: NDArray, spacing: Spacing) -> NDArray:
    """Return the slope of `image` that the atoms' `model` leaves, over that of the atoms at `atoms_px`.

    The image's slope alone will not do: among wide atoms, a vacancy is steeper than many a step.
    """
    if not len(atoms_px):
        return np.zeros(image.shape)
    chords_px, known = spacing.chords_px[::-1], np.isfinite(image)

    def slope(heights: NDArray) -> NDArray:
        level = without_line_offsets(filled(heights).astype(np.float32))
        smooth = ndimage.gaussian_filter(level, chords_px / 5, mode="nearest")
        down, along = (part - np.median(part[::4]) for part in np.gradient(smooth, *(1 / chords_px)))
        return np.sqrt(down**2 + along**2) * known

    whole = slope(image)
    usual = np.median(pixel_at(_widened(whole, spacing, 0.5), atoms_px))
    return np.minimum(whole, slope(image - model)) / (usual or np.inf)


def unjudged_part(slope: NDArray, spacing: Spacing, reaching: float = _EDGE) -> NDArray:
    """Mark the edges `reaching` that `unexplained_slope` and the gaps between these."""
    flanks, _ = ndimage.label(_widened(slope > _FLANK, spacing, 0.3))  # atoms on a step break it up
    steep = np.isin(flanks, flanks[slope > reaching])
    # A gap too narrow for an atom and its neighbors, such as the top of an adsorbate, is filled.
    return ~_widened(~_widened(steep, spacing, 0.8), spacing, 0.8) if steep.any() else steep


def steps(residual: NDArray, slope: NDArray, atom_height: float, spacing: Spacing) -> NDArray:
    """Mark the whole of each step in what the atoms leave of an image, given its `unexplained_slope`."""
    if slope.max() < _FLANK:  # no step is steep enough to disturb an atom
        return np.zeros(residual.shape, bool)
    edges = step_edges(residual, 1 / spacing.chords_px, lowest=atom_height, widest=_WIDEST_ADSORBATE)
    return edges & np.isfinite(residual)


def on_one_level(image: NDArray, unjudged: NDArray) -> NDArray:
    """Return the image with no tilt, and no slope where it is `unjudged`. NaN stays NaN."""
    return without_plane(
        np.where(np.isnan(image), image, bridged(filled(image), unjudged, level_lines=False))
    )


def _widened(values: NDArray, spacing: Spacing, reach: float) -> NDArray:
    return ndimage.maximum_filter(values, 2 * np.rint(reach * spacing.chords_px[::-1]).astype(int) + 1)
