"""Points at which the current reached the amplifier's limit."""

import numpy as np
from numpy.typing import NDArray

from .curves import Array, runs_of

_LOWEST_RANGE_PA = 50.0  # no preamplifier saturates below this


def clipped_points(current: Array, noise: Array, range_pA: float | None) -> NDArray[np.bool_]:
    """True for each point of a top that is far flatter than the approach to it allows."""
    size = abs(current)
    if range_pA is not None and size.max() >= 0.995 * range_pA:
        return size >= 0.995 * range_pA
    clipped = np.zeros(len(current), bool)
    for signed in (current, -current):
        top = signed.max()
        if top < max(0.5 * size.max(), _LOWEST_RANGE_PA):
            continue
        for first, end in runs_of(signed >= 0.998 * top):
            clipped[first:end] |= _is_flat_top(signed, first, end)
        for inward in (slice(None), slice(None, None, -1)):
            if signed[inward][0] > 0.8 * top:
                clipped[inward][: _level_end(signed[inward], noise[inward][0])] = True
    return clipped


def _is_flat_top(signed: Array, first: int, end: int) -> bool:
    """Whether a run of points has lost its noise, as the current does when it is clipped."""
    count, top = end - first, signed[first:end].max()
    if count < 2:
        return False
    reach = min(count // 2 + 1, 8)
    approach, further = (top - signed[max(first - n, 0) : end + n].min() for n in (reach, 2 * reach))
    # The run's outer points may still be on their way up. A short run is more easily flat by chance.
    spread = np.std(signed[first + count // 4 : end - count // 4])
    if count == 2:
        return bool(spread <= 1e-6 * top and approach > 0.04 * top)
    if count <= 5:
        return bool(spread <= min(approach / 300, 5e-5 * top))
    # Past a peak in dI/dV the current levels off too, but gradually.
    return bool(spread <= approach / 40 and further <= 4 * approach)


def _level_end(signed: Array, noise_pA: float) -> int:
    """How many points at the start of `signed` lie on a limit that is noisy, or is reached softly."""
    least = max(5, len(signed) // 40)
    level = float(np.median(signed[:least]))
    # The usual preamplifiers end at 1, 10 or 100 nA.
    is_decade = signed[0] > 900 and abs(np.log10(signed[0]) - round(np.log10(signed[0]))) < 0.001
    rises = -np.diff(signed[:5])
    bends = is_decade and rises.max() - rises[0] > max(0.02 * level, 12 * noise_pA, 0.65 * rises.max())

    band = max(4 * noise_pA, 1e-3 * level)
    count = int(np.argmax(abs(signed - level) > band))
    if count <= least:
        return max(int(np.argmax(signed < 0.998 * signed[0])), 1) if bends else 0
    # The kink is sharp if the current, once it has left the level, goes on falling at the same rate.
    below = level - signed[count - 1 :]
    reach = int(np.argmax(below > 3 * band))
    if not 0 < 2 * reach < len(below):
        return 0
    is_kink = 1.3 * below[reach] < below[2 * reach] < 2.3 * below[reach]
    is_level = abs(np.polyfit(np.arange(count), signed[:count], 1)[0]) < 0.05 * below[reach] / reach
    return count if count >= 3 * reach and is_level and (is_kink or is_decade) else 0
