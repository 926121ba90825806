"""A GP that knows how a tunnel junction behaves, and lets the scores overrule it.

Resistance sets the gap and so the contrast, bias selects the states, and current sets the noise. The
kernel is a sum of RBF terms along these directions. Its amplitudes are not optimized, which fails on a
handful of trials: a fixed set of hypotheses is weighted by evidence, in one batched factorization.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import inf

import numpy as np
import torch
from torch import Tensor

from .belief import Belief, ExactGP
from .policy import Observation, points_of
from .space import Array, Space

# One row for each term: its lengths, then its amplitude in each kind of landscape. The amplitudes began as
# maximum-likelihood fits to the landscapes of harness/landscapes.py (seeds below 1000), and none
# is zero, so that no kind is ruled out.
# fmt: off
_TERMS = np.array([
    # ln V  ln I  ln R  polarity  further | slope  ridge  gap   window  basins  any
    (inf,   inf,  3.5,  inf,      inf,      0.26,  0.22,  0.22,  0.13,  0.09,  0.28),
    (inf,   inf,  1.0,  inf,      inf,      0.04,  0.62,  0.05,  0.05,  0.07,  0.10),
    (1.5,   inf,  inf,  1.5,      inf,      0.08,  0.16,  0.42,  0.08,  0.09,  0.19),
    (0.45,  inf,  inf,  1.0,      inf,      0.02,  0.03,  0.15,  0.17,  0.04,  0.11),
    (inf,   1.5,  inf,  inf,      inf,      0.09,  0.11,  0.09,  0.24,  0.23,  0.14),
    (0.1,   3.0,  inf,  0.5,      1.5,      0.02,  0.02,  0.08,  0.03,  0.02,  0.04),
    (0.2,   3.0,  inf,  0.5,      1.5,      0.03,  0.05,  0.10,  0.17,  0.05,  0.17),
    (0.6,   2.5,  inf,  1.0,      1.5,      0.04,  0.06,  0.27,  0.18,  0.12,  0.16),
    (0.7,   0.8,  inf,  1.0,      1.5,      0.04,  0.06,  0.05,  0.06,  0.35,  0.23),
    (1.3,   1.3,  inf,  1.5,      1.0,      0.05,  0.10,  0.07,  0.07,  0.35,  0.14),
    (2.2,   2.2,  inf,  1.5,      0.8,      0.26,  0.11,  0.09,  0.08,  0.09,  0.19),
])
# fmt: on
_FURTHER_LENGTH, _FURTHER_AMPLITUDE = 0.35, 0.25  # each further axis also has a term of its own
_HYPOTHESES = 72
_SPREAD = 0.4  # of the logarithm of each amplitude about its kind's

_KNEE = 0.4  # targets are asinh(score / knee): linear in the noise, logarithmic above this share of the best
_LEVEL, _LEVEL_SD = 0.4, 0.3  # prior mean of the target at the highest resistance
_SLOPE = 0.07  # and its rise as ln R falls by one
_SCATTER, _SCATTER_SPREAD = 0.04, 0.6  # what `score_sd` does not report, and the sd of its logarithm
_UNREPORTED_SD = 0.05  # share of the best score, for outcomes without `score_sd`
_UNSEEN_SD = 0.3  # likewise, for a score of 0 before any lattice had shown
_WEIGHED = 64  # hypotheses are weighed on this many trials at most, evenly spread


@dataclass(frozen=True)
class _JunctionPrior:
    rates: Tensor  # (terms, inputs): -1 / (2 length^2)
    variances: Tensor  # (terms,)
    highest_log_r: float

    @property
    def variance(self) -> float:
        return float(self.variances.sum())

    def mean(self, x: Tensor) -> Tensor:
        return _LEVEL + _SLOPE * (self.highest_log_r - x[..., 2])

    def terms(self, a: Tensor, b: Tensor) -> Tensor:
        squares = (a[..., :, None, :] - b[..., None, :, :]).square_()
        return (squares @ self.rates.T).clamp_min_(-30).exp_()  # exp is slow where it underflows

    def covariance(self, a: Tensor, b: Tensor) -> Tensor:
        return self.terms(a, b) @ self.variances


@cache
def _hypotheses(axes: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the terms' rates, and each hypothesis's variances for the terms and for the scatter."""
    shared = np.hstack([_TERMS[:, :4], np.repeat(_TERMS[:, 4:5], axes, 1)])
    own = np.hstack([np.full((axes, 4), inf), np.where(np.eye(axes), _FURTHER_LENGTH, inf)])
    lengths = np.vstack([shared, own, np.full(4 + axes, inf)])  # the last term is the unknown level

    rng = np.random.default_rng(0)
    kinds = np.resize(_TERMS[:, 5:].T, (_HYPOTHESES, len(_TERMS)))
    amplitudes = np.hstack([kinds, np.full((_HYPOTHESES, axes), _FURTHER_AMPLITUDE)])
    amplitudes *= rng.lognormal(-(_SPREAD**2), _SPREAD, amplitudes.shape)  # keeps the mean variance
    amplitudes = np.hstack([amplitudes, np.full((_HYPOTHESES, 1), _LEVEL_SD)])
    scatters = _SCATTER * rng.lognormal(0, _SCATTER_SPREAD, _HYPOTHESES)
    return torch.tensor(-0.5 / lengths**2), torch.tensor(amplitudes**2), torch.tensor(scatters**2)


class JunctionBelief(Belief):
    """Fitted to scores on any scale, each with its own error."""

    def __init__(self, space: Space, observations: Sequence[Observation]) -> None:
        self._space = space
        scores, sds = np.array([(o.score, o.score_sd) for o in observations]).T
        signal = np.array([o.has_signal for o in observations])
        self._zero = 0.0
        if np.any(signal & (scores < -3 * sds)):  # an objective whose 0 does not mean "no signal"
            lowest = scores[signal].min()
            self._zero = lowest - 0.25 * (np.ptp(scores[signal]) or abs(lowest))
            scores = np.where(signal, scores - self._zero, 0.0)
        # Until a score stands clear of the noise, the noise is all that tells the scale.
        top = max(np.max(np.abs(scores) - sds), 3 * np.median(sds)) or 1.0
        self._knee = _KNEE * top
        sds = np.where(sds > 0, sds, _UNREPORTED_SD * top)
        # A blind search scores 0 for a faint lattice too, which is measured once its peaks are known.
        blind = np.arange(len(scores)) < np.argmax([o.has_signal for o in observations])
        sds = np.where(blind & (scores == 0), np.maximum(sds, _UNSEEN_SD * top), sds)
        scores, sds = scores / self._knee, sds / self._knee
        x, y = self.inputs(points_of(observations)), torch.from_numpy(np.arcsinh(scores))
        reported = torch.from_numpy(sds**2 / (1 + scores**2))

        rates, variances, scatters = _hypotheses(len(space.names) - 2)
        highest_log_r = float(self.inputs(space.gentlest()[None])[0, 2])
        prior = _JunctionPrior(rates, variances[0], highest_log_r)
        some = slice(None, None, -(-len(y) // _WEIGHED))
        covariances = (prior.terms(x[some], x[some]) @ variances.T).permute(2, 0, 1)
        factors = torch.linalg.cholesky(covariances + torch.diag_embed(reported[some] + scatters[:, None]))
        white = torch.linalg.solve_triangular(factors, (y - prior.mean(x))[some, None], upper=False)
        log_evidence = -white.square().sum((1, 2)) / 2 - factors.diagonal(dim1=1, dim2=2).log().sum(1)
        weights = log_evidence.softmax(0)

        prior = _JunctionPrior(rates, weights @ variances, highest_log_r)
        self.model = ExactGP(prior, x, y, reported + weights @ scatters)

    def inputs(self, points: Array) -> Tensor:
        features = self._space.features(points)
        log_r = features[:, :1] - features[:, 1:2]
        return torch.from_numpy(np.hstack([features[:, :2], log_r, features[:, 2:]]))

    def scores(self, targets: Tensor) -> Tensor:
        return self._zero + self._knee * targets.sinh()
