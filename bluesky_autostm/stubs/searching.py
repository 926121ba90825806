"""The search for the best setting: try, watch the tip, confirm, and say what is in doubt."""

import math
from collections.abc import Sequence
from contextlib import closing, suppress

from bluesky.utils import MsgGenerator

from bluesky_autostm.analysis.repeats import differs, relative_scatter
from bluesky_autostm.analysis.tip import TipVerdict, harmed_tip, what_would_tell
from bluesky_autostm.model import Setting, Trial, is_clean, setting_of
from bluesky_autostm.optimization import SafeOptimizer
from ophyd_devices.stm import ZDive

from .budget import OutOfTime
from .conditioning import Conditioning
from .frames import take_trial
from .messages import compute, is_preview
from .pulses import mend_tip
from .reference import has_changed
from .run import Ending, Run
from .search_options import SearchOptions
from .search_trials import Stop, is_to_avoid, run_trials
from .short_scans import is_small, look_for_better_place
from .tip_check import check_tip

_MOST_FRESH_STARTS = 12
_SURE = 0.8  # under this confidence, a result says that it is in doubt


def search(
    run: Run, options: SearchOptions, conditioning: Conditioning | None = None
) -> MsgGenerator[Ending]:
    """Find the best setting for the present tip, and take a full frame there.

    The search starts afresh when the tip changes, from what the run's `TipHistory` holds.

    Parameters
    ----------
    run
        From `prepare_run`.
    options
        The ranges, the policy, and when to stop.
    conditioning
        Allows pulses within these bounds, if `check_tip` finds the tip bad.

    Returns
    -------
    Ending
        With the confirming trial as `best`, or else with the reason why no setting is best.

    Examples
    --------
    >>> ending = yield from search(run, SearchOptions((10, 510), (50, 2000)))  # doctest: +SKIP
    """
    if (yield from is_preview()):  # before any optimizer is asked for a suggestion
        yield from take_trial(run, options.start)
    first, start = len(run.log.trials), None
    for attempt in range(_MOST_FRESH_STARTS):
        trials_left = options.max_trials - sum(trial.role == "trial" for trial in run.log.trials[first:])
        with suppress(ZDive):  # it is on record, so the next optimizer keeps away from it
            if attempt == 0 and 0 in run.objective.trials_before_overview:
                yield from _look_at_whole_frame(run, options)
            known = [t for t in run.tip.present_trials if _counts(run, t) and t.role != "track"]
            with closing((yield from compute(_fresh_optimizer, run, options, start))) as optimizer:
                stop = yield from run_trials(run, optimizer, options, known, trials_left)
            if stop and (ending := (yield from _conclude(run, stop, conditioning))):
                return ending
        start = _restart_setting(run.log.trials[first:])
    reason = f"the search had to start again {_MOST_FRESH_STARTS} times"
    return Ending("inconclusive", reason, doubt="no setting could be confirmed; let the microscope settle")


def _look_at_whole_frame(run: Run, options: SearchOptions) -> MsgGenerator[None]:
    """Choose where short scans go, from a quick scan at the first setting that the search would try."""
    if options.optimizer:
        return
    with closing((yield from compute(_fresh_optimizer, run, options, None))) as optimizer:
        if optimizer.stop_reason:
            return
        (point,) = optimizer.suggest(1)
    yield from look_for_better_place(run, {name: point[name] for name in run.start})


def _fresh_optimizer(run: Run, options: SearchOptions, start: Setting | None) -> SafeOptimizer:
    """Return an optimizer without scores, which knows the hazards and has the outdated trials as hints."""
    trials, epoch = run.tip.trials, run.tip.epoch
    outdated = [
        t for t in trials if t.tip_epoch != epoch and _counts(run, t) and t.role in ("trial", "confirm")
    ]
    optimizer = options.make_optimizer(run, start, outdated)
    optimizer.forget_scores()  # a user's own optimizer outlives the tip
    for trial in trials:
        if (is_to_avoid if trial.tip_epoch == epoch else harmed_tip)(trial, trials):
            optimizer.forbid(setting_of(trial), trial.hazard)
    return optimizer


def _counts(run: Run, trial: Trial) -> bool:
    return is_clean(trial) and not (run.area.least_effort and is_small(trial))


def _restart_setting(trials: Sequence[Trial]) -> Setting | None:
    """Return where to start again: at the highest resistance that gave half the best score, if any did."""
    seen = [t for t in trials if t.role == "trial" and is_clean(t) and t.has_signal]
    best = max((trial.objective for trial in seen), default=0)
    ample = [trial for trial in seen if trial.objective >= best - abs(best) / 2]
    return setting_of(max(ample, key=lambda trial: trial.resistance_MOhm)) if ample else None


def _conclude(run: Run, stop: Stop, conditioning: Conditioning | None) -> MsgGenerator[Ending | None]:
    """Check the tip, and confirm the best setting. Return None if the search has to start again."""
    tip, epoch = run.tip, run.tip.epoch
    tip.searched |= stop.is_complete
    imaged = [trial for trial in tip.present_trials if trial.score >= 0 and trial in run.log.trials]
    if not (imaged or stop.best):
        return Ending(
            "inconclusive",
            f"no setting could be scored: {stop.reason}",
            doubt="the present tip has no score; allow more trials or time",
        )
    setting = setting_of(stop.best or max(imaged, key=lambda trial: trial.resistance_MOhm))
    if stop.best is None and all(trial.hazard == "dragged" for trial in imaged):
        doubt = "lower the setpoint, or raise the bias"
        return Ending("inconclusive", "the tip moved features at every setting that it tried", doubt=doubt)
    if (yield from check_tip(run, setting, conditioning=conditioning)).is_bad:
        trouble = yield from mend_tip(run, conditioning, _restart_setting(run.log.trials) or setting)
        return Ending("needs_conditioning", trouble) if trouble else None
    if stop.best is None:
        return _without_signal(run, stop, imaged)
    try:
        if not run.budget.affords(run.area.scan(setting)):
            raise OutOfTime
        taken = yield from take_trial(run, setting, role="confirm")
    except OutOfTime:
        unconfirmed = "no time was left for a full frame"
        return _judged(run, Ending("success", stop.reason, stop.best, stop.confidence, unconfirmed))
    trial = taken.trial
    if trial.hazard == "tip_change" or differs(stop.best, trial, scatter=0):
        yield from has_changed(run, stop.best)
    if trial.hazard or tip.epoch != epoch:
        return None
    doubt = _doubt_of_short_scans(stop.best, trial, run.tip.present_trials)
    return _judged(run, Ending("success", stop.reason, trial, stop.confidence, doubt, taken.frame))


def _doubt_of_short_scans(chosen: Trial, full: Trial, trials: Sequence[Trial]) -> str:
    """Say so if a short scan scored plainly more than the full frame, at its setting or at a closed one."""

    def outscores(trial: Trial, other: Trial) -> bool:
        return trial.objective > other.objective and differs(trial, other, 0, ratio=1.2, sigmas=3)

    if outscores(chosen, full):
        scores = f"{chosen.objective:.2f} at this setting, and the full frame {full.objective:.2f}"
        return f"a short scan scored {scores}, so dirt or a step may have misled the search"
    highest = max(filter(is_clean, trials), key=lambda trial: trial.objective)
    if any(trial.hazard for trial in trials) and outscores(highest, chosen) and outscores(highest, full):
        setting = f"{highest.bias_mV:.4g} mV and {highest.setpoint_pA:.4g} pA"
        return f"{setting} scored {highest.objective:.2f}, but other settings disturbed the tip"
    return ""


def _without_signal(run: Run, stop: Stop, imaged: list[Trial]) -> Ending:
    objective = run.objective
    if not any(is_clean(trial) for trial in imaged):
        doubt = "that does not follow the tip to other places, so move the frame, or lower the setpoint"
        return Ending("inconclusive", "every image of this area was disturbed", doubt=doubt)
    reason = f"no {objective.signal} showed in {len(imaged)} trials"
    reason += "" if stop.is_complete else f": {stop.reason}"
    if advice := objective.frame_advice(run.area.size):
        doubt = advice
    elif run.tip.unchecked:
        doubt = run.tip.unchecked
    elif run.tip.verdict is TipVerdict.SOUND:
        doubt = "the tip does give signal elsewhere, so move the frame"
    else:
        doubt = f"the tip could not be judged: {what_would_tell(objective.material, objective.spacing_nm)}"
    return Ending(objective.outcome_without_signal, reason, doubt=doubt)


def _judged(run: Run, ending: Ending) -> Ending:
    """Compare the confirming frame with what the run saw before, and put any doubt into words."""
    best, scatter = ending.best, relative_scatter(run.tip.trials)
    assert best
    if not best.has_signal:
        doubt = f"short scans showed a {run.objective.signal}, and the full frame at the best setting did not"
        return Ending("inconclusive", ending.reason, doubt=doubt)
    start = trial_at_start(run)
    is_unsure = ending.confidence < _SURE
    is_worse = start and setting_of(start) != setting_of(best) and best.objective < start.objective
    if (
        start
        and start.has_signal
        and is_worse
        and (is_unsure or differs(start, best, scatter, ratio=1.25, sigmas=2))
    ):
        scores = f"{best.objective:.2f}, and the starting one {start.objective:.2f}"
        doubt = f"the best setting found scores {scores}, so the microscope is back at the start"
        return Ending("inconclusive", ending.reason, doubt=doubt)
    doubts = [doubt for doubt in (ending.doubt, run.tip.unchecked) if doubt]
    if (plain_value := run.objective.plain_value) and best.objective < plain_value / 2:
        doubts.append(f"the {run.objective.signal} is barely visible even at the best setting")
    if is_unsure:
        doubts.append("a better setting may well exist; allow more trials or time")
    earlier = [t.objective for t in run.log.trials if t.tip_epoch < best.tip_epoch and t.role != "survey"]
    if run.log.notices["tip_change"] and 0 < best.objective < max(earlier, default=0) / 2:
        doubts.append(f"before the tip changed, it scored up to {max(earlier):.2f}")
    return Ending("success", ending.reason, best, ending.confidence, "; ".join(doubts), ending.frame)


def trial_at_start(run: Run) -> Trial | None:
    """Return the first image at the run's first setting, unless the tip has changed since."""

    def is_at_start(trial: Trial) -> bool:
        return all(math.isclose(v, run.start[name], rel_tol=1e-3) for name, v in setting_of(trial).items())

    present = (t for t in run.log.trials if t.tip_epoch == run.tip.epoch and t.role != "survey")
    return next((trial for trial in present if is_clean(trial) and is_at_start(trial)), None)
