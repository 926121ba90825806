"""Checks on numbers that users pass. All run before anything moves."""

import math
from numbers import Integral, Real
from typing import Any


def require_positive(**arguments: Any) -> None:
    """Refuse any argument that is neither None nor a number above 0."""
    for name, value in arguments.items():
        if not (value is None or (isinstance(value, Real) and 0 < float(value) < math.inf)):
            raise ValueError(f"{name} must be a number above 0, not {value!r}.")


def require_count(**arguments: Any) -> None:
    """Refuse any argument that is neither None nor a whole number above 0."""
    for name, value in arguments.items():
        if not (value is None or (isinstance(value, Integral) and int(value) > 0)):
            raise ValueError(f"{name} must be a whole number above 0, not {value!r}.")
