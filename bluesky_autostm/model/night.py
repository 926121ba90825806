"""What `find_area` and `explore` record: places, the steps of a night, and each kind of defect."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from math import nan
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from .records import Outcome, Row

PLACES = "places"  # a `Place` for each overview, square, pulse and crash
STEPS = "steps"  # a `Step` for each run of a night
KINDS = "kinds"  # a `KindSummary` for each kind of defect after each area; the latest counts

Fate = Literal["seen", "offered", "rejected", "used", "pulsed", "crashed"]

CURVES = ("bias_mV", "didv_nS", "didv_error_nS", "clean_didv_nS", "clean_didv_error_nS")


@dataclass(frozen=True, kw_only=True)
class Place(Row):
    """A square of the sample, in scanner coordinates, and what became of it.

    An overview is "seen" or "rejected". A square in it is "offered", and once tried, "rejected" or "used".
    Where the tip "pulsed" or "crashed", the square is the ground that later areas keep off.
    """

    fate: Fate
    is_overview: bool = False
    x_nm: float  # of the center
    y_nm: float
    size_nm: float
    angle_deg: float = 0.0
    reason: str = ""  # why it was rejected
    blocked: float = nan  # the share of it that steps and debris cover
    uid: str = ""  # of the run that holds its image
    stream: str = ""
    index: int = -1  # of that image in `stream`; -1 if there is none
    microscope_time_s: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Step(Row):
    """One run of a night. Times count from the start of the night, through any resuming."""

    number: int  # from 1
    plan: str
    uid: str  # empty if the step failed before its run opened
    area: int  # how many areas had been found when it ended
    outcome: Outcome
    reason: str
    doubt: str = ""
    bias_mV: float = nan  # of the step's last image of the area, and that image's score
    setpoint_pA: float = nan
    score: float = nan
    tip: str = "unknown"  # the name of the latest `TipVerdict`, in lower case
    tip_epoch: int = 0  # as in the verdicts on spectra
    tip_changes: int = 0
    pulses: int = 0
    spectra: int = 0
    good_spectra: int = 0  # good ones of a known tip, those of the clean surface included
    images_s: float = 0.0  # spent on the flawless frames in which spectra were placed
    spectra_s: float = 0.0  # spent on the good spectra, from the first ramp of each to the last
    began_s: float
    microscope_time_s: float  # at its end


@dataclass(frozen=True, kw_only=True, eq=False)
class KindSummary:
    """All that a night knows of one kind of defect. Errors are standard errors; what is unknown is NaN."""

    kind: int
    is_established: bool  # seen too often to be a stray or an artifact of the tip
    count: int
    area_nm2: float  # in which that many were counted
    density_per_nm2: float
    density_error_per_nm2: float
    height_pm: float
    extent_nm: float
    image_pm: NDArray[np.float64]
    image_nm: float  # the side of that image

    good_spectra: int  # with all tips
    peak_mV: float  # the strongest peak that the clean surface lacks, as most tips found it; or NaN
    peak_error_mV: float
    averaged: int  # the spectra in the curves below, which are all of one tip
    tip_epoch: int
    bias_mV: NDArray[np.float64]
    didv_nS: NDArray[np.float64]
    didv_error_nS: NDArray[np.float64]
    clean_didv_nS: NDArray[np.float64]
    clean_didv_error_nS: NDArray[np.float64]

    def to_data(self) -> dict[str, Any]:
        data = dict(vars(self))
        curves = np.array([data.pop(name) for name in CURVES])
        return data | {"curves": curves}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        known = {**data, **dict(zip(CURVES, np.asarray(data["curves"]), strict=True))}
        return cls(**{f.name: nan if known[f.name] is None else known[f.name] for f in fields(cls)})  # type: ignore[arg-type]


def time_by_activity(steps: Sequence[Step]) -> dict[str, float]:
    """Return where the microscope time of these steps went, in seconds. The first two items are kept data."""
    activities = ("images", "spectra", "aiming and retakes", "finding areas", "tuning", "mending the tip")
    spent_s = dict.fromkeys((*activities, "faults"), 0.0)
    for step in steps:
        if step.pulses:
            activity = "mending the tip"
        elif step.outcome in ("fault", "crash", "interrupted", "manual_change"):
            activity = "faults"
        else:
            activity = {"find_area": "finding areas", "tune": "tuning"}.get(step.plan, "aiming and retakes")
        spent_s["images"] += step.images_s
        spent_s["spectra"] += step.spectra_s
        spent_s[activity] += step.microscope_time_s - step.began_s - step.images_s - step.spectra_s
    return spent_s
