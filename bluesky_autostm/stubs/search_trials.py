"""One optimizer's trials, for as long as their scores can be compared."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bluesky.utils import MsgGenerator

from bluesky_autostm.analysis.tip import may_have_harmed_tip
from bluesky_autostm.model import Frame, Trial, is_clean, setting_of
from bluesky_autostm.optimization import SafeOptimizer

from .frames import attempt_trial
from .messages import compute
from .reference import has_changed
from .run import Run
from .search_options import SearchOptions, outcome_of
from .short_scans import enlarge_if_misleading, look_for_better_place, place_short_scans

_REFERENCE_EVERY = 12  # trials
_WIDE_EFFORT = 1 / 4  # such a scan spans the frame
_MOST_BLIND_MOVES = 3  # each restarts the search, and drift can keep making another place look better


@dataclass(frozen=True)
class Stop:
    """Why the trials ended, and the best of them that had signal."""

    reason: str
    best: Trial | None
    confidence: float
    is_complete: bool  # the optimizer stopped of its own accord


def run_trials(
    run: Run, optimizer: SafeOptimizer, options: SearchOptions, known: Sequence[Trial], trials_left: int
) -> MsgGenerator[Stop | None]:
    """Take trials until there is a reason to stop. Return None if their scores went out of date first.

    `known` are the earlier trials of the present tip, which the optimizer is told first.
    """
    epoch, area = run.tip.epoch, run.area
    by_id: dict[Any, Trial] = {}

    def learn(trials: Mapping[str, Trial]) -> MsgGenerator[None]:
        by_id.update(trials)
        yield from compute(optimizer.ingest, [outcome_of(t) | {"_id": _id} for _id, t in trials.items()])

    def best_trial() -> Trial | None:
        best = (by_id.get(_id) for _id, _, _ in optimizer.get_best_points())
        return next((trial for trial in best if trial and trial.has_signal), None)

    def stop(reason: str, is_complete: bool = False) -> MsgGenerator[Stop]:
        return (yield from compute(lambda: Stop(reason, best_trial(), optimizer.confidence, is_complete)))

    def check_reference() -> MsgGenerator[None]:
        if reference := (yield from compute(best_trial)):
            first = len(run.log.trials)
            if not (yield from has_changed(run, reference)):
                repeats = {f"repeat {t.number}": t for t in run.log.trials[first:] if is_clean(t)}
                yield from learn(repeats)

    yield from learn({f"known {number}": trial for number, trial in enumerate(known)})
    if known and known[-1] not in run.log.trials:  # they are an earlier run's
        yield from check_reference()
    taken = 0
    while run.tip.epoch == epoch:
        blind = not any(trial.has_signal and is_clean(trial) for trial in by_id.values())
        if reason := (yield from compute(lambda: optimizer.stop_reason)):
            return (yield from stop(reason, is_complete=True))
        if taken >= trials_left:
            return (yield from stop(f"it took {options.max_trials} trials, the most allowed"))
        (point,) = yield from compute(optimizer.suggest, 1)
        scan = area.scan(point, point["effort"])
        if not run.budget.affords(scan, area.scan(point)):
            return (yield from stop("the budget of microscope time is spent"))
        began_s = run.budget.spent_s
        trial, frame = yield from attempt_trial(run, point, scan, "trial", optimizer.explain(point["_id"]))
        taken, by_id[point["_id"]] = taken + 1, trial
        overhead_s = run.budget.spent_s - began_s - (frame.duration_s if frame else 0)
        yield from _teach(run, optimizer, point["_id"], trial, overhead_s / area.full.duration_s)
        if options.is_good_enough(trial):
            return Stop(
                f"a score of {options.good_enough:g} is good enough", trial, math.nan, is_complete=False
            )
        if blind and frame and (yield from _moved_short_scans(run, trial, frame, len(by_id))):
            return None
        if (yield from enlarge_if_misleading(run, list(by_id.values()))):
            return None
        if blind and not trial.has_signal and len(by_id) >= 4 and run.objective.frame_advice(area.size):
            return (yield from stop("the frame is too coarse"))
        if trial.hazard == "tip_change" or taken % _REFERENCE_EVERY == 0:
            yield from check_reference()
    return None


def _moved_short_scans(run: Run, trial: Trial, frame: Frame, count: int) -> MsgGenerator[bool]:
    """While no short scan has had signal, see whether they have been landing on dirt or on nothing."""
    if trial.has_signal and not trial.hazard:
        is_wide = count > 1 and trial.effort >= _WIDE_EFFORT
        return is_wide and (yield from place_short_scans(run, frame))
    is_due = count in run.objective.trials_before_overview or bool(trial.hazard and count == 2)
    may_move = trial.effort < _WIDE_EFFORT and run.area.moves < _MOST_BLIND_MOVES
    return is_due and may_move and (yield from look_for_better_place(run, setting_of(trial)))


def _teach(run: Run, optimizer: SafeOptimizer, _id: Any, trial: Trial, overhead: float) -> MsgGenerator[None]:
    blamed = is_to_avoid(trial, run.tip.trials)
    outcome = outcome_of(trial) | {"_id": _id, "overhead": overhead, "hazard": trial.hazard if blamed else ""}
    yield from compute(optimizer.ingest, [outcome])
    if blamed:
        setting = f"{trial.bias_mV:.4g} mV and {trial.setpoint_pA:.4g} pA"
        yield from run.log.notice("hazard", f"Keeping away from {setting}: {trial.hazard.replace('_', ' ')}.")
    if surface := (yield from compute(optimizer.map)):
        yield from run.log.add_map(surface)


def is_to_avoid(trial: Trial, trials: Sequence[Trial]) -> bool:
    """Say whether the present tip is to keep away from a trial's setting."""
    # A survey shows another place, or much more of this one, so what disturbed it may not be in a short scan.
    if not trial.hazard or (trial.role == "survey" and trial.hazard not in ("z_dive", "crash")):
        return False
    # With nothing gentler to compare with, one bad frame may be chance; a second is not.
    earlier = trials[: trials.index(trial)]
    again = any(t.hazard and t.role != "survey" and t.tip_epoch == trial.tip_epoch for t in earlier)
    return again or may_have_harmed_tip(trial, trials)
