"""Conditioning: a bias pulse and a wider scan, away from the imaged area, until the tip is good."""

import cmath
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any, Self

from bluesky import plan_stubs as bps
from bluesky import preprocessors as bpp
from bluesky.utils import MsgGenerator

from bluesky_autostm.analysis.tip import flaw, shortfall
from ophyd_devices.stm import ScanSettings

from ._session import Session

_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))  # successive spots on a circle never coincide
_SPOTS_CHECKED = 21  # against the limits, before the run: all round the circle
_WIDER, _WIDER_LINES = 2.0, 32
_SURVEY_NM, _SURVEY_PIXELS, _SURVEY_LINES = 20.0, 256, 128
_CHECK_EFFORT = 1 / 8


@dataclass(frozen=True, kw_only=True)
class Conditioning:
    """The bounds on conditioning, for a whole run. A pulse marks the sample and can ruin a tip."""

    max_pulses: int = 20
    first_mV: float = 2500.0
    step_mV: float = 500.0
    max_mV: float = 5000.0
    pulse_s: float = 0.05
    max_time_s: float = 3600.0
    distance_nm: float = 100.0  # from the edge of the imaged area
    good_score: float = 1.0  # what a good tip scores, at least, at a good setting

    def __post_init__(self) -> None:
        for item in fields(self):
            value = getattr(self, item.name)
            if not (isinstance(value, Real) and 0 < float(value) < math.inf):
                raise ValueError(f"Conditioning: {item.name} must be a number above 0, not {value!r}.")
        if self.first_mV > self.max_mV:
            raise ValueError(
                f"Conditioning: first_mV, {self.first_mV:g}, is over max_mV, {self.max_mV:g}. Lower first_mV."
            )

    @classmethod
    def from_argument(cls, argument: Any) -> Self | None:
        """Read a plan's `conditioning`: False, True, a `Conditioning` or a mapping of its fields."""
        if isinstance(argument, cls):
            return argument
        if isinstance(argument, bool | None):
            return cls() if argument else None
        names = [item.name for item in fields(cls)]
        if isinstance(argument, Mapping) and set(argument) <= set(names):
            return cls(**argument)
        raise ValueError(f"conditioning is {argument!r}. Give True, False, or bounds among {names}.")


@dataclass(frozen=True)
class Goal:
    """When to stop pulsing: once one of `settings` gives a flawless image that scores `least_score`."""

    settings: Sequence[Mapping[str, float]]
    least_score: float | None  # None asks for no lattice at all


class TipCare:
    """Conditions a session's tip within the bounds. Building it checks them against the device's limits."""

    def __init__(self, session: Session, bounds: Conditioning) -> None:
        self.bounds = bounds
        self._session = session
        self._pulses = 0
        self._spent_s = 0.0
        self._single_in_epoch = -1
        # The clock turns the circle of spots, so that a later run does not work on this one's debris.
        self._angle = session.stm.clock.now_s()
        for bias_mV in (bounds.first_mV, bounds.max_mV):
            session.stm.limits.check_pulse((bias_mV, bounds.pulse_s))
        for _ in range(_SPOTS_CHECKED):
            session.stm.limits.check_scan(self._survey_at_new_spot(session.full_scan))

    def condition(self, goal: Goal) -> MsgGenerator[str]:
        """Pulse, gently at first, until the tip meets `goal`. Return "", or why it gave up."""
        session, bounds, setting = self._session, self.bounds, goal.settings[0]
        began_s = session.now_s() - self._spent_s
        for attempt in range(bounds.max_pulses - self._pulses):
            full, check = session.scan_for(setting), session.scan_for(setting, _CHECK_EFFORT)
            survey = self._survey_at_new_spot(full)
            wider = replace(
                survey, width_nm=_WIDER * full.width_nm, height_nm=_WIDER * full.height_nm, lines=_WIDER_LINES
            )
            visit = replace(check, center_x_nm=survey.center_x_nm, center_y_nm=survey.center_y_nm)
            scans = (visit, wider, *[check] * len(goal.settings))
            round_s = sum(scan.duration_s for scan in scans)
            if session.now_s() - began_s + round_s > bounds.max_time_s or not session.affords(*scans, full):
                return f"there is no time for another pulse, after {self._pulses}"
            # Not every controller moves the tip with the frame; a scan there is sure to.
            yield from session.measure_whole(setting, visit, "survey")
            yield from self._pulse(min(bounds.first_mV + attempt * bounds.step_mV, bounds.max_mV), visit)
            yield from session.measure_whole(setting, wider, "survey")  # sheds what the pulse loosened
            mended = yield from self._meets(goal)
            self._spent_s = session.now_s() - began_s
            if mended:
                return ""
        return f"{self._pulses} pulses, the most allowed, did not mend it"

    def is_double(self, setting: Mapping[str, float]) -> MsgGenerator[bool]:
        """Look for doubled defects, which a frame chosen to show atoms seldom has in view."""
        session = self._session
        for _ in range(2):  # in two places, since defects can pair up by chance
            full = session.scan_for(setting)
            survey = self._survey_at_new_spot(full)
            if self._single_in_epoch == session.tip_epoch or not session.affords(survey, full):
                return False
            _, _, quality = yield from session.measure_whole(setting, survey, "survey")
            if not any(finding.kind == "double_tip" for finding in quality.findings):
                self._single_in_epoch = session.tip_epoch
                return False
        return True

    def _meets(self, goal: Goal) -> MsgGenerator[bool]:
        for setting in goal.settings:
            check = self._session.scan_for(setting, _CHECK_EFFORT)
            _, _, quality = yield from self._session.measure_whole(setting, check, "reference")
            if flaw(quality):
                return False
            if goal.least_score is None:
                return True
            if not shortfall(quality, goal.least_score):
                return not (yield from self.is_double(setting))
        return False

    def _pulse(self, size_mV: float, spot: ScanSettings) -> MsgGenerator[None]:
        session = self._session
        bias_mV = size_mV * (-1) ** self._pulses  # which sign sheds an apex atom depends on the tip
        self._pulses += 1
        session.tip_epoch += 1
        place = f"({spot.center_x_nm:.0f}, {spot.center_y_nm:.0f}) nm"
        yield from session.notice("pulse", f"Pulse {self._pulses}: {bias_mV:+g} mV at {place}.")
        # A resumed plan replays its last moves, and must not pulse twice.
        yield from bpp.rewindable_wrapper(bps.mv(session.stm.pulse, (bias_mV, self.bounds.pulse_s)), False)

    def _survey_at_new_spot(self, full: ScanSettings) -> ScanSettings:
        side_nm = max(_SURVEY_NM, _WIDER * full.width_nm, _WIDER * full.height_nm)
        clearance_nm = (math.hypot(side_nm, side_nm) + math.hypot(full.width_nm, full.height_nm)) / 2
        self._angle += _GOLDEN_ANGLE
        offset_nm = cmath.rect(self.bounds.distance_nm + clearance_nm, self._angle)
        return replace(
            full,
            width_nm=side_nm,
            height_nm=side_nm,
            center_x_nm=full.center_x_nm + offset_nm.real,
            center_y_nm=full.center_y_nm + offset_nm.imag,
            pixels=_SURVEY_PIXELS,
            lines=_SURVEY_LINES,
        )
