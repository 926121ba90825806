"""Wide scans of unknown ground, at a height and a speed that are safe there."""

import math
from dataclasses import replace

import numpy as np
from bluesky.utils import MsgGenerator

from bluesky_autostm.model import Frame, Setting
from ophyd_devices.stm import ScanSettings

from .budget import OutOfTime
from .frames import Measurement, take_trial
from .run import Run

_GENTLE_MV = 500.0  # or the present bias, if that is higher
_GENTLE_PA = 50.0  # with less, the preamplifier's noise hides low steps
# On a slope s the loop lags by v s / (2 kappa K). At v = 2.5 K that is 0.1 nm for 45 degrees on a metal.
_SPEED_PER_GAIN = 2.5
_LEAST_TRACE_S = 0.2  # a quicker line shakes the scanner
_CLOSE_CALL = 30.0  # a current this many times the setpoint has used up a quarter of the gap
_EASY = 3.0  # and this many, half of the lag that a known gain is allowed
_MOST_SPEEDING_UP = 5.0
_BLOCK = 16  # controllers want pixels and lines in multiples of this
_PREVIEW_LINES = 16
_LEAST_SQUARE_NM = 10.0  # an overview's pixels, and creep, allow no finer aim
_MARGIN_NM = 10.0


class GentleScans:
    """The scans with which an area is sought, for a run's frame and limits."""

    def __init__(self, run: Run, gain_nm_per_s: float, max_pixels: int) -> None:
        self._run, self._max_pixels = run, max_pixels
        full = run.area.full
        self.frame_nm = max(full.width_nm, full.height_nm)
        self.square_nm = max(self.frame_nm, _LEAST_SQUARE_NM)  # what is sought in an overview
        self.look_nm = self.square_nm + max(_MARGIN_NM, self.square_nm / 2)
        self.setting = _gentle_setting(run)
        self._speed_nm_per_s = _SPEED_PER_GAIN * gain_nm_per_s
        self._is_guess = not gain_nm_per_s > 0  # NaN where the controller does not tell its gain
        self._safe_nm_per_s = _SPEED_PER_GAIN * run.stm.limits.gain_nm_per_s[0]  # at any allowed gain
        if self._is_guess:
            self._speed_nm_per_s = max(full.speed_nm_per_s, self._safe_nm_per_s)

    def overview(self, side_nm: float) -> ScanSettings:
        return self._scan(side_nm, 2 * side_nm, np.clip(6 * side_nm / self.square_nm, 64, 256))

    def preview(self, overview: ScanSettings) -> ScanSettings:
        """Return a few lines across an overview's place."""
        return replace(overview, lines=min(_PREVIEW_LINES, overview.lines))

    def look(self) -> ScanSettings:
        """Return a scan of a square with its surroundings, in which the frame is placed exactly."""
        return self._scan(min(self.look_nm, self._run.stm.limits.max_size_nm), 128, 64)

    def check(self) -> ScanSettings:
        """Return a quick scan at the frame's own size."""
        scan = self._scan(self._run.area.full.width_nm, 64, 32)
        return replace(scan, height_nm=self._run.area.full.height_nm)

    def usual(self, overview: ScanSettings) -> list[ScanSettings]:
        """Return the scans of a search whose first square passes, at the speeds that it can hope for."""
        speed_nm_per_s = self._speed_nm_per_s * (_MOST_SPEEDING_UP if self._is_guess else 1)
        later = (overview, self.look(), self.check(), self.check())
        return [
            self.preview(overview),
            *(replace(scan, speed_nm_per_s=self._speed(scan.width_nm, speed_nm_per_s)) for scan in later),
        ]

    def take(self, scan: ScanSettings) -> MsgGenerator[Measurement]:
        """Take one of these scans, and slow all later ones if the tip came close to the sample.

        Without a known gain, the first wide scan shows by its current how much faster feedback can follow.
        """
        if not self._run.budget.affords(scan := replace(scan, speed_nm_per_s=self._speed(scan.width_nm))):
            raise OutOfTime("the budget of microscope time is spent")
        taken = yield from take_trial(self._run, self.setting, role="survey", scan=scan)
        if (excess := _peak_pA(taken.frame) / taken.frame.setpoint_pA) > _CLOSE_CALL:
            self._speed_nm_per_s = max(scan.speed_nm_per_s / 2, min(scan.speed_nm_per_s, self._safe_nm_per_s))
        elif self._is_guess and scan.width_nm > self.look_nm and excess < _EASY:
            lag = math.log(max(excess, 1.0), _EASY)  # which grows in step with the speed
            self._speed_nm_per_s = scan.speed_nm_per_s / max(lag, 1 / _MOST_SPEEDING_UP)
        self._is_guess &= scan.width_nm <= self.look_nm
        return taken

    def _scan(self, side_nm: float, pixels: float, lines: float) -> ScanSettings:
        most = min(self._max_pixels, 512)
        pixels, lines = (min(_BLOCK * math.ceil(max(n, 32) / _BLOCK), most) for n in (pixels, lines))
        sizes = {"width_nm": side_nm, "height_nm": side_nm, "speed_nm_per_s": self._speed(side_nm)}
        return replace(self._run.area.full, pixels=pixels, lines=lines, **sizes)

    def _speed(self, width_nm: float, wanted_nm_per_s: float | None = None) -> float:
        most_nm_per_s = min(width_nm / _LEAST_TRACE_S, self._run.stm.limits.max_speed_nm_per_s)
        return min(wanted_nm_per_s or self._speed_nm_per_s, most_nm_per_s)


def _gentle_setting(run: Run) -> Setting:
    """Return a setting with the tip far out. The bias only grows, so that it enters no gap of the sample."""
    limits, start = run.stm.limits, run.start
    setpoint_pA = min(start["setpoint_pA"], max(_GENTLE_PA, limits.setpoint_pA[0]))
    size_mV = max(abs(start["bias_mV"]), min(_GENTLE_MV, limits.bias_mV[1]))
    bias_mV = math.copysign(size_mV, start["bias_mV"])
    if limits.excludes(start["bias_mV"], bias_mV):
        bias_mV = start["bias_mV"]
    return {**start, "bias_mV": bias_mV, "setpoint_pA": setpoint_pA}


def _peak_pA(frame: Frame) -> float:
    return float(max(abs(frame.current_pA).max(), abs(frame.current_retrace_pA).max()))
