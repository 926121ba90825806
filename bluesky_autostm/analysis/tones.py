"""Hum and vibration: tones in time, which draw waves along the lines. Wave vectors here are in bins."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from .prepared import PreparedScan
from .spectrum import MEDIAN_POWER, WINDOW_BINS, between_bins, hann, quantile

# A tone's peak has this many times the power of the noise in its column.
_CONTRAST = 20.0
_MOST_TONES = 6
# The mains' first three harmonics, each over another: one that is heard tells where the others are.
_HARMONIC_RATIOS = np.array([1 / 3, 1 / 2, 2 / 3, 3 / 2, 2, 3])
# The loudest of them has up to this many times the variance of another.
_HARMONIC_RANGE = 25.0
# A wave is heard as a tone if the difference of the passes has this share of its variance.
_AUDIBLE = 0.02
# Relative errors of an amplitude: a tone's, and a lattice wave's as creep and hysteresis bend it.
_TONE_SD, _WAVE_SD = 0.05, 0.15


@dataclass(frozen=True)
class Tone:
    """A wave of `cycles` a line, with its variance and the standard error of that."""

    cycles: float
    variance: float
    sd: float


def loudest_tones(difference: NDArray) -> NDArray:
    """Return (n, 2): the sharp peaks (kx, ky) in a difference of passes or lines, the loudest first."""
    rows, columns = difference.shape
    power = abs(fft.rfft2(difference * hann(columns) * hann(rows)[:, None])) ** 2
    tallest = power.max(axis=0)
    is_tone = tallest > _CONTRAST * quantile(power.T[:, :: max(1, rows // 64)]) / MEDIAN_POWER
    is_tone &= tallest == ndimage.maximum_filter1d(tallest, 3)
    is_tone[[0, -1]] = False
    x = np.flatnonzero(is_tone & (tallest > tallest[is_tone].max(initial=0) / 1000))
    x = x[np.argsort(-tallest[x])[:_MOST_TONES]]
    y = power[:, x].argmax(axis=0)
    before, center, after = np.sqrt([[power[y, x + d], power[(y + d) % rows, x]] for d in (-1, 0, 1)])
    return (np.array([x, y]) + between_bins(before, center, after)).T


def without_tones(difference: NDArray) -> NDArray:
    """Return a difference of passes or lines less its loudest tones, which are fitted to each line."""
    columns = difference.shape[1]
    phases = 2 * np.pi * np.outer(np.arange(columns) / columns, loudest_tones(difference)[:, 0])
    waves = np.linalg.qr(np.hstack([np.cos(phases), np.sin(phases)]))[0].astype(np.float32)
    return difference - difference @ waves @ waves.T


def variance_by_line(lines: NDArray, cycles: float) -> NDArray:
    """Return each line's variance in the wave with this many cycles a line."""
    return 2 * abs(lines @ _wave(lines.shape[1], cycles)) ** 2


def tones_in_step(scan: PreparedScan, difference: NDArray, bins: NDArray) -> list[Tone]:
    """Return the tones that keep step with the lines. `bins` are the lattice's first orders.

    Such a tone draws stripes down the frame, or a checkerboard. Its phase at the turn of the line decides
    whether it cancels in the `difference` of the passes or doubles, so it is measured in each by itself.
    """
    rows, stretch = scan.shape[0], scan.shape[1] / difference.shape[1]
    heard = []
    for x, y in loudest_tones(difference):
        cycles, ky = x * stretch, (y + rows / 2) % rows - rows / 2
        if cycles < 2.5 or min(abs(ky), rows / 2 - abs(ky)) > 1.2:
            continue
        # Misalignment leaves a little of each wave on the surface, and jitter more of the lattice's own.
        share = abs(_amplitude(difference, x, y) / _amplitude(scan.trace.terrace.lines, cycles, y)) ** 2
        if share > _AUDIBLE and np.hypot(*(np.r_[bins, -bins] - (cycles, ky)).T).min() > 0.4:
            heard.append(_measured(scan, cycles, ky, bins))
    tones = heard.copy()
    for source in heard[:2]:
        for cycles in source.cycles * _HARMONIC_RATIOS:
            if 2.5 < cycles < scan.shape[1] / 2 - 1 and all(abs(cycles - one.cycles) > 1 for one in tones):
                found = _cancelled(scan, cycles, bins)
                tones += [tone for tone in found if tone.variance < _HARMONIC_RANGE * source.variance]
    return tones


def _cancelled(scan: PreparedScan, cycles: float, bins: NDArray) -> list[Tone]:
    """Return a tone at this frequency if each pass has a peak there, though their difference has none."""
    rows, lines = scan.shape[0], scan.trace.terrace.lines
    column = abs(scan.trace.spectrum.half[:, round(cycles)]) ** 2
    y = 0 if column[0] > column[rows // 2] else rows / 2
    beside, peak = np.split([abs(_amplitude(lines, cycles + d, y)) ** 2 for d in (-2, 2, 0)], [2])
    if peak[0] < max(_CONTRAST * quantile(column) / MEDIAN_POWER, 10 * beside.min()):
        return []
    tone = _measured(scan, cycles, y, bins)
    return [tone] if tone.variance > 2 * tone.sd else []


def _measured(scan: PreparedScan, x: float, y: float, bins: NDArray) -> Tone:
    """Fit the tone at (x, y) together with the nearest wave of the lattice, which may overlap it."""
    points = np.r_[bins, -bins]
    variances, errors = [], []
    # A tone's peak mirrors in the retrace.
    for one, ky in zip(scan.passes, (y, -y), strict=True):
        nearest = points[np.hypot(*(points - (x, ky)).T).argmin()]
        if abs(nearest[0] - x) > 2 or abs(nearest[1] - ky) > 4:
            # The mains wander during a long scan, which spreads the peak along ky.
            spread = [_amplitude(one.terrace.lines, x, ky + d) for d in range(-2, 3)]
            variances.append(2 * np.sum(np.abs(spread) ** 2) / np.sqrt(WINDOW_BINS))
            errors.append(2 * _TONE_SD * variances[-1])
            continue
        overlap = np.prod(
            [_wave(n, k).sum().real for n, k in zip(scan.shape[::-1], nearest - (x, ky), strict=True)]
        )
        tone, wave = (_amplitude(one.terrace.lines, *place) for place in ((x, ky), nearest))
        # Where the two cannot be told apart, this leaves each about half.
        distinct = 1 - overlap**2 + _WAVE_SD**2
        tone = abs((1 + _WAVE_SD**2) * tone - overlap * wave) / distinct
        error = _TONE_SD * tone + _WAVE_SD * abs(wave * overlap) / distinct
        variances.append(2 * tone**2)
        errors.append(2 * error * (2 * tone + error))
    return Tone(x, float(np.mean(variances)), float(np.mean(errors)))


def _amplitude(lines: NDArray, x: float, y: float) -> complex:
    """Return half the complex amplitude of the wave at (x, y), with its phase at the middle of the frame."""
    along = _wave(lines.shape[1], x).astype(np.complex64).view(np.float32).reshape(-1, 2)
    return complex(_wave(len(lines), y) @ (lines @ along) @ [1, 1j])


def _wave(length: int, cycles: float) -> NDArray:
    return hann(length) * np.exp(-2j * np.pi * cycles * ((np.arange(length) + 0.5) / length - 0.5))
