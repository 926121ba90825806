"""Steps, adsorbates and spikes: slopes far steeper than any that atoms or noise make."""

import numpy as np
from numpy.typing import NDArray

_SAMPLES = 6000
# Sharp atoms are steep too, but a line crosses more of them than it does steps.
_MOST_STEPS_A_LINE = 3


def _sampled(slopes: NDArray) -> NDArray:
    """Enough lines for a quantile, the same ones if the image is upside down."""
    half = np.arange(0, (len(slopes) + 1) // 2, max(1, slopes.size // _SAMPLES))
    return slopes[np.r_[half, -1 - half]]


def _typical(slopes: NDArray) -> float:
    ordered = np.sort(_sampled(slopes), axis=None)
    return float(ordered[len(ordered) // 2 - 1] + ordered[len(ordered) // 2]) / 2


def steep_limit(slopes: NDArray) -> float:
    """Four standard deviations of Gaussian noise, or over three times the steepest part of a wave."""
    sample = np.abs(_sampled(slopes))
    ordered = np.sort(sample, axis=None)
    limit = 3.5 * ordered[int(0.75 * sample.size)]
    steep = sample > limit
    if np.count_nonzero(steep[:, 1:] & ~steep[:, :-1]) > _MOST_STEPS_A_LINE * len(sample):
        limit = max(limit, 2.5 * ordered[int(0.9 * sample.size)])
    # Where most slopes are zero, as in a coarsely digitized image, nothing counts as steep.
    return float(limit) if limit > 1e-5 * ordered[-1] else np.inf


def without_steps(lines: NDArray) -> tuple[NDArray, NDArray[np.bool_]]:
    """The lines less their steep slopes, which would streak across the spectrum, and where those were."""
    slopes = np.diff(lines)
    # Terraces slope against the staircase that they form.
    slopes -= _typical(slopes)
    limit = steep_limit(slopes)
    cut = widened(
        abs(slopes[:, 2:] + slopes[:, 1:-1] + slopes[:, :-2]) > 5 * limit, max(2, lines.shape[1] // 40)
    )
    np.clip(slopes, -limit, limit, out=slopes)
    slopes[:, 1:-1][cut] = 0
    slopes -= slopes.mean()
    heights = np.zeros_like(lines)
    np.cumsum(slopes, axis=1, out=heights[:, 1:])
    heights -= heights.mean(axis=1, keepdims=True)
    return heights, cut


def shared_edges(lines: NDArray, witness: NDArray) -> NDArray[np.bool_]:
    """The surroundings of steep slopes that go on in the next line, and that a second look has too."""
    reach = max(6, lines.shape[1] // 20)
    slopes = [one[:, 3:] - one[:, :-3] for one in (lines, witness)]
    slopes = [one - _typical(one) for one in slopes]
    limits = [0.8 * steep_limit(one) for one in slopes]
    edges = np.zeros(lines.shape, bool)
    for sign in (1, -1):
        first, second = (sign * one > limit for one, limit in zip(slopes, limits, strict=True))
        both = widened(first, reach // 2) & widened(second, reach // 2)
        near = widened(both, reach)
        edges[1:, 1:-2] |= both[1:] & near[:-1]
        edges[:-1, 1:-2] |= both[:-1] & near[1:]
    return widened(edges, reach)


def widened(mask: NDArray, reach: int) -> NDArray[np.bool_]:
    """The mask grown by `reach` pixels each way along the lines."""
    mask = mask.copy()
    done = 0 if mask.any() else reach
    while done < reach:
        step = min(done + 1, reach - done)
        before = mask.copy()
        mask[:, step:] |= before[:, :-step]
        mask[:, :-step] |= before[:, step:]
        done += step
    return mask


def median_of_three_lines(lines: NDArray) -> NDArray:
    """Removes what shows in one line only, such as a hop of the tip. Far quicker than `median_filter`."""
    padded = np.pad(lines, ((1, 1), (0, 0)), mode="reflect")
    above, below = padded[:-2], padded[2:]
    return np.clip(lines, np.minimum(above, below), np.maximum(above, below))
