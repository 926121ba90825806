"""A night: what its steps share, what they have found, and when it is over."""

import statistics
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from bluesky.utils import MsgGenerator

from bluesky_autostm.catalog import StoredNight
from bluesky_autostm.model import Outcome, Setting
from bluesky_autostm.model.night import KINDS, PLACES, STEPS, Place, Step

from .area import center_of
from .area_history import SPOILED_NM, AreaHistory
from .area_search import AreaSearch
from .census import Census
from .messages import compute
from .night_findings import night_doubts, night_findings
from .run import Ending
from .spectra_history import SpectraHistory
from .spectra_run import SpectraRun
from .step_record import StepRecord

TIME_IS_UP = "no time is left for another area"

_LEAST_BLOCKED = 0.02  # of an area: a speck of debris costs less than the search for a place without any
_SLIGHTLY_BLOCKED = 0.15  # one step across it: accepted to save time
_MOST_BLOCKED = 0.9  # accepted only where there is nothing better
_SEARCH_SHARE = 0.06  # of the night, which the search for areas should stay under
_TUNING_SHARE, _FIRST_TUNING_S = 0.1, 1800.0  # tuning again has to wait while it has taken more than these
_RETUNE_BELOW = 0.5  # of the tuned score
_NO_LATTICE_WAIT = 4  # areas until the second try at tuning; each further wait is this many times longer
_LEAD = 8  # the good spectra by which one kind may get ahead of the usual kind
_HEADROOM = 3.0  # a defect can carry this many times the current of an ohmic junction
_MOST_BLANK = 16  # areas in a row with neither a defect nor any signal
_MOST_FRUITLESS = 8  # areas in a row in which spectra were tried, and none was good


class Night:
    """The state of a night. `prepare_night` makes it, and `take_step` keeps it up to date.

    Attributes
    ----------
    run
        The night's own run, for `stm_run_wrapper`.
    shared
        The keywords that every step's plan needs: the one budget, and the tip's history.
    areas, spectra
        The `AreaHistory` and the `SpectraHistory`.
    is_over, needs_tuning, ending
        Whether to begin no further area; whether to tune now; what the body returns.
    max_blocked
        For `find_area`. It rises on a sample that has no clean areas, and falls again.
    min_resistance_MOhm
        For `tune`: the least at which the sweep stays well within the preamplifier's range.
    next_goal
        For `measure_spectra`.
    steps
        A `Step` for each run so far.

    Examples
    --------
    >>> night = yield from prepare_night(stm, sweep, duration_s=12 * 3600)  # doctest: +SKIP
    """

    def __init__(
        self,
        search: AreaSearch,
        spectra: SpectraRun,
        goal: int | None,
        may_pulse: bool,
        md: Mapping[str, Any],
    ) -> None:
        run, sweep = search.run, spectra.choice.asked
        self.run, self.sweep, self.goal, self.may_pulse, self.md = run, sweep, goal, may_pulse, dict(md)
        most_pA = run.stm.abilities.get().max_current_pA / _HEADROOM
        self.min_resistance_MOhm = 1e3 * max(map(abs, sweep.bias_mV)) / most_pA or None
        self.shared: dict[str, Any] = {"budget": run.budget, "tip_history": run.tip, "verbose": False}
        self.areas: AreaHistory = search.history
        self.spectra: SpectraHistory = spectra.history
        self.census = Census()
        self.steps: list[Step] = []
        self.max_blocked = _LEAST_BLOCKED
        self.setting: Setting = run.start  # to go back to after a fault
        self.faults: Counter[str] = Counter()  # in a row, for each plan
        self.earlier_s = 0.0  # spent before this run, if it is a resumed one
        self._first_own = self._fruitless = self._blank = 0
        self._stop: tuple[Outcome, str] | None = None
        self.overview = asdict(search.overview) | dict(search.scans.setting)  # as at the start
        self._frame_s = run.area.full.duration_s
        scans = (*search.scans.usual(search.overview), run.area.full, run.area.full)
        self._overview_s = run.budget.cost_s(*scans[:2])
        self._area_s = run.budget.cost_s(*scans[2:]) + 4 * sweep.duration_s
        run.log.finders[:] = [lambda: night_findings(self.steps, self.census.kinds)]

    @property
    def time_s(self) -> float:
        """The microscope time since the night began."""
        return self.earlier_s + self.run.budget.spent_s

    @property
    def least_area_s(self) -> float:
        """The time for one more area, which needs no overview while the last has squares left."""
        return self._area_s + (0.0 if self.areas.offers else self._overview_s)

    @property
    def is_over(self) -> bool:
        """Whether no further area is to be begun."""
        return self.has_stopped or self.run.budget.left_s < self.least_area_s

    @property
    def has_stopped(self) -> bool:
        """Whether the goal is reached, or a person is needed."""
        return self._stop is not None

    @property
    def needs_tuning(self) -> bool:
        """Whether to tune now: once at first, and again when images or spectra have become poor.

        Spectra can be compared only at one setting, so a setting that still works is kept.
        """
        tunes = [step for step in self.steps[self._first_own :] if step.plan == "tune"]
        if not tunes:
            return True
        if (
            sum(t.microscope_time_s - t.began_s for t in tunes)
            > _FIRST_TUNING_S + _TUNING_SHARE * self.time_s
        ):
            return False
        if tunes[-1].outcome != "success":  # which is worth another try with another tip, or further on
            since = self.steps[tunes[-1].number :]
            has_changed = any(step.pulses or step.tip_changes for step in since)
            # Where no setting shows a lattice, as on most metals, the next area is unlikely to.
            wait = _NO_LATTICE_WAIT ** len(tunes) if tunes[-1].outcome == "no_lattice" else len(tunes)
            return has_changed or self.steps[-1].area - tunes[-1].area >= wait
        is_fruitless = self._fruitless % 3 == 2  # for two areas in a row, and again after every third
        return is_fruitless or self.steps[-1].score < _RETUNE_BELOW * tunes[-1].score

    @property
    def next_goal(self) -> int:
        """The good spectra of each kind to aim at in the next area, so that the least known catch up."""
        good = [kind.good_spectra for kind in self.census.kinds if kind.is_established] or [0]
        return min(statistics.median_low(good) + _LEAD, self.goal or 10**9)

    @property
    def ending(self) -> Ending:
        """How the night has ended, for `stm_run_wrapper`."""
        outcome, reason = self._stop or ("success", TIME_IS_UP)
        if outcome == "success" and not self.census.has_spectra:
            outcome = "inconclusive"
        return Ending(
            outcome,
            reason,
            doubt="; ".join(night_doubts(self.steps, self.census, self.goal)),
        )

    def is_too_late_for(self, plan: str) -> bool:
        """Say whether less time is left than an area takes, or than this plan has taken before."""
        taken_s = (step.microscope_time_s - step.began_s for step in self.steps if step.plan == plan)
        return self.run.budget.left_s < max([self.least_area_s, *taken_s])

    def stop(self, outcome: Outcome, reason: str) -> None:
        """End the night: later steps are skipped."""
        self._stop = self._stop or (outcome, reason)

    def add_step(self, step: Step, record: StepRecord) -> MsgGenerator[None]:
        """Store a step in the night's own run, with its places and its tip's changes, and learn from it."""
        self.steps.append(step)
        for notice in record.notices:
            if notice.kind in ("pulse", "tip_change"):
                at_s = step.began_s + notice.microscope_time_s
                yield from self.run.log.notice(notice.kind, notice.message, at_s=at_s)
        for place in record.places:
            if place.fate != "offered":
                yield from self._emit(place, step.began_s + place.microscope_time_s)
        for place in self._spoiled(step, record):
            self.areas.places.append(place)
            yield from self._emit(place, step.microscope_time_s)
        yield from self.run.log.add_row(STEPS, step)
        self.census.add(record)

    def add_kinds(self) -> MsgGenerator[None]:
        """Work out and store what is now known of each kind of defect, and stop at the goal."""
        for kind in (yield from compute(self.census.summarize, self.spectra, self.sweep.points)):
            yield from self.run.log.add_row(KINDS, kind)
        self.areas.tallest_defect_pm = self.census.tallest_pm
        if self.goal and self.census.has_reached(self.goal):
            self.stop("success", f"each kind of defect has {self.goal} good spectra")

    def make_step(self, plan: str, record: StepRecord, ending: Ending, began_s: float, end_s: float) -> Step:
        areas = (self.steps[-1].area if self.steps else 0) + sum(p.fate == "used" for p in record.places)
        return Step(
            number=len(self.steps) + 1,
            plan=record.start.get("plan_name", plan),
            area=areas,
            outcome=ending.outcome,
            reason=ending.reason,
            doubt=ending.doubt,
            tip=self.run.tip.verdict.name.lower(),
            tip_epoch=self.spectra.tip_epoch,
            began_s=float(began_s),
            microscope_time_s=float(end_s),
            **record.tally(self._frame_s),
        )

    def resume_from(self, earlier: StoredNight, records: list[StepRecord]) -> MsgGenerator[None]:
        """Store an earlier night's rows again, so that this run tells the whole story.

        `records` are those of its steps. One may have been killed before the night could record it.
        """
        for notice in earlier.notices:
            yield from self.run.log.notice(notice.kind, notice.message, at_s=notice.microscope_time_s)
        for place in earlier.places:
            self.areas.places.append(place)
            yield from self._emit(place, place.microscope_time_s)
        for step in earlier.steps:
            self.steps.append(step)
            yield from self.run.log.add_row(STEPS, step)
        recorded = {step.uid for step in earlier.steps}
        for record in records:
            if record.start["uid"] in recorded:
                self.census.add(record)
                continue
            self.areas.places += [place for place in record.places if place.fate != "offered"]
            began_s, ending = (
                self.steps[-1].microscope_time_s if self.steps else 0.0,
                Ending("interrupted", "killed"),
            )
            yield from self.add_step(
                self.make_step("", record, ending, began_s, began_s + record.last_s), record
            )
        self._first_own = len(self.steps)
        self.earlier_s = self.steps[-1].microscope_time_s if self.steps else 0.0
        yield from self.add_kinds()

    def react_to(self, step: Step, record: StepRecord) -> None:
        """Ask less of areas where none is clean, and stop where only a person can help."""
        could_pulse = record.start.get("plan_args", {}).get("conditioning")
        if step.outcome == "needs_conditioning" and self.is_over:  # there was no time to mend the tip
            self.stop("success", TIME_IS_UP)
        elif step.outcome == "needs_conditioning" and (could_pulse or not self.may_pulse):
            self.stop("needs_conditioning", step.reason)
        if step.plan == "tune" and step.outcome != "success":
            self.run.tip.forget_scores()  # else the next tuning would find its search complete, and stop
        if record.surveys:
            shows_something = step.score > 0 or len(record.surveys[-1].kind)
            self._blank = 0 if shows_something else self._blank + 1
            if self._blank >= _MOST_BLANK:
                self.stop("inconclusive", f"the images of {_MOST_BLANK} areas in a row showed nothing")
        if step.spectra:
            self._fruitless = 0 if record.is_fruitful else self._fruitless + 1
            if self._fruitless >= _MOST_FRUITLESS:
                self.stop("inconclusive", f"no spectrum was good in {_MOST_FRUITLESS} areas in a row")
        if step.plan == "find_area" and step.outcome != "fault" and not self.is_over:
            self._adapt_to_ground(record.places, step.reason)

    def _adapt_to_ground(self, places: list[Place], reason: str) -> None:
        if used := [place for place in places if place.fate == "used"]:
            searching_s = sum(s.microscope_time_s - s.began_s for s in self.steps if s.plan == "find_area")
            is_slow = any(p.fate == "rejected" for p in places) and searching_s > _SEARCH_SHARE * self.time_s
            if is_slow and self.max_blocked < _SLIGHTLY_BLOCKED:
                self.max_blocked = min(2 * self.max_blocked, _SLIGHTLY_BLOCKED)
            elif not is_slow:
                needed = min(self.max_blocked, 1.5 * used[0].blocked)
                self.max_blocked = max(0.8 * self.max_blocked, needed, _LEAST_BLOCKED)
        elif self.max_blocked < _MOST_BLOCKED:
            rejected = [place.blocked for place in places if place.fate == "rejected" and place.blocked < 1]
            needed = 1.5 * min(rejected, default=0.1)
            self.max_blocked = min(max(2 * self.max_blocked, needed), _MOST_BLOCKED)
        else:
            self.stop("inconclusive", reason)

    def _spoiled(self, step: Step, record: StepRecord) -> list[Place]:
        """Return the places of a step's pulses and of its crash, unless it has recorded them itself."""
        places = self.areas.unrecorded_pulses(self.run.tip.pulsed_nm)
        frame = self.run.tip.frame
        if step.outcome == "crash" and frame and all(place.fate != "crashed" for place in record.places):
            at_nm = center_of(frame)
            places.append(Place(fate="crashed", x_nm=at_nm.real, y_nm=at_nm.imag, size_nm=SPOILED_NM))
        return places

    def _emit(self, place: Place, time_s: float) -> MsgGenerator[None]:
        return self.run.log.add_row(PLACES, replace(place, microscope_time_s=time_s))
