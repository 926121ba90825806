"""A GP that knows how a tunnel junction behaves, and lets the scores overrule it."""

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

K = dict(
    knee=0.4,
    level=0.8,
    slope=0.08,
    spread=0.8,
    sets=96,
    offset=0.5,
    scatter=0.04,
    gain=1.0,
    narrow=1.0,
    two=1.0,
    common=0.3,
    lr=1.0,
    top=0.0,
)
# lengths in: ln V, ln I, ln R, polarity, further; amplitude
_TERMS = np.array(
    [
        (inf, inf, 2.5, inf, inf, 0.30),
        (inf, inf, 0.9, inf, inf, 0.15),
        (1.5, inf, inf, 1.5, inf, 0.15),
        (0.6, inf, inf, 1.0, inf, 0.12),
        (inf, 2.0, inf, inf, inf, 0.12),
        (0.25, 2.5, inf, 0.5, 1.0, 0.14),
        (0.7, 1.2, inf, 1.0, 1.0, 0.14),
        (2.0, inf, 0.7, 2.0, 1.0, 0.12),
        (1.5, 2.0, inf, 1.5, 0.6, 0.15),
    ]
)
_FITTED = 64


@dataclass(frozen=True)
class _JunctionPrior:
    rates: Tensor  # (terms, features)
    weights: Tensor  # (terms,)
    reference: float

    @property
    def variance(self) -> float:
        return float(self.weights.sum())

    def mean(self, x: Tensor) -> Tensor:
        return K["level"] - K["slope"] * (x[..., 2] - self.reference)

    def terms(self, a: Tensor, b: Tensor) -> Tensor:
        squares = (a[..., :, None, :] - b[..., None, :, :]).square_()
        return (squares @ self.rates.T).clamp_min_(-30).exp_()

    def covariance(self, a: Tensor, b: Tensor) -> Tensor:
        return self.terms(a, b) @ self.weights


@cache
def _hypotheses(axes: int) -> tuple[Tensor, Tensor, Tensor]:
    lengths = np.hstack([_TERMS[:, :4], np.repeat(_TERMS[:, 4:5], axes, 1)])
    own = np.hstack([np.full((axes, 4), inf), np.where(np.eye(axes), 0.4, inf)])
    lengths = np.vstack([lengths, own, np.full(4 + axes, inf)])
    medians = np.append(_TERMS[:, 5] * K["gain"], [0.2] * axes)
    rng = np.random.default_rng(0)
    S = int(K["sets"])
    amplitudes = medians * np.exp(
        K["spread"] * (rng.standard_normal((S, len(medians))) - K["spread"])
        + K["common"] * rng.standard_normal((S, 1))
    )
    weights = np.hstack([amplitudes, np.full((S, 1), K["offset"])]) ** 2
    scatter = (K["scatter"] * np.exp(0.7 * rng.standard_normal(S))) ** 2
    return torch.from_numpy(-0.5 / lengths**2), torch.from_numpy(weights), torch.from_numpy(scatter)


class JunctionBelief(Belief):
    def __init__(self, space: Space, observations: Sequence[Observation]) -> None:
        self._space = space
        scores, sds = np.array([(item.score, item.score_sd) for item in observations]).T
        top = max(np.max(scores - sds), 3 * np.median(sds)) or 1.0
        self._knee = K["knee"] * top
        x, y = self.inputs(points_of(observations)), torch.from_numpy(np.arcsinh(scores / self._knee))
        sds = np.where(sds > 0, sds, 0.05 * top)
        reported = torch.from_numpy(sds**2 / (self._knee**2 + scores**2))

        rates, weights, scatter = _hypotheses(x.shape[1] - 4)
        reference = float(self.inputs(space.gentlest()[None])[0, 2]) - 4
        prior = _JunctionPrior(rates, weights[0], reference)
        some = slice(None, None, -(-len(y) // _FITTED))
        covariances = (prior.terms(x[some], x[some]) @ weights.T).permute(2, 0, 1)
        factors = torch.linalg.cholesky(covariances + torch.diag_embed(reported[some] + scatter[:, None]))
        white = torch.linalg.solve_triangular(factors, (y - prior.mean(x))[some, None], upper=False)
        evidence = -white.square().sum((1, 2)) / 2 - factors.diagonal(dim1=1, dim2=2).log().sum(1)
        chances = evidence.softmax(0)
        self.scatter = float(chances @ scatter)
        prior = _JunctionPrior(rates, chances @ weights, reference)
        self.model = ExactGP(prior, x, y, reported + self.scatter)

    def inputs(self, points: Array) -> Tensor:
        features = self._space.features(points)
        return torch.from_numpy(np.insert(features, 2, features[:, 0] - features[:, 1], axis=1))

    def scores(self, targets: Tensor) -> Tensor:
        return self._knee * targets.sinh()
