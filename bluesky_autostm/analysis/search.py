"""From candidate lattices to an answer: which are the atoms, and which a superstructure."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .evidence import Candidate, confirms, weigh_pairs
from .frame import Frame
from .lattice import Lattice, reduced_basis
from .peaks import CLEAR, MIN_CYCLES, PeakMap, Peaks, are_sidebands, coincide, on_lattice

# Log odds to accept a lattice; benchmarks/scoring.py measures the false alarms that this leaves.
_ENOUGH = 4.0
# Knowing the spacing narrows the search from four e-folds to this much on either side.
SPACING_TOLERANCE = 0.15
_SPACING_EVIDENCE = 2.5
_SHAPE_EVIDENCE = 1.5
_MAX_LATTICES = 6


@dataclass(frozen=True)
class Found:
    atoms: Lattice | None = None
    superstructure: Lattice | None = None
    as_expected: bool = False


def search(peak_map: PeakMap, spacing_nm: float | None = None, expected: Lattice | None = None) -> Found:
    """Only ratios of lengths matter here, since stated sizes may be off by 3x, unless a spacing is given."""
    size_nm = peak_map.frame.size_nm
    candidates = weigh_pairs(peak_map)

    def has_spacing(basis: NDArray) -> bool:
        return spacing_nm is not None and matches_spacing(Lattice(basis / size_nm), spacing_nm)

    lattices = _distinct(peak_map, candidates, _ENOUGH)
    named = _distinct(
        peak_map, [one for one in candidates if has_spacing(one.basis)], _ENOUGH - _SPACING_EVIDENCE
    )
    followed = _follow(peak_map, expected) if expected else None
    if followed is not None:
        atoms = followed
    elif named:
        atoms = named[0]
    elif not lattices:
        return _search_turned(peak_map.frame, spacing_nm)
    else:
        atoms = _atoms(peak_map, lattices)
        cell = _large_cell(peak_map, atoms)
        atoms = atoms if cell is None else cell
    lattice = Lattice(atoms.bins / size_nm)
    coarse = [one for one in candidates if abs(np.linalg.det(one.basis)) < 0.6 * _area(atoms)]
    # A superstructure that drift has distorted just as it did the atoms needs less evidence.
    alike = [
        one
        for one in _distinct(peak_map, coarse, _ENOUGH - _SHAPE_EVIDENCE)
        if len(one) == len(atoms)
        and abs(np.log(Lattice(one.bins / size_nm).distortion / lattice.distortion)) < 0.08
    ]
    coarser = [one for one in lattices if _area(one) < 0.6 * _area(atoms)] + alike
    return Found(lattice, Lattice(coarser[0].bins / size_nm) if coarser else None, followed is not None)


def _search_turned(frame: Frame, spacing_nm: float | None) -> Found:
    """A second look at an image that was saved with its scan lines as columns."""
    if not frame.has_column_offsets:
        return Found()
    found = search(PeakMap(frame.transposed()), spacing_nm)
    atoms, coarser = (
        one and Lattice(one.peaks_per_nm[:, ::-1]) for one in (found.atoms, found.superstructure)
    )
    return Found(atoms, coarser)


def matches_spacing(lattice: Lattice, spacing_nm: float) -> bool:
    """By the side of a regular cell of the same area, which shear leaves alone, or by the shorter side."""
    area_nm2 = abs(np.linalg.det(lattice.vectors_nm))
    side_nm = np.sqrt(area_nm2 / (np.sin(np.pi / 3) if len(lattice.peaks_per_nm) == 3 else 1))
    sides_nm = [side_nm, *(lattice.constants_nm if lattice.kind == "rectangular" else ())]
    return bool(np.any(abs(np.log(np.array(sides_nm) / spacing_nm)) < SPACING_TOLERANCE))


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
    if _area(peaks) < 0.5 * abs(np.linalg.det(bins[:2])) or confirms(peak_map, peaks, bins, reach) < _ENOUGH:
        return None
    # A peak too faint to place keeps its expected position, or the one that the other two imply.
    placed = Peaks(np.where(peaks.contrast[:, None] > 5, peaks.bins, bins), peaks.power, peaks.contrast)
    return _closed(placed)


def _area(peaks: Peaks) -> float:
    """Of the reciprocal cell, which is the number of cells in the frame."""
    return float(abs(np.linalg.det(peaks.bins[:2])))


def _distinct(peak_map: PeakMap, candidates: list[Candidate], enough: float) -> list[Peaks]:
    """The first orders of each accepted lattice that shares no peak with a stronger one."""
    lattices: list[Peaks] = []
    taken = np.empty((0, 2))
    for candidate in candidates:
        if candidate.evidence < enough or coincide(candidate.basis, taken).any():
            continue
        peaks = _first_orders(peak_map, candidate.basis)
        if not coincide(peaks.bins, taken).any():
            lattices.append(peaks)
        taken = np.concatenate([taken, peaks.bins, candidate.basis])
        if len(lattices) == _MAX_LATTICES:
            break
    return lattices


def _first_orders(peak_map: PeakMap, basis: NDArray) -> Peaks:
    """Three peaks of a hexagonal lattice or two of a right-angled one.

    Shear can give either any shape, so the peaks' strengths decide where they can, and else the angle.
    """
    size_nm = peak_map.frame.size_nm
    u, v = reduced_basis(*(basis / size_nm))
    cosine = u @ v / np.sqrt((u @ u) * (v @ v))
    bins = np.array([u, v, v - u, v + u, v - 2 * u, v + 2 * u]) * size_nm
    peaks = peak_map.measure(bins, np.maximum(0.5, 0.02 * np.hypot(*bins.T)))
    shows = (peaks.contrast > 4) | coincide(bins, basis).any(axis=1)
    power = np.where(shows, peaks.power, np.minimum(peaks.power, 0.02 * peaks.power[shows].max()))
    # Line offsets and their removal leave a peak on the ky axis any strength: take it to be like the others.
    hidden = abs(bins[:, 0]) < 1
    if (known := shows[:3] & ~hidden[:3]).any():
        power[:2] = np.where(hidden[:2], power[:3][known].max(), power[:2])
    if hidden[2] and cosine > 0.14:
        power[2] = power[:2].min()
    regular = cosine > 0.42 and v @ v < 1.3 * (u @ u)
    bins = np.where(shows[:, None], peaks.bins, bins)
    triples = np.array([(0, 1, 2), (0, 1, 3), (0, 2, 4), (0, 3, 5)])
    best = 0 if regular else int(np.argmax(power[triples].prod(axis=1) * (1, 0.5, 0.1, 0.1)))
    short, long = power[2:4] if best != 1 else power[3:1:-1]
    side = power[:2].min()
    lopsided = (
        shows[triples[best, 2]]
        and not hidden[2:4].any()
        and short > 2 * long
        and short**2 > max(long, 0.1 * side) * side
    )
    hexagonal = best > 1 or lopsided or cosine > (0.14 if hidden[2] else 0.3)
    chosen = triples[best] if hexagonal else triples[0, :2]
    return _closed(Peaks(bins, peaks.power, peaks.contrast * shows)[chosen])


def _closed(peaks: Peaks) -> Peaks:
    """Three peaks moved, each by its own uncertainty, until they sum to zero as a lattice's must."""
    if len(peaks) == 2:
        return peaks
    signs = np.array([(1, 1, 1), (1, 1, -1), (1, -1, 1), (-1, 1, 1)])
    sign = signs[np.hypot(*(signs @ peaks.bins).T).argmin()]
    variance = 1 / np.clip(peaks.contrast, 0.1, 1000)
    bins = peaks.bins - np.outer(sign * variance / variance.sum(), sign @ peaks.bins)
    return Peaks(bins, peaks.power, peaks.contrast)


def _strength(peaks: Peaks) -> float:
    """The power of the second strongest peak: one alone may be a streak."""
    return float(np.sort(peaks.power)[-2])


def _atoms(peak_map: PeakMap, lattices: list[Peaks]) -> Peaks:
    """The finest lattice that is not merely the harmonics or satellites of a stronger one."""
    atoms = lattices[0]
    for other in lattices[1:]:
        order = _area(other) / _area(atoms)
        if order > 1.5 and _is_independent(peak_map, other, atoms):
            atoms = other
        # Two atoms a cell can make the second ring up to four times as strong as the first.
        elif (
            0.22 < order < 0.55
            and on_lattice(atoms.bins, other.bins[:2]).all()
            and 4 * _strength(other) > _strength(atoms)
        ):
            return other
    return atoms


def _is_independent(peak_map: PeakMap, fine: Peaks, coarse: Peaks) -> bool:
    """Harmonics fade outward, so atoms under a superstructure outdo the orders just inside them."""
    size_nm = peak_map.frame.size_nm
    radius = np.hypot(*(fine.bins / size_nm).T).mean()
    peaks = peak_map.peaks
    peaks = peaks[
        (peaks.contrast > CLEAR / 2) & ~coincide(peaks.bins, np.r_[fine.bins, coarse.bins]).any(axis=1)
    ]
    distance = np.hypot(*(peaks.bins / size_nm).T) / radius
    rivals = np.sort(peaks.power[(distance > 0.6) & (distance < 1.1)])
    if len(rivals) > 1 and rivals[-2] > _strength(fine) / 1.5:
        return False
    if coincide(fine.bins, 2 * coarse.bins).any(axis=1).all():
        return _strength(fine) > _strength(coarse) / 10
    if _area(fine) < 6.5 * _area(coarse) and on_lattice(fine.bins, coarse.bins[:2]).any():
        return False
    # Drift distorts atoms and superstructure alike.
    distortion = [Lattice(one.bins / size_nm).distortion for one in (fine, coarse)]
    return bool(
        are_sidebands(fine.bins, coarse.bins).sum() < 2 and distortion[0] < max(1.15 * distortion[1], 1.2)
    )


def _large_cell(peak_map: PeakMap, atoms: Peaks) -> Peaks | None:
    """The cell of a reconstruction such as Si(111)-7x7, whose power is spread over many high orders."""
    peaks = peak_map.clear[:30]
    apart = ~on_lattice(peaks.bins, atoms.bins[:2])
    if apart.sum() < 10 or peaks.power[apart].sum() < atoms.power.sum():
        return None
    points = np.r_[peaks.bins, -peaks.bins]
    steps = (peaks.bins[:, None] - points).reshape(-1, 2)
    length = np.hypot(*steps.T)
    steps = steps[np.argsort(np.where(length > MIN_CYCLES, length, np.inf))[:100]]
    same = coincide(steps, steps)
    common: list[NDArray] = []
    for i in np.flatnonzero(same.sum(axis=1) >= 6):
        if not common or abs(np.linalg.det([common[0], steps[i]])) > 0.5 * steps[i] @ steps[i]:
            common.append(np.mean(steps[same[i]] * np.sign(steps[same[i]] @ steps[i])[:, None], axis=0))
        if len(common) == 2:
            break
    else:
        return None
    basis = np.array(common)
    for tolerance in (0.35, 0.2):
        fraction = peaks.bins @ np.linalg.inv(basis)
        fits = abs(fraction - np.rint(fraction)).max(axis=1) < tolerance
        if fits.mean() < 0.75:
            return None
        basis = np.linalg.lstsq(np.rint(fraction[fits]), peaks.bins[fits])[0]
    u, v = reduced_basis(*(basis / peak_map.frame.size_nm))
    if v @ v > 4 * u @ u or not on_lattice(atoms.bins, basis).all():
        return None
    bins = np.array([u, v, v - u][: 3 if u @ v > 0.12 * u @ u else 2]) * peak_map.frame.size_nm
    measured = peak_map.measure(bins, 0)
    return Peaks(bins, measured.power, measured.contrast)
