"""The published surrogate and acquisitions, on BoTorch. Importing this loads torch."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from botorch.acquisition.analytic import (
    LogExpectedImprovement,
    LogProbabilityOfImprovement,
    UpperConfidenceBound,
)
from botorch.models import SingleTaskGP
from botorch.optim.fit import fit_gpytorch_mll_scipy, fit_gpytorch_mll_torch
from gpytorch import settings
from gpytorch.constraints import GreaterThan
from gpytorch.kernels import RBFKernel, ScaleKernel
from gpytorch.likelihoods import GaussianLikelihood
from gpytorch.mlls import ExactMarginalLogLikelihood
from gpytorch.priors import LogNormalPrior

from .policy import Decision, Observation, points_of
from .space import Array, Space
from .surrogate import Surrogate

# Log-normal priors, as (most likely value, sd of the logarithm), on standardized scores and unit axes. The
# paper has none, and with few trials its likelihood then runs off to lengths of zero or infinity.
_LENGTH, _VARIANCE, _NOISE = (0.4, 1.0), (1.0, 1.0), (0.02, 1.5)
_LEAST_NOISE = 1e-4  # keeps the covariance of exact repeats invertible
# For lengths and the variance, before their softplus. A line search that leaps beyond breaks the Cholesky.
_RAW_BOUNDS = (-7.0, 1000.0)
_DRAWS = 256


@contextmanager
def _one_thread() -> Iterator[None]:
    """Like `surrogate.one_thread`, for torch."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class RbfSurrogate(Surrogate):
    """A GP with a constant mean and an RBF kernel that has one length for each linear axis.

    It is fitted to standardized scores, which gives xi its scale.
    """

    @_one_thread()
    def __init__(
        self, space: Space, observations: Sequence[Observation], adam_steps: int | None, adam_rate: float
    ) -> None:
        self._space = space
        scores = np.array([observation.score for observation in observations])
        self._center, self._scale = scores.mean(), scores.std() or abs(scores[0]) or 1.0
        self._targets = torch.from_numpy(self.to_targets(scores))

        rbf = RBFKernel(ard_num_dims=len(space.names), lengthscale_prior=_prior(*_LENGTH))
        kernel = ScaleKernel(rbf, outputscale_prior=_prior(*_VARIANCE))
        likelihood = GaussianLikelihood(_prior(*_NOISE), GreaterThan(_LEAST_NOISE))
        rbf.lengthscale, kernel.outputscale, likelihood.noise = _LENGTH[0], _VARIANCE[0], _NOISE[0]
        self._model = SingleTaskGP(
            self._inputs(points_of(observations)),
            self._targets[:, None],
            likelihood=likelihood,
            covar_module=kernel,
            outcome_transform=None,
        )
        evidence = ExactMarginalLogLikelihood(likelihood, self._model)
        if adam_steps is None:
            raw = (name for name, _ in evidence.named_parameters() if name.endswith("scale"))
            fit_gpytorch_mll_scipy(evidence, bounds=dict.fromkeys(raw, _RAW_BOUNDS), options={"ftol": 1e-5})
        else:
            adam = partial(torch.optim.Adam, lr=adam_rate)
            fit_gpytorch_mll_torch(evidence, step_limit=adam_steps, stopping_criterion=None, optimizer=adam)

    @_one_thread()
    @torch.no_grad()
    def acquisition(self, points: Array, decision: Decision) -> Array:
        """Return log EI, log PI or UCB as Narasimha et al. define them, on standardized scores.

        With u = (mu - y_best - xi) / sd: EI = sd (u Phi(u) + phi(u)), PI = Phi(u), UCB = mu + beta sd.
        """
        parameter = torch.tensor(decision.parameter, dtype=torch.float64)
        if decision.acquisition == "ucb":
            function = UpperConfidenceBound(self._model, beta=parameter**2)  # BoTorch takes the root
        else:
            kind = LogExpectedImprovement if decision.acquisition == "ei" else LogProbabilityOfImprovement
            function = kind(self._model, best_f=self._targets.max() + parameter)
        return function(self._inputs(points)[:, None]).numpy()

    @_one_thread()
    @torch.no_grad()
    def marginals(self, points: Array) -> tuple[Array, Array]:
        posterior = self._model.posterior(self._inputs(points))
        return posterior.mean[:, 0].numpy(), posterior.variance[:, 0].sqrt().numpy()

    @_one_thread()
    @torch.no_grad()
    def draws(self, points: Array) -> Array:
        with settings.fast_pred_var(False):
            posterior = self._model.posterior(self._inputs(points)).distribution
        jitter = 1e-8 * torch.eye(len(points), dtype=torch.float64)
        factor = torch.linalg.cholesky(posterior.covariance_matrix + jitter).numpy()
        normal = np.random.default_rng(0).standard_normal((_DRAWS, len(points)))
        return posterior.mean.numpy() + normal @ factor.T

    def to_scores(self, targets: Array) -> Array:
        return targets * self._scale + self._center

    def to_targets(self, scores: Array) -> Array:
        return (scores - self._center) / self._scale

    def _inputs(self, points: Array) -> torch.Tensor:
        # A read-back can lie just outside the box, and BoTorch warns of inputs outside 0..1.
        return torch.from_numpy(self._space.unit(points).clip(0, 1))


def _prior(mode: float, spread: float) -> LogNormalPrior:
    return LogNormalPrior(math.log(mode) + spread**2, spread)
