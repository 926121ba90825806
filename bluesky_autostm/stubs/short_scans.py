"""Where in the frame the short scans go, and how small they may be."""

from collections.abc import Sequence

from bluesky.utils import MsgGenerator

from bluesky_autostm.analysis.repeats import differs
from bluesky_autostm.model import Frame, Setting, Trial, is_clean, setting_of
from bluesky_autostm.optimization.scans import LEAST_BLIND_EFFORT

from .frames import take_trial
from .messages import compute
from .run import Run

_LEADERS = 3  # the best few of the smallest scans, most of which have to show the signal
_PLAIN = 3.0  # standard errors
_MOST_SMALL_SCANS = 40  # a search that needs more is not getting anywhere with them


def place_short_scans(run: Run, frame: Frame) -> MsgGenerator[bool]:
    """Move the short scans to the best part of `frame`. Scores from the old place then no longer count."""
    if moved := (yield from compute(run.area.move_window, frame)):
        run.tip.start_epoch()
        yield from run.log.notice("info", "Short scans move to a part of the frame that has more to see.")
    return moved


def look_for_better_place(run: Run, setting: Setting) -> MsgGenerator[bool]:
    """Take a quick scan of the whole frame, if there is time, and say whether the short scans have moved."""
    overview = run.area.overview(setting)
    if not run.budget.affords(overview, overview, run.area.full):  # a search needs as much time again
        return False
    taken = yield from take_trial(run, setting, role="survey", scan=overview)
    return (yield from place_short_scans(run, taken.frame))


def enlarge_if_misleading(run: Run, trials: Sequence[Trial]) -> MsgGenerator[bool]:
    """Give up the smallest scans if `trials` show that they cannot be trusted here, and say so.

    A strip of a few lines can lie along a step, be filled by dirt, or take hum for the lattice.
    """
    clean = [trial for trial in trials if is_clean(trial)]
    small = [trial for trial in clean if is_small(trial)]
    larger = [trial for trial in clean if trial.has_signal and not is_small(trial)]
    if run.area.least_effort or not _mislead(small, larger):
        return False
    run.area.least_effort = LEAST_BLIND_EFFORT
    yield from run.log.notice("info", "The smallest scans are unreliable here, so larger ones take over.")
    yield from look_for_better_place(run, setting_of(max(larger or small, key=lambda trial: trial.objective)))
    return True


def is_small(trial: Trial) -> bool:
    """Say whether a scan was smaller than those that can find a signal by themselves."""
    return trial.effort < 0.75 * LEAST_BLIND_EFFORT


def _mislead(small: Sequence[Trial], larger: Sequence[Trial]) -> bool:
    leaders = sorted(small, key=lambda trial: trial.objective)[-_LEADERS:]
    unproven = [t for t in leaders if not t.has_signal and t.objective > _PLAIN * t.objective_sd]
    contradicted = [
        trial
        for trial in small
        if any(
            setting_of(trial) == setting_of(other) and differs(other, trial, 0, ratio=2) for other in larger
        )
    ]
    return len(unproven) > _LEADERS / 2 or bool(contradicted) or len(small) >= _MOST_SMALL_SCANS
