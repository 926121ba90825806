"""Where a drifting area is."""

from bluesky_autostm.analysis.follower import Follower
from bluesky_autostm.model import Frame
from ophyd_devices.stm import LimitError

from .arguments import require_positive


class Drift:
    """Where the imaged area has drifted to. `follow_drift` updates it, and every scan is then aimed by it.

    Parameters
    ----------
    max_nm
        How far the frame may be moved from where it began. Beyond that the run stops.

    Examples
    --------
    >>> drift = Drift()
    >>> RE(track(stm, frames=10, drift=drift))  # doctest: +SKIP
    >>> RE(tune(stm, (10, 510), (50, 2000), drift=drift))  # doctest: +SKIP
    """

    def __init__(self, max_nm: float = 500.0) -> None:
        require_positive(max_drift_nm=max_nm)
        self.max_nm = max_nm
        self.follower: Follower | None = None
        self._origin_nm = 0j

    @property
    def doubt(self) -> str:
        """Why the latest frame may not show the area of the first, or an empty string."""
        follower = self.follower
        if follower is None or not (follower.misses or follower.moved_on):
            return ""
        if not follower.sightings:
            return "the area was never recognized, so its drift was not followed; keep some defects in view"
        return "the area was lost, and the last frames may show another"

    def begin_at(self, frame: Frame) -> Follower:
        """Take the place of `frame` as the area to follow."""
        self._origin_nm = complex(*frame.center_nm)
        self.follower = Follower(self._origin_nm, frame.size_nm, frame.angle_deg)
        return self.follower

    def moved_nm(self, time_s: float) -> float:
        """Return how far the area has moved by this time on the microscope's clock."""
        return abs(self.follower.predict(time_s) - self._origin_nm) if self.follower else 0.0

    def center_nm(self, time_s: float) -> complex | None:
        """Return where the area will be, as x + iy; None before its first frame."""
        if self.moved_nm(time_s) > self.max_nm:
            raise LimitError(
                f"The area has drifted over {self.max_nm:g} nm (max_drift_nm). "
                "Let the microscope settle, or allow more."
            )
        return self.follower.predict(time_s) if self.follower else None
