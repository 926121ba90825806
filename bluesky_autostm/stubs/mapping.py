"""A grid of spectra from a few of its places, on the microscope."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np
from bluesky.utils import MsgGenerator
from numpy.typing import ArrayLike

from bluesky_autostm.analysis.spectra.quantities import TwoWayConductance, conductance_of
from bluesky_autostm.catalog.map_builder import MapBuilder, MapGoal, MapGrid, Place
from bluesky_autostm.model import MAP_PREVIEWS, SPECTRAL_MAP, MapPreview, Spectrum
from bluesky_autostm.views.map_words import map_doubt, map_lines, map_numbers, map_reason

from .budget import CannotFinish
from .logbook import Findings
from .messages import compute, result_of, start_computing
from .run import Ending
from .site import Site, Target
from .spectra import measure_at
from .spectra_run import SpectraRun
from .tip_watch import watch_tip

_FIRST_PREVIEW, _PREVIEW_GROWTH = 16, 1.5  # in spectra
_MOST_TIPS = 4  # each begins the map anew
_MOST_FAILURES = 10  # places in a row without a good spectrum
_MOST_WITHOUT = 60  # spectra, none of which has the quantity
_CREEP_ACROSS = 0.3  # the waiting and tracking that a move across the frame causes, in spectra

Earlier = tuple[int, Place, TwoWayConductance]  # with its tip's epoch


def measure_map(
    spectra: SpectraRun,
    grid: MapGrid,
    goal: MapGoal | None = None,
    *,
    max_spectra: int | None = None,
    earlier: Iterable[Earlier] = (),
    target_at: Callable[[ArrayLike, int], Target] | None = None,
) -> MsgGenerator[Ending]:
    """Take spectra where they tell most, until the whole grid can be predicted, and store that map.

    Each place is chosen while the one before it is measured. If the tip changes, the map begins anew.

    Parameters
    ----------
    spectra
        From `prepare_spectra`, after `survey_area`.
    grid, goal
        The places, and what is wanted of them. By default, whole spectra to an error of 0.25.
    max_spectra
        The most places to measure.
    earlier
        (tip epoch, (row, column), dI/dV) of spectra already taken. Those of the present tip are used.
    target_at
        Turns a pixel of the grid's frame and a number into a target, if that frame is not the site's.

    Returns
    -------
    Ending
        "success" if more spectra would be wasted.

    Examples
    --------
    >>> site = yield from survey_area(spectra)  # doctest: +SKIP
    >>> ending = yield from measure_map(spectra, MapGrid.over(site.frame, (64, 64)))  # doctest: +SKIP
    """
    if (site := spectra.site) is None:
        raise ValueError("measure_map needs an image. Call survey_area first.")
    goal = replace(goal or MapGoal(), travel_cost=_travel_cost(spectra, site, grid))
    yield from watch_tip(spectra, force=True)
    session = yield from compute(_Session, spectra, grid, goal, earlier)
    cut_short = ""
    try:
        yield from session.measure(target_at or site.target_at_pixel, max_spectra or math.inf)
    except CannotFinish as error:
        cut_short = str(error)
        with suppress(CannotFinish):
            yield from session.check_tip(force=bool(spectra.unchecked))

    if (builder := (yield from compute(session.best))) is None:
        return Ending("inconclusive", cut_short or "no place gave a good spectrum", doubt="there is no map")
    final = yield from compute(builder.final)
    yield from spectra.run.log.add_row(SPECTRAL_MAP, final)
    findings = Findings(map_lines(final, goal.goal), map_numbers(final))
    spectra.run.log.finders.append(lambda: findings)
    reason = map_reason(final, goal.goal) + (f"; then {cut_short}" if cut_short else "")
    doubt = "; ".join(filter(None, (map_doubt(final), *spectra.doubts())))
    return Ending("inconclusive" if final.outcome == "mapping" else "success", reason, doubt=doubt)


class _Session:
    """The map of the present tip. Its mapper is touched only in `compute`, and by one job at a time."""

    _unlearned: tuple[Place, Spectrum | None] | None
    _next: Place | None

    def __init__(self, spectra: SpectraRun, grid: MapGrid, goal: MapGoal, earlier: Iterable[Earlier]) -> None:
        self._spectra, self._grid, self._goal = spectra, grid, goal
        self._begin()
        for epoch, place, conductance in earlier:
            if epoch == self._builder.tip_epoch:
                self._builder.add(place, conductance)
        self._retired: list[tuple[MapBuilder, set[Place]]] = []  # of earlier tips, with the places in doubt

    def measure(
        self, target_at: Callable[[ArrayLike, int], Target], max_spectra: float
    ) -> MsgGenerator[None]:
        spectra, count = self._spectra, 0
        while True:
            if self._builder.mapper.done or count >= max_spectra or len(self._retired) >= _MOST_TIPS:
                if not (yield from self.check_tip(force=True)) and (yield from compute(self._is_done)):
                    return
                if count >= max_spectra:
                    raise CannotFinish(f"it had measured the {count} places of max_spectra")
                if len(self._retired) >= _MOST_TIPS:
                    raise CannotFinish("the tip kept changing; condition it, or narrow the sweep")
            place = self._next or (yield from compute(self._builder.mapper.suggest))
            job = start_computing(self._think, place)
            try:
                taken = yield from measure_at(
                    spectra, target_at(self._grid.xy_px[place], self._grid.number_of(place))
                )
            except CannotFinish:
                yield from result_of(job)
                raise
            self._next, preview = yield from result_of(job)
            self._unlearned, count = (place, taken.spectrum if taken.verdict.is_good else None), count + 1
            if preview:
                yield from spectra.run.log.add_row(MAP_PREVIEWS, preview)
            if spectra.tally.failed_in_a_row >= _MOST_FAILURES:
                raise CannotFinish(f"no place gave a good spectrum any more. {taken.verdict.diagnosis}")
            if (
                self._goal.quantity
                and count == _MOST_WITHOUT
                and self._builder.spectra
                and not self._builder.mapper.best
            ):
                raise CannotFinish(f"no spectrum had {self._goal.quantity_name}; choose another quantity")
            yield from self.check_tip()

    def check_tip(self, *, force: bool = False) -> MsgGenerator[bool]:
        """Begin anew if the tip has changed, since its own states are in every spectrum."""
        if not (yield from watch_tip(self._spectra, force=force)):
            return False
        yield from compute(self._learn)
        self._retired.append((self._builder, {self._grid.place_of(t.number) for t in self._spectra.in_doubt}))
        yield from compute(self._begin)
        yield from self._spectra.run.log.notice("info", "The map begins anew, with this tip's spectra alone.")
        return True

    def best(self) -> MapBuilder | None:
        """Return the present tip's map if it is done, or else the one with the most spectra."""
        builder = self._builder
        if not self._is_done():
            for old, in_doubt in self._retired:
                if len(old.spectra) - len(in_doubt) > len(builder.spectra):
                    builder = old.without(in_doubt)
        return builder if builder.spectra else None

    def _begin(self) -> None:
        self._builder = MapBuilder(self._grid, self._goal, self._spectra.history.tip_epoch)
        self._unlearned = self._next = None
        self._preview_at = float(_FIRST_PREVIEW)

    def _learn(self) -> None:
        if self._unlearned:
            (place, spectrum), self._unlearned = self._unlearned, None
            if spectrum:
                self._builder.add(place, conductance_of(spectrum))
            else:
                self._builder.mapper.skip(place)

    def _is_done(self) -> bool:
        self._learn()
        return self._builder.mapper.done

    def _think(self, measuring: Place) -> tuple[Place, MapPreview | None]:
        """Learn the last spectrum and choose the next place, while the microscope is at `measuring`."""
        self._learn()
        builder, preview = self._builder, None
        if len(builder.spectra) >= self._preview_at:
            preview, self._preview_at = builder.preview(), _PREVIEW_GROWTH * len(builder.spectra)
        return builder.mapper.suggest(pending=[measuring]), preview


def _travel_cost(spectra: SpectraRun, site: Site, grid: MapGrid) -> float:
    """Return what a move by one of the grid's pixels costs, in spectra."""
    across_s = max(site.frame.size_nm) / spectra.run.area.full.speed_nm_per_s
    return float((across_s / spectra.cost_s + _CREEP_ACROSS) / np.max(grid.topography_pm.shape))
