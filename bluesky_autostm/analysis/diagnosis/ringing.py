"""Ringing: a feedback loop near oscillation raises a band of the noise, all the time or in bursts.

Other noise only falls with frequency, and hum is one sharp tone.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from ..disagreement import Disagreement
from ..prepared import PreparedScan
from ..spectrum import MEDIAN_POWER, hann, quantile
from .finding import Finding, as_frequency

# Slower than this many cycles a line, noise is part of the line offsets.
_SLOWEST = 2
# A band rings if it has this many times the power of the quietest slower band...
_RISE = 1.8
# ...and makes up this share of the image's slopes, which is what hides fine detail.
_NOTABLE = 0.15
# A burst lasts this many lines or more, and raises a band this many times over its usual power.
_BURST_LINES, _BURST_RISE = 4, 6.0


def ringing(
    scan: PreparedScan, disagreement: Disagreement | None, lattices: list[NDArray], line_time_s: float | None
) -> list[Finding]:
    """Report a raised band of noise. `lattices` are bases in bins, whose peaks are not noise."""
    lines = disagreement.lines if disagreement else scan.trace.lines
    if lines.shape[1] < 32:
        return []
    cycles = np.arange(_SLOWEST, lines.shape[1] // 2 + 1) * scan.shape[1] / lines.shape[1]
    # Jitter from line to line turns each of a lattice's waves into noise of the same wavelength.
    waves = [abs(np.r_[basis[:, 0], basis[0, 0] - basis[1, 0], basis[:, 0].sum()]) for basis in lattices]
    is_clear = (abs(cycles[:, None] - np.ravel(waves)) > 3).all(axis=1)
    band, kind = _steady_band(scan, disagreement, cycles) * is_clear, "ringing"
    if not band.any() and disagreement:
        band, kind = _burst_band(disagreement) * is_clear, "bursts of ringing"
    if not band.any():
        return []
    peak = cycles[band.argmax()]
    near = abs(cycles - peak) < max(3, 0.15 * peak)
    words, frequency_Hz = as_frequency(np.average(cycles[near], weights=band[near]), line_time_s)
    return [Finding("ringing", f"{kind} at {words}: lower the gain or the speed", frequency_Hz=frequency_Hz)]


def _steady_band(scan: PreparedScan, disagreement: Disagreement | None, cycles: NDArray) -> NDArray:
    """Return the excess power at each of `cycles`, or zeros if there is too little to matter."""
    trace = scan.trace.spectrum
    spectrum = disagreement.spectrum if disagreement else trace
    power = abs(spectrum.half[:, _SLOWEST:].T) ** 2
    # Noise in time is even along ky. The median along kx then takes out the columns that hum fills.
    floor = ndimage.median_filter(quantile(power) / MEDIAN_POWER, _width(cycles), mode="mirror")
    baseline = np.minimum.accumulate(floor)
    # A spectrum of few lines scatters more.
    excess = (floor - baseline) * (floor > baseline * (_RISE + 12 / np.sqrt(scan.shape[0] * _width(cycles))))
    slopes = np.mean(abs(trace.half) ** 2, axis=0) @ np.arange(trace.half.shape[1]) ** 2
    return excess * (excess @ cycles**2 / len(scan.passes) > _NOTABLE * slopes)


def _burst_band(disagreement: Disagreement) -> NDArray:
    """Return the excess power at each frequency in the lines that ring, if there are two bursts or more."""
    forward, backward, difference = (
        abs(fft.rfft(lines * hann(lines.shape[1]))[:, _SLOWEST:]) ** 2
        for lines in (*disagreement.overlaid, disagreement.lines)
    )
    size = _BURST_LINES, _width(difference[0])
    power, unrelated = (ndimage.uniform_filter(one, size) for one in (difference, forward + backward))
    usual = quantile(power.T)
    # Where the passes are merely misaligned over some feature, they still cancel in part.
    rings = (power > _BURST_RISE * usual) & (power > 0.8 * unrelated)
    rings &= power > 2 * _RISE * np.minimum.accumulate(power, axis=1)
    slopes = np.arange(power.shape[1]) ** 2
    in_burst = (power * rings) @ slopes > _NOTABLE / 2 * (
        np.maximum(unrelated, unrelated.mean(axis=0)) @ slopes
    )
    return in_burst @ (power * rings) * (ndimage.label(in_burst)[1] >= 2)


def _width(frequencies: NDArray) -> int:
    """The odd number of bins over which a spectrum is smoothed."""
    return max(5, len(frequencies) // 16 | 1)
