"""Placing the idle tip, with feedback on."""

import math
from contextlib import suppress
from typing import Any, cast

from ._frames import require_tunneling
from ._jobs import Job
from ._ramp import setting_of
from ._readback import POLL_S
from ._supervisor import READBACK_S, Supervisor
from .errors import LimitError, STMError, WriteRefused
from .limits import pair
from .options import PositionBackend, require

Point = tuple[float, float]

_ARRIVED_NM = 0.005
_ROUNDING_NM = 0.1  # a converter of 16 bits steps by this over 6 um
_SLOWEST_POLL_S = 0.1


class Positions:
    """Moves the tip, and knows whether the controller's reading of its place can be trusted."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._backend = cast(PositionBackend, supervisor.backend)

    def valid(self, value: Any) -> Point:
        point = pair(value, "a position's (x_nm, y_nm)")
        require(self._backend, "position")
        most_nm, reach_nm = self._supervisor.limits.max_offset_nm, self._supervisor.ranges.xy_nm
        if max(map(abs, point)) > min(most_nm, reach_nm):
            limit = "max_offset_nm" if most_nm <= reach_nm else "the scanner's range"
            raise LimitError(
                f"({point[0]:g}, {point[1]:g}) nm is beyond {min(most_nm, reach_nm):g} nm from the scanner's "
                f"center ({limit}). Choose a place inside."
            )
        return point

    def read(self) -> Point:
        require(self._backend, "position")
        return self._backend.position_nm()

    def move(self, job: Job, target: Point) -> None:
        """Travel at the scan's speed, which the feedback is known to follow, and return on arrival."""
        supervisor = self._supervisor
        state = supervisor.check()
        require_tunneling(state, "move the tip")
        supervisor.limits.check(*setting_of(state))
        speed = min(self._backend.scan_settings().speed_nm_per_s, supervisor.limits.max_speed_nm_per_s)
        try:
            job.raise_if_cancelled()
            self._backend.move_to(*self.valid(target), speed)
            self._wait_for_arrival(job, target, speed)
        except STMError:
            with suppress(STMError):
                self._backend.stop_move()
            raise
        finally:
            if not supervisor.staged:
                with suppress(STMError):
                    self._backend.hand_back_options()
        supervisor.check()

    def confirmed(self, job: Job) -> Point:
        """Return where the tip is, for the record.

        A controller's reading need not follow a scan, so after one the tip is sent to where it reads. A
        reading outside the frame is from before the scan, and the frame's center takes its place.
        """
        point = self.read()
        if self._backend.position_is_stale():
            scan = self._backend.scan_settings()
            center = scan.center_x_nm, scan.center_y_nm
            is_inside = math.dist(point, center) <= 0.55 * math.hypot(scan.width_nm, scan.height_nm)
            self.move(job, point if is_inside else center)
            point = self.read()
        return point

    def _wait_for_arrival(self, job: Job, target: Point, speed_nm_per_s: float) -> None:
        supervisor, least_nm, idle_s = self._supervisor, math.inf, 0.0
        while (left_nm := math.dist(point := self.read(), target)) > _ARRIVED_NM:
            has_advanced, least_nm = left_nm < least_nm - _ARRIVED_NM, min(left_nm, least_nm)
            if not has_advanced and left_nm < _ROUNDING_NM:
                return
            idle_s = 0.0 if has_advanced else idle_s
            if idle_s > READBACK_S:
                raise WriteRefused(
                    f"The tip stays at ({point[0]:.3f}, {point[1]:.3f}) nm, {left_nm:.3g} nm from where it "
                    "was sent. Check the controller's own limits, and whether someone stopped the move."
                )
            trip_s = left_nm / speed_nm_per_s if has_advanced else _SLOWEST_POLL_S
            supervisor.wait(wait_s := supervisor.slice_s(max(trip_s, POLL_S)))
            idle_s += wait_s
            job.raise_if_cancelled()
            supervisor.check()
