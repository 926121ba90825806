"""Randomized analytic landscapes of many kinds, and one run of a bare optimizer on one of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from bluesky_autostm.optimization.space import Array

BIAS_MV, SETPOINT_PA = (10.0, 510.0), (50.0, 2000.0)
START = {"bias_mV": 510.0, "setpoint_pA": 50.0}
GOOD = 0.9  # of the best quality
SETTLING = 0.025  # frames a trial: 2 s of a 79 s frame
RAMP_PER_FRAME = 79_200, 792_000  # mV and pA, at the device's default rates

Shape = Callable[[Array, Array], Array]  # of ln V and ln I, each scaled to 0..1 over the box

_V_SPAN, _I_SPAN = math.log(51), math.log(40)
_FINE_GRID = np.meshgrid(np.linspace(0, 1, 641), np.linspace(0, 1, 61))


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


def _spike(rng: np.random.Generator) -> Shape:
    """A resonance, 19% to 45% wide in bias at half height, beside a broad peak that is nearly as good."""
    broad, narrow = rng.uniform(0.1, 0.9, 2)
    while abs(broad - narrow) < 0.2:
        broad, narrow = rng.uniform(0.1, 0.9, 2)
    height, breadth, width = rng.uniform(0.65, 0.85), rng.uniform(0.12, 0.3), rng.uniform(0.02, 0.04)
    i0, i_width = rng.uniform(0.3, 1.1), rng.uniform(0.3, 0.8)
    return lambda v, i: (
        np.maximum(height * _bell(v, broad, breadth), _bell(v, narrow, width)) * _bell(i, i0, i_width)
    )


def _edge(rng: np.random.Generator) -> Shape:
    """A gap with a step-like edge, toward which the contrast rises steeply."""
    edge, power, i0, i_width = rng.uniform(0.15, 0.8), rng.uniform(0.4, 1.1), rng.uniform(0.5, 1.2), 0.6
    return lambda v, i: expit((v - edge) / 0.003) * np.exp(-power * _V_SPAN * v) * _bell(i, i0, i_width)


def _hopping(rng: np.random.Generator) -> Shape:
    """Contrast rises as the tip nears, until its apex hops: the shape of the simulator's samples."""
    power, cliff, steepness = rng.uniform(0.4, 0.9), rng.uniform(0.3, 4), rng.uniform(1.5, 3)
    tilt = rng.uniform(0, 0.4)
    return lambda v, i: (
        np.exp(-power * _log_r(v, i) + tilt * _I_SPAN * i) * expit(steepness * (_log_r(v, i) - cliff))
    )


def _lorentzian(rng: np.random.Generator) -> Shape:
    """A narrow resonance that multiplies the junction's contrast by 2 to 3.5."""
    contrast, center, width = _contrast(rng), rng.uniform(0.1, 0.7), rng.uniform(0.025, 0.06)
    gain = rng.uniform(1, 2.5)
    return lambda v, i: contrast(v, i) * (1 + gain / (1 + ((v - center) / width) ** 2))


def _band(rng: np.random.Generator) -> Shape:
    """A band with two hard edges, brightest at one of them, and a faint image outside it."""
    low, width, slope = (
        rng.uniform(0.1, 0.6),
        rng.uniform(0.2, 0.4),
        rng.choice([-1, 1]) * rng.uniform(1, 2.5),
    )
    floor, power = rng.uniform(0.05, 0.3), rng.uniform(0.1, 0.5)

    def shape(v: Array, i: Array) -> Array:
        within = np.exp(slope * (v - low) - max(slope * width, 0))
        return np.where((v > low) & (v < low + width), within, floor) * np.exp(power * _I_SPAN * i)

    return shape


def _inversion(rng: np.random.Generator) -> Shape:
    """The contrast changes sign along a slanted line, so the score has a lobe on each side."""
    contrast, place, slant = _contrast(rng), rng.uniform(0.15, 0.6), rng.uniform(-0.4, 0.4)
    width, other = rng.uniform(0.05, 0.2), rng.uniform(0.3, 1)

    def shape(v: Array, i: Array) -> Array:
        signed = np.tanh((v - place - slant * (i - 0.5)) / width)
        return contrast(v, i) * np.maximum(signed, -other * signed)

    return shape


def _arc(rng: np.random.Generator) -> Shape:
    """A curved ridge."""
    v0, i0, bend = rng.uniform(0.2, 0.8), rng.uniform(0.2, 0.8), rng.choice([-1, 1]) * rng.uniform(1, 3)
    length, width = rng.uniform(0.25, 0.5), rng.uniform(0.12, 0.25)
    return lambda v, i: _bell(v, v0, length) * _bell(i - bend * (v - v0) ** 2, i0, width)


def _mesa(rng: np.random.Generator) -> Shape:
    """A flat top with steep sides, slightly tilted."""
    (v0, i0), radii, tilt = rng.uniform(0.2, 0.8, 2), rng.uniform(0.2, 0.4, 2), rng.uniform(-0.5, 0.5, 2)
    return lambda v, i: (
        np.exp(tilt[0] * v + tilt[1] * i) / (1 + np.hypot((v - v0) / radii[0], (i - i0) / radii[1]) ** 6)
    )


def _rolling(rng: np.random.Generator) -> Shape:
    """A random smooth field, with several maxima."""
    waves, phases = rng.normal(0, (5, 3), (12, 2)), rng.uniform(0, 2 * math.pi, 12)
    return lambda v, i: np.exp(
        0.25 * sum(np.cos(a * v + b * i + phase) for (a, b), phase in zip(waves, phases, strict=True))
    )


# `auto` was developed on the first group, with seeds below 1000, and never on the second.
DEVELOPMENT = {
    make.__name__[1:]: make
    for make in (_corner, _ridge, _gap, _window, _basins, _spike, _edge, _hopping, _band)
}
HELD_OUT = {make.__name__[1:]: make for make in (_lorentzian, _inversion, _arc, _mesa, _rolling)}
KINDS = DEVELOPMENT | HELD_OUT


class Landscape:
    """A true quality, 1 at its best, and noisy scores of it on a scale of their own.

    `noise` is the stated error of a scan of 1/16 frame, as a share of the best score. `scatter` is a
    further error that is not stated, as a share of the score: by default 0.4 times `noise`.
    """

    def __init__(self, kind: str, seed: int, noise: float = 0.03, scatter: float | None = None) -> None:
        self._rng = np.random.default_rng([list(KINDS).index(kind), seed])
        self._shape = KINDS[kind](self._rng)
        self._best = self._shape(*_FINE_GRID).max()
        self._scale = 10 ** self._rng.uniform(-2, 3)
        self._least = self._rng.choice([0, -math.inf])  # some scores stop at 0, others are pure noise there
        self._noise, self._scatter = noise, 0.4 * noise if scatter is None else scatter
        self._setting = np.array(list(START.values()))

    def change_tip(self) -> None:
        """Scale the scores, tilt the landscape, and move it along the setpoint by a factor of about 1.7."""
        before, (by_v, by_i, shift) = self._shape, self._rng.normal(0, (0.4, 0.4, 0.15))
        self._shape = lambda v, i: before(v, i + shift) * np.exp(by_v * v + by_i * i)
        self._best = self._shape(*_FINE_GRID).max()
        self._scale *= self._rng.lognormal(0, 0.5)

    def quality(self, setting: dict[str, Any]) -> float:
        v = math.log(abs(setting["bias_mV"]) / BIAS_MV[0]) / _V_SPAN
        i = math.log(setting["setpoint_pA"] / SETPOINT_PA[0]) / _I_SPAN
        return float(self._shape(np.array(v), np.array(i)) / self._best)

    def measure(self, trial: dict[str, Any]) -> dict[str, Any]:
        sd = self._noise / math.sqrt(16 * trial["effort"])
        score = self.quality(trial) * self._rng.normal(1, self._scatter) + self._rng.normal(0, sd)
        before, self._setting = self._setting, np.array([trial[name] for name in START])
        return trial | {
            "score": self._scale * max(score, self._least),
            "score_sd": self._scale * sd,
            "overhead": SETTLING + float(np.sum(np.abs(self._setting - before) / RAMP_PER_FRAME)),
        }


@dataclass(frozen=True, kw_only=True)
class Course:
    """One run: after each trial, the time spent in frames and the true quality of the recommendation."""

    frames: list[float]
    qualities: list[float]
    confidence: float = math.nan

    @property
    def ended_well(self) -> bool:
        return bool(self.qualities) and self.qualities[-1] >= GOOD

    def quality_at(self, frames: float) -> float:
        """Of the recommendation, had the run been stopped after so many frames."""
        return [0.0, *self.qualities][np.searchsorted(self.frames, frames, side="right")]


def run_on_landscape(optimizer: Any, landscape: Landscape, budget: float) -> Course:
    frames, qualities, spent = [], [], 0.0
    while spent < budget and not optimizer.done:
        (trial,) = optimizer.suggest(1)
        outcome = landscape.measure(trial)
        optimizer.ingest([outcome])
        spent += outcome["effort"] + outcome["overhead"]
        frames.append(spent)
        qualities.append(landscape.quality(optimizer.get_best_points()[0][1]))
    return Course(frames=frames, qualities=qualities, confidence=getattr(optimizer, "confidence", math.nan))
