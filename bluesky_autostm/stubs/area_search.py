"""The search for a flat, clean area: an overview, a closer look at its best square, and a check."""

import cmath
import math
from dataclasses import replace
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np
from bluesky.utils import FailedStatus, MsgGenerator

from bluesky_autostm.analysis import estimate_shift
from bluesky_autostm.analysis.areas import Terrain, map_terrain, may_have_room, rank_squares
from bluesky_autostm.model import Frame
from bluesky_autostm.model.night import PLACES, Fate, Place
from ophyd_devices.stm import LimitError, ScanSettings, TipCrash

from .area import center_of, centered, is_allowed
from .area_history import ROUGH, SPOILED_NM, AreaHistory, center_nm_of
from .arguments import require_count, require_positive
from .frames import Measurement
from .messages import cause_of, compute, read_value
from .overviews import GentleScans
from .run import Run

_MOST_OFFERS = 12  # from one overview
_MOST_MISSES = 3  # after so many squares have failed, an overview is given up
_OFFERS_KEEP_S = 3600.0  # after this, drift may have carried them onto one another
_RECENT_AREAS = 5
_MOST_CHECKS = 4
_SETTLED = 0.05  # of the frame: a place that moves less between two checks has stopped creeping


class AreaSearch:
    """What `seek_area` works on. `prepare_area_search` makes it."""

    def __init__(
        self, run: Run, scans: GentleScans, overview_nm: float, history: AreaHistory, max_blocked: float
    ) -> None:
        self.run, self.scans, self.history, self.max_blocked = run, scans, history, max_blocked
        self.overview = scans.overview(overview_nm)
        self.places: list[Place] = []  # of this run
        self.images: list[Measurement] = []  # the latest of each place, which also show the tip's state

    def scan(self, scan: ScanSettings, center_nm: complex | None = None) -> MsgGenerator[Measurement]:
        """Take a gentle scan, and remember the place if the tip crashes there."""
        scan = scan if center_nm is None else centered(scan, center_nm)
        try:
            return (yield from self.scans.take(scan))
        except FailedStatus as failure:
            if isinstance(cause_of(failure), TipCrash):
                yield from self.note("crashed", center_of(scan), max(scan.width_nm, SPOILED_NM))
            raise

    def terrain(self, frame: Frame) -> Terrain:
        return map_terrain(frame.z_pm, frame.size_nm, self.history.tallest_defect_pm)

    def note(
        self, fate: Fate, center_nm: complex, size_nm: float, image: Measurement | None = None, **more: Any
    ) -> MsgGenerator[Place]:
        """Record a place in the run, and in the history."""
        if image:
            more |= {"uid": self.run.log.uid, "stream": image.trial.stream, "index": image.trial.index}
        where: dict[str, Any] = {
            "x_nm": center_nm.real,
            "y_nm": center_nm.imag,
            "angle_deg": self.overview.angle_deg,
        }
        place = Place(fate=fate, size_nm=float(size_nm), **where, **more)
        return (yield from self.add(place))

    def add_pulses(self) -> MsgGenerator[None]:
        """Record where the tip has been pulsed, by this plan or by those before it."""
        for pulse in self.history.unrecorded_pulses(self.run.tip.pulsed_nm):
            yield from self.add(pulse)

    def add(self, place: Place) -> MsgGenerator[Place]:
        place = replace(place, microscope_time_s=self.run.budget.spent_s)
        (self.history.offers if place.fate == "offered" else self.history.places).append(place)
        self.places.append(place)
        yield from self.run.log.add_row(PLACES, place)
        return place


def prepare_area_search(
    run: Run, overview_nm: float = 150, *, history: AreaHistory | None = None, max_blocked: float = 0.0
) -> MsgGenerator[AreaSearch]:
    """Check that overviews of this size are allowed, and work out their setting and speed. Nothing moves.

    Parameters
    ----------
    run
        From `prepare_run`. Its frame is the size of the area to find.
    overview_nm
        The side of an overview.
    history
        The places that earlier plans have been to.
    max_blocked
        The share of the area that steps and debris may cover.

    Returns
    -------
    AreaSearch
        To pass to `seek_area`.

    Examples
    --------
    >>> search = yield from prepare_area_search(run, 200, history=AreaHistory())  # doctest: +SKIP
    """
    require_positive(overview_nm=math.nan if overview_nm is None else overview_nm)
    if not isinstance(history, AreaHistory | None):
        raise TypeError(f"{history!r} is not an AreaHistory. Make one with AreaHistory().")
    if not (isinstance(max_blocked, Real) and 0 <= float(max_blocked) < 1):
        raise ValueError(f"max_blocked is a share of the frame, from 0 to under 1, not {max_blocked!r}.")
    limits = run.stm.limits
    limits.check(run.start["bias_mV"], run.start["setpoint_pA"])
    abilities = yield from read_value(run.stm.abilities)
    scans = GentleScans(run, (yield from read_value(run.stm.gain)), abilities.max_pixels)
    if overview_nm < scans.look_nm:
        raise ValueError(
            f"An overview of {overview_nm:g} nm leaves no choice for a frame of {scans.frame_nm:g} nm. "
            f"Give an overview_nm of {scans.look_nm:g} or more, or shrink the frame."
        )
    search = AreaSearch(run, scans, float(overview_nm), history or AreaHistory(), max_blocked)
    try:
        limits.check_scan(centered(search.overview, 0j))
    except LimitError as error:
        raise LimitError(
            f"The limits allow no overview of {overview_nm:g} nm (overview_nm): {error}"
        ) from None
    return search


def seek_area(search: AreaSearch, max_overviews: int = 9) -> MsgGenerator[Place | None]:
    """Find a flat, clean place that has not been used, and make it the run's area.

    Parameters
    ----------
    search
        From `prepare_area_search`.
    max_overviews
        How many overviews to take, on a spiral outward, before giving up.

    Returns
    -------
    Place or None
        The area. With None the run's area stays as it was.

    Examples
    --------
    >>> if (yield from seek_area(search)):  # doctest: +SKIP
    ...     yield from take_trial(run)
    """
    require_count(max_overviews=max_overviews)
    run, history = search.run, search.history
    yield from search.add_pulses()
    if not 0 <= run.budget.now_s - history.offered_at_s < _OFFERS_KEEP_S:
        history.offers.clear()
    place, overviews = (yield from _try_offers(search)), 0
    while not place and overviews < max_overviews:
        if (overview := history.next_overview(search.overview, run.stm.limits, search.max_blocked)) is None:
            return None
        overviews += yield from _survey(search, overview)
        place = yield from _try_offers(search)
    # Steps and dirt hide a tip's flaws and mimic them, so it is checked where there are none.
    run.tip.flat_nm = [center_nm_of(each) for each in (*history.offers, *history.used[:-_RECENT_AREAS:-1])]
    if place:
        run.area.full = run.tip.frame = centered(run.area.full, center_nm_of(place))
    return place


def _survey(search: AreaSearch, overview: ScanSettings) -> MsgGenerator[bool]:
    """Take an overview, and offer its best squares. Return whether the scanner could reach it."""
    history, square_nm = search.history, search.scans.square_nm

    def note(fate: Fate, image: Measurement | None, **more: Any) -> MsgGenerator[Place]:
        return search.note(fate, center_of(overview), overview.width_nm, image, is_overview=True, **more)

    try:
        taken = yield from search.scan(search.scans.preview(overview))
    except FailedStatus as failure:
        if not isinstance(cause_of(failure), LimitError):
            raise
        yield from note("rejected", None, reason="the scanner does not reach it", blocked=1.0)
        return False
    if search.max_blocked < ROUGH and not may_have_room(taken.frame.z_pm, overview.width_nm, square_nm):
        yield from note("rejected", taken, reason="none of its first lines had a flat stretch")
        return True
    taken = yield from search.scan(overview)
    search.images.append(taken)
    squares = yield from compute(_free_squares, search, taken.frame, square_nm, _MOST_OFFERS)
    least = squares[0][1] if squares else 1.0
    if least > search.max_blocked:
        yield from note(
            "rejected", taken, reason="it has no free square that is flat and clean", blocked=least
        )
        return True
    yield from note("seen", taken, blocked=least)
    history.offered_at_s = search.run.budget.now_s
    for center_nm, blocked in squares:
        if blocked <= search.max_blocked:
            yield from search.note("offered", center_nm, square_nm, blocked=blocked)
    return True


def _try_offers(search: AreaSearch) -> MsgGenerator[Place | None]:
    history, misses = search.history, 0
    while history.offers and misses < _MOST_MISSES:
        center_nm = center_nm_of(history.offers.pop(0))
        is_allowed_there = is_allowed(centered(search.scans.look(), center_nm), search.run.stm.limits)
        if is_allowed_there and not history.covers(center_nm):
            if (place := (yield from _try_square(search, center_nm))).fate == "used":
                return place
            misses += 1
    history.offers.clear()
    return None


def _try_square(search: AreaSearch, center_nm: complex) -> MsgGenerator[Place]:
    """Place the frame by a closer look, and check it there until the scanner has stopped creeping."""
    scans = search.scans
    look = yield from search.scan(scans.look(), center_nm)
    search.images.append(look)
    squares = yield from compute(_free_squares, search, look.frame, scans.frame_nm, 1)
    if not squares or squares[0][1] > search.max_blocked:
        more = {"reason": "a closer look shows steps or debris", "blocked": squares[0][1] if squares else 1.0}
        return (yield from search.note("rejected", center_nm, scans.square_nm, look, **more))
    center_nm = squares[0][0]
    taken = yield from search.scan(scans.check(), center_nm)
    for _ in range(_MOST_CHECKS - 1):
        if not is_allowed(centered(scans.check(), center_nm), search.run.stm.limits):
            break
        before, taken = taken, (yield from search.scan(scans.check(), center_nm))
        moved_nm = yield from compute(_moved_nm, before.frame, taken.frame)
        if abs(moved_nm) < _SETTLED * scans.frame_nm:
            break
        center_nm += moved_nm
    center_nm = complex(*taken.frame.center_nm)
    blocked = float((yield from compute(search.terrain, taken.frame)).blocked.mean())
    if blocked > search.max_blocked:
        more = {"reason": "the frame itself shows steps or debris", "blocked": blocked}
        return (yield from search.note("rejected", center_nm, scans.frame_nm, taken, **more))
    return (yield from search.note("used", center_nm, scans.frame_nm, taken, blocked=blocked))


def _free_squares(
    search: AreaSearch, frame: Frame, side_nm: float, count: int
) -> list[tuple[complex, float]]:
    """Return the centers of an image's best squares that are still free, and how blocked each is."""
    terrain = search.terrain(frame)

    def to_scanner_nm(xy_nm: Any) -> Any:
        return frame.to_scanner_nm(xy_nm / frame.pixel_nm - 0.5) @ (1, 1j)

    cells_nm = (np.moveaxis(np.indices(terrain.unseen.shape)[::-1], 0, -1) + 0.5) * terrain.pixel_nm
    terrain = replace(terrain, unseen=terrain.unseen | search.history.covers(to_scanner_nm(cells_nm)))
    squares = islice(rank_squares(terrain, side_nm), count)
    return [(complex(to_scanner_nm(np.array(center_nm))), blocked) for center_nm, blocked in squares]


def _moved_nm(before: Frame, after: Frame) -> complex:
    """Return how far the surface moved in scanner coordinates; 0 if it has nothing to tell that by."""
    if min(after.z_pm.shape) < 16 or not (shift := estimate_shift(before.z_pm, after.z_pm, after.size_nm)):
        return 0j
    in_frame_nm = complex(shift.x_nm, shift.y_nm) * cmath.rect(1, math.radians(after.angle_deg))
    return in_frame_nm + complex(*after.center_nm) - complex(*before.center_nm)
