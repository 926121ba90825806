"""Hum and ringing: signals that are periodic in time and not on the surface."""

import numpy as np
from numpy.typing import NDArray

from ..detection import on_lattice
from ..disagreement import Disagreement
from ..frame import Frame
from ..spectrum import MEDIAN_POWER, Spectrum, quantile
from .finding import Finding

# Interference is worth a word when it makes up this share of the noise.
_NOTABLE = 0.2
# Slower than this many cycles a line, it is part of the line offsets.
_SLOWEST = 2


def interference(
    frame: Frame, disagreement: Disagreement | None, lattices: list[NDArray], line_time_s: float | None
) -> list[Finding]:
    """`lattices` are bases in bins, whose peaks are not interference."""
    spectrum, stretch = frame.trace.spectrum, 1.0
    if disagreement:
        spectrum = Spectrum.of(disagreement.lines, np.zeros(frame.shape[0], np.float32))
        stretch = frame.shape[1] / spectrum.columns
    power = abs(spectrum.half[:, _SLOWEST:].T) ** 2
    if len(power) < 8:
        return []
    rows = power.shape[1]
    cycles = np.arange(_SLOWEST, _SLOWEST + len(power)) * stretch
    floor = quantile(power[:, :: max(1, rows // 64)]) / MEDIAN_POWER + 1e-7 * power.max() + 1e-30
    total = floor.sum() * rows

    def described(kind: str, at: float) -> tuple[str, float | None]:
        if line_time_s is None:
            return f"{kind} at {at:.1f} cycles a line", None
        frequency_Hz = float(2 * at / line_time_s)
        return f"{kind} at {frequency_Hz:.0f} Hz", frequency_Hz

    findings = []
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
    if excess[column] > _NOTABLE * (total + excess[column]):
        near = slice(max(column - 2, 0), column + 3)
        words, frequency_Hz = described("hum", np.average(cycles[near], weights=power[near, row[column]]))
        hedge = "" if disagreement else ", unless the surface has such stripes"
        findings.append(Finding("hum", words + hedge, frequency_Hz=frequency_Hz))

    # Noise falls with frequency, so a band that rises above what comes before it is a resonance.
    smooth = np.convolve(np.pad(floor, 2, "edge"), np.ones(5) / 5, "valid")
    baseline = np.minimum.accumulate(smooth)
    raised = smooth > 3 * baseline
    for basis in lattices:
        # Jitter from line to line streaks each lattice peak along ky.
        for kx in abs(np.r_[basis[:, 0], basis[0, 0] - basis[1, 0], basis[0, 0] + basis[1, 0]]):
            raised &= abs(cycles - kx) > 3
    band = (floor - baseline) * raised
    column = int(band.argmax())
    if band.sum() * rows > 2 * _NOTABLE * total and not sharp[max(column - 2, 0) : column + 3].any():
        near = abs(cycles - cycles[column]) < max(2, 0.15 * cycles[column])
        words, frequency_Hz = described("ringing", np.average(cycles[near], weights=abs(band[near])))
        findings.append(
            Finding("ringing", f"{words}: lower the gain or the speed", frequency_Hz=frequency_Hz)
        )
    return findings
