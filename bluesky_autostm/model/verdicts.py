"""What a plan records beside its spectra: the defects that it found, the drift, and a verdict on each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from math import nan
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from .records import Row

TargetRole = Literal["defect", "clean", "point"]

UNKNOWN_TIP = -1


@dataclass(frozen=True, kw_only=True)
class Verdict(Row):
    """One attempt at a spectrum. A lost sweep has `index` -1, and the fault "lost"."""

    number: int  # from 1
    role: TargetRole  # "clean" is the bare surface, which also shows whether the tip has changed
    target: int  # which defect of the survey, or which of the points asked for, from 0; -1 if clean
    kind: int = -1  # of a defect
    attempt: int = 1  # 2 and over are retakes
    stream: str = ""
    index: int = -1  # of the spectrum in `stream`, from 0
    survey: int = -1  # the target was chosen in `survey_stream(survey)`; -1 if no image was taken
    x_nm: float  # where that image shows the target, in scanner coordinates
    y_nm: float
    position_error_nm: float = nan  # the tip's probable (rms) distance from the target, halfway through
    smear_nm: float = nan  # how far drift and creep moved the tip during the sweep
    from_mV: float = nan  # as swept, which is less than was asked for if that would have saturated
    to_mV: float = nan
    is_good: bool = False
    faults: str = ""  # with spaces between
    diagnosis: str = ""
    tip_epoch: int = 0  # as known at the time: see `with_known_tips`
    microscope_time_s: float  # since the run began, at the end of this attempt


# Stands in where a spectrum has no verdict, as in a stock plan.
UNJUDGED = Verdict(
    number=-1,
    role="point",
    target=-1,
    x_nm=nan,
    y_nm=nan,
    faults="unjudged",
    tip_epoch=UNKNOWN_TIP,
    microscope_time_s=nan,
)


def with_known_tips(verdicts: Sequence[Verdict]) -> list[Verdict]:
    """Set `tip_epoch` to -1 wherever it is not known which tip took a spectrum.

    A tip change shows only in the next spectrum of the clean surface. So a spectrum belongs to its epoch only
    if a good clean one of that epoch follows it. Average spectra within one epoch, and never those of -1.

    Parameters
    ----------
    verdicts
        Those of one run, in order. If none is of the clean surface, they are returned as they are.

    Returns
    -------
    list of Verdict

    Examples
    --------
    >>> usable = [v for v in with_known_tips(verdicts) if v.is_good and v.tip_epoch == 0]  # doctest: +SKIP
    """
    checked_until = {v.tip_epoch: v.number for v in verdicts if v.role == "clean" and v.is_good}
    if not any(verdict.role == "clean" for verdict in verdicts):
        return list(verdicts)
    return [
        each if each.number <= checked_until.get(each.tip_epoch, 0) else replace(each, tip_epoch=UNKNOWN_TIP)
        for each in verdicts
    ]


@dataclass(frozen=True, kw_only=True)
class Sighting(Row):
    """One short scan of a landmark, and where the sample then was. A miss has `is_found` false."""

    survey: int
    stream: str
    index: int  # of the scan in `stream`
    is_found: bool
    x_nm: float  # how far the sample has drifted since the survey began, without the scanner's creep
    y_nm: float
    error_nm: float  # the rms error of a tip that is sent to the landmark now
    surprise_nm: float  # how far the landmark lay from where it was expected; NaN after a miss
    duration_s: float  # of the scan, with the trip to it
    microscope_time_s: float


@dataclass(frozen=True, kw_only=True, eq=False)
class Survey:
    """The defects of one stored frame. Kinds are numbered for all the runs that share a `SpectraHistory`."""

    stream: str
    index: int  # of the frame in `stream`
    area_nm2: float  # that could be searched; if it is 0, finding no defect says nothing

    xy_nm: NDArray[np.float64]  # a row for each defect, in scanner coordinates
    kind: NDArray[np.int64]
    extent_nm: NDArray[np.float64]
    height_pm: NDArray[np.float64]

    kinds: NDArray[np.int64]  # the numbers of the kinds in this frame, and of each:
    kind_extent_nm: NDArray[np.float64]
    kind_height_pm: NDArray[np.float64]
    kind_image_pm: NDArray[np.float64]  # the mean of its members, [kind, row, column]
    kind_image_nm: NDArray[np.float64]  # the side of that image

    def to_data(self) -> dict[str, Any]:
        return {
            key: value for key, value in vars(self).items() if np.size(value)
        }  # Zarr holds no empty array

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        none = {"xy_nm": np.empty((0, 2)), "kind": np.empty(0, int), "kinds": np.empty(0, int)}
        own = {item.name: data.get(item.name, none.get(item.name, np.empty(0))) for item in fields(cls)}
        return cls(**{key: np.asarray(v) if np.ndim(v) else v for key, v in own.items()})  # type: ignore[arg-type]
