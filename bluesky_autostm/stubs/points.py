"""A plan's `at`: points, a line or a grid, in forms that JSON can carry."""

import cmath
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ophyd_devices.stm import STM, ScanSettings
from ophyd_devices.stm.limits import number, pair

from .arguments import require_count

MOST_POINTS = 1024**2
_FORMS = (
    '"defects", points such as [(0, 0), (1.5, -2)], {"line": [(0, 0), (5, 0)], "points": 21}, or '
    '{"grid": (8, 8)} with any of "size_nm", "center_nm" and "angle_deg"'
)


@dataclass(frozen=True, eq=False)
class Points:
    """Places in scanner coordinates, numbered by their rows in `xy_nm`."""

    xy_nm: NDArray[np.float64]
    order: NDArray[np.intp]  # in which to visit them
    stated: Any  # as `at` again, with nothing left to defaults

    def check(self, stm: STM) -> None:
        for axis in (0, 1):
            stm.position.check_value(self.xy_nm[abs(self.xy_nm[:, axis]).argmax()])


def points_of(at: Any, frame: ScanSettings) -> Points | None:
    """Read `at`; None stands for "defects". A grid covers `frame` unless it says otherwise."""
    if isinstance(at, str) and at.strip().lower() == "defects":
        return None
    if isinstance(at, Mapping) and set(at) == {"line", "points"}:
        return _line(at["line"], at["points"])
    if isinstance(at, Mapping) and "grid" in at and set(at) <= {"grid", "size_nm", "center_nm", "angle_deg"}:
        return _grid(at, frame)
    xy_nm = _as_points(at, f"at is {at!r:.80}. Give {_FORMS}.")
    _require_few(len(xy_nm))
    return Points(xy_nm, np.arange(len(xy_nm)), xy_nm.tolist())


def _line(ends: Any, count: Any) -> Points:
    refusal = f"The line is {ends!r}. Give its two ends in nm, such as [(0, 0), (5, 0)]."
    if len(ends_nm := _as_points(ends, refusal)) != 2:
        raise ValueError(refusal)
    require_count(points=count or 0)
    _require_few(count)
    return Points(
        np.linspace(ends_nm[0], ends_nm[1], count),
        np.arange(count),
        {"line": ends_nm.tolist(), "points": int(count)},
    )


def _grid(at: Mapping[str, Any], frame: ScanSettings) -> Points:
    """Points lie at the centers of the cells, as pixels do, and are numbered row by row."""
    counts = pair(_both(at["grid"]), "the grid's (columns, rows)")
    if not all(count.is_integer() and count > 0 for count in counts):
        raise ValueError(
            f"The grid is {at['grid']!r}. Give whole numbers of columns and rows, such as (8, 8)."
        )
    columns, rows = map(int, counts)
    _require_few(columns * rows)
    size_nm = pair(_both(at.get("size_nm", (frame.width_nm, frame.height_nm))), "the grid's size_nm")
    if min(size_nm) <= 0:
        raise ValueError(f"The grid's size_nm must be above 0, not {at['size_nm']!r}.")
    center_nm = pair(at.get("center_nm", (frame.center_x_nm, frame.center_y_nm)), "the grid's center_nm")
    angle_deg = number(at.get("angle_deg", frame.angle_deg), "the grid's angle_deg")
    x_nm, y_nm = (
        side * ((np.arange(n) + 0.5) / n - 0.5) for side, n in zip(size_nm, (columns, rows), strict=True)
    )
    places_nm = (
        complex(*center_nm) + (x_nm + 1j * y_nm[:, None]) * cmath.rect(1, math.radians(angle_deg))
    ).ravel()
    order = np.arange(columns * rows).reshape(rows, columns)
    order[1::2] = order[1::2, ::-1].copy()  # back and forth, since a long move creeps
    stated = {
        "grid": [columns, rows],
        "size_nm": list(size_nm),
        "center_nm": list(center_nm),
        "angle_deg": angle_deg,
    }
    return Points(np.column_stack([places_nm.real, places_nm.imag]), order.ravel(), stated)


def _both(value: Any) -> Any:
    return value if np.iterable(value) else (value, value)


def _as_points(points: Any, refusal: str) -> NDArray[np.float64]:
    try:
        xy_nm = np.atleast_2d(np.asarray(points, float))
    except (TypeError, ValueError):
        raise ValueError(refusal) from None
    if xy_nm.shape[1:] != (2,) or not len(xy_nm) or not np.isfinite(xy_nm).all():
        raise ValueError(refusal)
    return xy_nm


def _require_few(count: int) -> None:
    if count > MOST_POINTS:
        raise ValueError(
            f"{count} points are more than one run takes, {MOST_POINTS}. Take fewer, or use map_spectra."
        )
