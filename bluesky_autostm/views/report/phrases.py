"""Numbers in words, as the sections share them."""

from collections.abc import Sequence
from math import isfinite
from typing import TypeVar

import numpy as np

from bluesky_autostm.model import Result, Trial

Item = TypeVar("Item")


def setting(of: Trial | Result) -> str:
    further = "".join(f", {name} {value:.4g}" for name, value in of.axes.items() if isfinite(value))
    return f"{of.bias_mV:.4g} mV, {of.setpoint_pA:.4g} pA{further}"


def score(value: float, sd: float) -> str:
    if not isfinite(value):
        return "none"
    return f"{value:.2f} ± {sd:.2f}" if isfinite(sd) else f"{value:.2f}"


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + "." * (not text.endswith((".", "!", "?")))


def spread(items: Sequence[Item], most: int) -> list[Item]:
    """Return at most `most` items, evenly from the first to the last."""
    return [items[round(place)] for place in np.linspace(0, len(items) - 1, min(most, len(items)))]


def abridged(rows: list[list[str]], plural: str, most: int = 30) -> list[list[str]]:
    """Return a table's rows or, of too many, the first and the last with a word on the rest."""
    if (between := len(rows) - most) < 2:
        return rows
    gap = [""] * (len(rows[0]) - 1) + [f"{between:,} more {plural} lie between these, in the stored run."]
    return [*rows[: most // 3], gap, *rows[most // 3 + between :]]
