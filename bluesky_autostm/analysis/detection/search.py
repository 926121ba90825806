"""From candidate lattices to an answer: which are the atoms, and which a superstructure."""

from dataclasses import dataclass, replace

import numpy as np

from ..lattice import HEXAGONAL_TOLERANCE, Lattice, Rows, reduced_basis
from ..prepared import PreparedScan
from ..spectrum import LOBE_BINS
from .evidence import Candidate, confirms, weigh_pairs
from .large_cell import large_cell
from .peaks import CLEAR, FAINT, PeakMap, Peaks, coincide, on_lattice
from .priors import LOG_RANGE
from .relief import edginess
from .roles import atoms_among, is_coarser, is_reconstruction, strength

# Log odds to accept a lattice; benchmarks/scoring.py measures the false alarms that this leaves.
_ENOUGH = 3.0
# A finer lattice beside a better one needs this much more, as about one scan in twenty has one.
_SECOND = 3.0
# A named spacing holds to this much either way, which narrows the search and so adds evidence.
_SPACING_TOLERANCE = 0.15
_SPACING_EVIDENCE = np.log(LOG_RANGE / (2 * _SPACING_TOLERANCE))
# It does not pick a lattice with under this share of the strongest one's power: that is a harmonic.
_FAINTER = 0.08
# Between two scans, drift moves a peak by up to these shares of its length, along and across the lines.
_DRIFT = (0.1, 0.2)
# Slopes are this edgy, or more, on a staircase; on real rows they are under half of it.
_STAIRCASE = 0.7


@dataclass(frozen=True)
class Found:
    atoms: Lattice | None = None
    superstructure: Lattice | None = None
    as_expected: bool = False
    rows: Rows | None = None


def search(peak_map: PeakMap, spacing_nm: float | None = None, expected: Lattice | None = None) -> Found:
    """Only ratios of lengths matter here, since stated sizes may be off by 3x, unless a spacing is given."""
    size_nm = peak_map.frame.size_nm
    followed = _follow(peak_map, expected) if expected else None
    # All that is left to find then is a superstructure, which takes two more peaks.
    if followed and np.count_nonzero(~on_lattice(peak_map.clear.bins, followed.bins[:2])) < 2:
        return Found(Lattice(followed.bins / size_nm), None, as_expected=True)
    candidates = weigh_pairs(peak_map, _ENOUGH - (_SPACING_EVIDENCE if spacing_nm else 0))
    lattices = _distinct(peak_map, candidates, _ENOUGH)
    atoms = followed or (_named(peak_map, candidates, lattices, spacing_nm) if spacing_nm else None)
    if not followed and (cell := large_cell(peak_map)):
        if not atoms and is_reconstruction(peak_map, cell, lattices):
            atoms = cell.first_orders
        cells = [*lattices, cell.first_orders]
    else:
        cells = lattices
    atoms = atoms or (atoms_among(peak_map, lattices) if lattices else None)
    if atoms is None:
        return _search_turned(peak_map.frame, spacing_nm)
    coarser = [Lattice(one.bins / size_nm) for one in cells if is_coarser(one, atoms)]
    return Found(Lattice(atoms.bins / size_nm), next(iter(coarser), None), followed is not None)


def find_rows(peak_map: PeakMap) -> tuple[Rows | None, bool]:
    """Return the strongest wave, if it is plain and no staircase, and whether the retrace rules out hum."""
    peaks = peak_map.clear
    wave = peaks[np.argsort(-peaks.power)[:1]]
    if not len(wave) or wave.contrast[0] < 2 * CLEAR or edginess(peak_map.frame) > _STAIRCASE:
        return None, False
    # Near the axes, vibration and hum that keep step with the lines draw the same in both passes.
    is_real = peak_map.is_in_both_passes(wave)[0] and abs(wave.bins).min() > LOBE_BINS
    kx, ky = wave.bins[0] / peak_map.frame.size_nm
    return Rows((float(kx), float(ky))), bool(is_real)


def _distinct(peak_map: PeakMap, candidates: list[Candidate], enough: float) -> list[Peaks]:
    """Return each accepted lattice that shares no peak with a better one, the strongest first."""
    accepted: list[Candidate] = []
    taken = np.empty((0, 2))
    for one in candidates:
        is_finer = bool(accepted) and is_coarser(accepted[0].first_orders, one.first_orders)
        if one.evidence > enough + _SECOND * is_finer and not coincide(one.first_orders.bins, taken).any():
            accepted.append(one)
            taken = np.concatenate([taken, one.first_orders.bins])
    if not accepted:
        return []
    # Each stronger wave on the surface that no lattice explains leaves a faint one the less likely.
    waves = peak_map.clear[peak_map.is_in_both_passes(peak_map.clear)]
    bases = np.array([one.first_orders.bins[:2] for one in accepted])
    unexplained = waves.power[~on_lattice(waves.bins, bases).any(axis=0)]
    accepted = [
        one for one in accepted if one.evidence - np.sum(unexplained > one.first_orders.power.max()) > enough
    ]
    return sorted(
        (_regular(peak_map, _closed(one.first_orders)) for one in accepted), key=strength, reverse=True
    )


def _named(
    peak_map: PeakMap, candidates: list[Candidate], lattices: list[Peaks], spacing_nm: float
) -> Peaks | None:
    """Return the strongest lattice of this spacing."""
    least = _FAINTER * strength(lattices[0]) if lattices else 0
    for one in _distinct(peak_map, candidates, _ENOUGH - _SPACING_EVIDENCE):
        if strength(one) > least and matches_spacing(Lattice(one.bins / peak_map.frame.size_nm), spacing_nm):
            return one
    return None


def _search_turned(frame: PreparedScan, spacing_nm: float | None) -> Found:
    """A second look at an image that was saved with its scan lines as columns."""
    if not frame.has_column_offsets:
        return Found()
    found = search(PeakMap(frame.transposed()), spacing_nm)
    atoms, coarser = (
        one and Lattice(one.peaks_per_nm[:, ::-1]) for one in (found.atoms, found.superstructure)
    )
    return Found(atoms, coarser)


def matches_spacing(lattice: Lattice | Rows, spacing_nm: float) -> bool:
    """By the side of a regular cell of the same area, which shear leaves alone, or by a rectangle's side."""
    if isinstance(lattice, Rows):
        return bool(abs(np.log(lattice.spacing_nm / spacing_nm)) < _SPACING_TOLERANCE)
    side_nm = np.sqrt(lattice.area_nm2 / (np.sin(np.pi / 3) if len(lattice.peaks_per_nm) == 3 else 1))
    sides_nm = [side_nm, *(lattice.constants_nm if lattice.kind == "rectangular" else ())]
    return bool(np.any(abs(np.log(np.array(sides_nm) / spacing_nm)) < _SPACING_TOLERANCE))


def _follow(peak_map: PeakMap, expected: Lattice) -> Peaks | None:
    """The expected lattice where this scan has it, which drift may have sheared; None if it does not show."""
    size_nm = peak_map.frame.size_nm
    bins = expected.peaks_per_nm * size_nm
    # Drift shears a slow scan more than a quick one, and mostly along the slow axis.
    reach = np.maximum(1.0, np.hypot(*expected.peaks_per_nm.T)[:, None] * size_nm * _DRIFT)
    listed = peak_map.peaks[peak_map.peaks.contrast > FAINT]
    nearest = bins.copy()
    for i in range(len(bins)):
        for sign in (1, -1):
            near = np.flatnonzero(np.hypot(*((sign * listed.bins - bins[i]) / reach[i]).T) < 1)
            if len(near):
                nearest[i] = sign * listed.bins[near[listed.power[near].argmax()]]
    peaks = peak_map.measure(nearest)
    if peaks.cells < 0.5 * abs(np.linalg.det(bins[:2])) or confirms(peak_map, peaks, bins, reach) < _ENOUGH:
        return None
    # A peak too faint to place keeps its expected position, or the one that the other two imply.
    placed = Peaks(np.where(peaks.contrast[:, None] > FAINT, peaks.bins, bins), peaks.power, peaks.contrast)
    return _closed(placed)


def _regular(peak_map: PeakMap, peaks: Peaks) -> Peaks:
    """Return the shortest waves if they make a regular hexagon, however strong a higher order is."""
    size_nm = peak_map.frame.size_nm
    if Lattice(peaks.bins / size_nm).distortion < HEXAGONAL_TOLERANCE:
        return peaks
    u, v = reduced_basis(*(peaks.bins[:2] / size_nm))
    if Lattice([u, v, v - u]).distortion > HEXAGONAL_TOLERANCE:
        return peaks
    bins = np.array([u, v, v - u]) * size_nm
    return replace(peak_map.measure(bins), bins=bins)


def _closed(peaks: Peaks) -> Peaks:
    """Three peaks moved, each by its own uncertainty, until they sum to zero as a lattice's must."""
    if len(peaks) == 2:
        return peaks
    signs = np.array([(1, 1, 1), (1, 1, -1), (1, -1, 1), (-1, 1, 1)])
    sign = signs[np.hypot(*(signs @ peaks.bins).T).argmin()]
    variance = 1 / np.clip(peaks.contrast, 0.1, 1000)
    bins = peaks.bins - np.outer(sign * variance / variance.sum(), sign @ peaks.bins)
    return Peaks(bins, peaks.power, peaks.contrast)
