"""A Gaussian process as a BoTorch model, and what it implies about scores.

gpytorch's lazy operators cost milliseconds a call, many times the algebra on a few dozen trials, so the
posterior is computed directly. BoTorch's acquisition functions accept the model like any other.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol, Self

import numpy as np
import torch
from botorch.models.model import Model
from botorch.posteriors import GPyTorchPosterior
from gpytorch.distributions import MultivariateNormal
from linear_operator import to_linear_operator
from torch import Tensor

from .space import Array

TOLERANCE = 0.1  # a setting is good if it scores within this share of the best

_RIVALS = 96
_DRAWS = 256


@contextmanager
def one_thread() -> Iterator[None]:
    """Matrices this small gain nothing from threads, and lose a hundredfold if the cores are busy."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class Prior(Protocol):
    """A stationary GP prior over rows of features."""

    @property
    def variance(self) -> float: ...

    def mean(self, x: Tensor) -> Tensor: ...

    def covariance(self, a: Tensor, b: Tensor) -> Tensor: ...


class ExactGP(Model):
    """The posterior of `prior`, given targets `y` at `x` with known noise variances."""

    num_outputs = 1
    batch_shape = torch.Size()

    def __init__(self, prior: Prior, x: Tensor, y: Tensor, noise: Tensor) -> None:
        super().__init__()
        self.prior, self.x, self.y, self.noise = prior, x, y, noise
        self._factor = torch.linalg.cholesky(prior.covariance(x, x) + noise.diag())
        self._residual = self._whiten((y - prior.mean(x))[:, None])[:, 0]

    def marginals(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and standard deviation at each row of `x`."""
        mean, explained = self._condition(x)
        return mean, (self.prior.variance - explained.square().sum(-2)).clamp_min(1e-12).sqrt()

    def joint(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and covariance over the rows of `x`, which may be batched."""
        mean, explained = self._condition(x)
        jitter = 1e-9 * self.prior.variance * torch.eye(x.shape[-2], dtype=x.dtype)
        return mean, self.prior.covariance(x, x) - explained.mT @ explained + jitter

    def posterior(self, X: Tensor, *args: Any, **kwargs: Any) -> GPyTorchPosterior:
        """Return the noise-free posterior: BoTorch's way in."""
        mean, covariance = self.joint(X)
        return GPyTorchPosterior(MultivariateNormal(mean, to_linear_operator(covariance)))

    def _condition(self, x: Tensor) -> tuple[Tensor, Tensor]:
        explained = self._whiten(self.prior.covariance(self.x, x.reshape(-1, x.shape[-1])))
        explained = explained.reshape(-1, *x.shape[:-1]).movedim(0, -2)
        return self.prior.mean(x) + self._residual @ explained, explained

    def _whiten(self, columns: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self._factor, columns, upper=False)


class Belief(ABC):
    """A fitted model, with the maps from settings to its inputs and from its targets to scores."""

    model: ExactGP

    @abstractmethod
    def inputs(self, points: Array) -> Tensor: ...

    @abstractmethod
    def scores(self, targets: Tensor) -> Tensor: ...

    def targets(self, points: Array) -> tuple[Array, Array]:
        """Return the model's mean and standard deviation at each point, on its own scale."""
        mean, sd = self.model.marginals(self.inputs(points))
        return mean.numpy(), sd.numpy()

    def lead(self, points: Array, best: Array, margin: float) -> Array:
        """Return by how many standard deviations each point's target exceeds that of `best` plus `margin`."""
        pairs = torch.stack(torch.broadcast_tensors(self.inputs(points), self.inputs(best[None])), dim=1)
        mean, covariance = self.model.joint(pairs)
        difference = mean.new_tensor([1.0, -1.0])
        return ((mean @ difference - margin) / (covariance @ difference @ difference).sqrt()).numpy()

    def predict(self, points: Array) -> tuple[Array, Array]:
        """Return the expected score at each point, and its standard deviation."""
        mean, sd = self.model.marginals(self.inputs(points))
        return self.scores(mean).numpy(), ((self.scores(mean + sd) - self.scores(mean - sd)) / 2).numpy()

    def expecting(self, pending: Array) -> Self:
        """Return the belief after pending trials have scored as predicted, so that a batch spreads out."""
        if not len(pending):
            return self
        model, x = self.model, self.inputs(pending)
        y, noise = model.marginals(x)[0], model.noise.min().expand(len(x))
        after = copy.copy(self)
        after.model = ExactGP(
            model.prior, torch.cat([model.x, x]), torch.cat([model.y, y]), torch.cat([model.noise, noise])
        )
        return after

    def rivals(self, best: Array, candidates: Array, count: int = _RIVALS) -> Array:
        """Return `best`, then an even sample of the candidates that have some chance of beating it."""
        mean, sd = self.targets(np.vstack([best, candidates]))
        order = np.argsort((mean[0] - mean[1:]) / sd[1:], kind="stable")
        plausible = max(min(count, len(order)), int(np.sum(mean[1:] + 2 * sd[1:] > mean[0])))
        ranks = np.unique(np.linspace(0, plausible - 1, count).astype(int))
        return np.vstack([best, candidates[order[ranks]]])

    def confidence(self, best: Array, candidates: Array) -> float:
        """Return the chance that `best` scores within `TOLERANCE` of the best of all candidates."""
        mean, covariance = self.model.joint(self.inputs(self.rivals(best, candidates)))
        normal = torch.from_numpy(np.random.default_rng(0).standard_normal((len(mean), _DRAWS)))
        draws = mean[:, None] + torch.linalg.cholesky(covariance) @ normal
        top = self.scores(draws.amax(0))
        return float((self.scores(draws[0]) >= top - TOLERANCE * top.abs()).double().mean())
