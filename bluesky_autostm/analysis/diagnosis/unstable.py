"""An unstable tip: its apex hops between heights at random times, and stays a while at each.

A step is sudden too, but shows in the other pass and the next line. An adsorbate that passes under the tip
is sudden too, but is gone at once. Neither is evidence against the tip.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ..disagreement import Disagreement
from ..prepared import Pass, PreparedScan
from ..spectrum import quantile
from ..steps import shared_edges, widened
from ..tones import without_tones
from .finding import Finding
from .tip_change import line_levels, relief

_LEAST_LINES, _LEAST_PIXELS = 16, 24
# A hop is over within this many pixels, and is this many standard deviations of the noise.
_SPAN, _SIGMAS = 4, 5.5
# Gaussian noise stays within this many standard deviations 30% of the time, however much of it hops.
_QUIET_SHARE, _QUIET_SIGMAS = 0.3, 0.385
# As a share of the relief. Smaller hops are the ordinary noise of a quiet instrument.
_LEAST_HOP = 0.5


def unstable(scan: PreparedScan, disagreement: Disagreement | None) -> list[Finding]:
    """Report hops that are frequent, as tall as the relief, and keep the tip away for long."""
    lines = scan.trace.lines
    if len(lines) < _LEAST_LINES or lines.shape[1] < _LEAST_PIXELS:
        return []
    if disagreement:
        difference, edges = disagreement.lines, disagreement.edges
    else:
        difference, edges = lines[1:] - lines[:-1], shared_edges(lines[1:], lines[:-1])
    difference = without_tones(difference)
    difference = ndimage.uniform_filter1d(difference, 3)[:, 1:-1]
    hops = _hops(difference, edges[:, 1:-1])
    tallest = hops.max(axis=1)
    if not tallest.any():
        return []
    hop = float(quantile(tallest[tallest > 0], 0.7))
    # A difference between lines shows each hop twice.
    is_hopping, times_seen = tallest > hop / 2, 1 if disagreement else 2
    hopping = np.count_nonzero(is_hopping) // times_seen
    if hopping < max(3, 0.08 * len(lines)) or hop < _LEAST_HOP * relief(scan.trace):
        return []
    # The atoms of a frizzy step or a loose molecule hop too, but in one place.
    if np.ptp(np.percentile(hops.argmax(axis=1)[is_hopping], [10, 90])) < 0.2 * lines.shape[1]:
        return []

    difference -= quantile(difference)[:, None]
    displaced = np.sign(difference) * (abs(difference) > 0.6 * hop)
    # Beside a step that runs almost along the lines, one line after another is displaced alike.
    if np.sum(displaced[1:] * displaced[:-1]) > (0.4 if disagreement else -0.1) * np.sum(abs(displaced)):
        return []
    away = abs(displaced).mean(axis=1)
    # A fast tip spends much of every line at each height, and a slow one spends whole lines there.
    is_fast = np.count_nonzero(is_hopping & (away > 0.2)) / times_seen >= max(8, 0.12 * len(lines))
    is_slow = away.mean() > 0.02 and _lasting_shifts(scan.trace, 0.6 * hop) >= max(3, 0.06 * len(lines))
    if not (is_fast or is_slow):
        return []
    return [Finding("unstable", f"unstable tip: it hops on {hopping} of {len(lines)} lines")]


def _hops(difference: NDArray, edges: NDArray[np.bool_]) -> NDArray:
    """Return the size of the hop at each pixel, or 0. `edges` marks the surface's own steps."""
    flat = ~(edges[:, _SPAN:] | edges[:, :-_SPAN])
    change = (difference[:, _SPAN:] - difference[:, :-_SPAN]) * flat
    size, sample = abs(change), np.s_[:: max(1, len(change) // 32)]
    if not flat[sample].any():
        return size
    noise = quantile(size[sample][flat[sample]], _QUIET_SHARE) / _QUIET_SIGMAS
    hops = size > _SIGMAS * noise
    for sudden in (hops & (change > 0), hops & (change < 0)):
        # What recurs at one place in the next line belongs to the surface.
        near = widened(sudden, 2)
        hops[1:] &= ~(sudden[1:] & near[:-1])
        hops[:-1] &= ~(sudden[:-1] & near[1:])
    return size * hops


def _lasting_shifts(one: Pass, size: float) -> int:
    """Count the times that whole lines shift by `size` or more, and stay so for at least two lines."""
    levels = ndimage.median_filter(line_levels(one), 3, mode="nearest")
    return ndimage.label(abs(levels[2:] - levels[:-2]) > size)[1]
