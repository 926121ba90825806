"""The test for a lattice: the log odds that one put these peaks here, against noise, hum or relief.

Height alone earns little, since hum is often taller than atoms. What counts is coincidence: a regular cell,
peaks of like power, and further peaks just where the first two imply them.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from . import priors
from .false_peaks import log_odds, tone_odds
from .peaks import FAINT, MIN_CYCLES, SMEAR, PeakMap, Peaks
from .relief import relief_odds

# Pairs are made of this many peaks. It only bounds the time.
_MOST_PEAKS = 12
# Two peaks a and b at an acute angle imply a - b and a + b. Each way to read these four: which of them are
# the first orders, and the cell that the first two of those make.
_READINGS = (
    ((0, 1, 2), priors.HEXAGONAL),
    ((0, 1, 3), priors.OBTUSE_HEXAGONAL),
    *((sides, cell) for sides in ((0, 1), (0, 2), (1, 2)) for cell in (priors.SQUARE, priors.RECTANGULAR)),
)
_IS_FIRST_ORDER = np.array([np.isin((2, 3), orders) for orders, _ in _READINGS])


@dataclass(frozen=True)
class Candidate:
    first_orders: Peaks
    evidence: float


def weigh_pairs(peak_map: PeakMap, enough: float) -> list[Candidate]:
    """Return each lattice that two peaks span and that has `enough` evidence, the best supported first."""
    pairs = _pairs(peak_map)
    if not len(pairs):
        return []
    exact = np.array([(1, 0), (0, 1), (1, -1), (1, 1)]) @ pairs.bins
    implied = peak_map.measure(exact[:, 2:].reshape(-1, 2))[np.arange(2 * len(pairs)).reshape(-1, 2)]
    points = pairs.joined(implied)
    odds = log_odds(peak_map, points, pairs.bins)
    readings = _readings(points, exact, odds, peak_map.frame.size_nm)

    evidence = np.logaddexp.reduce(readings) + odds[:, :2].sum(axis=1)
    evidence += priors.log_first_peak(pairs.bins, peak_map.frame.shape) + priors.log_alike(*pairs.power.T)
    hopeful = np.flatnonzero(evidence > enough)
    if not len(hopeful):
        return []
    # Rank first: the odds of steps and hum only decide whether a candidate is accepted.
    ranking = np.argsort(-evidence)
    evidence[hopeful] -= relief_odds(peak_map, pairs[hopeful]) + tone_odds(peak_map, pairs[hopeful])

    # A peak that does not show, or shows only far off, is put where the other two imply it.
    is_near = np.linalg.norm(points.bins - exact, axis=-1) < 1 + SMEAR * np.linalg.norm(exact, axis=-1)
    shows = is_near & (points.contrast > FAINT)
    points = Peaks(np.where(shows[..., None], points.bins, exact), points.power, points.contrast * shows)
    # Where the third peak of a hexagonal lattice would be hidden, that lattice is aligned with the frame.
    readings[0] += priors.ALIGNED_ODDS * (abs(exact[:, 2, 0]) < 1)
    best = readings.argmax(axis=0)
    found = [
        Candidate(points[i, list(_READINGS[best[i]][0])], evidence[i])
        for i in ranking
        if evidence[i] > enough
    ]
    return [one for one in found if np.hypot(*one.first_orders.bins.T).min() >= MIN_CYCLES]


def confirms(peak_map: PeakMap, peaks: Peaks, expected_bins: NDArray, reach: NDArray) -> float:
    """Return the evidence of `peaks` for a lattice that was expected within `reach` (x, y) bins of them."""
    odds = log_odds(peak_map, peaks[None], peaks.bins[None, :2])[0]
    each = np.sort(priors.log_expected(peaks.bins - expected_bins, reach, odds))
    # One peak is no lattice, however tall: it counts for little more than the next.
    return float(each[:-1].sum() + min(each[-1], each[-2] + 2))


def _readings(points: Peaks, exact: NDArray, odds: NDArray, size_nm: NDArray) -> NDArray:
    """Return [reading, pair]: the evidence of the cell's shape, and of what lies at the implied places."""
    implied, weaker = points[:, 2:], points.power[:, :2].min(axis=1, keepdims=True)
    shows = implied.contrast > FAINT
    # Line offsets and their removal leave a peak on the ky axis any power.
    is_hidden = abs(exact[:, 2:, 0]) < 1
    least_seen = FAINT * implied.power / (implied.contrast + 1e-30) + 1e-30

    # An implied peak either shows, near its place and about as strong as it should be, or is too weak to.
    expected = weaker * np.array([1, priors.HIGHER_ORDER])[:, None, None]
    placed = odds[:, 2:] + priors.log_near(implied, exact[:, 2:])
    too_weak = np.maximum(priors.log_weaker(least_seen, expected), np.log(priors.LACKING)[:, None, None])
    first, higher = np.logaddexp(
        placed + priors.log_alike(implied.power, expected),
        np.where(is_hidden, 0, too_weak),
    )
    # A diagonal is seldom stronger than the sides, and a rectangle's two are alike.
    higher -= shows * np.log(np.maximum(implied.power / weaker, 1)) / priors.ALIKE
    lopsided = np.ptp(np.log(np.maximum(implied.power, least_seen)), axis=1) / priors.ALIKE

    readings = np.where(_IS_FIRST_ORDER[:, None], first, higher).sum(axis=2)
    waves = exact / size_nm @ [1, 1j]
    for reading, (orders, cell) in zip(readings, _READINGS, strict=True):
        if orders[1] == 2:
            # A diagonal stands in for a side of the cell only if that side is hidden.
            reading[~is_hidden[:, 0]] = -np.inf
        elif len(orders) == 2:
            reading -= lopsided * ~is_hidden.any(axis=1)
        if np.isfinite(reading).any():
            reading += cell.log_density(waves[:, orders[0]], waves[:, orders[1]], size_nm)
    return readings


def _pairs(peak_map: PeakMap) -> Peaks:
    """Return (n, 2) likely first orders: the more prominent one, and another at an acute angle to it."""
    peaks = peak_map.peaks[peak_map.peaks.contrast > FAINT]
    # The most prominent and the most powerful: a fundamental may stand on a higher background.
    rank = np.minimum(np.arange(len(peaks)), np.argsort(np.argsort(-peaks.power)))
    chosen = np.sort(np.argsort(rank, kind="stable")[:_MOST_PEAKS])
    pairs = peaks[chosen[np.transpose(np.triu_indices(len(chosen), 1))]]
    first, second = (pairs.bins / peak_map.frame.size_nm @ [1, 1j]).T
    shape = second / first
    pairs.bins[shape.real < 0, 1] *= -1
    # Only to save time: no reading gives a chance to cells longer than 3 to 1, or flatter than 15 degrees.
    return pairs[(abs(np.log(abs(shape))) < np.log(3)) & (abs(shape.imag) > abs(shape) / 4)]
