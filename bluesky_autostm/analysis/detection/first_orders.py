"""From a basis to the peaks by which its lattice is known."""

import numpy as np
from numpy.typing import NDArray

from ..lattice import reduced_basis
from .peaks import PeakMap, Peaks, coincide

# The points about a reduced basis (u, v), and the closed triples among them: the stronger the shear that
# makes a triple the first orders of a hexagonal lattice, the more power it needs to be believed.
_POINTS = np.array([(1, 0), (0, 1), (-1, 1), (1, 1), (-2, 1), (2, 1)])
_TRIPLES = np.array([(0, 1, 2), (0, 1, 3), (0, 2, 4), (0, 3, 5)])
_TRIPLE_ODDS = (1, 0.5, 0.1, 0.1)
_SHOWS = 4.0


def first_orders(peak_map: PeakMap, basis: NDArray) -> Peaks:
    """Three peaks of a hexagonal lattice or two of a right-angled one.

    Shear can give either any shape, so the peaks' strengths decide where they can, and else the angle.
    """
    size_nm = peak_map.frame.size_nm
    u, v = reduced_basis(*(basis / size_nm))
    angle_deg = np.degrees(np.arccos(u @ v / np.sqrt((u @ u) * (v @ v))))
    bins = _POINTS @ [u, v] * size_nm
    peaks = peak_map.measure(bins, np.maximum(0.5, 0.02 * np.hypot(*bins.T)))
    shows = (peaks.contrast > _SHOWS) | coincide(bins, basis).any(axis=1)
    power = np.where(shows, peaks.power, np.minimum(peaks.power, 0.02 * peaks.power[shows].max()))

    # Line offsets and their removal leave a peak on the ky axis any strength: take it to be like the others.
    hidden = abs(bins[:, 0]) < 1
    if (known := shows[:3] & ~hidden[:3]).any():
        power[:2] = np.where(hidden[:2], power[:3][known].max(), power[:2])
    third_is_hidden = hidden[2] and angle_deg < 82
    if third_is_hidden:
        power[2] = power[:2].min()

    is_regular = angle_deg < 65 and v @ v < 1.3 * (u @ u)
    best = 0 if is_regular else int(np.argmax(power[_TRIPLES].prod(axis=1) * _TRIPLE_ODDS))
    # A right-angled cell has two diagonals of like strength, both weaker than its sides.
    diagonal, other = power[[3, 2] if best == 1 else [2, 3]]
    side = power[:2].min()
    is_lopsided = diagonal > 2 * other and diagonal**2 > max(other, 0.1 * side) * side
    is_lopsided &= shows[_TRIPLES[best, 2]] and not hidden[2:4].any()
    is_hexagonal = best > 1 or is_lopsided or third_is_hidden or angle_deg < 72.5
    placed = Peaks(np.where(shows[:, None], peaks.bins, bins), peaks.power, peaks.contrast * shows)
    return closed(placed[_TRIPLES[best] if is_hexagonal else np.arange(2)])


def closed(peaks: Peaks) -> Peaks:
    """Three peaks moved, each by its own uncertainty, until they sum to zero as a lattice's must."""
    if len(peaks) == 2:
        return peaks
    signs = np.array([(1, 1, 1), (1, 1, -1), (1, -1, 1), (-1, 1, 1)])
    sign = signs[np.hypot(*(signs @ peaks.bins).T).argmin()]
    variance = 1 / np.clip(peaks.contrast, 0.1, 1000)
    bins = peaks.bins - np.outer(sign * variance / variance.sum(), sign @ peaks.bins)
    return Peaks(bins, peaks.power, peaks.contrast)
