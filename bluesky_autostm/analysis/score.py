"""The score: the RMS height of the lattice over the RMS of the noise.

Both are densities, so that neither depends on how much of the surface a scan covers.
"""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from .detection import CLEAR, PeakMap, on_lattice
from .disagreement import Disagreement, spikes_between_lines
from .lattice import reduced_basis
from .prepared import PreparedScan
from .spectrum import MEDIAN_POWER, WINDOW_BINS, Spectrum, quantile
from .tones import tones_in_step, variance_by_line

# A noiseless lattice scores about this.
_MAX_SCORE = 200.0
# Noise that is this much slower than the atoms does not move them, and counts half.
_SLOW = 0.3
# Creep and hysteresis spread a peak over this share of its distance from the center.
_PEAK_RADIUS = 0.2
# Scatter that no single scan reveals: which defects it holds, and how its peaks sit among the bins.
_SD_OF_ONE_CELL = 0.05


@dataclass(frozen=True)
class Estimate:
    value: float
    sd: float


def score(
    frame: PreparedScan, peak_map: PeakMap, bins: NDArray, disagreement: Disagreement | None
) -> Estimate:
    """Return the signal-to-noise ratio at these first orders, detected or not. Rows have just one."""
    orders, bins = bins, as_basis(bins, frame.size_nm)
    slow_per_px = _SLOW * np.hypot(*(bins / frame.size_nm).T).min() * frame.size_nm[0] / frame.shape[1]
    if disagreement:
        signal = _lattice_power(frame, disagreement.retrace.spectrum, orders)
        noise = _noise_of_passes(frame, disagreement.lines, bins, slow_per_px)
    else:
        signal = _lattice_power(frame, None, orders)
        noise = _noise_from_trace(peak_map, bins, slow_per_px)
    floor = noise.value + max(signal.value, 0) / _MAX_SCORE**2 + 1e-12
    ratio, ratio_sd = max(signal.value, 0) / floor, signal.sd / floor
    value = np.sqrt(ratio)
    unseen = _SD_OF_ONE_CELL**2 / abs(np.linalg.det(bins[:2])) + ((1 - frame.trace.terrace.kept) / 15) ** 2
    # The root of a power known to +/- s is known to s / (2 root) when large, and to root(s / 2) near zero.
    variance = ratio_sd**2 / (4 * (ratio + ratio_sd / 2) + 1e-30) + ratio * (
        (noise.sd / floor / 2) ** 2 + unseen
    )
    return Estimate(float(value), float(np.sqrt(variance + 1e-6)))


def as_basis(bins: NDArray, size_nm: NDArray) -> NDArray:
    """Return a lattice's first orders as they are, and those of a square lattice for the one peak of rows."""
    kx, ky = bins[0] / size_nm
    return bins if len(bins) > 1 else np.array([(kx, ky), (-ky, kx)]) * size_nm


def _lattice_power(frame: PreparedScan, retrace: Spectrum | None, bins: NDArray) -> Estimate:
    """The variance of an even lattice that would locate atoms as well as this one's first orders do.

    Atoms need two directions, so peaks enter as products of pairs: one alone, as hum might fake, gives zero.
    """
    basis = as_basis(bins, frame.size_nm)
    power, null_variance, noise = np.array([_peak_power(frame, retrace, basis, peak) for peak in bins]).T
    variance = null_variance + np.maximum(power, 0) * noise + 1e-30
    # A peak that is lost in noise, or under the line offsets', says little and borrows from the others.
    spread = max(np.median(power), 0) ** 2 / 4
    typical = max(np.average(power, weights=1 / (null_variance + spread + 1e-30)), 0)
    trust = typical**2 / (typical**2 + 4 * null_variance + 1e-30)
    power = trust * power + (1 - trust) * typical
    variance = trust**2 * variance + (1 - trust**2) * variance.min()
    # Fitting the retrace's shift finds some match in pure noise too; this takes it back.
    power = np.maximum(power - (0.35 if retrace else 0) * np.sqrt(null_variance.min()), 0)
    even = np.sqrt(np.mean([a * b for a, b in combinations(power, 2)] or power**2))
    # An uneven lattice leans on its weaker peaks.
    leverage = np.mean((even**2 + variance) / (power**2 + variance) * variance)
    kept = frame.trace.terrace.kept
    return Estimate(len(bins) * even / kept, np.sqrt(len(bins) * leverage) / kept)


def _peak_power(
    frame: PreparedScan, retrace: Spectrum | None, bins: NDArray, peak: NDArray
) -> tuple[float, float, float]:
    """One wave's variance; the variance of that were there no wave; and what each unit of wave adds to it."""
    rows, columns = frame.shape
    basis = reduced_basis(*(bins[:2] / frame.size_nm))
    cell_bins = np.hypot(*basis[0]) * frame.size_nm
    # The window's main lobe at least, but not so much as to reach the next lattice point.
    radius = np.minimum(np.maximum(_PEAK_RADIUS * cell_bins, 1.9), np.maximum(0.5 * cell_bins, 1.2))
    radius = np.minimum(radius, (columns / 4, rows / 4))
    reach = np.ceil(np.maximum(radius + 3, 2 * radius)).astype(int)
    kx = round(peak[0]) + np.arange(-reach[0], reach[0] + 1)
    ky = round(peak[1]) + np.arange(-reach[1], reach[1] + 1)[:, None]
    on_axis = abs(peak[0]) < 1
    forward = frame.trace.spectrum.at(kx, ky, with_offsets=on_axis)
    backward = retrace.at(kx, ky, with_offsets=on_axis) if retrace else forward
    common = (forward * backward.conj()).real.astype(float)
    inside = np.hypot((kx - peak[0]) / radius[0], (ky - peak[1]) / radius[1]) < 1

    grid = np.stack(np.broadcast_arrays(kx, ky), axis=-1)
    fraction = grid @ np.linalg.inv(basis * frame.size_nm)
    to_nearest = (fraction - np.rint(fraction)) @ (basis * frame.size_nm)
    between = np.linalg.norm(to_nearest / radius, axis=-1) > 1
    # What defects and steps leave under the peak; without a retrace, noise as well.
    background = max(float(quantile(common[between])), 0) / MEDIAN_POWER if between.sum() > 5 else 0.0
    # Noise in time is even along ky, so each column of the spectrum has its own level.
    stray = frame.trace.spectrum.at(kx[:, None], np.arange(0, rows, max(1, rows // 48)), with_offsets=False)
    level = np.broadcast_to(quantile(abs(stray) ** 2, 0.35) / -np.log(1 - 0.35), inside.shape).astype(float)
    shared = np.full(inside.shape, background)
    if on_axis:
        offsets = frame.trace.spectrum.axis_noise[round(peak[1]) % rows]
        shared += offsets * np.select([kx == 0, abs(kx) == 1], [1, 0.25])
    shared, level = shared[inside], level[inside]
    if retrace is None:
        shared, level = np.maximum(shared, level), 0 * level
    else:
        # Hum beside the peak is far above its column's level.
        level = np.maximum(level, np.mean(abs(forward - backward)[inside] ** 2) / 2)
    scale = 2 / WINDOW_BINS
    power = scale * (common[inside].sum() - shared.sum())
    # Neighboring bins are correlated: 3.8 of them make one independent sample.
    null_variance = 3.8 * scale**2 * np.sum(shared**2 + shared * level + level**2 / 2)
    return power, null_variance, 3.8 * scale * np.mean(2 * shared + level)


def _weight(cycles_per_px: NDArray, slow_per_px: float) -> NDArray:
    """How much noise counts at each frequency along the line: one on average, as for white noise."""
    mean = 1 - 2 * slow_per_px * np.arctan(0.5 / slow_per_px)
    return cycles_per_px**2 / (cycles_per_px**2 + slow_per_px**2) / mean


def _noise_of_passes(frame: PreparedScan, difference: NDArray, bins: NDArray, slow_per_px: float) -> Estimate:
    """What the passes do not share, with hum that keeps step with the lines counted at its own strength."""
    by_line, tone_sds = _noise_by_line(difference, slow_per_px), []
    for tone in tones_in_step(frame, difference, bins):
        per_px = tone.cycles / frame.shape[1]
        weight = _weight(np.array(per_px), slow_per_px)
        counted = variance_by_line(difference, per_px * difference.shape[1]) / 2
        variance = max(tone.variance, counted.mean() / 2)
        by_line = np.maximum(by_line + weight * (variance - counted), weight * variance)
        tone_sds.append(weight * tone.sd)
    noise = _mean_of_lines(by_line)
    return Estimate(noise.value, math.hypot(noise.sd, *tone_sds))


def _noise_by_line(difference: NDArray, slow_per_px: float) -> NDArray:
    """Half the variance between two looks at each line, in which all that is real has cancelled."""
    columns = difference.shape[1]
    weight = (_weight(np.arange(columns) / (2 * columns), slow_per_px) / (2 * columns)).astype(np.float32)
    return fft.dct(difference, norm="ortho") ** 2 @ weight


def _mean_of_lines(by_line: NDArray) -> Estimate:
    rows = len(by_line)
    # Only slow changes from line to line move the mean; the quick beat of hum against the lines does not.
    slow = fft.dct(by_line, norm="ortho")[1 : max(8, rows // 16)]
    return Estimate(float(by_line.mean()), float(np.sqrt(np.mean(slow**2) / rows)))


def _noise_from_trace(peak_map: PeakMap, bins: NDArray, slow_per_px: float) -> Estimate:
    """The floor of each column of the spectrum, which the surface fills only in part, plus hum and spikes."""
    rows, columns = peak_map.frame.shape
    spectrum = peak_map.frame.trace.spectrum
    weight = _weight(fft.rfftfreq(columns), slow_per_px) * 2 / WINDOW_BINS
    floor = weight * _column_floor(spectrum.power, bins, peak_map.frame.size_nm) * rows
    peaks = peak_map.peaks[peak_map.peaks.contrast > 2 * CLEAR]
    hum = peaks[~on_lattice(peaks.bins, bins[:2]) | (peaks.power > 10 * peak_map.power_at(bins).max())]
    hum_power = 2 * hum.power @ _weight(hum.bins[:, 0] / columns, slow_per_px)
    spikes = _mean_of_lines(_noise_by_line(spikes_between_lines(peak_map.frame.trace), slow_per_px))
    return Estimate(
        float(floor.sum() + hum_power + spikes.value),
        float(np.sqrt(8 * np.sum(floor**2) / rows + spikes.sd**2)),
    )


def _column_floor(power: NDArray, bins: NDArray, size_nm: NDArray) -> NDArray:
    """The median of each column over the bins that lie between the lattice's points."""
    rows = len(power)
    ky = fft.fftfreq(rows, 1 / rows)[:: max(1, rows // 128)]
    power = power[ky.astype(int)].T.copy()
    basis = reduced_basis(*(bins[:2] / size_nm)) * size_nm
    orders = np.mgrid[-3:4, -3:4].reshape(2, -1).T
    points = orders @ basis
    for x, y in points[np.hypot(*(points / size_nm).T) < 2.2 * np.hypot(*(basis[1] / size_nm))]:
        near = abs((ky - y + rows / 2) % rows - rows / 2) < 2
        power[max(0, int(np.ceil(x - 2))) : max(0, int(x + 3)), near] = np.inf
    power.sort()
    free = np.isfinite(power).sum(axis=1)
    return np.where(free > 0, power[np.arange(len(power)), free // 2], 0) / MEDIAN_POWER
