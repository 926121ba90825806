"""The cell of a reconstruction such as Si(111)-7x7, whose power is spread over many high orders.

Its first orders may be invisible, and the others crowd each other out of contrast. But a shift by one cell
brings all of their waves back into phase.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ..lattice import reduced_basis
from .peaks import MIN_CYCLES, PeakMap, Peaks
from .relief import one_sided_power, relief_odds

# The most powerful maxima that are used, and the fewest that can convince.
_MOST_WAVES, _LEAST_WAVES = 24, 10
# By Rayleigh's test, n unrelated waves reach a mean cosine of c with odds exp(-n c^2). This leaves about one
# in a thousand such shifts, among the few hundred that are tried.
_IN_PHASE = 10.0
# Waves that are this one-sided, from 0 to 1, are a staircase's.
_ONE_SIDED = 0.8
_MOST_SHIFTS = 256


@dataclass(frozen=True)
class LargeCell:
    first_orders: Peaks
    waves: Peaks


def large_cell(peak_map: PeakMap) -> LargeCell | None:
    """Return the smallest cell that the strongest waves share, if there are many."""
    size_nm, peaks = peak_map.frame.size_nm, peak_map.clear
    peaks = peaks[np.argsort(-peaks.power)[:_MOST_WAVES]]
    if len(peaks) < _LEAST_WAVES:
        return None
    radius = np.average(np.hypot(*(peaks.bins / size_nm).T), weights=peaks.power)
    if one_sided_power(peak_map, np.array([radius, radius / 2])).max() > _ONE_SIDED * peaks.power.sum():
        return None
    # Shifts are in frames, at eight to the usual wave.
    step = 1 / np.maximum(10 * np.median(abs(peaks.bins), axis=0) * np.sqrt(2), 16)
    count = np.minimum(1 / MIN_CYCLES / step, _MOST_SHIFTS / 2).astype(int) + 1
    x, y = np.arange(-1, count[0]) * step[0], np.arange(-count[1], count[1] + 1) * step[1]
    across, down = (np.exp(2j * np.pi * np.outer(k, r)) for k, r in zip(peaks.bins.T, (x, y), strict=True))
    in_phase = (down.T @ across).real / len(peaks)
    is_peak = (in_phase == ndimage.maximum_filter(in_phase, 3)) & (in_phase > 0.5)
    row, column = np.nonzero(is_peak[1:-1, 1:-1])
    shifts = np.column_stack([x[column + 1], y[row + 1]])
    shifts = shifts[np.argsort(np.hypot(*(shifts * size_nm).T))][1:]
    turns = shifts * size_nm @ [1, 1j]
    apart = np.flatnonzero(abs(np.sin(np.angle(turns / turns[:1]))) > 0.5)
    if not len(apart):
        return None
    fraction = peaks.bins @ shifts[[0, apart[0]]].T
    fits = abs(fraction - np.rint(fraction)).max(axis=1) < 0.25
    basis = np.linalg.lstsq(np.rint(fraction[fits]), peaks.bins[fits])[0]
    if abs(np.linalg.det(basis)) < MIN_CYCLES**2:
        return None
    power = np.full(2, peaks.power[fits].sum())
    agreement = np.cos(2 * np.pi * peaks.bins @ np.linalg.inv(basis)).mean(axis=0).min()
    if len(peaks) * agreement**2 < _IN_PHASE + relief_odds(peak_map, Peaks(basis, power, power)[None])[0]:
        return None
    u, v = reduced_basis(*(basis / size_nm))
    bins = np.array([u, v, v - u][: 3 if u @ v > 0.12 * u @ u else 2]) * size_nm
    return LargeCell(replace(peak_map.measure(bins), bins=bins), peaks[fits])
