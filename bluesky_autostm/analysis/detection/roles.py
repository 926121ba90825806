"""Of several true lattices in one image, which is the atoms', and which are harmonics or a superstructure."""

import numpy as np
from numpy.typing import NDArray

from ..lattice import Lattice, reduced_basis
from .peaks import CLEAR, MIN_CYCLES, PeakMap, Peaks, are_sidebands, coincide, on_lattice

# No atoms lie closer than this, but for the two in a honeycomb's cell.
_CLOSEST_NM = 0.2


def _strength(peaks: Peaks) -> float:
    """The power of the second strongest peak: one alone may be a streak."""
    return float(np.sort(peaks.power)[-2])


def atoms_among(peak_map: PeakMap, lattices: list[Peaks]) -> Peaks:
    """The finest lattice that is not merely the harmonics or satellites of a stronger one."""
    atoms = lattices[0]
    for other in lattices[1:]:
        order = other.cells / atoms.cells
        if order > 1.5 and _is_independent(peak_map, other, atoms):
            atoms = other
        # Two atoms a cell can make the second ring up to four times as strong as the first.
        elif (
            0.22 < order < 0.55
            and Lattice(atoms.bins / peak_map.frame.size_nm).constants_nm[0] < _CLOSEST_NM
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
    if fine.cells < 6.5 * coarse.cells and on_lattice(fine.bins, coarse.bins[:2]).any():
        return False
    # Drift distorts atoms and superstructure alike.
    distortion = [Lattice(one.bins / size_nm).distortion for one in (fine, coarse)]
    return bool(
        are_sidebands(fine.bins, coarse.bins).sum() < 2 and distortion[0] < max(1.15 * distortion[1], 1.2)
    )


def large_cell(peak_map: PeakMap, strongest: Peaks | None) -> Peaks | None:
    """The cell of a reconstruction such as Si(111)-7x7, whose power is spread over many high orders."""
    peaks = peak_map.clear
    if len(peaks) < 15:
        return None
    waves = peaks.bins / peak_map.frame.size_nm @ [1, 1j]
    # The peaks of a staircase lie to one side; faint ones far out are mostly hum.
    if abs(np.average((waves / abs(waves)) ** 2, weights=np.sqrt(peaks.power))) > 0.4:
        return None
    peaks = peaks[abs(waves) < 2 * np.average(abs(waves), weights=peaks.power)][:30]
    apart = ~on_lattice(peaks.bins, strongest.bins[:2]) if strongest else np.ones(len(peaks), bool)
    if apart.sum() < 10 or (strongest and peaks.power[apart].sum() < strongest.power.sum()):
        return None
    # The cell's own peaks may be invisible, but they are the shortest steps between many of the others.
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
    # A lattice that does not fit the cell speaks against it, unless it is a few faint spots of hum.
    has_rival = strongest and strongest.power.sum() > peaks.power[fits].sum() / 100
    if v @ v > 3 * u @ u or (strongest and has_rival and not on_lattice(strongest.bins, basis).all()):
        return None
    bins = np.array([u, v, v - u][: 3 if u @ v > 0.12 * u @ u else 2]) * peak_map.frame.size_nm
    if strongest is None and np.hypot(*bins.T).min() < 4:
        return None
    measured = peak_map.measure(bins, 0)
    return Peaks(bins, measured.power, measured.contrast)
