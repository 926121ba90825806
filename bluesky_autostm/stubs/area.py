"""The imaged area, and the scans that are taken in it and around it."""

import cmath
import math
from dataclasses import replace
from itertools import product

import numpy as np

from bluesky_autostm.model import Frame, Setting
from bluesky_autostm.objectives import Objective
from bluesky_autostm.objectives.base import ScanSize
from ophyd_devices.stm import LimitError, Limits, ScanSettings

from .axes import Axes
from .budget import Budget
from .drift import Drift

_WINDOW_EFFORT = 1 / 16
_WORTH_MOVING = 1.6  # a window must be rated this many times better than the present one
_LEAST_LINES = 32  # of an overview


class Area:
    """Works out each scan: the operator's full frame or a part of it, wherever it has drifted to."""

    def __init__(
        self, full: ScanSettings, objective: Objective, axes: Axes, budget: Budget, drift: Drift
    ) -> None:
        self.full = full
        self.found = full  # as the operator left it; `full` may become a resumed run's
        self.moves = 0  # of the short scans, to another part of the frame
        self.least_effort = 0.0  # raised where smaller scans have proved unreliable
        self._objective, self._axes, self._budget, self._drift = objective, axes, budget, drift
        self._window_nm = 0j  # where short scans go: from the center, along the frame's own x and y

    @property
    def size(self) -> ScanSize:
        return self.full.width_nm, self.full.height_nm, self.full.pixels, self.full.lines

    def scan(self, setting: Setting, effort: float = 1.0) -> ScanSettings:
        """Return the scan that spends `effort`, a share of a full frame's time, at `setting`."""
        width_nm, height_nm, pixels, lines = self._objective.short_scan(
            self.size, max(effort, self.least_effort)
        )
        full = self._axes.applied_to(self.full, setting)
        scan = replace(full, width_nm=width_nm, height_nm=height_nm, pixels=pixels, lines=lines)
        room_nm = np.array([full.width_nm - width_nm, full.height_nm - height_nm]) / 2
        offset_nm = complex(*np.clip([self._window_nm.real, self._window_nm.imag], -room_nm, room_nm))
        return centered(scan, self._center_nm(self._budget.cost_s(scan) / 2) + offset_nm * self._turn)

    def overview(self, setting: Setting) -> ScanSettings:
        """Return a quick scan of the whole area."""
        return replace(
            self.scan(setting), lines=min(self.full.lines, max(_LEAST_LINES, self.full.lines // 4))
        )

    def effort_of(self, scan: ScanSettings) -> float:
        return scan.width_nm * scan.lines / (self.full.width_nm * self.full.lines)

    def move_window(self, frame: Frame) -> bool:
        """Put short scans where `frame` has most to see, and say whether that is somewhere new."""
        self._objective.note_overview(frame)
        window_px = np.rint(self._objective.short_scan(self.size, _WINDOW_EFFORT)[:2] / frame.pixel_nm)
        window_px = np.clip(window_px, 8, frame.z_pm.shape[::-1]).astype(int)
        room_px = frame.z_pm.shape[::-1] - window_px
        corners_px = sorted(set(product(*((0, room // 2, room) for room in room_px))))
        windows = [np.s_[y : y + window_px[1], x : x + window_px[0]] for x, y in corners_px]
        ratings = self._objective.rate_windows(frame, windows)
        centers_nm = [complex(*frame.crop(window).center_nm) for window in windows]
        offsets_nm = [(center_nm - self._center_nm()) / self._turn for center_nm in centers_nm]
        present = np.abs(np.subtract(offsets_nm, self._window_nm)).argmin()
        if max(ratings) <= _WORTH_MOVING * ratings[present]:
            return False
        self._window_nm = offsets_nm[np.argmax(ratings)]
        self.moves += 1
        return True

    @property
    def _turn(self) -> complex:
        return cmath.rect(1, math.radians(self.full.angle_deg))

    def _center_nm(self, in_s: float = 0.0) -> complex:
        drifted_nm = self._drift.center_nm(self._budget.now_s + in_s)
        return center_of(self.full) if drifted_nm is None else drifted_nm


def center_of(scan: ScanSettings) -> complex:
    """Return a scan's center in nm, as x + iy."""
    return complex(scan.center_x_nm, scan.center_y_nm)


def centered(scan: ScanSettings, center_nm: complex) -> ScanSettings:
    return replace(scan, center_x_nm=center_nm.real, center_y_nm=center_nm.imag)


def is_allowed(scan: ScanSettings, limits: Limits) -> bool:
    try:
        limits.check_scan(scan)
    except LimitError:
        return False
    return True
