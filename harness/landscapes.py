"""Randomized analytic landscapes of five kinds, and one run of a bare optimizer on one of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from bluesky_autostm.optimization.space import Array

BIAS_MV, SETPOINT_PA = (10.0, 510.0), (50.0, 2000.0)
START = {"bias_mV": 510.0, "setpoint_pA": 50.0}
NOISE, SCATTER, SETTLING = 0.025, 0.04, 0.03  # of the best score; of the score; of a frame

Shape = Callable[[Array, Array], Array]  # of ln V and ln I, each scaled to 0..1 over the box

_V_SPAN, _I_SPAN = math.log(51), math.log(40)


def _bell(x: Array, center: float, width: float) -> Array:
    return np.exp(-0.5 * ((x - center) / width) ** 2)


def _log_r(v: Array, i: Array) -> Array:
    """ln R above its least in the box: 0 to 7.6."""
    return _V_SPAN * v + _I_SPAN * (1 - i)


def _contrast(rng: np.random.Generator) -> Shape:
    """A power of 1/R that levels off, and may fall again, at low resistance."""
    power, knee, fall = rng.uniform(0.15, 0.7), rng.uniform(0, 4), rng.choice([0, rng.uniform(0, 0.5)])
    return lambda v, i: np.exp(
        -power * np.logaddexp(_log_r(v, i), knee) - fall * np.logaddexp(0, knee - _log_r(v, i))
    )


def _corner(rng: np.random.Generator) -> Shape:
    if rng.random() < 0.7:  # least resistance, as on graphene
        power, knee, tilt = rng.uniform(0.2, 0.7), rng.uniform(-2, 2), rng.uniform(-0.3, 0.3)
        return lambda v, i: np.exp(-power * np.logaddexp(_log_r(v, i), knee) + tilt * (v + i))
    (v0, i0), widths = [(0, 0), (1, 1), (0, 1)][rng.integers(3)], rng.uniform(0.3, 0.7, 2)
    return lambda v, i: _bell(v, v0, widths[0]) * _bell(i, i0, widths[1])


def _ridge(rng: np.random.Generator) -> Shape:
    center, above = rng.uniform(1.2, 5.5), rng.uniform(0.5, 1.6)
    below, v0, length = above * rng.uniform(0.5, 1), rng.random(), rng.uniform(0.4, 1.5)

    def shape(v: Array, i: Array) -> Array:
        log_r = _log_r(v, i)
        return _bell(log_r, center, np.where(log_r > center, above, below)) * _bell(v, v0, length)

    return shape


def _gap(rng: np.random.Generator) -> Shape:
    contrast, edge, softness = _contrast(rng), rng.uniform(0.3, 0.85), rng.uniform(0.01, 0.06)
    if rng.random() < 0.7:
        return lambda v, i: contrast(v, i) * expit((v - edge) / softness)
    lower = edge - rng.uniform(0.15, 0.3)  # a dead band, with the best on its far side
    return lambda v, i: contrast(v, i) * (expit((v - edge) / softness) + expit((lower - v) / softness))


def _window(rng: np.random.Generator) -> Shape:
    center, width, base = rng.uniform(0.12, 0.88), rng.uniform(0.045, 0.12), rng.uniform(0, 0.45)
    power, i0, breadth = rng.uniform(0, 0.25), rng.uniform(0.3, 1.2), rng.uniform(0.3, 0.9)
    return lambda v, i: (
        (base + (1 - base) * _bell(v, center, width)) * _bell(i, i0, breadth) * np.exp(-power * _log_r(v, i))
    )


def _basins(rng: np.random.Generator) -> Shape:
    centers = rng.uniform(0.1, 0.9, (2, 2))
    while math.dist(*centers) < 0.45:
        centers = rng.uniform(0.1, 0.9, (2, 2))
    widths, heights = rng.uniform(0.11, 0.26, (2, 2)), (1, rng.uniform(0.55, 0.8))
    return lambda v, i: sum(
        height * _bell(v, center[0], width[0]) * _bell(i, center[1], width[1])
        for height, center, width in zip(heights, centers, widths, strict=True)
    )


KINDS = {"corner": _corner, "ridge": _ridge, "gap": _gap, "window": _window, "basins": _basins}


class Landscape:
    """A true quality, 1 at its best, and noisy scores of it on a scale of their own."""

    def __init__(self, kind: str, seed: int) -> None:
        self._rng = np.random.default_rng([list(KINDS).index(kind), seed])
        self._shape = KINDS[kind](self._rng)
        self._best = self._shape(*np.meshgrid(*[np.linspace(0, 1, 161)] * 2)).max()
        self._scale = 10 ** self._rng.uniform(-2, 3)
        self._least = self._rng.choice([0, -math.inf])  # some scores stop at 0, others are pure noise there

    def quality(self, setting: dict[str, Any]) -> float:
        v = math.log(abs(setting["bias_mV"]) / BIAS_MV[0]) / _V_SPAN
        i = math.log(setting["setpoint_pA"] / SETPOINT_PA[0]) / _I_SPAN
        return float(self._shape(np.array(v), np.array(i)) / self._best)

    def measure(self, trial: dict[str, Any]) -> dict[str, Any]:
        sd = NOISE / math.sqrt(trial["effort"])
        score = self.quality(trial) * self._rng.normal(1, SCATTER) + self._rng.normal(0, sd)
        return {**trial, "score": self._scale * max(score, self._least), "score_sd": self._scale * sd}


@dataclass(frozen=True, kw_only=True)
class Course:
    """One run: after each trial, the time spent in frames and the true quality of the recommendation."""

    frames: list[float]
    qualities: list[float]
    confidence: float = math.nan
    tip_changes: int = 0
    crashed: bool = False
    outcome: str = ""

    @property
    def ended_well(self) -> bool:
        return bool(self.qualities) and self.qualities[-1] >= 0.9

    def frames_to_good(self, budget: float) -> float:
        """Time until the recommendation stays within 10% of the best; a failure counts as `budget`."""
        if not self.ended_well:
            return budget
        last_bad = max((k for k, quality in enumerate(self.qualities) if quality < 0.9), default=-1)
        return min(budget, self.frames[last_bad + 1])


def run_on_landscape(optimizer: Any, landscape: Landscape, budget: float) -> Course:
    frames, qualities, spent = [], [], 0.0
    while spent < budget and not optimizer.done:
        (trial,) = optimizer.suggest(1)
        optimizer.ingest([landscape.measure(trial)])
        spent += trial["effort"] + SETTLING
        frames.append(spent)
        qualities.append(landscape.quality(optimizer.get_best_points()[0][1]))
    return Course(frames=frames, qualities=qualities, confidence=getattr(optimizer, "confidence", math.nan))
