"""Where a drifting area will be, from the frames in which it has been seen."""

import cmath
import math
from itertools import product

import numpy as np
from numpy.typing import NDArray
from skimage.transform import resize

from .drift import estimate_shift

# Share of each surprise that is put down to a new velocity. More follows a wandering drift sooner,
# and passes on more of the creep and measuring error.
_VELOCITY_GAIN = 0.5
_MISSES_UNTIL_SEARCH, _MISSES_UNTIL_LOST = 2, 4
_SAME_PLACE = 0.1  # of the frame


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

    @property
    def is_worth_searching(self) -> bool:
        """Whether an area that was in sight has just gone."""
        return self.misses == _MISSES_UNTIL_SEARCH and bool(self.velocity_nm_per_s)

    def remember(self, z_pm: NDArray) -> None:
        """Take an image from an earlier run as the area's picture."""
        self._known = [(z_pm, 0j)]

    def predict(self, time_s: float) -> complex:
        elapsed_s = 0.0 if self._time_s is None else time_s - self._time_s
        return self._position_nm + self.velocity_nm_per_s * elapsed_s

    def put(self, position_nm: complex, velocity_nm_per_s: complex, time_s: float) -> None:
        """Take the area's place and velocity from something that knows them better."""
        self._position_nm, self.velocity_nm_per_s, self._time_s = position_nm, velocity_nm_per_s, time_s

    def offset_in(self, wide_pm: NDArray, widening: float) -> complex | None:
        """Return where the area lies from the center of a wider scan; None unless just one place fits."""
        for image, known_offset_nm in self._known:
            places = _places_of(image, wide_pm, widening)
            if places and np.ptp(places, axis=0).max() < _SAME_PLACE:
                x_nm, y_nm = np.mean(places, axis=0) * self._size_nm
                return known_offset_nm + complex(x_nm, y_nm) * self._turn
        return None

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


def _places_of(image: NDArray, wide: NDArray, widening: float) -> list[NDArray]:
    """Return each place at which all of `image` fits, as (x, y) from the center and in its own sides."""
    shape = np.rint(np.divide(wide.shape, widening)).astype(int)
    room, small = wide.shape - shape, resize(image, shape)

    def fitted(corner: NDArray) -> NDArray | None:
        top, left = corner = np.clip(np.rint(corner), 0, room).astype(int)
        shift = estimate_shift(small, wide[top : top + shape[0], left : left + shape[1]], shape[::-1])
        return corner + np.array([shift.y_nm, shift.x_nm]) if shift else None

    starts = product(*(np.linspace(0, side, math.ceil(2 * widening) - 1) for side in room))
    # A part of the image can fit by chance, so each fit is tried again with the window moved onto it.
    rough = (corner for start in starts if (corner := fitted(np.array(start))) is not None)
    corners = (corner for start in rough if (corner := fitted(start)) is not None)
    offsets = (corner - room / 2 for corner in corners)
    return [(offset / shape)[::-1] for offset in offsets if (abs(offset) <= room / 2).all()]
