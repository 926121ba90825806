"""What the live view shows. Apart from the drawing, so that the RunEngine's process needs no matplotlib."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from bluesky_autostm.model import Frame, MapPreview, Notice, Result, Spectrum, Trial, Verdict
from bluesky_autostm.model.night import Place, Step


class Judged(NamedTuple):
    """A spectrum with the verdict on it."""

    verdict: Verdict
    spectrum: Spectrum


@dataclass(frozen=True, kw_only=True)
class Moment:
    """A run so far."""

    start: Mapping[str, Any]
    trials: tuple[Trial, ...] = ()
    notices: tuple[Notice, ...] = ()
    frame: Frame | None = None  # the latest
    trial: Trial | None = None  # of `frame`
    layers: ArrayLike | None = None  # the latest event of the surrogate stream
    survey_frame: Frame | None = None  # in which the latest spectra were placed
    verdicts: tuple[Verdict, ...] = ()
    judged: tuple[Judged, ...] = ()  # the latest few
    previews: tuple[Mapping[str, Any], ...] = ()  # the scalars of each state of a map
    preview: MapPreview | None = None  # the latest
    places: tuple[Place, ...] = ()
    steps: tuple[Step, ...] = ()  # of a night
    step: "Moment | None" = None  # the latest run within a night
    result: Result | None = None
