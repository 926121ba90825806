"""Checks of a number, and what a converter makes of it."""

import math
from typing import Any

import numpy as np


def rounded(value: Any, step: float) -> Any:
    """Return a number or an array as a converter with this step gives it."""
    return np.rint(value / step) * step if step else value


def finite(value: float, name: str) -> float:
    if not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, not {value}.")
    return float(value)


def positive(value: float, name: str) -> float:
    if finite(value, name) <= 0:
        raise ValueError(f"{name} must be above 0, not {value:g}.")
    return float(value)
