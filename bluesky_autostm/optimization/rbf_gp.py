"""The published surrogate: a constant mean and an RBF kernel with one length for each linear axis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize
from torch import Tensor

from .belief import Belief, ExactGP
from .policy import Observation, points_of
from .space import Array, Space

# Log-normal priors, as (median, sd of the logarithm), on standardized scores and unit axes. The paper
# has none, and with few trials its likelihood then runs off to lengths of zero or infinity.
_LENGTH, _VARIANCE, _NOISE = (0.4, 1.0), (1.0, 1.0), (0.02, 1.5)
_REACH = 4.0  # prior standard deviations, which keeps the covariance well conditioned
_FITTED = 100  # hyperparameters come from this many trials at most, evenly spread


@dataclass(frozen=True)
class _RbfPrior:
    constant: float
    variance: float
    lengths: Tensor

    def mean(self, x: Tensor) -> Tensor:
        return x.new_full(x.shape[:-1], self.constant)

    def covariance(self, a: Tensor, b: Tensor) -> Tensor:
        steps = (a[..., :, None, :] - b[..., None, :, :]) / self.lengths
        return self.variance * torch.exp(-0.5 * steps.square().sum(-1))


class RbfBelief(Belief):
    """Fitted to standardized scores, which gives xi its scale."""

    def __init__(
        self, space: Space, observations: Sequence[Observation], adam_steps: int | None, adam_rate: float
    ) -> None:
        self._space = space
        scores = np.array([observation.score for observation in observations])
        self._center, self._scale = scores.mean(), scores.std() or abs(scores[0]) or 1.0
        x, y = space.unit(points_of(observations)), (scores - self._center) / self._scale

        every = -(-len(y) // _FITTED)
        constant, *logs = _fit(x[::every], y[::every], adam_steps, adam_rate)
        variance, noise, *lengths = np.exp(logs)
        prior = _RbfPrior(float(constant), float(variance), torch.tensor(lengths))
        self.model = ExactGP(prior, *map(torch.from_numpy, (x, y, np.full(len(y), noise))))

    def inputs(self, points: Array) -> Tensor:
        return torch.from_numpy(self._space.unit(points))

    def scores(self, targets: Tensor) -> Tensor:
        return targets * self._scale + self._center


def _fit(x: Array, y: Array, adam_steps: int | None, adam_rate: float) -> Array:
    """Return the constant, and the logarithms of the variance, the noise variance and the lengths."""
    medians, spreads = np.array([(1.0, 1.0), _VARIANCE, _NOISE, *[_LENGTH] * x.shape[1]]).T
    center = np.log(medians)
    low, high = center - _REACH * spreads, center + _REACH * spreads
    squares, identity = (x[:, None] - x[None]) ** 2, np.eye(len(y))

    def loss(parameters: Array) -> tuple[float, Array]:
        """The negative log posterior and its gradient (Rasmussen and Williams, GPML, chapter 5)."""
        variance, noise = np.exp(parameters[1:3])
        scaled = squares * np.exp(-2 * parameters[3:])
        kernel = variance * np.exp(-0.5 * scaled.sum(-1))
        factor = cho_factor(kernel + noise * identity)
        inverse, residual = cho_solve(factor, identity), y - parameters[0]
        weights = inverse @ residual
        slope = (inverse - np.outer(weights, weights)) / 2
        by_length = np.tensordot(slope * kernel, scaled, 2)
        gradient = np.array([-weights.sum(), np.vdot(slope, kernel), noise * slope.trace(), *by_length])
        deviations = (parameters - center) / spreads
        value = (residual @ weights + deviations @ deviations) / 2 + np.log(factor[0].diagonal()).sum()
        return value, gradient + deviations / spreads

    if adam_steps is None:
        return minimize(loss, center, jac=True, method="L-BFGS-B", bounds=np.c_[low, high], tol=1e-6).x
    parameters = torch.tensor(center)
    adam = torch.optim.Adam([parameters], lr=adam_rate)
    for _ in range(adam_steps):
        parameters.grad = torch.from_numpy(loss(parameters.numpy())[1])
        adam.step()
        parameters.clamp_(torch.from_numpy(low), torch.from_numpy(high))
    return parameters.numpy()
