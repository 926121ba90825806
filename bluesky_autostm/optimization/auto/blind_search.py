"""Where to look while no scan has shown a signal. Plans blame the tip if this fails, so it is thorough."""

import numpy as np

from ..policy import Choice, Decision, Situation
from ..scans import LEAST_BLIND_EFFORT
from ..space import Array, Mask, log_resistance

EFFORTS = 35 * [LEAST_BLIND_EFFORT] + 5 * [1 / 4] + [1.0]  # one for each trial; then the search gives up

_DESCENT_TRIALS = 6  # the search first heads for low resistance, where contrast is likeliest
_BETA = 1.75
_COVERED, _COVERAGE_POINTS = 0.5, 300  # a trial stands for the settings this near in ln V and ln I


def search_blindly(situation: Situation, reachable: Mask, tried: Array) -> Choice:
    """Descend, then cover the box evenly, then take longer scans at low resistance."""
    trial, points = len(tried), situation.candidates[reachable]
    effort = EFFORTS[trial % len(EFFORTS)]
    if effort > LEAST_BLIND_EFFORT:  # for a faint signal, which needs a low resistance
        log_r = log_resistance(points)
        points = points[log_r <= np.quantile(log_r, 0.25)]
    if trial < _DESCENT_TRIALS or trial % 4 == 0:  # also follows up scores too weak to count as a signal
        mean, sd = situation.surrogate.marginals(points)
        return Choice(points[(mean + _BETA * sd).argmax()], effort, Decision("ucb", _BETA))
    # A surrogate's variance would favor the edges of the box.
    points = situation.rng.permutation(points)[:_COVERAGE_POINTS]
    covers = np.exp(
        -0.5 * np.square(situation.space.distances(np.vstack([points, tried]), points) / _COVERED)
    )
    uncovered = np.prod(1 - covers[len(points) :], axis=0)
    return Choice(points[(covers[: len(points)] @ uncovered).argmax()], effort, Decision("coverage"))
