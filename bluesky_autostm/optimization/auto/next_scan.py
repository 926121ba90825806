"""Which scan removes the most doubt about the best setting, for the time that it takes."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from scipy.optimize import nnls

from ..policy import Choice, Decision, Observation, Situation, points_of
from ..scans import LEAST_EFFORT
from ..space import Array, Mask, log_resistance
from ..surrogate import one_thread
from .surrogate import JunctionSurrogate

USUAL_OVERHEAD = 0.03  # frames that a trial spends on ramps and settling, until outcomes say

_EFFORTS = LEAST_EFFORT * 2.0 ** np.arange(5)
_MOST_DOUBTS = 96
_OPENING_TRIALS = 5  # a faint score is a reason to move on, until this many settings have been tried
_CLEAR = 1.5  # standard errors by which a scan must contradict a draw, to mostly rule it out
_WEAR, _WEAR_RANGE = 0.3, 0.7  # time at the lowest resistance counts this much more; over this much ln R


@one_thread()
def most_informative(situation: Situation, reachable: Mask, leader: int) -> Choice:
    """Return the setting and effort that best test, for their time, whether candidate `leader` is good."""
    points, draws = situation.candidates[reachable], situation.draws
    surrogate = cast(JunctionSurrogate, situation.surrogate)
    # The draws in which the leader is not good; or, for a search that goes on when there are none, any.
    doubts = np.flatnonzero(~situation.good[:, leader] | situation.good[:, leader].all())
    doubts = doubts[:: -(-len(doubts) // _MOST_DOUBTS)]

    # A scan settles a doubt if it bears on the lead of that draw's winner, and could contradict the draw.
    leads = draws[:, draws[doubts].argmax(axis=1)] - draws[:, [leader]]
    means = draws.mean(axis=0)[reachable]
    deviations = draws[:, reachable] - means
    relevance = np.square(_unit_columns(leads - leads.mean(axis=0)).T @ _unit_columns(deviations))
    efforts = _EFFORTS[: 1 if len(situation.observations) < _OPENING_TRIALS else None]
    clear = (_CLEAR * surrogate.errors(means, efforts)).astype(np.float32)
    contradiction = 1 - np.exp(-np.minimum(np.square(deviations[doubts] / clear[:, None]), 20))
    gain = np.einsum("dp,edp->ep", relevance, contradiction)
    gain *= 1 + situation.chances[reachable]  # only a setting that was tried can be recommended

    wear = 1 + _WEAR * np.exp((situation.space.least_log_r - log_resistance(points)) / _WEAR_RANGE)
    frames = efforts[:, None] + _overheads(situation.observations, points)
    effort, point = np.unravel_index((gain / (frames * wear)).argmax(), gain.shape)
    doubt = 1 - float(situation.chances[leader])
    return Choice(points[point], float(efforts[effort]), Decision("doubt", doubt))


def _overheads(observations: Sequence[Observation], points: Array) -> Array:
    """Predict the frames spent on ramps and settling, from the last trial to each point."""
    tried = points_of(observations)[:, :2]
    measured = np.array([observation.overhead for observation in observations[1:]])
    known = np.isfinite(measured)
    if known.sum() < 3:
        return np.full(len(points), measured[known].mean() if known.any() else USUAL_OVERHEAD)

    def terms(steps: Array) -> Array:
        return np.column_stack([np.ones(len(steps)), np.abs(steps)])

    rates, _ = nnls(terms(np.diff(tried, axis=0))[known], measured[known])
    return terms(points[:, :2] - tried[-1]) @ rates


def _unit_columns(matrix: Array) -> Array:
    return matrix / (np.sqrt(np.einsum("ij,ij->j", matrix, matrix)) + 1e-12)
