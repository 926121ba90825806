"""What is known of the places on a sample."""

import cmath
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bluesky_autostm.model.night import Place
from ophyd_devices.stm import Limits, ScanSettings

from .area import center_of, centered, is_allowed

SPOILED_NM = 100.0  # the side of the square over which a pulse or a crash scatters debris
ROUGH = 0.1  # a square without a straight line across it is taken to be at least this blocked
_MOST_RINGS = 30


@dataclass(kw_only=True)
class AreaHistory:
    """The places on one sample that plans have seen, used, pulsed on or crashed into.

    Pass the same one to each `find_area`, which then never offers a place twice, keeps away from debris, and
    uses up one overview before it takes the next. Make a new one after a coarse move.

    Examples
    --------
    >>> areas = AreaHistory()
    >>> RE(find_area(stm, area_history=areas))  # doctest: +SKIP
    >>> RE(find_area(stm, area_history=areas))  # doctest: +SKIP
    >>> [place.fate for place in areas.places]  # doctest: +SKIP
    ['seen', 'used', 'used']
    """

    places: list[Place] = field(default_factory=list)
    offers: list[Place] = field(default_factory=list)  # the latest overview's untried squares, best first
    offered_at_s: float = math.nan  # on the microscope's clock
    tallest_defect_pm: float = 0.0  # small spots up to this height are being counted, and are no debris

    @property
    def used(self) -> list[Place]:
        return [place for place in self.places if place.fate == "used"]

    def covers(self, points_nm: ArrayLike) -> NDArray[np.bool_]:
        """Say which points, as x + iy, lie in a square that was used, rejected or spoiled."""
        covered = np.zeros(np.shape(points_nm), bool)
        for place in self.places:
            if not place.is_overview:
                covered |= _overlaps(place, np.asarray(points_nm), 0)
        return covered

    def unrecorded_pulses(self, pulsed_nm: Iterable[complex]) -> list[Place]:
        """Return a place for each of these pulses that is not yet among the places."""
        known = {center_nm_of(place) for place in self.places if place.fate == "pulsed"}
        new = (at_nm for at_nm in pulsed_nm if at_nm not in known)
        return [Place(fate="pulsed", x_nm=at.real, y_nm=at.imag, size_nm=SPOILED_NM) for at in new]

    def next_overview(
        self, overview: ScanSettings, limits: Limits, max_blocked: float
    ) -> ScanSettings | None:
        """Move `overview` to the next place on a spiral around the first; None if no place is left.

        After the whole spiral, it returns to the overviews whose best square was at most `max_blocked`.
        """
        taken = [place for place in self.places if place.is_overview]
        origin_nm = center_nm_of(taken[0]) if taken else _moved_inside(overview, limits)
        pitch_nm = cmath.rect(overview.width_nm, math.radians(overview.angle_deg))

        def cell_of(place: Place) -> complex:
            cell = (center_nm_of(place) - origin_nm) / pitch_nm
            return complex(round(cell.real), round(cell.imag))

        visits = Counter(map(cell_of, taken))
        closed = {cell_of(place) for place in taken if np.nan_to_num(place.blocked, nan=ROUGH) > max_blocked}
        crashes = [place for place in self.places if place.fate == "crashed"]
        seen_before = []
        for cell in _spiral(min(math.ceil(3 * limits.max_offset_nm / overview.width_nm), _MOST_RINGS)):
            scan = centered(overview, origin_nm + cell * pitch_nm)
            is_harmless = not any(_overlaps(crash, center_of(scan), scan.width_nm) for crash in crashes)
            if cell not in closed and is_harmless and is_allowed(scan, limits):
                if not visits[cell]:
                    return scan
                seen_before.append((visits[cell], scan))
        return min(seen_before, key=lambda each: each[0])[1] if seen_before else None


def center_nm_of(place: Place) -> complex:
    return complex(place.x_nm, place.y_nm)


def _overlaps(place: Place, center_nm: Any, size_nm: float) -> Any:
    apart_nm = (center_nm - center_nm_of(place)) / cmath.rect(1, math.radians(place.angle_deg))
    return np.maximum(abs(apart_nm.real), abs(apart_nm.imag)) < 0.999 * (place.size_nm + size_nm) / 2


def _moved_inside(scan: ScanSettings, limits: Limits) -> complex:
    """Return the nearest center at which a square scan stays within the limits."""
    turn = cmath.rect(scan.width_nm / 2, math.radians(scan.angle_deg))
    most_nm = max(limits.max_offset_nm - abs(turn.real) - abs(turn.imag), 0)
    return complex(*(min(max(at_nm, -most_nm), most_nm) for at_nm in (scan.center_x_nm, scan.center_y_nm)))


def _spiral(rings: int) -> Iterator[complex]:
    """Yield the cells of a square grid from the middle outward, each next to the one before."""
    yield 0j
    for ring in range(1, rings + 1):
        for side in (1, 1j, -1, -1j):
            for along in range(1 - ring, ring + 1):
                yield complex(ring, along) * side
