"""Turning whatever a user puts in a run's metadata into JSON."""

import math
from collections.abc import Mapping, Set
from dataclasses import asdict, is_dataclass
from datetime import date
from typing import Any

import numpy as np

_LARGEST_EXACT = 2**53 - 1  # Tiled clamps whole numbers beyond it without a word


def plain(value: Any, secret: str | None = None) -> Any:
    """Return `value` as strict JSON with `secret` blanked. NaN becomes None; what has no form, its text."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    match value:
        case None | bool():
            return value
        case float() if math.isnan(value):
            return None
        case int() | float() if abs(value) <= _LARGEST_EXACT:
            return value
        case Mapping():
            return {_text(key, secret): plain(item, secret) for key, item in value.items()}
        case list() | tuple() | Set():
            return [plain(item, secret) for item in value]
        case date():
            return value.isoformat()
    return _text(value, secret)


def _text(value: Any, secret: str | None) -> str:
    text = str(value).encode(errors="backslashreplace").decode().replace("\0", "\\x00")
    return text.replace(secret, "***") if secret else text
