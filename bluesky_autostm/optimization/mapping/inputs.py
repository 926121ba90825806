"""Checks what the mapper is given."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .grid import Array, Grid

MOST_PIXELS = 512 * 512
MOST_POINTS = 16_384
MOST_VALUES = 2**28  # 2 GB for each of the predicted mean and sd


def checked_topography(z_pm: ArrayLike) -> Array:
    z = _numbers(z_pm, "The topography")
    if z.ndim != 2 or z.size < 2:
        raise ValueError(f"The topography has the shape {z.shape}. Pass one image, as [row, column].")
    if z.size > MOST_PIXELS:
        raise ValueError(
            f"A grid of {z.shape[0]} x {z.shape[1]} places is more than the 512 x 512 that can be mapped. "
            "Bin the topography to the grid of the spectra."
        )
    if missing := np.sum(~np.isfinite(z)):
        raise ValueError(
            f"{missing} of the topography's {z.size} heights are NaN or infinite. "
            "Crop an unfinished scan to its finished rows, or fill the gaps."
        )
    return z


def checked_place(place: Any, grid: Grid) -> int:
    """Return the index of a (row, column)."""
    pair = _numbers(place, "A place")
    if pair.shape != (2,) or not np.all(pair == np.floor(pair)):
        raise ValueError(f"The place {place!r} is not a pixel. Pass (row, column), as two whole numbers.")
    if np.any(pair < 0) or np.any(pair >= grid.shape):
        raise ValueError(
            f"The place {place!r} is outside the grid. "
            f"Rows run from 0 to {grid.rows - 1}, and columns from 0 to {grid.columns - 1}."
        )
    return int(pair @ (grid.columns, 1))


def checked_spectrum(spectrum: ArrayLike, grid: Grid, points: int | None) -> Array:
    values = np.atleast_1d(_numbers(spectrum, "A spectrum"))
    if values.ndim != 1 or not len(values):
        raise ValueError(
            f"The spectrum has the shape {values.shape}. Pass one value for each bias, in one row."
        )
    if points is not None and len(values) != points:
        raise ValueError(
            f"This spectrum has {len(values)} points, and the earlier ones have {points}. "
            "Use one sweep for the whole map, or interpolate to the first one's biases."
        )
    check_size(grid.size, len(values))
    if missing := np.sum(~np.isfinite(values)):
        raise ValueError(
            f"{missing} of the spectrum's {len(values)} values are NaN or infinite. "
            "Measure it again, or call skip() for this place."
        )
    return values


def check_size(places: int, points: int) -> None:
    if points > (most := min(MOST_POINTS, MOST_VALUES // places)):
        raise ValueError(
            f"Spectra of {points} points are too long for a map of {places} places, which can hold {most}. "
            "Average neighboring points, or map fewer places."
        )


def check_options(target_error: float, goal: str, quantity: Any, travel_cost: float, seed: Any) -> None:
    if seed is not None and not (isinstance(seed, Integral) and int(seed) >= 0):
        raise ValueError(f"seed is {seed!r}. Give a whole number from 0.")
    if not (isinstance(target_error, Real) and 0 <= float(target_error) < 1):
        raise ValueError(
            f"target_error is {target_error!r}. Give a share of the spectra's variation, from 0 to below 1, "
            "such as 0.25."
        )
    if goal not in ("map", "maximum"):
        raise ValueError(f'goal is {goal!r}. Choose "map" or "maximum".')
    if quantity is not None and not callable(quantity):
        raise TypeError(f"quantity is {quantity!r}. Pass a function that turns a spectrum into one number.")
    if goal == "maximum" and quantity is None:
        raise ValueError('goal="maximum" needs a quantity: a function that turns a spectrum into one number.')
    if not 0 <= travel_cost < math.inf:
        raise ValueError(
            f"travel_cost is {travel_cost!r}. Give a pixel's travel time over a spectrum's time."
        )


def checked_quantity(value: Any) -> float:
    """None and NaN mean that the spectrum has no such quantity, like the gap of a metal."""
    number = _numbers(math.nan if value is None else value, "What quantity returns")
    if number.size != 1:
        raise ValueError(f"quantity returned {number.size} values. It must return one number for a spectrum.")
    return number.item()


def _numbers(values: Any, name: str) -> Array:
    """Return a copy as floats, with NaN for masked values."""
    try:
        if not np.iscomplexobj(values):
            return np.ma.filled(np.ma.array(values, dtype=float, copy=True), np.nan)
    except (TypeError, ValueError):
        pass
    raise TypeError(f"{name} must be real numbers, but is {values!r:.60}.")
