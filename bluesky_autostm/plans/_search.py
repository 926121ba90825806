"""The one loop that serves every policy: try, learn, watch the tip, confirm."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from bluesky.utils import MsgGenerator

from bluesky_autostm import model as stored
from bluesky_autostm.analysis.tip import differs, flaw, looks_double, shortfall
from bluesky_autostm.model import Trial, is_clean, setting_of
from bluesky_autostm.optimization import Tuner

from ._goals import conditioning_goal
from ._history import gentlest_scoring, harmed_tip, is_suspect, outcome_of
from ._lifecycle import Ending
from ._optimizers import Foreign
from ._session import CHECK_EFFORT, OutOfTime, Session
from ._stubs import Record, in_thread
from ._tip_care import TipCare

Optimizer = Tuner | Foreign
# Given earlier outcomes as hints and a setting to start from, if there is a better one than the user's.
MakeOptimizer = Callable[[Sequence[Mapping[str, Any]], Mapping[str, float] | None], Optimizer]

_REFERENCE_EVERY = 12  # trials
_MOST_FRESH_STARTS = 12
_MOST_CHANGES_IN_A_ROW = 3
MOST_TRIALS = 500
_SURVEY_SHARE = 0.4  # of the best score
_WORN_SHARE = 0.5  # a tip that keeps less of its score through a change needs conditioning


class _TipChanged(Exception):
    """Scores so far belong to another tip. `complaint` says what is wrong with the new one, if anything."""

    def __init__(self, complaint: str = "") -> None:
        self.complaint = complaint


class Search:
    """Finds the best setting for the session's tip, and conditions the tip if `care` allows it.

    The optimizer is rebuilt from the session's trials whenever the tip changes, so a resumed run and a
    live one know exactly the same.
    """

    def __init__(
        self,
        session: Session,
        make_optimizer: MakeOptimizer,
        care: TipCare | None,
        max_trials: int = MOST_TRIALS,
        enough: float = math.inf,
    ) -> None:
        self._session = session
        self._make_optimizer = make_optimizer
        self._care = care
        self._max_trials = max_trials
        self._enough = enough  # a score at which to stop looking
        self._map_record = Record(stored.SURROGATE)
        self._optimizer: Optimizer
        self._by_id: dict[Any, Trial] = {}
        self._trials_left = 0
        self._faint = False  # the last complaint is of too little contrast, and not of a flaw
        self._cut_short = False  # by the budget or the count, so that a faint image proves nothing
        self.best_score = 0.0  # that any tip of this run has been seen to reach

    def run(self, start: Mapping[str, float] | None = None) -> MsgGenerator[Ending]:
        """Search, and end with a full frame at the best setting, or with the reason why there is none."""
        self._trials_left, changes = self._max_trials, 0
        try:
            for _ in range(_MOST_FRESH_STARTS):
                self._cut_short = self._faint = False
                yield from in_thread(self._rebuild, start)
                try:
                    ending = yield from self._confirm((yield from self._explore()))
                except _TipChanged as change:
                    changes += 1
                    restless = "it keeps changing" if changes >= _MOST_CHANGES_IN_A_ROW else ""
                    ending = Ending("needs_conditioning", change.complaint or restless)
                if ending.outcome not in ("needs_conditioning", "no_lattice"):
                    return ending
                reference = yield from in_thread(self._reference)
                start = setting_of(reference) if reference else start
                if ending.reason:
                    if failed := (yield from self._mend(ending)):
                        return failed
                    changes = 0
        except OutOfTime:
            reason = "a frame was lost, and the budget has no room to repeat it"
            best = yield from in_thread(self._reference)
            return Ending("success" if best else "fault", reason, best)
        return Ending("needs_conditioning", f"the tip lasted through none of {_MOST_FRESH_STARTS} searches")

    @property
    def _least_score(self) -> float:
        """What a tip must score at its best setting, not to need conditioning."""
        good_score = self._care.bounds.good_score if self._care and self._session.resolves_atoms else 0.0
        return max(good_score, _WORN_SHARE * self.best_score)

    def _mend(self, ending: Ending) -> MsgGenerator[Ending | None]:
        """Condition a tip that `ending` complains of. Return how the run ends if the tip stays bad."""
        session = self._session
        if ending.outcome == "no_lattice" and self._cut_short:
            return ending
        if ending.outcome == "no_lattice" and not (session.resolves_atoms or self.best_score):
            return replace(ending, reason=f"{ending.reason}; try a smaller frame, or more pixels")
        goal = conditioning_goal(session.trials, self._least_score, faint=self._faint)
        if self._care is None or goal is None or self._trials_left <= 0:
            doubt = ". If there is one, the tip needs conditioning" if ending.outcome == "no_lattice" else ""
            cure = "" if self._care else "; run condition_tip, or pass conditioning=True"
            return replace(ending, reason=ending.reason + doubt + cure)
        yield from session.notice("info", f"Conditioning the tip: {ending.reason}.")
        gave_up = yield from self._care.condition(goal)
        return replace(ending, reason=f"{ending.reason}, and {gave_up}") if gave_up else None

    def _rebuild(self, start: Mapping[str, float] | None) -> None:
        trials, epoch = self._session.trials, self._session.tip_epoch
        scored = [trial for trial in trials if is_clean(trial) and trial.role in ("trial", "confirm")]
        hints = [self._outcome(trial) for trial in scored if trial.tip_epoch != epoch]
        self._optimizer = optimizer = self._make_optimizer(hints[-self._max_trials :], start)
        self._by_id = {}
        if isinstance(optimizer, Tuner):
            optimizer.forget_scores()  # a Tuner of the user's own outlives the tip
            self._by_id = {f"stored {n}": t for n, t in enumerate(scored) if t.tip_epoch == epoch}
            optimizer.ingest([self._outcome(trial) | {"_id": _id} for _id, trial in self._by_id.items()])
        for trial in trials:
            if (is_suspect if trial.tip_epoch == epoch else harmed_tip)(trial, trials):
                optimizer.forbid(setting_of(trial), trial.hazard)

    def _explore(self) -> MsgGenerator[str]:
        """Take trials until there is a reason to stop, and return it."""
        session, since_reference = self._session, 0
        if self._by_id:
            yield from self._check_reference("since the run that this one resumes")
        while True:
            if reason := (yield from in_thread(lambda: self._optimizer.stop_reason)):
                return reason
            if self._trials_left <= 0:
                self._cut_short = True
                return f"it took {self._max_trials} trials, the most allowed"
            (point,) = yield from in_thread(self._optimizer.suggest, 1)
            scan = session.scan_for(point, point["effort"])
            if not session.affords(scan, session.scan_for(point)):
                self._cut_short = True
                return "the budget of microscope time is spent"
            decision = self._optimizer.explain(point["_id"])
            trial = (yield from session.measure(point, scan, "trial", decision)).trial
            self._trials_left -= 1
            since_reference += 1
            yield from self._learn(point["_id"], trial)
            if is_clean(trial) and trial.score >= self._enough:
                return "the image is good enough"
            if trial.hazard in ("tip_change", "unstable") or since_reference >= _REFERENCE_EVERY:
                since_reference = 0
                yield from self._check_reference(
                    f"by trial {trial.number}", seen=trial.hazard == "tip_change"
                )

    def _learn(self, _id: Any, trial: Trial) -> MsgGenerator[None]:
        session = self._session
        # With nothing gentler to compare with, one bad frame may be chance; two in a row are not.
        twice = all(recent.hazard for recent in session.trials[-2:]) and len(session.trials) > 1
        blamed = bool(trial.hazard) and (twice or is_suspect(trial, session.trials))
        self._by_id[_id] = trial
        outcome = self._outcome(trial) | {"_id": _id, "hazard": trial.hazard if blamed else ""}
        yield from in_thread(self._optimizer.ingest, [outcome])
        if blamed:
            place = f"{trial.bias_mV:.4g} mV and {trial.setpoint_pA:.4g} pA"
            yield from session.notice(
                "hazard", f"Keeping away from {place}: {trial.hazard.replace('_', ' ')}."
            )
        if isinstance(self._optimizer, Tuner):
            surface = yield from in_thread(self._optimizer.map)
            layers = np.array([surface.mean, surface.sd, surface.allowed], np.float32)
            yield from self._map_record.emit({"map": layers})

    def _check_reference(self, when: str, *, seen: bool = False) -> MsgGenerator[None]:
        """Measure the best setting so far again, and raise `_TipChanged` if the tip is not what it was."""
        session = self._session
        reference = yield from in_thread(self._reference)
        if reference is None:
            if seen:
                yield from session.tip_changed(f"an image shows it, {when}")
                raise _TipChanged
            return
        setting = setting_of(reference)
        scan = session.scan_for(setting, min(reference.effort, CHECK_EFFORT))
        for _ in range(2):  # one odd frame is no proof
            if not session.affords(scan, session.scan_for(setting)):
                return
            trial, _, quality = yield from session.measure_whole(setting, scan, "reference")
            if not (trial.hazard or differs(reference, trial)):
                return
        if trial.hazard == "unstable" and not differs(reference, trial):
            # The same score means the same tip, at a setting that was on the verge all along.
            yield from self._learn(f"reference {trial.number}", trial)
            return
        self.best_score = max(self.best_score, reference.score)
        scores = f"the reference setting scored {reference.score:.2f}, and now {trial.score:.2f}"
        yield from session.tip_changed(f"{scores} ({when})")
        raise _TipChanged(flaw(quality) or (scores if trial.score < _WORN_SHARE * reference.score else ""))

    def _confirm(self, reason: str) -> MsgGenerator[Ending]:
        session = self._session
        points = yield from in_thread(self._optimizer.get_best_points)
        tried = list(self._by_id.values())
        if not points or not any(trial.has_lattice and is_clean(trial) for trial in tried):
            if not points and any(trial.hazard in ("unstable", "tip_change") for trial in tried):
                return Ending("needs_conditioning", "it is unstable even at the gentlest settings")
            if not points:
                return Ending("fault", f"no setting could be scored: {reason}")
            if not session.has_own_objective:
                self._faint, why = True, f": {reason}" if self._cut_short else ""
                return Ending("no_lattice", f"no lattice showed in {len(tried)} trials{why}")
        ((_, setting, _), *_) = points
        reference = yield from in_thread(self._reference)
        confidence = yield from in_thread(lambda: self._optimizer.confidence)
        if (yield from self._is_double(reference)):
            return Ending("needs_conditioning", "it is double")
        scan = session.scan_for(setting)
        if not session.affords(scan):
            return Ending("success", f"{reason}; no time was left to confirm it", reference, confidence)
        trial, frame, quality = yield from session.measure_whole(setting, scan, "confirm")
        if trial.hazard or (reference and differs(reference, trial)):
            yield from self._check_reference("by the confirming frame")
        if trial.hazard and self._trials_left > 0 and session.affords(scan, scan):
            self._trials_left -= 1
            yield from self._learn(f"confirm {trial.number}", trial)
            return (yield from self._confirm((yield from self._explore())))
        judged = self._least_score and not self._cut_short
        if complaint := flaw(quality) or (judged and shortfall(quality, self._least_score)):
            self._faint = not flaw(quality)
            return Ending("needs_conditioning", f"at its best setting {complaint}")
        if looks_double(quality) and not self._care:
            reason += ". The tip may be double: condition_tip would check that in other places"
        self.best_score = max(self.best_score, trial.score)
        return Ending("success", reason, trial, confidence, frame)

    def _is_double(self, reference: Trial | None) -> MsgGenerator[bool]:
        """Survey a tip that may be conditioned, and would otherwise pass."""
        if self._care is None or self._cut_short or reference is None or reference.score < self._least_score:
            return False
        # Surveys are long, and defects show without the closest approach, at which the tip may change.
        gentle = gentlest_scoring(_SURVEY_SHARE * reference.score, self._by_id.values()) or reference
        return (yield from self._care.is_double(setting_of(gentle)))

    def _outcome(self, trial: Trial) -> dict[str, Any]:
        return outcome_of(trial, needs_lattice=not self._session.has_own_objective)

    def _reference(self) -> Trial | None:
        """Return the best trial so far, if it shows a lattice."""
        if not any(trial.has_lattice and is_clean(trial) for trial in self._by_id.values()):
            return None
        best = [self._by_id.get(_id) for _id, _, _ in self._optimizer.get_best_points()]
        return next((trial for trial in best if trial and trial.has_lattice), None)
