"""From candidate lattices to an answer: which are the atoms, and which a superstructure."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..lattice import Lattice
from ..prepared import PreparedScan
from .evidence import Candidate, confirms, weigh_pairs
from .first_orders import closed, first_orders
from .peaks import PeakMap, Peaks, coincide
from .roles import atoms_among, large_cell

# Log odds to accept a lattice; benchmarks/scoring.py measures the false alarms that this leaves.
_ENOUGH = 4.0
# Knowing the spacing narrows the search from four e-folds to this much on either side.
_SPACING_TOLERANCE = 0.15
_SPACING_EVIDENCE = 2.5
_SHAPE_EVIDENCE = 1.5
# In log power: how far below the strongest lattice a spacing can still pick another.
_FAINTER = 2.5
_MAX_LATTICES = 6
_FEW_CYCLES, _IRREGULAR = 4.2, 1.3


@dataclass(frozen=True)
class Found:
    atoms: Lattice | None = None
    superstructure: Lattice | None = None
    as_expected: bool = False


def search(peak_map: PeakMap, spacing_nm: float | None = None, expected: Lattice | None = None) -> Found:
    """Only ratios of lengths matter here, since stated sizes may be off by 3x, unless a spacing is given."""
    size_nm = peak_map.frame.size_nm
    candidates = weigh_pairs(peak_map)

    lattices = _distinct(peak_map, candidates, _ENOUGH)
    named = _named(peak_map, candidates, spacing_nm) if spacing_nm else []
    followed = _follow(peak_map, expected) if expected else None
    if followed is not None:
        atoms = followed
    elif named:
        atoms = named[0]
    elif cell := large_cell(peak_map, lattices[0] if lattices else None):
        atoms = cell
    elif lattices:
        atoms = atoms_among(peak_map, lattices)
    else:
        return _search_turned(peak_map.frame, spacing_nm)
    lattice = Lattice(atoms.bins / size_nm)
    coarse = [one for one in candidates if abs(np.linalg.det(one.basis)) < 0.6 * atoms.cells]
    # A superstructure that drift has distorted just as it did the atoms needs less evidence.
    alike = [
        one
        for one in _distinct(peak_map, coarse, _ENOUGH - _SHAPE_EVIDENCE)
        if len(one) == len(atoms)
        and abs(np.log(Lattice(one.bins / size_nm).distortion / lattice.distortion)) < 0.08
    ]
    coarser = [one for one in lattices if one.cells < 0.6 * atoms.cells] + alike
    return Found(lattice, Lattice(coarser[0].bins / size_nm) if coarser else None, followed is not None)


def _named(peak_map: PeakMap, candidates: list[Candidate], spacing_nm: float) -> list[Peaks]:
    """The lattices of this spacing, but for faint ones: another lattice's harmonics may have it too."""
    size_nm = peak_map.frame.size_nm
    strongest = max((one.strength for one in candidates if one.evidence > _ENOUGH), default=-np.inf)
    strong = [one for one in candidates if one.strength > strongest - _FAINTER]
    lattices = _distinct(peak_map, strong, _ENOUGH - _SPACING_EVIDENCE)
    return [one for one in lattices if matches_spacing(Lattice(one.bins / size_nm), spacing_nm)]


def _search_turned(frame: PreparedScan, spacing_nm: float | None) -> Found:
    """A second look at an image that was saved with its scan lines as columns."""
    if not frame.has_column_offsets:
        return Found()
    found = search(PeakMap(frame.transposed()), spacing_nm)
    atoms, coarser = (
        one and Lattice(one.peaks_per_nm[:, ::-1]) for one in (found.atoms, found.superstructure)
    )
    return Found(atoms, coarser)


def matches_spacing(lattice: Lattice, spacing_nm: float) -> bool:
    """By the side of a regular cell of the same area, which shear leaves alone, or by a rectangle's side."""
    side_nm = np.sqrt(lattice.area_nm2 / (np.sin(np.pi / 3) if len(lattice.peaks_per_nm) == 3 else 1))
    sides_nm = [side_nm, *(lattice.constants_nm if lattice.kind == "rectangular" else ())]
    return bool(np.any(abs(np.log(np.array(sides_nm) / spacing_nm)) < _SPACING_TOLERANCE))


def _follow(peak_map: PeakMap, expected: Lattice) -> Peaks | None:
    """The expected lattice where this scan has it, which drift may have sheared; None if it does not show."""
    size_nm = peak_map.frame.size_nm
    bins = expected.peaks_per_nm * size_nm
    # Drift shears a slow scan more than a quick one, and mostly along the slow axis.
    reach = np.maximum(1.0, np.hypot(*expected.peaks_per_nm.T)[:, None] * size_nm * (0.1, 0.2))
    listed = peak_map.peaks
    nearest = bins.copy()
    for i in range(len(bins)):
        for sign in (1, -1):
            near = np.flatnonzero(np.hypot(*((sign * listed.bins - bins[i]) / reach[i]).T) < 1)
            if len(near):
                nearest[i] = sign * listed.bins[near[listed.power[near].argmax()]]
    peaks = peak_map.measure(nearest, 0.5)
    if peaks.cells < 0.5 * abs(np.linalg.det(bins[:2])) or confirms(peak_map, peaks, bins, reach) < _ENOUGH:
        return None
    # A peak too faint to place keeps its expected position, or the one that the other two imply.
    placed = Peaks(np.where(peaks.contrast[:, None] > 5, peaks.bins, bins), peaks.power, peaks.contrast)
    return closed(placed)


def _distinct(peak_map: PeakMap, candidates: list[Candidate], enough: float) -> list[Peaks]:
    """The first orders of each accepted lattice that shares no peak with a stronger one."""
    lattices: list[Peaks] = []
    taken = np.empty((0, 2))
    for candidate in candidates:
        if candidate.evidence < enough or coincide(candidate.basis, taken).any():
            continue
        peaks = first_orders(peak_map, candidate.basis)
        is_doubtful = _could_be_steps(peaks, peak_map.frame.size_nm) or (
            candidate.evidence < 2 * enough and _has_empty_cells(peak_map.frame, peaks)
        )
        if not coincide(peaks.bins, taken).any() and not is_doubtful:
            lattices.append(peaks)
        taken = np.concatenate([taken, peaks.bins, candidate.basis])
        if len(lattices) == _MAX_LATTICES:
            break
    return lattices


def _has_empty_cells(frame: PreparedScan, peaks: Peaks) -> bool:
    """Whether a quarter of the frame is far flatter than the lattice would be, as around a few adatoms."""
    # Half a cell wide, a patch of the lattice would hold about half of its variance.
    cell_px = np.ceil(np.divide(frame.shape, 2 * np.sqrt(peaks.cells))).astype(int).clip(3)
    rows, columns = frame.shape // cell_px
    if min(rows, columns) < 3:
        return False
    cells = frame.trace.lines[: rows * cell_px[0], : columns * cell_px[1]].reshape(
        rows, cell_px[0], columns, -1
    )
    return bool(np.quantile(cells.var(axis=3).mean(axis=1), 0.25) < 0.15 * peaks.power.sum())


def _could_be_steps(peaks: Peaks, size_nm: NDArray) -> bool:
    """Three or four wavy stripes are periodic both ways too. With so few, only a regular cell convinces."""
    cycles = np.hypot(*peaks.bins[peaks.power.argmax()])
    return bool(cycles < _FEW_CYCLES and Lattice(peaks.bins / size_nm).distortion > _IRREGULAR)
