"""The tip's hidden state, and the odds of what a change makes of it."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .density import METAL, DensityOfStates

SHARP_RADIUS_NM = 0.2  # the tip with which a sample's stated corrugation is seen
_SHARPEST_NM, _STILL_SHARP_NM = 0.15, 0.3
_FLAWS = ("blunt", "double", "unstable")
TIPS = ("sharp", *_FLAWS)


@dataclass(frozen=True, kw_only=True)
class Tip:
    """The state of a simulated tip. The defaults are a sharp one."""

    radius_nm: float = SHARP_RADIUS_NM
    barrier_eV: float = 4.5
    second_weight: float = 0.0  # a second apex's current, relative to the first's
    second_offset_nm: tuple[float, float] = (0.0, 0.0)
    hop_pm: float = 0.0  # how far a loose apex atom hops...
    hops_Hz: float = 0.0  # ...and how often
    length_pm: float = 0.0  # gained since the start
    states: DensityOfStates = METAL  # its own, which show in every spectrum

    @property
    def kind(self) -> str:
        """The worst flaw, or "sharp"."""
        if self.hops_Hz:
            return "unstable"
        if self.radius_nm > _STILL_SHARP_NM:
            return "blunt"
        return "double" if self.second_weight else "sharp"


def make_tip(kind: str, rng: np.random.Generator) -> Tip:
    """Draw a tip that is sharp but for the named flaw."""
    if kind not in TIPS:
        raise ValueError(f"There is no {kind!r} tip. Choose one of {', '.join(TIPS)}.")
    sharp = Tip(radius_nm=rng.uniform(0.18, 0.22), barrier_eV=rng.uniform(4.2, 4.8))
    return sharp if kind == "sharp" else _with_flaw(sharp, kind, rng)


def _with_flaw(tip: Tip, flaw: str, rng: np.random.Generator) -> Tip:
    if flaw == "blunt":
        return replace(tip, radius_nm=max(tip.radius_nm, rng.uniform(0.6, 1.5)))
    if flaw == "double":
        distance_nm, angle = _log_uniform(0.3, 5, rng), rng.uniform(0, 2 * math.pi)
        offset_nm = (distance_nm * math.cos(angle), distance_nm * math.sin(angle))
        return replace(tip, second_weight=rng.uniform(0.2, 1), second_offset_nm=offset_nm)
    return replace(tip, hop_pm=_log_uniform(10, 100, rng), hops_Hz=_log_uniform(1, 100, rng))


def _log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return low * (high / low) ** rng.random()


def _redrawn(tip: Tip, better: float, worse: float, rng: np.random.Generator) -> Tip:
    """Make the tip better or worse with these odds, else leave it alike. Its length always changes."""
    length_pm = tip.length_pm + rng.choice([-1, 1]) * _log_uniform(10, 200, rng)
    draw = rng.random()
    if draw < better and tip.kind == "sharp":
        tip = replace(tip, radius_nm=max(_SHARPEST_NM, tip.radius_nm - rng.uniform(0.01, 0.03)))
    elif draw < better:
        tip = make_tip("sharp", rng)
    elif draw < better + worse:
        tip = _with_flaw(tip, str(rng.choice(_FLAWS)), rng)
    else:
        tip = replace(tip, radius_nm=max(_SHARPEST_NM, tip.radius_nm + rng.normal(0, 0.01)))
    return replace(tip, length_pm=float(length_pm))


def with_new_states(tip: Tip, rng: np.random.Generator) -> Tip:
    """Give a rearranged apex its own resonances: none one time in three, else one or two."""
    resonances = tuple(
        (float(rng.choice([-1, 1])) * rng.uniform(50, 600), rng.uniform(40, 150), rng.uniform(0.3, 1.5))
        for _ in range(rng.integers(3))
    )
    return replace(tip, states=replace(tip.states, resonances=resonances))


def after_change(tip: Tip, rng: np.random.Generator) -> Tip:
    """A change that nobody asked for is usually for the worse."""
    return _redrawn(tip, better=0.15, worse=0.55, rng=rng)


def after_crash(tip: Tip, rng: np.random.Generator) -> Tip:
    wrecked = _with_flaw(_with_flaw(tip, "blunt", rng), str(rng.choice(_FLAWS)), rng)
    return replace(wrecked, barrier_eV=rng.uniform(1, 4))


def after_conditioning(tip: Tip, strength: float, rng: np.random.Generator) -> Tip:
    """Apply a pulse or poke. `strength` is 1 at the threshold and has its full effect from 2.5."""
    if rng.random() >= strength**8:
        return tip
    harshness = min(max((strength - 1) / 1.5, 0.0), 1.0)
    return _redrawn(tip, better=0.2 + 0.2 * harshness, worse=0.2 + 0.1 * harshness, rng=rng)


class Hops(NamedTuple):
    """How far something hops between two sites, and at what rates."""

    size_pm: float
    out_Hz: float
    back_Hz: float


def pulled_hops(closeness: float) -> Hops:
    """Return the hops of an apex atom that a close sample pulls aside, and that springs back.

    `closeness` is the sample's hopping resistance over the junction's. The form is a modeling choice.
    """
    return Hops(min(max(12 * math.sqrt(closeness), 10.0), 100.0), min(closeness**3, 500.0), 500.0)


def pulse_strength(bias_mV: float, duration_s: float) -> float:
    """1 for 2 V and 50 ms. The field matters far more than the time."""
    return abs(bias_mV) / 2000 * (duration_s / 0.05) ** 0.05


def poke_strength(depth_nm: float) -> float:
    """1 for 0.3 nm, and 2.5 for 2 nm."""
    return math.sqrt(depth_nm / 0.3)
