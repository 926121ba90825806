"""Of several true lattices in one image, which is the atoms', and which are harmonics or a superstructure."""

import numpy as np

from ..lattice import Lattice
from .large_cell import LargeCell
from .peaks import FAINT, PeakMap, Peaks, are_sidebands, coincide, on_lattice

# No atoms lie closer than this, but for the two in a honeycomb's cell. Those can make the second ring of
# peaks up to this many times as strong as the first.
_CLOSEST_NM, _SECOND_RING = 0.2, 4.0
# The ring in which atoms must outdo all other peaks, in multiples of their own distance, and by how much.
_RING, _OUTDO = (0.6, 1.1), 1.5
# A lattice's second harmonics have under this share of its power.
_HARMONIC = 0.1
# With fewer atoms to a cell than this, as in a root-3 or 2 x 2 pattern, they may be its own higher orders.
_LEAST_ORDER = 6.5
# Drift distorts atoms and superstructure alike, to within this factor.
_DISTORTION = 1.2


def strength(peaks: Peaks) -> float:
    """Return the power of the second strongest peak: one alone may be a streak."""
    return float(np.sort(peaks.power)[-2])


def is_reconstruction(peak_map: PeakMap, cell: LargeCell, lattices: list[Peaks]) -> bool:
    """Return whether a large cell is the lattice: it is not long, and holds more than the strongest one."""
    short, long = Lattice(cell.first_orders.bins / peak_map.frame.size_nm).constants_nm
    on_strongest = (
        cell.waves.power[on_lattice(cell.waves.bins, lattices[0].bins[:2])].sum() if lattices else 0
    )
    return bool(long < np.sqrt(3) * short and 2 * on_strongest < cell.waves.power.sum())


def atoms_among(peak_map: PeakMap, lattices: list[Peaks]) -> Peaks:
    """Return the finest lattice that is not merely the harmonics or satellites of a stronger one."""
    atoms = lattices[0]
    for other in lattices[1:]:
        if is_coarser(atoms, other) and _is_independent(peak_map, other, atoms):
            atoms = other
        elif (
            is_coarser(other, atoms)
            and Lattice(atoms.bins / peak_map.frame.size_nm).constants_nm[0] < _CLOSEST_NM
            and on_lattice(atoms.bins, other.bins[:2]).all()
            and _SECOND_RING * strength(other) > strength(atoms)
        ):
            return other
    return atoms


def is_coarser(one: Peaks, other: Peaks) -> bool:
    """Return whether a cell of `one` is nearer to holding two of the `other`'s, or more, than to one."""
    return 1.5 * one.cells < other.cells


def _is_independent(peak_map: PeakMap, fine: Peaks, coarse: Peaks) -> bool:
    """Harmonics fade outward, so atoms under a superstructure outdo the orders just inside them."""
    size_nm, peaks = peak_map.frame.size_nm, peak_map.peaks
    peaks = peaks[(peaks.contrast > FAINT) & ~coincide(peaks.bins, np.r_[fine.bins, coarse.bins]).any(axis=1)]
    distance = np.hypot(*(peaks.bins / size_nm).T) / np.hypot(*(fine.bins / size_nm).T).mean()
    rivals = peaks[(distance > _RING[0]) & (distance < _RING[1])]
    if len(rivals) > 1 and _OUTDO * strength(rivals) > strength(fine):
        return False
    if coincide(fine.bins, 2 * coarse.bins).any(axis=1).all():
        return strength(fine) > _HARMONIC * strength(coarse)
    if fine.cells < _LEAST_ORDER * coarse.cells and on_lattice(fine.bins, coarse.bins[:2]).any():
        return False
    bent, usual = (Lattice(one.bins / size_nm).distortion for one in (fine, coarse))
    return bool(are_sidebands(fine.bins, coarse.bins).sum() < 2 and bent < _DISTORTION * usual)
