"""The settings that may be tried. A point is a row: bias in mV, setpoint in pA, then any further axes."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
Allowed = Callable[[Array, Array], Any]

MAP_SIDE = 32

_BIAS_STEPS, _SETPOINT_STEPS = 49, 13  # electronic structure is sharp in bias; nothing is in setpoint
_AXIS_STEPS = 9
_SCATTERED = 512  # candidates spread over all axes, where there are further ones
_MOST_AXES = 6
_USUAL_AREA = 23.0  # (1 + ln 51)(1 + ln 40)
_LEAST_BIAS_MV = 10.0  # how near a range that straddles zero comes to it
_NEIGHBORS = np.exp([(v, i) for v in (-0.04, 0, 0.04) for i in (-0.15, 0, 0.15) if v or i])  # half steps

# The keys of an outcome that are not settings.
OUTCOME_KEYS = {"_id", "effort", "overhead", "score", "score_sd", "has_signal", "has_lattice", "hazard"}


def log_resistance(points: Array) -> Array:
    """Return ln(R / MOhm)."""
    return np.log(1e3 * np.abs(points[..., 0]) / points[..., 1])


class Space:
    """A box of settings, less what the instrument's limits refuse."""

    def __init__(
        self,
        bias_mV: Sequence[float],
        setpoint_pA: Sequence[float],
        axes: Mapping[str, Sequence[float]],
        allowed: Sequence[Allowed],
        both_polarities: bool,
    ) -> None:
        if taken := {"bias_mV", "setpoint_pA", *OUTCOME_KEYS} & set(axes):
            raise ValueError(f"An axis cannot be called {min(taken)!r}: a trial has that field. Rename it.")
        if len(axes) > _MOST_AXES:
            raise ValueError(f"{len(axes)} further axes are too many to search. Give at most {_MOST_AXES}.")
        self.names = ("bias_mV", "setpoint_pA", *axes)
        self._bias_ranges = _bias_ranges(bias_mV, both_polarities)
        self._setpoint_range = _setpoint_range(setpoint_pA)
        self._axis_ranges = [_range(name, bounds) for name, bounds in axes.items()]
        self._allowed = allowed

        box = self._plane(_BIAS_STEPS * len(self._bias_ranges), _SETPOINT_STEPS)
        inside = self.allows(box)
        if not inside.any():
            raise ValueError(
                f"The limits allow no setting with bias_mV={tuple(bias_mV)} and "
                f"setpoint_pA={tuple(setpoint_pA)}. Move the ranges to a higher bias or a lower setpoint, "
                "or widen the limits if the sample can take it."
            )
        self.allowed_share = float(inside.mean())
        self._grid = np.unique(box[inside], axis=0)
        self.least_log_r = float(log_resistance(self._grid).min())
        self.most_log_r = float(log_resistance(self._grid).max())
        self.polarities = len(self._bias_ranges)
        self.corners = self.features(
            self.complete(self._plane(2 * self.polarities, 2), self.highest_resistance())
        )
        self.size = self._size()
        self.map_axes = self._axes(MAP_SIDE, MAP_SIDE)

    def allows(self, points: Array) -> Mask:
        """Say which points the instrument's limits accept."""
        accepted = np.ones(len(points), bool)
        for allowed in self._allowed:
            accepted &= np.asarray(allowed(points[:, 0], points[:, 1]), bool)
        return accepted

    def clip(self, points: Array) -> Array:
        """Return the nearest points of the box. A bias of a polarity that is not searched is mirrored."""
        bias = points[:, 0]
        low, high = np.where(bias[:, None] < 0, self._bias_ranges[0], self._bias_ranges[-1]).T
        rest = np.array([self._setpoint_range, *self._axis_ranges])
        bias = np.clip(np.copysign(bias, low), low, high)
        return np.column_stack([bias, np.clip(points[:, 1:], rest[:, 0], rest[:, 1])])

    def candidates(self, around: Array) -> Array:
        """Return allowed points to choose among: dense in each axis about `around`, scattered elsewhere."""
        neighbors = self.clip(self.complete(around[:2] * _NEIGHBORS, around))
        plane = np.vstack([self.complete(self._grid, around), neighbors[self.allows(neighbors)]])
        if not self._axis_ranges:
            return plane
        rng = np.random.default_rng(0)
        scattered = plane[rng.integers(len(plane), size=_SCATTERED)]
        lines = []
        for column, (low, high) in enumerate(self._axis_ranges, start=2):
            steps = (np.geomspace if _spans_ratios(low, high) else np.linspace)(low, high, _AXIS_STEPS)
            scattered[:, column] = rng.choice(steps, _SCATTERED)
            lines.append(np.tile(around, (_AXIS_STEPS, 1)))
            lines[-1][:, column] = steps
        points = np.vstack([plane, scattered, *lines])
        return points[self.allows(points)]

    def complete(self, junctions: Array, around: Array) -> Array:
        """Give (bias, setpoint) rows the further axes of `around`."""
        return np.hstack([junctions, np.tile(around[2:], (len(junctions), 1))])

    def map_points(self, around: Array) -> Array:
        return self.complete(self._plane(MAP_SIDE, MAP_SIDE), around)

    def highest_resistance(self) -> Array:
        """Return the allowed point of highest resistance, with further axes in their middle."""
        middles = [math.sqrt(a * b) if _spans_ratios(a, b) else (a + b) / 2 for a, b in self._axis_ranges]
        grid = self._grid[::-1]  # a tie between polarities goes to the positive one
        return np.append(grid[log_resistance(grid).argmax()], middles)

    def features(self, points: Array) -> Array:
        """Return ln |V|, ln I, the polarity, and each further axis scaled to 0..1."""
        columns = [np.log(np.abs(points[:, 0])), np.log(points[:, 1]), np.sign(points[:, 0])]
        for values, (low, high) in zip(points.T[2:], self._axis_ranges, strict=True):
            if _spans_ratios(low, high):
                values, low, high = np.log(np.maximum(values, low / 10)), math.log(low), math.log(high)
            columns.append((values - low) / (high - low or 1.0))
        return np.column_stack(columns)

    def distances(self, points: Array, others: Array) -> Array:
        """Return [point, other]: how far apart they are in `features`."""
        return np.linalg.norm(self.features(points)[:, None] - self.features(others), axis=2)

    def unit(self, points: Array) -> Array:
        """Scale every axis linearly to 0..1."""
        bias = (self._bias_ranges[0][0], self._bias_ranges[-1][1])
        low, high = np.array([bias, self._setpoint_range, *self._axis_ranges]).T
        return (points - low) / np.where(high > low, high - low, 1.0)

    def point(self, setting: Mapping[str, Any], default: Array | None = None) -> Array:
        """Read a point from a mapping; what it lacks comes from `default`."""
        known = {} if default is None else self.setting(default)
        values = [known.get(name) if setting.get(name) is None else setting[name] for name in self.names]
        point = np.array(values, float)
        if not np.isfinite(point).all() or point[0] == 0 or point[1] <= 0:
            raise ValueError(
                f"{dict(zip(self.names, values, strict=True))} is no setting. "
                "Give a finite number for each, with a bias other than 0 and a setpoint above 0."
            )
        return point

    def setting(self, point: Array) -> dict[str, float]:
        return dict(zip(self.names, point.tolist(), strict=True))

    def _size(self) -> float:
        """Return the work of a search here, relative to one over 10-510 mV and 50-2000 pA or more."""
        spans = np.ptp(self.features(self.complete(self._grid, self.highest_resistance()))[:, :2], axis=0)
        plane = min(1.0, math.sqrt(np.prod(1 + spans) / _USUAL_AREA))
        further = sum(high > low for low, high in self._axis_ranges)
        return plane * (1 + 0.5 * (len(self._bias_ranges) - 1 + further))

    def _axes(self, biases: int, setpoints: int) -> tuple[Array, Array]:
        each = biases // len(self._bias_ranges)
        bias = np.concatenate([_log_steps(*bounds, each) for bounds in self._bias_ranges])
        return bias, _log_steps(*self._setpoint_range, setpoints)

    def _plane(self, biases: int, setpoints: int) -> Array:
        return np.stack(np.meshgrid(*self._axes(biases, setpoints)), axis=-1).reshape(-1, 2)


def _log_steps(low: float, high: float, count: int) -> Array:
    return np.clip(np.geomspace(low, high, count), low, high)  # rounding must not leave the range


def _spans_ratios(low: float, high: float) -> bool:
    """Speeds and gains act by ratios; positions and narrow ranges do not."""
    return low > 0 and high >= 4 * low


def _range(name: str, bounds: Sequence[float]) -> tuple[float, float]:
    try:
        low, high = np.asarray(bounds, float).tolist()
        finite = math.isfinite(low) and math.isfinite(high)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be two numbers, (lowest, highest); got {bounds!r}.") from None
    if not finite:
        raise ValueError(f"{name}=({low:g}, {high:g}) is not finite. Give two numbers, (lowest, highest).")
    if low > high:
        raise ValueError(f"{name}=({low:g}, {high:g}) is reversed. Write ({high:g}, {low:g}).")
    return low, high


def _bias_ranges(bounds: Sequence[float], both_polarities: bool) -> list[tuple[float, float]]:
    """Return one range for each polarity that is searched, the negative one first."""
    low, high = _range("bias_mV", bounds)
    given, largest = f"bias_mV=({low:g}, {high:g})", max(-low, high)
    if 0 < largest < 5:
        raise ValueError(f"{given} looks like volts. Give millivolts: ({low * 1e3:g}, {high * 1e3:g}).")
    if largest > 10_000:
        raise ValueError(f"{given} goes beyond 10 V, where nothing tunnels. Give millivolts.")
    if low == 0 or high == 0:
        raise ValueError(f"{given} ends at 0, where the tip would dive. End it at 10 mV, say.")
    if low < 0 < high:
        if not both_polarities:
            raise ValueError(
                f"{given} straddles 0, where the tip would dive. Give a range of one sign, "
                "or pass both_polarities=True to search either side of it."
            )
        return [(low, max(low, -_LEAST_BIAS_MV)), (min(high, _LEAST_BIAS_MV), high)]
    return sorted([(low, high), (-high, -low)]) if both_polarities else [(low, high)]


def _setpoint_range(bounds: Sequence[float]) -> tuple[float, float]:
    low, high = _range("setpoint_pA", bounds)
    given = f"setpoint_pA=({low:g}, {high:g})"
    if low <= 0:
        raise ValueError(f"{given} must lie above 0: a setpoint is a magnitude, whatever the polarity.")
    if high < 5:
        unit, factor = ("amperes", 1e12) if high < 1e-5 else ("nanoamperes", 1e3)
        raise ValueError(
            f"{given} looks like {unit}. Give picoamperes: ({low * factor:g}, {high * factor:g})."
        )
    return low, high
