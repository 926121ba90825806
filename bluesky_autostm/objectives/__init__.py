"""Objectives: what a plan maximizes, and all that it knows of an image."""

from typing import Any

from .base import Evaluation, Objective
from .features import Features
from .function import FunctionObjective
from .lattice import BraggAmplitude, LatticeScore

__all__ = ["BraggAmplitude", "Evaluation", "Features", "LatticeScore", "Objective", "make_objective"]

_BY_NAME = {kind.name: kind for kind in (LatticeScore, BraggAmplitude, Features)}


def make_objective(
    objective: Any = "score", *, material: str | None = None, spacing_nm: float | None = None
) -> Objective:
    """Turn a plan's `objective` argument into an `Objective`.

    Parameters
    ----------
    objective
        "score", "bragg_pm", "features", an `Objective`, or `function(frame, quality)` that returns a value,
        or a value and its standard error.
    material, spacing_nm
        What is known of the lattice. They fill in what an `Objective` was not given.

    Returns
    -------
    Objective

    Examples
    --------
    >>> make_objective("score", material="graphene").describe()
    {'name': 'score', 'material': 'graphene', 'spacing_nm': None}
    """
    if isinstance(objective, Objective):
        known = objective.for_run()
        Objective.__init__(
            known, material=objective.material or material, spacing_nm=objective.spacing_nm or spacing_nm
        )
        return known
    if isinstance(objective, str) and objective in _BY_NAME:
        return _BY_NAME[objective](material=material, spacing_nm=spacing_nm)
    if callable(objective) and not isinstance(objective, type):
        return FunctionObjective(objective, material=material, spacing_nm=spacing_nm)
    raise ValueError(
        f"Unknown objective {objective!r}. Give {', '.join(map(repr, _BY_NAME))}, an Objective, "
        "or the function itself."
    )
