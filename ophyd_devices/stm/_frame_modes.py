"""Frames with a lock-in, at constant height, or both."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter

from ._frames import AcquiredFrame, PlainScan
from ._jobs import Job
from ._junction import Junction
from ._positions import Positions
from ._readback import same
from ._supervisor import Supervisor
from ._sweep_limits import check_approach, check_held_time, check_modulation, most_current_pA, valid_lockin_mV
from .backend import SATURATED, ScanSettings, State
from .errors import FrameLost, LimitError
from .limits import Limits, number
from .options import require

LOCKIN_CHANNELS = ("lockin_pA", "lockin_retrace_pA")

_HIGHEST_PM = 10_000.0
_SAME_PLACE = 0.05  # share of the frame by which it may have followed the drift


@dataclass(frozen=True, kw_only=True)
class FrameMode:
    """How `stm.frame` scans. Triggering `stm` itself always takes a plain frame, with feedback on.

    Parameters
    ----------
    lockin_mV
        The lock-in's peak modulation. With 0 the lock-in is not used.
    height_pm
        Scan with Z held this far above where feedback has it at the frame's center; None keeps feedback
        on. The last frame with feedback on must be of the same area, to show that the tip will clear it.

    Examples
    --------
    >>> yield from bps.mv(stm.frame, FrameMode(lockin_mV=10, height_pm=50))  # doctest: +SKIP
    >>> yield from bps.trigger_and_read([stm.frame], name="maps")  # doctest: +SKIP
    """

    lockin_mV: float = 0.0
    height_pm: float | None = None


def valid_mode(limits: Limits, backend: Any, mode: Any) -> FrameMode:
    if not isinstance(mode, FrameMode):
        raise LimitError(f"This takes a FrameMode, from ophyd_devices.stm, not {mode!r}.")
    mode = replace(mode, lockin_mV=valid_lockin_mV(limits, mode.lockin_mV))
    if mode.lockin_mV:
        require(backend, "lockin_frames")
    if mode.height_pm is None:
        return mode
    if not -limits.max_approach_pm <= (height_pm := number(mode.height_pm, "height_pm")) <= _HIGHEST_PM:
        raise LimitError(
            f"height_pm = {height_pm:g} is outside {-limits.max_approach_pm:g} (max_approach_pm) to "
            f"{_HIGHEST_PM:g}. Positive heights lead away from the sample."
        )
    require(backend, "position")
    if height_pm:
        require(backend, "z")
    return replace(mode, height_pm=height_pm)


class ModeScan(PlainScan):
    """Sets one frame's mode up, guards the tip while Z is held, and undoes it all afterwards."""

    def __init__(
        self,
        mode: FrameMode,
        topograph: AcquiredFrame | None,
        supervisor: Supervisor,
        junction: Junction,
        positions: Positions,
    ) -> None:
        self._mode, self._topograph = mode, topograph
        self._supervisor, self._junction, self._positions = supervisor, junction, positions
        self._backend: Any = supervisor.backend

    def check(self, state: State, scan: ScanSettings) -> None:
        supervisor, height_pm = self._supervisor, self._mode.height_pm
        check_modulation(self._mode.lockin_mV, state.bias_mV)
        if height_pm is not None:
            check_held_time(supervisor.limits, scan.duration_s, "The frame", "Take")
            approach_pm = self._relief_pm(scan) - height_pm
            check_approach(
                supervisor.limits, supervisor.ranges, approach_pm, state.setpoint_pA, "Raise height_pm"
            )

    def begin(self, job: Job, scan: ScanSettings) -> None:
        supervisor, mode = self._supervisor, self._mode
        if mode.lockin_mV:
            pixel_s = scan.width_nm / scan.pixels / scan.speed_nm_per_s
            self._backend.set_lockin(mode.lockin_mV, pixel_s, in_frames=True)
        if mode.height_pm is not None:
            self._positions.move(job, (scan.center_x_nm, scan.center_y_nm))
            supervisor.sleep(job, supervisor.limits.settle_s)
            self._junction.open_briefly(supervisor.check())
            if mode.height_pm:
                z_pm = float(np.median(self._junction.ramp.surveyor.z.take(3)))
                self._backend.set_z(z_pm + mode.height_pm)

    def watch(self) -> None:
        most_pA = SATURATED * most_current_pA(self._supervisor.limits, self._supervisor.ranges)
        if self._mode.height_pm is not None and (excess := self._supervisor.excess_current(most_pA)):
            raise FrameLost(f"{excess}, so the frame was stopped. Raise height_pm, or wait for less drift.")

    def end(self) -> None:
        if self._mode.height_pm is not None and not self._supervisor.scanning:
            self._junction.close_loop()
        if self._mode != FrameMode():
            self._backend.hand_back_options()

    def _relief_pm(self, scan: ScanSettings) -> float:
        """Return how far the surface rises above the lowest ground on which the loop may be opened."""
        if not (self._topograph and _same_area(self._topograph.scan, scan)):
            raise LimitError(
                "At constant height the tip could hit whatever stands up from the surface. First take a "
                "frame of the same area with feedback on, in the same run."
            )
        z_pm = uniform_filter(self._topograph.images.z_pm.astype(float), 3)  # noise is no obstacle
        rows, columns = (np.s_[3 * size // 8 : size - 3 * size // 8] for size in z_pm.shape)
        return float(z_pm.max() - z_pm[rows, columns].min())


def _same_area(first: ScanSettings, second: ScanSettings) -> bool:
    shift_nm = np.hypot(first.center_x_nm - second.center_x_nm, first.center_y_nm - second.center_y_nm)
    return shift_nm <= _SAME_PLACE * min(first.width_nm, first.height_nm) and all(
        same(getattr(first, name), getattr(second, name), 0.01)
        for name in ("width_nm", "height_nm", "angle_deg")
    )
