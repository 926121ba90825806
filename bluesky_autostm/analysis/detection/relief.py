"""How much a scan looks like steps and adsorbates, whose spectrum can hold a few peaks that add up."""

import numpy as np
from numpy.typing import NDArray

from ..prepared import PreparedScan
from ..spectrum import MEDIAN_MAGNITUDE, WINDOW_BINS, quantile
from .peaks import PeakMap, Peaks

# Slopes are taken on about this many blocks a side, in which noise has averaged out.
_BLOCKS = 48
# The ring about a wave in which other relief counts, in multiples of its distance from the center.
_RING = np.array([0.35, 1.3])
# The weights of the two signs of relief, alone and together. Fitted to 500 simulated frames of steps and
# adsorbates, against simulated lattices and the real ones that the finder was developed on.
_EDGES, _ONE_SIDED, _BOTH = 7.0, 1.8, 2.0
# With about this many periods in the frame, a few bumps that lie evenly by chance look the same.
_FEW_CYCLES = 3.6


def relief_odds(peak_map: PeakMap, pairs: Peaks) -> NDArray:
    """Return the log odds that relief made each of (n, 2) peaks. It best imitates lattices of few periods."""
    radii = np.linalg.norm(pairs.bins / peak_map.frame.size_nm, axis=2).mean(axis=1)
    one_sided = np.log1p(one_sided_power(peak_map, radii) / pairs.power.min(axis=1)) ** 2
    lengths = np.linalg.norm(pairs.bins, axis=2)
    cycles = lengths.min(axis=1)
    edges = edginess(peak_map.frame) * (_EDGES + _BOTH * one_sided)
    return (
        edges / np.sqrt(cycles) + _ONE_SIDED * one_sided / cycles + (_FEW_CYCLES / lengths.mean(axis=1)) ** 4
    )


def edginess(frame: PreparedScan) -> float:
    """Return the log of the slopes' RMS over their usual size: 0 for waves or noise, 1 for sharp edges."""
    block = np.maximum(np.array(frame.shape) // _BLOCKS, 1)
    rows, columns = frame.shape // block
    lines = frame.trace.lines[: rows * block[0], : columns * block[1]]
    slopes = np.diff(lines.reshape(rows, block[0], -1).mean(axis=1).reshape(rows, columns, -1).mean(axis=2))
    slopes = abs(slopes - quantile(slopes.ravel())).ravel() + 1e-9
    return max(float(np.log(np.sqrt(np.mean(slopes**2)) * MEDIAN_MAGNITUDE / quantile(slopes))), 0.0)


def one_sided_power(peak_map: PeakMap, radii_per_nm: NDArray) -> NDArray:
    """Return the power around each radius that lies in one direction, as a staircase's does, in peaks' terms.

    It cancels for a regular lattice, for round bumps and for standing waves.
    """
    size_nm, (rows, columns) = peak_map.frame.size_nm, peak_map.frame.shape
    right, down = np.minimum(_RING[1] * radii_per_nm.max() * size_nm + 1, (columns / 2, rows / 2)).astype(int)
    kx, ky = np.arange(1, right), np.arange(1 - down, down)
    x, y = (kx / size_nm[0]).astype(np.float32), (ky[:, None] / size_nm[1]).astype(np.float32)
    squared = x**2 + y**2
    power = (peak_map.power[ky, 1:right] - peak_map.column_noise[1:right]) / squared
    ring = (np.sqrt(squared) * size_nm.max()).astype(np.intp).ravel()
    ends = np.rint(np.outer(radii_per_nm, _RING) * size_nm.max()).astype(int)
    # The cosine and sine of twice the direction, summed from the center outward.
    cos, sin = (
        np.bincount(ring + 1, (power * part).ravel(), ends.max() + 1).cumsum()[ends] @ (-1, 1)
        for part in (x**2 - y**2, 2 * x * y)
    )
    return np.hypot(cos, sin) / WINDOW_BINS
