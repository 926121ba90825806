"""Judging the tip on arriving in a new area, by all that the search for that area has shown."""

import math

import numpy as np
from bluesky.utils import MsgGenerator

from bluesky_autostm.analysis.tip import TipEvidence, TipVerdict, tip_verdict
from bluesky_autostm.model import PRIMARY, Trial, is_clean, setting_of

from .area import center_of, centered
from .area_history import center_nm_of
from .area_search import AreaSearch
from .conditioning import Conditioning
from .frames import CHECK_EFFORT, Measurement, take_trial
from .places import still_scan
from .run import Run
from .tip_check import SHAPE_FLAWS, check_tip, evidence_of, findings_of, is_faint

_RECENT_AREAS = 4  # over a whole night, two frames could show a flaw by chance
_POORER = 0.65


def check_tip_on_arrival(search: AreaSearch, conditioning: Conditioning | None) -> MsgGenerator[TipVerdict]:
    """Judge the tip by the steps and adsorbates of the wide scans, the last areas' frames, and a short scan.

    It never pulses. Only a sign of a flaw costs further scans.

    Parameters
    ----------
    search
        After `seek_area`.
    conditioning
        The bounds on conditioning, if it is allowed.

    Returns
    -------
    TipVerdict
        As from `check_tip`.

    Examples
    --------
    >>> if (yield from check_tip_on_arrival(search, bounds)).is_bad:  # doctest: +SKIP
    ...     trouble = yield from mend_tip(run, bounds)
    """
    run, tip = search.run, search.run.tip
    # An overview contains the closer looks, so what both show may be one oddity of the sample.
    looks = [each for each in search.images if each.frame.size_nm[0] < search.overview.width_nm]
    evidence = [evidence_of(image.trial, place) for place, image in enumerate(_apart(looks))]
    if (verdict := tip_verdict([*evidence, *_flaws_in_recent_areas(search)])).is_bad:
        tip.verdict, tip.unchecked = verdict, ""
        return verdict
    if any(SHAPE_FLAWS & findings_of(trial) for trial in tip.trials[tip.checked_trials :]):
        tip.surveyed_epoch = -1
    elif not run.budget.affords(run.area.scan(run.start, CHECK_EFFORT), run.area.full):
        return (yield from check_tip(run))  # which says that there was no time
    elif not is_faint(run, (yield from _take_reference(run))):
        return (yield from _fair_verdict(search))
    elif conditioning is None and not any(t.has_signal for t in tip.trials[:-1] if t.role != "survey"):
        return (yield from check_tip(run))  # no earlier image suggests that this one should show more
    return (yield from _fair_verdict(search, conditioning, thorough=True))


def _flaws_in_recent_areas(search: AreaSearch) -> list[TipEvidence]:
    """Return what the full frames of the last few areas showed of this tip's shape.

    They are finer than a survey, and can show a close ghost that it misses.
    """
    tip, area = search.run.tip, sum(each not in search.places for each in search.history.used)
    for index, trial in enumerate(tip.trials[tip.checked_trials :], tip.checked_trials):
        if trial.stream == PRIMARY and SHAPE_FLAWS & findings_of(trial):
            tip.areas_of_trials.setdefault(index, area)
    return [
        evidence_of(tip.trials[index], place=-1 - own)
        for index, own in tip.areas_of_trials.items()
        if tip.trials[index].tip_epoch == tip.epoch and 0 <= area - own < _RECENT_AREAS
    ]


def _take_reference(run: Run) -> MsgGenerator[Trial]:
    """Take a short scan. If it is much poorer than this tip's others, also look for hops of the apex.

    Quick hops pass for noise in an image, and show only with the tip all but still.
    """
    trial = (yield from take_trial(run, effort=CHECK_EFFORT, role="reference")).trial
    alike = (t for t in run.tip.present_trials if is_clean(t) and setting_of(t) == setting_of(trial))
    usual = [each.objective for each in alike if each is not trial]
    scan = still_scan(run.area.scan(run.start), run.stm.limits)
    is_poorer = usual and trial.objective < _POORER * np.percentile(usual, 75)
    if is_poorer and run.budget.affords(scan, run.area.full):
        yield from take_trial(run, role="survey", scan=scan)
    return trial


def _apart(images: list[Measurement]) -> list[Measurement]:
    """Return those of the images that share no ground with an earlier one."""
    return [
        image
        for number, image in enumerate(images)
        if all(
            math.dist(image.frame.center_nm, other.frame.center_nm) > math.hypot(*image.frame.size_nm)
            for other in images[:number]
        )
    ]


def _fair_verdict(
    search: AreaSearch, conditioning: Conditioning | None = None, *, thorough: bool = False
) -> MsgGenerator[TipVerdict]:
    """Check the tip. A lattice that is missing here counts only if it has also gone from the last area."""
    run, tip = search.run, search.run.tip
    verdict = yield from check_tip(run, conditioning=conditioning, thorough=thorough)
    if verdict is not TipVerdict.NO_ATOMS:
        return verdict
    earlier = [each for each in search.history.used if each not in search.places]
    last_nm = center_nm_of(earlier[-1]) if earlier else center_of(run.area.found)
    scan = centered(run.area.scan(run.start, CHECK_EFFORT), last_nm)
    here = max(trial.score for trial in run.log.trials[-3:] if trial.score >= 0)
    there = (yield from take_trial(run, role="survey", scan=scan)).trial
    if there.has_lattice and there.score > 2 * here:
        tip.first_here, tip.searched, tip.verdict = len(tip.trials), False, TipVerdict.SOUND
        yield from run.log.notice("info", "This area lacks the lattice that the tip still shows in the last.")
    return tip.verdict
