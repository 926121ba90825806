"""Where to send the tip, and when to look at a landmark first."""

import cmath
import math
from collections import Counter
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bluesky_autostm.model import Frame

from ..defects import Defects
from .landmarks import Landmarks
from .motion import Motion, Pair
from .registration import register
from .scanner import Place, Scanner

_NEAR_TARGET, _NEAR_TIP = 4, 3  # landmarks that are weighed for a look
_SEARCH_SD = 2.0  # a look reaches this far beyond the landmark's patch
_WIDENING = 1.7  # after each miss
_LEAST_GAIN = 0.15  # share of the error that a look must take away
_TRIP_S_PER_NM = 0.1  # what a detour is taken to cost, mostly in waiting for its creep
_JUMP_SD, _LEAST_JUMP_NM = 4.0, 0.15
_JUMP_LOG_ODDS = -5.0  # before any one look
_MOST_STRIKES = 2  # misses in a row, after which a landmark is given up
_ANY_JUMP_NM = 300.0  # so that how far a lost area has moved says nothing about the drift
_EARLY_SIGHTINGS = 8
_NO_CREEP = np.full(4, complex(math.nan, math.nan))

Goal = Callable[[float], Pair]  # from the time of setting out: the place, and the moment of being over it


class Aim(NamedTuple):
    """Where to send the tip, and its rms distance from the place if it is sent there."""

    xy_nm: complex
    error_nm: float


@dataclass(frozen=True)
class Look:
    """A square to scan, in which a landmark should be."""

    landmark: int
    center_nm: complex
    side_nm: float
    error_nm: float  # the landmark's rms distance from the center


class Navigator:
    """Follows the places of one frame. It has to be told of every move and every scan since.

    `scanner` is the state before that frame.
    """

    def __init__(self, frame: Frame, defects: Defects, scanner: Scanner) -> None:
        self.frame = frame
        self.landmarks = Landmarks(frame, defects)
        self.misses = 0  # looks in a row that failed
        self.sightings = 0
        self._began_s = frame.time_s - frame.duration_s
        self.scanner, self._place_of = scanner.scanned(frame)
        self._motion = self._early_motion = Motion(self._began_s)
        self._places = [self.place_at_pixel(landmark.xy_px) for landmark in self.landmarks.items]
        self._shown_nm = np.array([place.xy_nm for place in self._places], complex)
        self._strikes: Counter[int] = Counter()
        self._doubt_nm = 0.0  # added to every error, from a miss or a jump until the next plain sighting
        self._offset_nm = 0j  # of the latest aim from where the frame showed its place

    @property
    def tip_nm(self) -> complex:
        """Roughly where the frame shows the place that is under the tip."""
        return self.scanner.xy_nm - self._offset_nm

    @property
    def has_landmark(self) -> bool:
        """Whether there is one that has not been given up."""
        return any(self._strikes[number] < _MOST_STRIKES for number in range(len(self._places)))

    def place_at_pixel(self, xy_px: ArrayLike) -> Place:
        """Return the place that the frame's trace shows at this point."""
        between = self.landmarks.between_passes(xy_px)
        return replace(self._place_of(between.xy_px), error_nm=between.error_nm)

    def place_at_start(self, xy_nm: complex) -> Place:
        """Return the place that had these coordinates when the frame began."""
        xy_px = self.frame.to_pixels((xy_nm.real, xy_nm.imag))
        shape_px = np.array(self.frame.z_pm.shape[::-1])
        if (abs(xy_px - shape_px / 2) > shape_px).any():  # far outside, no image says what the creep was
            return Place(xy_nm, self._began_s, _NO_CREEP)
        return replace(self._place_of(xy_px), time_s=self._began_s)

    def as_shown(self, place: Place) -> tuple[Place, float]:
        """Return a place from `place_at_start` as the frame shows it, and the rms error of that.

        No later sighting lessens that error much, and the places of a grid have to agree with each other.
        So only the first sightings count.
        """
        if np.isnan(place.levers_nm).any():
            return place, 0.0
        xy_nm = place.xy_nm
        for _ in range(3):
            forecast = self._early_motion.forecast([(place, self._shown_at(xy_nm))])
            xy_nm = complex(forecast.xy_nm[0])
        return self._shown_at(xy_nm), float(forecast.error_nm[0])

    def drift_nm(self, time_s: float) -> complex:
        """Return how far the sample will have drifted since the frame began."""
        pair = Place(0j, self._began_s, _NO_CREEP), Place(0j, time_s, _NO_CREEP)
        return complex(self._motion.forecast([pair]).xy_nm[0])

    def visit(self, place: Place, after_s: float, speed_nm_per_s: float = math.inf) -> Goal:
        """Return the goal of being over `place`, `after_s` after the tip has arrived there."""

        def goal(leave_s: float) -> Pair:
            trip_s = abs(place.xy_nm - self.tip_nm) / speed_nm_per_s
            there = self.scanner.moved(place.xy_nm + self._offset_nm, leave_s + trip_s / 2)
            return place, there.waited(leave_s + trip_s + after_s).place()

        return goal

    def rescan(self) -> Goal:
        """Return the goal of centering another such frame on what the first has at its center."""
        middle_px = (np.array(self.frame.z_pm.shape[::-1]) - 1) / 2

        def goal(leave_s: float) -> Pair:
            center_nm = complex(*self.frame.center_nm) + self._offset_nm
            ended_s = leave_s + self.frame.duration_s
            frame = replace(self.frame, center_nm=(center_nm.real, center_nm.imag), time_s=ended_s)
            return self._place_of(middle_px), self.scanner.scanned(frame)[1](middle_px)

        return goal

    def aim(self, goal: Goal, now_s: float) -> Aim:
        """Return where to go now, so as to reach `goal`."""
        for _ in range(2):  # the move's own creep depends a little on where it goes
            pair = goal(now_s)
            forecast = self._motion.forecast([pair])
            self._offset_nm = complex(forecast.xy_nm[0]) - pair[0].xy_nm
        return Aim(complex(forecast.xy_nm[0]), math.hypot(forecast.error_nm[0], self._doubt_nm))

    def smears_nm(self, place: Place, now_s: float, starts_s: Sequence[float], hold_s: float) -> NDArray:
        """Return how far the tip would slip during holds that start so long after it sets out for `place`."""
        pairs = [self.visit(place, start_s + held_s)(now_s) for start_s in starts_s for held_s in (0, hold_s)]
        return abs(np.diff(self._motion.forecast(pairs).xy_nm)[::2])

    def course(self, place: Place, times_s: ArrayLike) -> list[Aim]:
        """Return where `place` is at these times, if the tip stays where it is."""
        forecast = self._motion.forecast([(place, self.scanner.waited(t).place()) for t in np.ravel(times_s)])
        errors_nm = np.hypot(forecast.error_nm, self._doubt_nm)
        return [Aim(complex(xy), float(error)) for xy, error in zip(forecast.xy_nm, errors_nm, strict=True)]

    def error_of_landmark_nm(self, number: int) -> float:
        return self.course(self._places[number], self.scanner.time_s)[0].error_nm

    def choose_look(
        self, goal: Goal, now_s: float, wanted_nm: float, cost_s: Callable[[float], float]
    ) -> Look | None:
        """Choose the look that does most, for its time, to bring the error at `goal` down to `wanted_nm`.

        `cost_s` gives the time for a square of some side. Returns None if no look would help.
        """
        pairs = [goal(now_s + cost_s(0))]
        if not (numbers := self._candidates(pairs[0][0])):
            return None
        pairs += [self.visit(self._places[number], cost_s(0) / 2)(now_s) for number in numbers]
        forecast = self._motion.forecast(pairs)
        items = [self.landmarks.items[number] for number in numbers]
        errors_nm = np.hypot(forecast.error_nm, self._doubt_nm)
        after_nm = forecast.error_after_nm(np.array([item.error_nm for item in items]))
        gains = np.log(errors_nm[0] / np.maximum(after_nm, wanted_nm / 2))
        if gains.max() < _LEAST_GAIN:
            return None
        radii_nm = np.array([item.radius_nm for item in items])
        sides_nm = 2 * (0.85 * radii_nm + _SEARCH_SD * errors_nm[1:] / math.sqrt(2))
        costs_s = [cost_s(side_nm) for side_nm in sides_nm] + _TRIP_S_PER_NM * abs(
            forecast.xy_nm[1:] - forecast.xy_nm[0]
        )
        best = int(np.argmax(gains / costs_s / [4 ** self._strikes[number] for number in numbers]))
        aim = self.aim(self.visit(self._places[numbers[best]], cost_s(sides_nm[best]) / 2), now_s)
        return Look(numbers[best], aim.xy_nm, float(sides_nm[best]), aim.error_nm)

    def see(self, look: Look, scan: Frame) -> float:
        """Learn from a look's scan. Returns how far the landmark lay from the forecast; NaN for a miss."""
        self.scanner, place_of = self.scanner.scanned(scan)
        number, shown = look.landmark, self._places[look.landmark]
        match = self.landmarks.find(number, scan, look.error_nm / math.sqrt(2), self._shear(number))
        if match is None:
            self.misses += 1
            self._strikes[number] += 1
            self._doubt_nm = max(_WIDENING * look.error_nm, look.side_nm / 6)
            return math.nan
        seen = replace(place_of(match.xy_px), error_nm=match.error_nm)
        forecast = self._motion.forecast([(shown, seen)])
        surprise_nm = abs(seen.xy_nm - complex(forecast.xy_nm[0]))
        self.misses, self._strikes[number], self._doubt_nm = 0, 0, 0.0
        before = deepcopy(self._motion)
        self._motion.sight((shown, seen))
        if surprise_nm > max(_JUMP_SD * math.hypot(forecast.error_nm[0], match.error_nm), _LEAST_JUMP_NM):
            # The drift is faster than was thought, or all has jumped, or it is another defect of the kind.
            before.allow_jump(scan.time_s - scan.duration_s, surprise_nm)
            before.sight((shown, seen))
            if before.log_evidence + _JUMP_LOG_ODDS > self._motion.log_evidence:
                self._motion = before
            self._strikes[number], self._doubt_nm = 1, surprise_nm / 2  # until another landmark agrees
        self.sightings += 1
        if self.sightings <= _EARLY_SIGHTINGS:
            self._early_motion = deepcopy(self._motion)
        return surprise_nm

    def recognize(self, frame: Frame) -> bool:
        """Learn from another whole frame of the area, and say whether it shows the area at all."""
        self.scanner, place_of = self.scanner.scanned(frame)
        if not (registration := register(self.landmarks, frame)):
            return False
        self._motion.allow_jump(frame.time_s - frame.duration_s, _ANY_JUMP_NM)
        pairs = [
            (
                self._places[number],
                replace(place_of(between.xy_px), error_nm=match.error_nm + between.error_nm),
            )
            for number, match in registration.matches.items()
            for between in [self.landmarks.between_passes(match.xy_px)]
        ]
        self._motion.sight(*sorted(pairs, key=lambda pair: pair[1].time_s))
        self._strikes.clear()
        self.misses, self._doubt_nm = 0, 0.0
        self.sightings += 1
        return True

    def note_move(self, xy_nm: complex, time_s: float) -> None:
        self.scanner = self.scanner.moved(xy_nm, time_s)

    def note_scan(self, frame: Frame) -> None:
        self.scanner, _ = self.scanner.scanned(frame)

    def allow_jump(self, time_s: float, sd_nm: float) -> None:
        """Note that the tip's apex may have moved sideways."""
        self._motion.allow_jump(time_s, sd_nm)

    def _shown_at(self, xy_nm: complex) -> Place:
        return self._place_of(self.frame.to_pixels((xy_nm.real, xy_nm.imag)))

    def _candidates(self, place: Place) -> list[int]:
        """Return the landmarks near the place, and those near the tip, which were imaged or seen last."""
        usable = np.array([n for n in range(len(self._places)) if self._strikes[n] < _MOST_STRIKES], int)
        from_place, from_tip = (abs(self._shown_nm[usable] - xy_nm) for xy_nm in (place.xy_nm, self.tip_nm))
        latest = np.argsort([-self._places[number].time_s for number in usable])
        near = [from_place.argsort()[:_NEAR_TARGET], from_tip.argsort()[:_NEAR_TIP], latest[:_NEAR_TIP]]
        return np.unique(usable[np.concatenate(near).astype(int)]).tolist()

    def _shear(self, number: int) -> complex:
        """Return how drift and creep distorted the frame about a landmark: see `Slopes.around`."""
        x_px, y_px = self.landmarks.items[number].xy_px
        now = self.scanner.place()
        above, below = self._motion.forecast(
            [(self._place_of((x_px, y_px + rows)), now) for rows in (-2, 2)]
        ).xy_nm
        down = (
            (below - above) / (4 * self.frame.pixel_nm[1]) / cmath.rect(1, math.radians(self.frame.angle_deg))
        )
        return complex(-down.real, 1) / max(down.imag, 0.3) - 1j
