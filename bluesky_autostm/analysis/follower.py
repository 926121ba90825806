"""Where a drifting area will be, from the frames in which it has been seen."""

import cmath
import math

from numpy.typing import NDArray

from .drift import estimate_shift

# Share of each surprise that is put down to a new velocity. More follows a wandering drift sooner,
# and passes on more of the creep and measuring error.
_VELOCITY_GAIN = 0.5
_MISSES_UNTIL_SEARCH, _MISSES_UNTIL_LOST = 2, 4
_SEARCH_STEP = 0.55  # of the frame: a shift is found up to 0.4 either way
_AROUND = ((1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1))


class Follower:
    """An alpha-beta filter with alpha 1: sightings are far more exact than the drift is steady.

    Positions are the scanner's, as x + iy in nm. Each frame is compared with the first, so that errors do
    not add up; if the surface or the tip has changed too much for that, with the last one located.
    """

    def __init__(self, center_nm: complex, size_nm: tuple[float, float], angle_deg: float) -> None:
        self.velocity_nm_per_s = 0j
        self.misses = 0  # frames in a row that could not be located
        self.sightings = 0  # frames that were located
        self.moved_on = False  # the area was lost, and whatever came into view is followed in its place
        self._size_nm = size_nm
        self._turn = cmath.rect(1, math.radians(angle_deg))
        self._position_nm = center_nm
        self._time_s: float | None = None
        self._gain = 1.0  # the first sighting is all that is known of the velocity
        self._known: list[tuple[NDArray, complex]] = []  # an image, and the area's offset from its center

    @property
    def just_lost(self) -> bool:
        return self.misses == _MISSES_UNTIL_LOST

    def remember(self, z_pm: NDArray) -> None:
        """Take an image from an earlier run as the area's picture."""
        self._known = [(z_pm, 0j)]

    def predict(self, time_s: float) -> complex:
        elapsed_s = 0.0 if self._time_s is None else time_s - self._time_s
        return self._position_nm + self.velocity_nm_per_s * elapsed_s

    def put(self, position_nm: complex, velocity_nm_per_s: complex, time_s: float) -> None:
        """Take the area's place and velocity from something that knows them better."""
        self._position_nm, self.velocity_nm_per_s, self._time_s = position_nm, velocity_nm_per_s, time_s

    def places_to_search(self) -> list[complex]:
        """Return offsets from the prediction at which to look, if an area that was in sight has just gone."""
        if self.misses != _MISSES_UNTIL_SEARCH or not self.velocity_nm_per_s:
            return []
        width_nm, height_nm = self._size_nm
        return [_SEARCH_STEP * complex(x * width_nm, y * height_nm) * self._turn for x, y in _AROUND]

    def recognize(self, z_pm: NDArray, center_nm: complex, time_s: float) -> bool:
        """Say whether a frame taken about `center_nm`, half of it before `time_s`, shows the area."""
        for number, (image, known_offset_nm) in enumerate(self._known):
            if shift := estimate_shift(image, z_pm, self._size_nm):
                offset_nm = known_offset_nm + complex(shift.x_nm, shift.y_nm) * self._turn
                self._known[1:] = [(z_pm, offset_nm)]
                self._sight(center_nm + offset_nm, time_s)
                self.sightings += 1
                self.moved_on &= number > 0
                return True
        return False

    def see(self, z_pm: NDArray, center_nm: complex, time_s: float) -> None:
        """Learn from a frame that was aimed at the area."""
        if self.recognize(z_pm, center_nm, time_s):
            return
        self.misses += bool(self._known)
        if not self._known or self.misses >= _MISSES_UNTIL_LOST:
            # Hold on to what is in view, and keep the first picture in case the area comes back.
            self.moved_on = bool(self._known)
            self._known[1:] = [(z_pm, 0j)]
            self._position_nm, self._time_s = center_nm, time_s

    def _sight(self, position_nm: complex, time_s: float) -> None:
        if self._time_s is not None:
            self.velocity_nm_per_s += (
                self._gain * (position_nm - self.predict(time_s)) / (time_s - self._time_s)
            )
            self._gain = _VELOCITY_GAIN
        self._position_nm, self._time_s, self.misses = position_nm, time_s, 0
