"""What a smooth model overlooks: a resonance, a gap's edge, and the resistance at which the apex hops.

Positions are rows of `Space.features`, and heights are on the scale of `ScoreScale`. The chances and widths
were tuned on the development landscapes of harness/landscapes.py.
"""

from dataclasses import dataclass, fields
from math import inf
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from ..space import Array
from .trend import evenly_spread

_Range = tuple[float, float]

_PEAKS = 256  # for each polarity
WIDEST_PEAK = 0.35  # in ln V; anything wider is a hill
# Direction, fading and width, in ln V.
_BANDS = [(1, 0.7, inf), (1, 1.5, inf), (1, 1.5, 1.0), (1, 1.5, 1.4), (-1, 1.5, 1.0), (-1, 1.5, 1.4)]
FOCUS_WIDTH, _FOCUSED_PEAKS = 0.15, 128  # so many lie this near one ln V, to fit a peak there finely


@dataclass(frozen=True, kw_only=True)
class Features:
    """A table of shapes, each a bell in ln V and ln I times a step. The defaults leave out either."""

    chance: Any
    height: Any = 0.0
    height_sd: Any = 0.0
    polarity: Any = 0.0  # 0 for both
    log_v: Any = 0.0
    v_width: Any = inf
    log_i: Any = 0.0
    i_width: Any = inf
    step_at: Any = inf  # the shape is 1 below this ln V, or ln(V / I), and 0 above
    step_width: Any = 1.0  # negative for the reverse
    step_in_r: Any = 0.0  # 1 for a step in ln(V / I)
    band_width: Any = inf  # a second, hard edge lies this far from the step

    @classmethod
    def join(cls, *tables: Self) -> Self:
        """Stack tables, whose fields may be numbers or arrays that broadcast."""
        names = [field.name for field in fields(cls)]
        blocks = [np.reshape(np.broadcast_arrays(*vars(t).values()), (len(names), -1)) for t in tables]
        return cls(**dict(zip(names, np.hstack(blocks, dtype=np.float32), strict=True)))

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})

    def shapes(self, features: Array) -> Array:
        """Return [shape, point], from 0 to 1."""
        v, i, polarity = features[:, :3].T.astype(np.float32)
        f = self[:, None]
        squares = ((v - f.log_v) / f.v_width) ** 2 + ((i - f.log_i) / f.i_width) ** 2
        # On a logarithmic scale, a Gaussian peak has a flatter top.
        bell = 2 / (1 + np.exp(np.minimum(squares / 2, 15)))
        beyond = v - f.step_in_r * i - f.step_at
        step = (1 - np.tanh(beyond / f.step_width)) / 2
        return bell * step * ((f.polarity != -polarity) & (np.abs(beyond) <= f.band_width))


def visible_features(corners: Array, best: Array, focus: tuple[float, float]) -> Features:
    """Return the features of which one may be added to the trend, to explain the trials. Row 0 is none.

    `corners` spans the searched settings, and `best` is the best of them so far. Peaks lie most densely
    about `focus`, a ln V and a polarity.
    """
    (least_v, least_i), (most_v, most_i) = corners[:, :2].min(0), corners[:, :2].max(0)
    edges, cliffs = _steps(least_v, most_v, 0.06), _steps(least_v - most_i, most_v - least_i, 0.2)
    hills = _hills(corners, width=0.4, step=0.65)
    # A band that begins at an edge and fades from there on, upward or downward. It may end at a second edge.
    band_edges, row = np.meshgrid(edges, range(len(_BANDS)))
    way, fading, width = np.moveaxis(np.array(_BANDS)[row], -1, 0)
    band = {"step_at": band_edges, "step_width": -0.03 * way, "log_v": band_edges - way * fading}
    band |= {"v_width": fading, "band_width": width}
    return Features.join(
        Features(chance=0.43),
        _resonances(corners, best, focus, chance=0.2),
        Features(chance=0.08 / hills["log_v"].size, height=0.5, height_sd=0.25, **hills),
        Features(chance=0.08 / len(edges), height=-0.6, height_sd=0.4, step_at=edges, step_width=0.03),
        Features(
            chance=0.14 / band_edges.size, height=1.0, height_sd=0.5, log_i=best[1], i_width=2.0, **band
        ),
        Features(
            chance=0.07 / len(cliffs), height=-0.4, height_sd=0.3, step_at=cliffs, step_width=0.3, step_in_r=1
        ),
    )


def hidden_peaks(corners: Array, best: Array, resonance_odds: float, hill_odds: float) -> Features:
    """Return peaks that may lie between the trials: narrow ones near the best setpoint, and broad ones."""
    narrow = _peaks(corners, best, v_widths=(0.045, 0.11), i_widths=(1.0, 2.5), i_offset=0.27)
    # A better setting at another bias may also lie toward the setpoint that keeps the resistance.
    halfway = narrow["log_i"] + (narrow["log_v"] - best[0]) / 2
    narrow["log_i"][::3] = np.clip(halfway, corners[:, 1].min(), corners[:, 1].max())[::3]
    broad = _hills(corners, width=0.55, step=0.45)
    return Features.join(
        Features(chance=resonance_odds / narrow["log_v"].size, **narrow),
        Features(chance=hill_odds / broad["log_v"].size, **broad),
    )


def _hills(corners: Array, *, width: float, step: float) -> dict[str, Any]:
    (least_v, least_i), (most_v, most_i) = corners[:, :2].min(0), corners[:, :2].max(0)
    polarity, log_v, log_i = np.meshgrid(
        np.unique(corners[:, 2]), _steps(least_v, most_v, step), _steps(least_i, most_i, step)
    )
    return {"polarity": polarity, "log_v": log_v, "v_width": width, "log_i": log_i, "i_width": 1.2 * width}


def _resonances(corners: Array, best: Array, focus: tuple[float, float], chance: float) -> Features:
    peaks = _peaks(corners, best, v_widths=(0.06, WIDEST_PEAK), i_widths=(0.3, 2.5), i_offset=0.6)
    log_v, polarity, moved = peaks["log_v"], peaks["polarity"], _FOCUSED_PEAKS
    log_v[-moved:], polarity[-moved:] = focus[0] + np.linspace(-FOCUS_WIDTH, FOCUS_WIDTH, moved), focus[1]
    # Where peaks lie more densely each is less likely, so that no bias is favored.
    span = len(np.unique(corners[:, 2])) * max(np.ptp(corners[:, 0]), 2 * FOCUS_WIDTH)
    near = (np.abs(log_v - focus[0]) <= 1.001 * FOCUS_WIDTH) & (polarity == focus[1])
    room = 1 / ((len(log_v) - moved) / span + near * moved / (2 * FOCUS_WIDTH))
    return Features(chance=chance * room / room.sum(), height=0.55, height_sd=0.3, **peaks)


def _peaks(
    corners: Array, best: Array, *, v_widths: _Range, i_widths: _Range, i_offset: float
) -> dict[str, Array]:
    """Spread peaks evenly over bias and widths, some `i_offset` widths from the best setpoint."""
    (least_v, least_i), (most_v, most_i) = corners[:, :2].min(0), corners[:, :2].max(0)
    polarities = np.unique(corners[:, 2])
    even = evenly_spread(_PEAKS * len(polarities), 4).T
    i_width = i_widths[0] * (i_widths[1] / i_widths[0]) ** even[3]
    return {
        "polarity": np.resize(polarities, even.shape[1]),
        "log_v": least_v + (most_v - least_v) * even[0],
        "v_width": v_widths[0] * (v_widths[1] / v_widths[0]) ** even[1],
        "log_i": np.clip(best[1] + i_offset * i_width * ndtri(even[2]), least_i, most_i),
        "i_width": i_width,
    }


def _steps(low: float, high: float, step: float) -> Array:
    return np.linspace(low, high, 1 + round((high - low) / step))
