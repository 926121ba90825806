"""Noticing that the tip has changed, by measuring a known setting again."""

from statistics import fmean, stdev

from bluesky.utils import MsgGenerator

from bluesky_autostm.analysis.repeats import relative_scatter, shows_tip_change
from bluesky_autostm.model import Trial, setting_of

from .frames import CHECK_EFFORT, take_trial
from .run import Run
from .short_scans import look_for_better_place

_SIGMAS = 3.0


def has_changed(run: Run, reference: Trial) -> MsgGenerator[bool]:
    """Repeat `reference`. If the repeats differ from it, and agree with each other, start a new epoch."""
    # Later trials may lie on both sides of a change, which would then pass for scatter.
    scatter = relative_scatter(run.tip.trials[: run.tip.trials.index(reference) + 1])
    setting = setting_of(reference)
    repeats: list[Trial] = []
    # Larger scans follow, since a small one also changes when a defect drifts into it.
    for effort in (min(reference.effort, CHECK_EFFORT), CHECK_EFFORT, CHECK_EFFORT):
        if not run.budget.affords(run.area.scan(setting, effort), run.area.full):
            return False
        repeats.append((yield from take_trial(run, setting, effort=effort, role="reference")).trial)
        if not shows_tip_change(reference, repeats[-1], scatter):
            return False
    # The repeats also show how much one tip scatters, which may be all that there is to it.
    values = [repeat.objective for repeat in repeats]
    if abs(fmean(values) - reference.objective) < _SIGMAS * stdev(values):
        return False
    # Dirt that has drifted into the short scans looks the same, but only in that part of the frame.
    if repeats[-1].objective < reference.objective and (yield from look_for_better_place(run, setting)):
        if not run.budget.affords(run.area.scan(setting, CHECK_EFFORT), run.area.full):
            return True
        elsewhere = yield from take_trial(run, setting, effort=CHECK_EFFORT, role="reference")
        if not shows_tip_change(reference, elsewhere.trial, scatter):
            return True
    yield from note_tip_change(
        run, f"the reference setting scored {reference.objective:.2f}, and now {repeats[-1].objective:.2f}"
    )
    return True


def note_tip_change(run: Run, evidence: str) -> MsgGenerator[None]:
    run.tip.start_epoch()
    yield from run.log.notice(
        "tip_change", f"The tip or the sample has changed: {evidence}. Older scores no longer count."
    )
