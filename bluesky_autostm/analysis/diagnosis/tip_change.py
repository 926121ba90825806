"""A tip change: at one line, across the whole frame, the height or the contrast changes and stays changed.

The surface changes too, at a step or an island's edge, but across part of a line at a time.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from ..prepared import Pass, PreparedScan
from ..spectrum import MEDIAN_MAGNITUDE, hann, quantile
from .finding import Finding

# A jump in height exceeds this many standard deviations of the lines' own jitter.
_SIGMAS = 7.0
_LINES_EITHER_SIDE = 4
# The contrast must change in each of this many parts of the line, each of this many pixels or more...
_PARTS, _LEAST_PART = 3, 32
# ...by this factor in power, and by this many times its scatter from line to line.
_CONTRAST_FACTOR, _CONTRAST_SIGMAS = 3.0, 3.0
_MOST_REPORTED = 3


def tip_changes(scan: PreparedScan) -> list[Finding]:
    """Report the plainest changes that every pass shows."""
    lines: list[int] = []
    for find in (_height_jumps, _contrast_changes):
        found = find(scan.trace)
        if found and scan.retrace:
            backward = np.array(find(scan.retrace))
            found = [line for line in found if (abs(backward - line) <= 2).any()]
        lines += [line for line in found if all(abs(line - other) > _LINES_EITHER_SIDE for other in lines)]
    lines = sorted(scan.first_line + line for line in lines[:_MOST_REPORTED])
    return [Finding("tip_change", f"the tip changed at line {line}", line=line) for line in lines]


def line_levels(one: Pass) -> NDArray:
    """Return each line's height, from the median rise between lines, which adsorbates leave alone."""
    rises = quantile(np.diff(_thinned(one), axis=0))
    return np.r_[0, np.cumsum(rises - quantile(rises))]


def relief(one: Pass) -> float:
    """Return the height that a jump must rival to matter: the terraces' RMS, and a share of the steps'.

    Quiet instruments show harmless jumps of a picometer or two, far under the atoms or the steps.
    """
    return float(one.terrace.lines[::4].std() + 0.25 * one.lines[::4].std())


def _thinned(one: Pass) -> NDArray:
    return one.lines[:, :: max(1, one.lines.shape[1] // 64)] + one.offsets[:, None]


def _height_jumps(one: Pass) -> list[int]:
    """Return the lines at which the tip's length changed, the largest jump first."""
    heights = _thinned(one)
    # Over two lines, since the change may strike in the middle of one.
    change = heights[2:] - heights[:-2]
    change -= quantile(quantile(change))
    typical = quantile(change)
    noise = quantile(abs(typical)) / MEDIAN_MAGNITUDE
    roughness = quantile(abs(change).ravel())
    limit = max(_SIGMAS * noise + 0.5 * roughness, relief(one))
    levels, reach = line_levels(one), int(np.clip(len(heights) // 8, _LINES_EITHER_SIDE, 12))
    jumps: list[int] = []
    for i in np.argsort(-abs(typical))[: np.count_nonzero(abs(typical) > limit)]:
        line, size = int(i) + 1, typical[i]
        if any(abs(line - other) <= 2 for other in jumps) or not reach - 1 <= line <= len(heights) - reach:
            continue
        is_whole = min(quantile(part) for part in np.array_split(change[i] / size, 6)) > 0.6
        before, after = levels[max(0, line - reach) : line] / size, levels[line + 1 :][:reach] / size
        lasts = quantile(after, 0.2) - quantile(before, 0.8) > 0.5
        # A step along the lines takes several of them to climb.
        climb = abs(np.diff(heights[[line - 2, line - 1, line + 1, line + 2]].mean(axis=1))[::2]).sum()
        # The tip switches once in a line, while a step that winds along the line is crossed many times.
        has_moved = (heights[line : line + 2] - heights[line - 1 : line + 1]) / size > 0.5
        winds = np.count_nonzero(np.diff(has_moved), axis=1).max() > 3 and abs(size) > 12 * roughness
        if is_whole and lasts and not winds and climb < 0.15 * abs(size) + 2.5 * noise:
            jumps.append(line)
    return jumps


def _contrast_changes(one: Pass) -> list[int]:
    """Return the lines at which the strength of the detail in some octave changed, the plainest first."""
    rows, width = len(one.lines), one.lines.shape[1] // _PARTS
    reach = max(24, rows // 10)
    if width < _LEAST_PART or rows < 3 * reach:
        return []
    slopes = np.diff(one.lines[:, : _PARTS * width].reshape(rows, _PARTS, width))
    waves = fft.rfft(slopes * hann(width - 1))
    octaves = 2 ** np.arange(2, int(np.log2(width // 2 - 1)) + 1)
    # All of these are [line, part, octave].
    power = np.add.reduceat(waves.real**2 + waves.imag**2, octaves, axis=2) + 1e-20
    shared = np.add.reduceat(waves[1:] * waves[:-1].conj(), octaves, axis=2)
    strength = np.log(power, dtype=float)
    means, squares = (_running_mean(values, reach) for values in (strength, strength**2))
    variances = np.maximum(squares - means**2, 1e-4)
    change = means[reach:] - means[:-reach]
    sigmas = change / np.sqrt((variances[reach:] + variances[:-reach]) / 2)
    plainness = np.maximum(sigmas.min(axis=1), -sigmas.max(axis=1))
    changes: list[int] = []
    for _ in range(_MOST_REPORTED):
        i, octave = np.unravel_index(plainness.argmax(), plainness.shape)
        if plainness[i, octave] < _CONTRAST_SIGMAS:
            break
        line, size = int(i) + reach, change[i, :, octave]
        # The edge of an island or of a row of molecules fades in over several lines.
        at_once = (strength[line + 1 : line + 3] - strength[line - 3 : line - 1]).mean(axis=0)[
            :, octave
        ] / size
        # Detail of the surface carries on from line to line. A burst of noise does not.
        side = np.s_[line : line + reach - 1] if size[0] > 0 else np.s_[line - reach : line - 1]
        carried = abs(np.mean(shared[side, :, octave] / np.sqrt(power[1:] * power[:-1])[side, :, octave]))
        if (
            abs(size).min() > np.log(_CONTRAST_FACTOR)
            and at_once.min() > 0.5
            and at_once.mean() > 0.75
            and carried > 0.4
        ):
            changes.append(line)
        plainness[max(0, i - reach) : i + reach] = 0
    return changes


def _running_mean(values: NDArray, count: int) -> NDArray:
    totals = np.cumsum(np.insert(values, 0, 0, axis=0), axis=0)
    return (totals[count:] - totals[:-count]) / count
