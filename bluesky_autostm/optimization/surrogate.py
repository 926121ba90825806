"""A surrogate is a statistical model of the score at every setting, fitted to the trials so far."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from .space import Array, Mask

TOLERANCE = 0.1  # a setting is good if it scores within this share of the best

_thread_pools = cache(ThreadpoolController)


@contextmanager
def one_thread() -> Iterator[None]:
    """Matrices this small gain nothing from threads, and lose a hundredfold if the cores are busy."""
    with _thread_pools().limit(limits=1, user_api="blas"):
        yield


class Surrogate(ABC):
    """Models a target: the score, on a scale of the surrogate's own."""

    zero = 0.0  # the score from which `TOLERANCE` is measured

    @abstractmethod
    def marginals(self, points: Array) -> tuple[Array, Array]:
        """Return the mean and standard deviation of the target at each point."""

    @abstractmethod
    def draws(self, points: Array) -> Array:
        """Return equally likely values of the target, as [draw, point]. Each draw is a whole landscape."""

    @abstractmethod
    def to_scores(self, targets: Array) -> Array: ...

    @abstractmethod
    def to_targets(self, scores: Array) -> Array: ...

    def predict(self, points: Array) -> tuple[Array, Array]:
        """Return the expected score at each point, and its standard deviation."""
        mean, sd = self.marginals(points)
        return self.to_scores(mean), (self.to_scores(mean + sd) - self.to_scores(mean - sd)) / 2

    def is_good(self, draws: Array) -> Mask:
        """Say for each draw which points score within `TOLERANCE` of its best."""
        best = self.to_scores(draws.max(axis=1).astype(np.float64))
        least = self.to_targets(best - TOLERANCE * np.abs(best - self.zero))
        return draws >= least.astype(draws.dtype)[:, None]
