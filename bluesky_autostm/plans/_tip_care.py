"""Conditioning: a bias pulse and a wider scan, away from the imaged area, until the tip is good."""

import cmath
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from bluesky import plan_stubs as bps
from bluesky.utils import MsgGenerator

from bluesky_autostm.analysis import Quality
from bluesky_autostm.analysis.tip import flaw, looks_double, shortfall
from bluesky_autostm.model import Role
from ophyd_devices.stm import ScanSettings

from ._conditioning import Conditioning
from ._goals import Goal
from ._session import CHECK_EFFORT, Session

_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))  # successive spots on a circle never coincide
_SPOTS_CHECKED = 21  # against the limits, before the run: all round the circle
_WIDER, _WIDER_LINES = 2.0, 32
_SURVEY_NM, _SURVEY_PIXELS, _SURVEY_LINES = 20.0, 256, 128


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
        for attempt in range(bounds.max_pulses - self._pulses):
            full, check = session.scan_for(setting), session.scan_for(setting, CHECK_EFFORT)
            survey = self._survey_at_new_spot(full)
            wider = replace(
                survey, width_nm=_WIDER * full.width_nm, height_nm=_WIDER * full.height_nm, lines=_WIDER_LINES
            )
            visit = replace(check, center_x_nm=survey.center_x_nm, center_y_nm=survey.center_y_nm)
            scans = (visit, wider, *[check] * len(goal.settings))
            if not self._has_time(scans, full):
                return f"there is no time for another pulse, after {self._pulses}"
            # Not every controller moves the tip with the frame; a scan there is sure to.
            yield from self._look(setting, visit, "survey")
            yield from self._pulse(min(bounds.first_mV + attempt * bounds.step_mV, bounds.max_mV), visit)
            shed = yield from self._look(setting, wider, "survey")  # whatever the pulse has loosened
            if not flaw(shed) and (yield from self._meets(goal)):
                return ""
        return f"{self._pulses} pulses, the most allowed, did not mend it"

    def is_double(self, setting: Mapping[str, float]) -> MsgGenerator[bool]:
        """Look for doubled defects, which a frame chosen to show atoms seldom has in view.

        Defects can pair up by chance, and a place can lack them, so two places of three must agree.
        """
        session = self._session
        verdicts: list[bool] = []
        while self._single_in_epoch != session.tip_epoch and sum(verdicts) < 2:
            full = session.scan_for(setting)
            survey = self._survey_at_new_spot(full)
            if verdicts.count(False) == 2 or not self._has_time([survey], full):
                self._single_in_epoch = session.tip_epoch
            else:
                quality = yield from self._look(setting, survey, "survey")
                verdicts.append(looks_double(quality))
        return sum(verdicts) == 2

    def _has_time(self, scans: Sequence[ScanSettings], full: ScanSettings) -> bool:
        within_bound = self._spent_s + self._session.cost_s(*scans) <= self.bounds.max_time_s
        return within_bound and self._session.affords(*scans, full)

    def _look(self, setting: Mapping[str, float], scan: ScanSettings, role: Role) -> MsgGenerator[Quality]:
        began_s = self._session.now_s()
        _, _, quality = yield from self._session.measure_whole(setting, scan, role)
        self._spent_s += self._session.elapsed_s - began_s
        return quality

    def _meets(self, goal: Goal) -> MsgGenerator[bool]:
        for setting in goal.settings:
            check = self._session.scan_for(setting, CHECK_EFFORT)
            quality = yield from self._look(setting, check, "reference")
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
        yield from bps.mv(session.stm.pulse, (bias_mV, self.bounds.pulse_s))
        yield from bps.checkpoint()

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
