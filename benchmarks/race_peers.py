"""Other optimizers behind the `Tuner`'s protocol, each with its library's defaults.

All search ln |V| and ln I and begin at the operator's setting. Xopt and BoTorch then take two random
trials, and recommend the tried setting of highest posterior mean; blop follows Ax's own opening and
recommends as it does. A setting that the limits refuse is moved to the nearest that they allow, and a
trial that met a hazard scores 0.
"""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from bluesky_autostm.optimization.space import Allowed, Array

_OPENING_TRIALS = 3


class RandomSearch:
    """Random search, and the bookkeeping that the other peers share. Points lie in the unit square."""

    def __init__(
        self,
        bias_mV: Sequence[float],
        setpoint_pA: Sequence[float],
        *,
        start: dict[str, float],
        seed: int,
        effort: float,
        trials: int,
        allowed: Allowed | None = None,
    ) -> None:
        torch.manual_seed(seed)
        self._seed, self._rng = seed, np.random.default_rng(seed)
        self._low, self._high = np.array([bias_mV, setpoint_pA], float).T
        self._effort, self._trials, self._allowed = effort, trials, allowed
        self._x: list[Array] = []
        self._y: list[float] = []
        first = np.array([start["bias_mV"], start["setpoint_pA"]])
        self._next = np.clip(np.log(first / self._low) / np.log(self._high / self._low), 0, 1)

    @property
    def done(self) -> bool:
        return len(self._y) >= self._trials

    def should_stop(self) -> tuple[bool, str]:
        return self.done, "its trials are spent"

    def suggest(self, num_points: int | None = None) -> list[dict[str, Any]]:
        """Suggest one trial, which is to be ingested before the next."""
        if self._allowed and not self._allowed(*self._values(self._next)):
            grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 101)] * 2), -1).reshape(-1, 2)
            grid = grid[self._allowed(*self._values(grid).T)]
            self._next = grid[np.square(grid - self._next).sum(1).argmin()]
        return [{"_id": len(self._y), **self._setting(self._next), "effort": self._effort}]

    def ingest(self, points: Sequence[dict[str, Any]]) -> None:
        for outcome in points:
            self._x.append(self._next)
            self._y.append(float(outcome["score"]))
            self._next, self._best = self._decide()

    def register_failures(self, suggestions: Sequence[dict[str, Any]]) -> None:
        self.ingest([{"score": 0.0} for _ in suggestions])

    def get_best_points(self) -> list[tuple[int, dict[str, float], dict[str, float]]]:
        if not self._y:
            return []
        return [(self._best, self._setting(self._x[self._best]), {"score": self._y[self._best]})]

    def adopt(self, other: "RandomSearch") -> None:
        """Take over all but the last of another search's trials."""
        self._x, self._y = other._x[:-1], other._y[:-1]

    def _decide(self) -> tuple[Array, int]:
        """Return the next point, and the index of the best so far."""
        return self._rng.random(2), int(np.argmax(self._y))

    def _values(self, x: Array) -> Array:
        return np.clip(self._low * (self._high / self._low) ** x, self._low, self._high)

    def _setting(self, x: Array) -> dict[str, float]:
        return dict(zip(("bias_mV", "setpoint_pA"), self._values(x).tolist(), strict=True))

    def _highest_mean(self, model: Any) -> int:
        with torch.no_grad():
            return int(model.posterior(torch.tensor(np.array(self._x))).mean.argmax())


class BoTorchDefaults(RandomSearch):
    """The loop of BoTorch's getting-started page."""

    def _decide(self) -> tuple[Array, int]:
        from botorch.acquisition import LogExpectedImprovement
        from botorch.fit import fit_gpytorch_mll
        from botorch.models import SingleTaskGP
        from botorch.optim import optimize_acqf
        from gpytorch.mlls import ExactMarginalLogLikelihood

        if len(self._y) < _OPENING_TRIALS:
            return super()._decide()
        x, y = torch.tensor(np.array(self._x)), torch.tensor(np.array(self._y))[:, None]
        model = SingleTaskGP(x, y)
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        square = torch.tensor([[0.0, 0.0], [1.0, 1.0]], dtype=torch.float64)
        improvement = LogExpectedImprovement(model, best_f=y.max())
        point, _ = optimize_acqf(improvement, square, q=1, num_restarts=5, raw_samples=20)
        return point[0].numpy(), self._highest_mean(model)


class XoptDefaults(RandomSearch):
    """Xopt's `ExpectedImprovementGenerator`."""

    def _decide(self) -> tuple[Array, int]:
        from xopt import VOCS
        from xopt.generators.bayesian import ExpectedImprovementGenerator

        if len(self._y) == 1:
            vocs = VOCS(variables={"a": [0, 1], "b": [0, 1]}, objectives={"score": "MAXIMIZE"})
            self._generator = ExpectedImprovementGenerator(vocs=vocs)
        self._generator.ingest([{"a": self._x[-1][0], "b": self._x[-1][1], "score": self._y[-1]}])
        if len(self._y) < _OPENING_TRIALS:
            return super()._decide()
        (point,) = self._generator.suggest(1)
        return np.array([point["a"], point["b"]]), self._highest_mean(self._generator.model)


class BlopDefaults(RandomSearch):
    """blop's `AxOptimizer`, which its `Agent` uses."""

    def _decide(self) -> tuple[Array, int]:
        from ax import RangeParameterConfig
        from blop.ax.optimizer import AxOptimizer

        if len(self._y) == 1:
            logging.disable(logging.WARNING)  # Ax reports every trial
            axes = [RangeParameterConfig(name=name, bounds=(0, 1), parameter_type="float") for name in "ab"]
            self._ax = AxOptimizer(axes, "score", client_kwargs={"random_seed": self._seed})
            self._index: dict[int, int] = {}
            self._asked: dict[str, Any] = {}
        tried = dict(zip("ab", self._x[-1].tolist(), strict=True))
        if not self._asked or any(self._asked[name] != tried[name] for name in "ab"):
            self._ax.register_failures([self._asked] if self._asked else [])
            (self._asked,) = self._ax.register_suggestions([tried])
        self._index[self._asked["_id"]] = len(self._y) - 1
        self._ax.ingest([{"_id": self._asked["_id"], "score": self._y[-1]}])
        (self._asked,) = self._ax.suggest(1)
        return np.array([self._asked["a"], self._asked["b"]]), self._index[self._ax.get_best_points()[0][0]]


PEERS = {"xopt": XoptDefaults, "botorch": BoTorchDefaults, "blop": BlopDefaults, "random": RandomSearch}
