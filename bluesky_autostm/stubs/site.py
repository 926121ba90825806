"""An imaged area, and the places in it at which spectra can be taken."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bluesky_autostm.analysis import Defects
from bluesky_autostm.analysis.landing import Place, Registration, register
from bluesky_autostm.analysis.landing.sites import (
    center_errors_nm,
    clean_place_px,
    searched_area_nm2,
    whole_defects,
)
from bluesky_autostm.model import Frame, Survey
from bluesky_autostm.model.verdicts import TargetRole

from .frames import Measurement
from .spectra_history import SpectraHistory
from .tracking import Tracker


@dataclass(frozen=True, kw_only=True, eq=False)
class Target:
    """A place at which to take a spectrum. A `Site` makes those that follow the drift.

    Parameters
    ----------
    xy_nm
        Scanner coordinates. The tip is sent to exactly these if there is no `place`.
    number, role, kind
        As in the `Verdict`.
    place, is_pixel
        What the site knows of it, and whether that is from a pixel, so that its frame shows it at `xy_nm`.
    center_error_nm
        The rms distance of the place from what is meant, such as a defect's true center.

    Examples
    --------
    >>> yield from measure_at(spectra, Target(xy_nm=(1.5, -2.0)))  # doctest: +SKIP
    """

    xy_nm: tuple[float, float]
    number: int = 0
    role: TargetRole = "point"
    kind: int = -1
    place: Place | None = None
    is_pixel: bool = False
    center_error_nm: float = 0.0


@dataclass(frozen=True, kw_only=True, eq=False)
class Site:
    """An area as one frame showed it. `survey_area` makes it.

    Attributes
    ----------
    taken, frame
        That frame, with and without its trial.
    defects
        All that `find_defects` found in it.
    survey, number
        What is stored: the defects that lie whole in the frame, with lasting numbers for their kinds.
    tolerance_nm
        The distance from its target within which nearly every spectrum should land.

    Examples
    --------
    >>> site = yield from survey_area(spectra)  # doctest: +SKIP
    >>> yield from measure_at(spectra, site.target_at_pixel((40, 12)))  # doctest: +SKIP
    """

    taken: Measurement
    defects: Defects
    survey: Survey
    number: int
    tolerance_nm: float
    tracker: Tracker

    @property
    def frame(self) -> Frame:
        return self.taken.frame

    @property
    def position_nm(self) -> tuple[float, float]:
        """Roughly where the frame shows the place that is under the tip, in scanner coordinates."""
        return pair_of(self.tracker.navigator.tip_nm)

    @property
    def defect_targets(self) -> list[Target]:
        """A target for each defect of the survey, in its order."""
        survey, whole = self.survey, whole_defects(self.defects)
        errors_nm = center_errors_nm(self.defects)[whole]
        return [
            self.target_at_pixel(
                xy_px, number, role="defect", kind=int(kind), center_error_nm=float(error_nm)
            )
            for number, (xy_px, kind, error_nm) in enumerate(
                zip(self.defects.xy_px[whole], survey.kind, errors_nm, strict=True)
            )
        ]

    def clean_target(self) -> Target:
        """Return the place that is furthest from defects and steps."""
        return self.target_at_pixel(clean_place_px(self.defects), -1, role="clean")

    def target_at_pixel(self, xy_px: ArrayLike, number: int = 0, **fields: Any) -> Target:
        """Return what the frame's trace shows at (x, y), however drift and creep have distorted the frame."""
        place, xy_nm = self.tracker.navigator.place_at_pixel(xy_px), self.frame.to_scanner_nm(xy_px)
        return Target(xy_nm=pair_of(complex(*xy_nm)), number=number, place=place, is_pixel=True, **fields)

    def target_at_point(self, xy_nm: ArrayLike, number: int = 0, **fields: Any) -> Target:
        """Return the place that had these scanner coordinates when the frame began."""
        point_nm = complex(*np.asarray(xy_nm, float))
        place = self.tracker.navigator.place_at_start(point_nm)
        return Target(xy_nm=pair_of(point_nm), number=number, place=place, **fields)

    def as_shown(self, target: Target) -> Target:
        """Return a target as the frame shows it, going by what is now known of the drift."""
        if target.is_pixel or target.place is None:
            return target
        place, error_nm = self.tracker.navigator.as_shown(target.place)
        error_nm = math.hypot(error_nm, target.center_error_nm)
        return replace(
            target, xy_nm=pair_of(place.xy_nm), place=place, is_pixel=True, center_error_nm=error_nm
        )

    def register(self, other: Frame) -> Registration | None:
        """Lay another frame of the area, such as a resumed run's, over this one; None if they do not match.

        The result has `to_other_px(xy_px)`, `from_other_px(xy_px)` and `error_nm`.
        """
        is_turned = abs(math.remainder(other.angle_deg - self.frame.angle_deg, 360)) > 1
        return None if is_turned else register(self.tracker.navigator.landmarks, other)


def pair_of(xy_nm: complex) -> tuple[float, float]:
    return float(xy_nm.real), float(xy_nm.imag)


def survey_of(taken: Measurement, defects: Defects, history: SpectraHistory) -> Survey:
    """List the whole defects, and enter them and their kinds in the history."""
    whole = whole_defects(defects)
    own_numbers, of_defect, counts = np.unique(defects.kind[whole], return_inverse=True, return_counts=True)
    kinds = [replace(defects.kinds[own], count=int(n)) for own, n in zip(own_numbers, counts, strict=True)]
    numbers = np.array(history.number_kinds(kinds), np.int64)
    lasting, first = np.unique(numbers, return_index=True)  # two of the image's kinds may be one known kind
    survey = Survey(
        stream=taken.trial.stream,
        index=taken.trial.index,
        area_nm2=searched_area_nm2(defects),
        xy_nm=taken.frame.to_scanner_nm(defects.xy_px[whole]),
        kind=numbers[of_defect],
        extent_nm=defects.extent_nm[whole],
        height_pm=defects.height_pm[whole],
        kinds=lasting,
        kind_extent_nm=np.array([kinds[each].extent_nm for each in first]),
        kind_height_pm=np.array([kinds[each].height_pm for each in first]),
        kind_image_pm=np.array([kinds[each].mean_image_pm for each in first]),
        kind_image_nm=np.array([kinds[each].image_size_nm for each in first]),
    )
    history.counts.update(survey.kind.tolist())
    return survey
