"""Other optimizers behind blop's protocol, given all that `auto` gets.

They search ln |V| and ln I from the operator's setting, in short scans once a signal has shown. They are told
each score's stated error, and approach low resistance and low bias in `auto`'s steps: a suggestion out of
reach is moved to the nearest setting within it. Xopt and BoTorch take two random trials after the first,
and recommend the tried setting of highest posterior mean. blop follows Ax's opening and recommendation.
"""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from bluesky_autostm.optimization import Auto
from bluesky_autostm.optimization.space import Array, log_resistance

_OPENING_TRIALS = 3
_GRID = np.stack(np.meshgrid(np.linspace(0, 1, 97), np.linspace(0, 1, 13)), -1).reshape(-1, 2)


class RandomSearch:
    """Random search, and the bookkeeping that the other peers share. Points lie in the unit square."""

    done = False  # a peer has no rule for stopping, so the race gives it a budget

    def __init__(
        self,
        bias_mV: Sequence[float],
        setpoint_pA: Sequence[float],
        *,
        start: dict[str, float],
        seed: int,
        effort: float,
    ) -> None:
        torch.manual_seed(seed)
        self._seed, self._rng = seed, np.random.default_rng(seed)
        self._low, self._high = np.array([bias_mV, setpoint_pA], float).T
        self._effort = effort
        self._x: list[Array] = []
        self._y: list[float] = []
        self._sd: list[float] = []
        first = np.array([start["bias_mV"], start["setpoint_pA"]])
        self._next = np.clip(np.log(first / self._low) / np.log(self._high / self._low), 0, 1)

    def suggest(self, num_points: int | None = None) -> list[dict[str, Any]]:
        """Suggest one trial, which is to be ingested before the next."""
        signal_seen = any(y > 3.5 * sd for y, sd in zip(self._y, self._sd, strict=True))
        effort = self._effort if signal_seen else max(self._effort, Auto.first_effort)
        return [{"_id": len(self._y), **self._setting(self._next), "effort": effort}]

    def ingest(self, points: Sequence[dict[str, Any]]) -> None:
        (outcome,) = points
        self._x.append(self._next)
        self._y.append(outcome["score"])
        self._sd.append(outcome["score_sd"])
        self._next, self._best = self._decide()
        if not self._in_reach(np.vstack([self._next, _GRID]))[0]:
            grid = _GRID[self._in_reach(_GRID)]
            self._next = grid[np.square(grid - self._next).sum(1).argmin()]

    def get_best_points(self) -> list[tuple[int, dict[str, float], dict[str, float]]]:
        return [(self._best, self._setting(self._x[self._best]), {"score": self._y[self._best]})]

    def _decide(self) -> tuple[Array, int]:
        """Return the next point, and the index of the best so far."""
        return self._rng.random(2), int(np.argmax(self._y))

    def _in_reach(self, x: Array) -> Array:
        least_log_r = log_resistance(self._values(_GRID)).min()
        return Auto().within_steps(self._values(x), self._values(np.array(self._x)), least_log_r)

    def _values(self, x: Array) -> Array:
        return np.clip(self._low * (self._high / self._low) ** x, self._low, self._high)

    def _setting(self, x: Array) -> dict[str, float]:
        return dict(zip(("bias_mV", "setpoint_pA"), self._values(x).tolist(), strict=True))

    @torch.no_grad()
    def _means(self, model: Any) -> torch.Tensor:
        return model.posterior(torch.tensor(np.array(self._x))).mean


class BoTorchPeer(RandomSearch):
    """BoTorch's default GP with known noise, and log EI over a grid of the settings within reach."""

    def _decide(self) -> tuple[Array, int]:
        from botorch.acquisition import LogExpectedImprovement
        from botorch.fit import fit_gpytorch_mll
        from botorch.models import SingleTaskGP
        from gpytorch.mlls import ExactMarginalLogLikelihood

        if len(self._y) < _OPENING_TRIALS:
            return super()._decide()
        x, y, sd = (torch.tensor(np.array(values)) for values in (self._x, self._y, self._sd))
        model = SingleTaskGP(x, y[:, None], sd[:, None] ** 2)
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        means, grid = self._means(model), _GRID[self._in_reach(_GRID)]
        with torch.no_grad():
            improvement = LogExpectedImprovement(model, best_f=means.max())(torch.tensor(grid)[:, None])
        return grid[improvement.argmax()], int(means.argmax())


class XoptPeer(RandomSearch):
    """Xopt's `ExpectedImprovementGenerator`."""

    def _decide(self) -> tuple[Array, int]:
        from xopt import VOCS
        from xopt.generators.bayesian import ExpectedImprovementGenerator

        if len(self._y) == 1:
            vocs = VOCS(variables={"a": [0, 1], "b": [0, 1]}, objectives={"score": "MAXIMIZE"})
            self._generator = ExpectedImprovementGenerator(vocs=vocs)
        a, b = self._x[-1]
        self._generator.ingest([{"a": a, "b": b, "score": self._y[-1], "score_var": self._sd[-1] ** 2}])
        if len(self._y) < _OPENING_TRIALS:
            return super()._decide()
        (point,) = self._generator.suggest(1)
        return np.array([point["a"], point["b"]]), int(self._means(self._generator.model).argmax())


class BlopPeer(RandomSearch):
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
        self._ax.ingest([{"_id": self._asked["_id"], "score": (self._y[-1], self._sd[-1])}])
        (self._asked,) = self._ax.suggest(1)
        return np.array([self._asked["a"], self._asked["b"]]), self._index[self._ax.get_best_points()[0][0]]


PEERS = {"botorch": BoTorchPeer, "xopt": XoptPeer, "blop": BlopPeer, "random": RandomSearch}
