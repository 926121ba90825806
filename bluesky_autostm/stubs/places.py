"""Places away from the imaged area, for checking and pulsing the tip."""

import cmath
import math
from collections.abc import Iterable
from dataclasses import replace

from ophyd_devices.stm import LimitError, Limits, ScanSettings

from .area import center_of, centered, is_allowed
from .run import Run

_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))  # successive places on a circle never coincide
_TRIES = 21  # all round the circle
_SURVEY_NM, _SURVEY_PIXELS = 30.0, 256
_STILL_NM, _STILL_TRACE_S = 0.02, 0.128
_SURVEY_NM_PER_S = 60.0  # a line a second; but at most three times the operator's own speed


def survey_scan(full: ScanSettings, limits: Limits) -> ScanSettings:
    """Return a scan wide enough to hold several defects, which a frame chosen to show atoms seldom is."""
    faster = min(_SURVEY_NM_PER_S, 3 * full.speed_nm_per_s, limits.max_speed_nm_per_s)
    side_nm, pixels = min(_SURVEY_NM, limits.max_size_nm), min(_SURVEY_PIXELS, limits.max_pixels)
    survey = replace(full, width_nm=side_nm, height_nm=side_nm, pixels=pixels, lines=pixels)
    return replace(survey, speed_nm_per_s=max(full.speed_nm_per_s, faster))


def still_scan(full: ScanSettings, limits: Limits) -> ScanSettings:
    """Return a scan far smaller than an atom, which records the height 4,000 times a second for 16 s."""
    sizes = {"width_nm": _STILL_NM, "height_nm": _STILL_NM, "speed_nm_per_s": _STILL_NM / _STILL_TRACE_S}
    return replace(full, pixels=min(512, limits.max_pixels), lines=min(64, limits.max_pixels), **sizes)


def fine_scan(short: ScanSettings, spacing_nm: float, limits: Limits) -> ScanSettings:
    """Return a scan that shows a faint lattice, for where a short one is too coarse or too noisy to."""
    pixels, lines = min(256, limits.max_pixels), min(max(short.lines, 64), limits.max_pixels)
    width_nm, height_nm = (min(short.width_nm, count * spacing_nm / 4) for count in (pixels, lines))
    return replace(short, width_nm=width_nm, height_nm=height_nm, pixels=pixels, lines=lines)


def other_place(run: Run, distance_nm: float, taken_nm: Iterable[complex]) -> complex:
    """Return a place that is known to be flat, this far from the area and from those taken; or a new one."""
    full = run.area.scan(run.start)
    avoided_nm = [center_of(full), *taken_nm]
    scans = full, survey_scan(full, run.stm.limits)
    for center_nm in run.tip.flat_nm:
        is_apart = all(abs(center_nm - other_nm) > distance_nm for other_nm in avoided_nm)
        if is_apart and all(is_allowed(centered(scan, center_nm), run.stm.limits) for scan in scans):
            return center_nm
    return new_place(run, distance_nm)


def new_place(run: Run, distance_nm: float) -> complex:
    """Return the center of a place that is this far from the area's edge, and that the limits allow."""
    full = run.area.scan(run.start)
    survey = survey_scan(full, run.stm.limits)
    side_nm = max(survey.width_nm, 2 * full.width_nm, 2 * full.height_nm)
    widest = replace(survey, width_nm=side_nm, height_nm=side_nm)
    radius_nm = distance_nm + (math.hypot(side_nm, side_nm) + math.hypot(full.width_nm, full.height_nm)) / 2
    # The clock turns the circle, so that a later run does not work on this one's debris.
    first_angle = run.budget.now_s - run.budget.spent_s
    for _ in range(_TRIES):
        run.tip.places += 1
        center_nm = center_of(full) + cmath.rect(radius_nm, first_angle + run.tip.places * _GOLDEN_ANGLE)
        if is_allowed(centered(widest, center_nm), run.stm.limits):
            return center_nm
    raise LimitError(
        f"The limits leave no room for a scan of {side_nm:g} nm, {distance_nm:g} nm from the frame. "
        "Raise max_offset_nm and max_size_nm, or lower the conditioning's distance_nm."
    )
