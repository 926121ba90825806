"""What the live view shows. Apart from the drawing, so that the RunEngine's process needs no matplotlib."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from bluesky_autostm.model import Frame, Notice, Result, Trial


@dataclass(frozen=True, kw_only=True)
class Moment:
    """A run so far."""

    start: Mapping[str, Any]
    trials: tuple[Trial, ...] = ()
    notices: tuple[Notice, ...] = ()
    frame: Frame | None = None  # the latest
    trial: Trial | None = None  # of `frame`
    layers: ArrayLike | None = None  # the latest event of the surrogate stream
    result: Result | None = None
