"""The loop of `track`: image, follow the drift, and tune again when the images say so."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from bluesky.utils import MsgGenerator

from bluesky_autostm.analysis.repeats import differs, relative_scatter
from bluesky_autostm.analysis.tip import harmed_tip
from bluesky_autostm.model import Outcome, Setting, Trial, resistance_MOhm, setting_of
from bluesky_autostm.stubs import (
    Conditioning,
    Ending,
    Measurement,
    Run,
    SearchOptions,
    check_tip,
    follow_drift,
    mend_tip,
    search,
    take_trial,
)
from bluesky_autostm.stubs.budget import OutOfTime
from bluesky_autostm.stubs.frames import CHECK_EFFORT
from bluesky_autostm.stubs.reference import has_changed, note_tip_change
from ophyd_devices.stm import ZDive


def keep_imaging(
    run: Run,
    setting: Setting,
    frames: float,
    tolerance: float,
    options: SearchOptions,
    conditioning: Conditioning | None,
) -> MsgGenerator[Ending]:
    """Take frames until there are enough, or the time is up."""
    images: list[Trial] = []
    trouble = "this setting has harmed the tip before" if _is_known_to_harm(run, setting) else ""
    tuning_doubt = ""
    usual = None  # the first good frame with the present tip and setting
    with suppress(OutOfTime):
        while len(images) < frames and run.budget.affords(run.area.full):
            if trouble:
                ending = yield from _tune_again(run, trouble, replace(options, start=setting), conditioning)
                if ending.best is None:
                    return replace(
                        ending, reason=f"after {len(images)} frames {trouble}; then {ending.reason}"
                    )
                usual, setting, trouble = ending.best, setting_of(ending.best), ""
                tuning_doubt = ending.doubt
                continue
            try:
                taken = yield from take_trial(run, setting, role="track")
                images.append(taken.trial)
                yield from follow_drift(run, taken)
                trouble = yield from _find_trouble(run, usual, images[-2:], 1 / (1 - tolerance))
            except ZDive:
                trouble = "Z dived at this setting"
                continue
            usual = usual or (None if taken.trial.hazard else taken.trial)
            if trouble and not any(trial.has_signal for trial in run.tip.trials):  # nothing to tune on
                yield from check_tip(run, setting)
                if unmended := (yield from mend_tip(run, conditioning, setting)):
                    return Ending("needs_conditioning", unmended)
                trouble = ""
        if trouble and (yield from check_tip(run, setting)).is_bad:
            return Ending("needs_conditioning", f"after {len(images)} frames {run.tip.verdict.value}")
    return _ending(run, len(images), images[-1] if images else None, trouble, tuning_doubt)


def _is_known_to_harm(run: Run, setting: Setting) -> bool:
    trials = run.tip.trials
    return any(
        harmed_tip(trial, trials) and trial.resistance_MOhm >= resistance_MOhm(setting) for trial in trials
    )


def _find_trouble(run: Run, usual: Trial | None, latest: Sequence[Trial], ratio: float) -> MsgGenerator[str]:
    """Say why the latest frames call for tuning again. One odd frame does so only if short scans agree."""
    last, twice = latest[-1], len(latest) == 2 and latest[0].tip_epoch == latest[1].tip_epoch
    if usual and (usual.has_signal or last.has_signal) and differs(usual, last, 0, ratio):
        change = f"the score went from {usual.objective:.2f} to {last.objective:.2f}"
        scatter = max(relative_scatter(latest), relative_scatter(run.tip.trials))
        if twice and all(differs(usual, frame, scatter, ratio) for frame in latest):
            yield from note_tip_change(run, change)
            return change
        if differs(usual, last, 0) and (yield from has_changed(run, usual)):
            return change
    if not last.hazard:
        return ""
    flaw = f"images were marked {last.hazard.replace('_', ' ')}"
    if twice and latest[0].hazard:
        return flaw
    if not run.budget.affords(run.area.scan(setting_of(last), CHECK_EFFORT)):
        return ""
    again = yield from take_trial(run, setting_of(last), effort=CHECK_EFFORT, role="reference")
    return flaw if again.trial.hazard else ""


def _tune_again(
    run: Run, trouble: str, options: SearchOptions, conditioning: Conditioning | None
) -> MsgGenerator[Ending]:
    yield from run.log.notice("retune", f"Tuning again, because {trouble}.")
    ending = yield from search(run, options, conditioning)
    if ending.best and ending.frame:  # the area may have been out of sight for long
        yield from follow_drift(run, Measurement(ending.best, ending.frame))
    return ending


def _ending(run: Run, taken: int, last: Trial | None, trouble: str, tuning_doubt: str) -> Ending:
    reason, doubts = f"it took {taken} frames", [run.drift.doubt]
    if not run.drift.doubt and taken > 1:
        reason += f", and followed the area over {run.drift.moved_nm(run.budget.now_s):.3g} nm"
    if trouble:
        doubts.append(f"at the end {trouble}")
    if last is None:
        doubts.append("no frame was taken")
    outcome: Outcome = "inconclusive" if any(doubts) else "success"
    doubts.append(tuning_doubt)
    if last and not last.has_signal:
        doubts.append(f"no {run.objective.signal} showed in the last frame, so its quality is unknown")
    is_safe_to_stay = last and not last.hazard and not trouble
    return Ending(outcome, reason, last if is_safe_to_stay else None, doubt="; ".join(filter(None, doubts)))
