"""A smooth random function of place, without bounds: a sum of plane waves."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .surface import Points


@dataclass(frozen=True)
class Field:
    """Has mean 0 and sd 1, and changes by about 1 over `length_nm`. It never repeats."""

    length_nm: float
    seed: int | tuple[int, ...]
    waves: int = 16

    def __call__(self, points: Points) -> NDArray:
        return points.long_waves(*self.drawn)

    @cached_property
    def drawn(self) -> tuple[NDArray, NDArray, NDArray]:
        """The waves, their sizes and their phases."""
        rng, count = np.random.default_rng(self.seed), self.waves
        # One direction in each sector and one length in each quantile, so that few waves look like many.
        angles = math.pi * (np.arange(count) + rng.random(count)) / count
        quantiles = (rng.permutation(count) + rng.random(count)) / count
        lengths_per_nm = np.sqrt(-2 * np.log1p(-0.98 * quantiles)) / self.length_nm
        waves_per_nm = lengths_per_nm[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
        return waves_per_nm, np.full(count, math.sqrt(2 / count)), rng.uniform(0, math.tau, count)
