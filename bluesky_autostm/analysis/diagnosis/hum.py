"""Hum: a tone that is periodic in time and not on the surface."""

import numpy as np
from numpy.typing import NDArray

from ..detection import on_lattice
from ..disagreement import Disagreement
from ..prepared import PreparedScan
from ..spectrum import MEDIAN_POWER, quantile
from .finding import Finding, as_frequency

# Hum is worth a word when it makes up this share of the noise.
_NOTABLE = 0.2
# Slower than this many cycles a line, it is part of the line offsets.
_SLOWEST = 2


def hum(
    frame: PreparedScan, disagreement: Disagreement | None, lattices: list[NDArray], line_time_s: float | None
) -> list[Finding]:
    """Report the loudest tone, if it is a notable part of the noise.

    `lattices` are bases in bins, whose peaks are not hum.
    """
    spectrum, stretch = frame.trace.spectrum, 1.0
    if disagreement:
        spectrum = disagreement.spectrum
        stretch = frame.shape[1] / spectrum.columns
    power = abs(spectrum.half[:, _SLOWEST:].T) ** 2
    if len(power) < 8:
        return []
    rows = power.shape[1]
    cycles = np.arange(_SLOWEST, _SLOWEST + len(power)) * stretch
    floor = quantile(power[:, :: max(1, rows // 64)]) / MEDIAN_POWER + 1e-7 * power.max() + 1e-30
    total = floor.sum() * rows

    row = power.argmax(axis=1)
    tallest = power[np.arange(len(power)), row]
    bins = np.column_stack([cycles, (row + rows // 2) % rows - rows // 2])
    sharp = (tallest > 40 * floor) & (tallest >= np.r_[0, tallest[:-1]]) & (tallest >= np.r_[tallest[1:], 0])
    for basis in lattices:
        # A tone may land on a lattice point too, but a harmonic is not far above the first orders.
        first_order = (
            abs(frame.trace.spectrum.at(*np.rint(basis.T).astype(int), with_offsets=False)).max() ** 2
        )
        sharp &= ~on_lattice(bins, basis) | (tallest > 10 * first_order)
    if disagreement:
        # What the passes share is surface, of which misalignment leaves a little in their difference.
        kx, ky = np.rint(bins.T).astype(int)
        sharp &= tallest > abs(frame.trace.spectrum.at(kx, ky, with_offsets=False)) ** 2 / 2
    else:
        # Topography is smooth across kx; a retrace would have removed it.
        index = np.arange(len(power))
        sharp &= tallest > 40 * np.maximum(*(power[np.clip(index + d, 0, index[-1]), row] for d in (-3, 3)))
    excess = np.convolve(power.sum(axis=1) - rows * floor, np.ones(3), "same") * sharp
    column = int(excess.argmax())
    if excess[column] <= _NOTABLE * (total + excess[column]):
        return []
    near = slice(max(column - 2, 0), column + 3)
    words, frequency_Hz = as_frequency(
        np.average(cycles[near], weights=power[near, row[column]]), line_time_s
    )
    hedge = "" if disagreement else ", unless the surface has such stripes"
    return [Finding("hum", f"hum at {words}{hedge}", frequency_Hz=frequency_Hz)]
