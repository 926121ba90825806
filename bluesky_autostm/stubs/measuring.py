"""Spectra of many targets, with the tip watched between them."""

import math
from collections import Counter, deque
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

import numpy as np
from bluesky.utils import MsgGenerator

from bluesky_autostm.views.words import counted

from .arguments import require_count
from .budget import CannotFinish, OutOfTime
from .run import Ending
from .site import Site, Target
from .spectra import measure_at
from .spectra_run import SpectraRun
from .tip_watch import watch_tip

_MOST_CHANGES_IN_A_ROW = 3  # of the tip, with no check between them that it passed
_AMPLE = 2.0  # times what the defects should take, a budget in which their order does not matter

PerKind = int | Mapping[int, int] | None


def measure_targets(spectra: SpectraRun, targets: Iterable[Target]) -> MsgGenerator[Ending]:
    """Take a good spectrum of each target, in order, with spectra of the clean surface between them.

    Those that an unknown tip took are taken again.

    Parameters
    ----------
    spectra
        From `prepare_spectra`.
    targets
        From a `Site`. They are read one at a time.

    Returns
    -------
    Ending
        "success" if every target was tried, and some gave a good spectrum. Its `doubt` has the rest.

    Examples
    --------
    >>> ending = yield from measure_targets(spectra, site.defect_targets[:5])  # doctest: +SKIP
    """
    upcoming, again = iter(targets), deque[Target]()
    good = changes = 0
    cut_short = ""
    try:
        yield from watch_tip(spectra, force=True)
        while True:
            if target := again.popleft() if again else next(upcoming, None):
                good += (yield from measure_at(spectra, target)).verdict.is_good
            unchecked = len(spectra.unchecked)
            if (yield from watch_tip(spectra, force=target is None)):
                again.extend(spectra.in_doubt)
                good, changes = good - len(spectra.in_doubt), changes + 1
                if changes == _MOST_CHANGES_IN_A_ROW:
                    raise CannotFinish("the tip keeps changing; condition it, or narrow the sweep")
            elif len(spectra.unchecked) < unchecked:
                changes = 0
            if not (target or again):
                break
    except CannotFinish as error:
        cut_short = str(error)
        if isinstance(error, OutOfTime) and spectra.unchecked:
            with suppress(CannotFinish):
                if (yield from watch_tip(spectra, force=True)):
                    good -= len(spectra.in_doubt)
    doubts = ["not every place was measured"] * bool(cut_short) + spectra.doubts()
    reason = f"it measured {counted(good, 'place')}" + (f"; then {cut_short}" if cut_short else "")
    is_any_kept = good > len(spectra.unchecked)  # one of an unknown tip cannot be compared with any other
    return Ending(
        "success" if is_any_kept and not cut_short else "inconclusive", reason, doubt="; ".join(doubts)
    )


def measure_defects(
    spectra: SpectraRun, per_kind: PerKind = None, *, skip: Collection[int] = ()
) -> MsgGenerator[Ending]:
    """Take spectra of some or all of each kind of defect that `survey_area` has found.

    It goes from each defect to the nearest, since long moves creep. If time is short, the kinds with the
    fewest good spectra come first.

    Parameters
    ----------
    spectra
        From `prepare_spectra`.
    per_kind
        How many of each kind: None for all, one number, or a mapping from kinds to numbers. A kind that
        the mapping lacks gets none.
    skip
        The numbers, in the survey, of defects to leave out.

    Returns
    -------
    Ending
        As from `measure_targets`; "inconclusive" if there are no defects.

    Examples
    --------
    >>> yield from survey_area(spectra)  # doctest: +SKIP
    >>> ending = yield from measure_defects(spectra, per_kind=3)  # doctest: +SKIP
    """
    if (site := spectra.site) is None:
        raise ValueError("measure_defects needs an image. Call survey_area first.")
    if not len(site.survey.kind):
        return Ending("inconclusive", _why_none(site), doubt=_doubt_of_image(site))
    quotas = quotas_of(per_kind, site.survey.kinds.tolist())
    targets = [
        target for target in site.defect_targets if target.number not in skip and quotas[target.kind] > 0
    ]
    if not targets:
        return Ending("success", "no more spectra are wanted of the defects in this area")
    ending = yield from measure_targets(spectra, _tour(spectra, site, targets, quotas))
    return Ending(
        ending.outcome, ending.reason, doubt="; ".join(filter(None, (ending.doubt, _doubt_of_image(site))))
    )


def quotas_of(per_kind: PerKind, kinds: Iterable[int] = ()) -> dict[int, float]:
    """Check `per_kind`, and return how many are wanted of each of `kinds`. JSON has its keys as text."""
    if not isinstance(per_kind, Mapping):
        require_count(per_kind=per_kind)
        return dict.fromkeys(kinds, math.inf if per_kind is None else per_kind)
    if not all(str(kind).isdigit() and str(count).isdigit() for kind, count in per_kind.items()):
        raise ValueError(
            f"per_kind is {per_kind!r}. Give a whole number for each kind, as in {{0: 5, 2: 1}}."
        )
    wanted = {int(kind): int(count) for kind, count in per_kind.items()}
    return {kind: wanted.get(kind, 0) for kind in kinds}


def _tour(
    spectra: SpectraRun, site: Site, targets: list[Target], quotas: Mapping[int, float]
) -> Iterable[Target]:
    """Yield the defect that is nearest to the tip each time. One that gives no good spectrum is replaced."""
    xy_nm, kinds = (
        np.array([target.xy_nm for target in targets]),
        np.array([target.kind for target in targets]),
    )
    wanted = sum(min(count, quotas[kind]) for kind, count in Counter(kinds.tolist()).items())
    is_short = spectra.run.budget.left_s < _AMPLE * wanted * spectra.cost_s
    known = {kind: spectra.history.good[kind] for kind in quotas}
    left, done = np.ones(len(targets), bool), Counter[int]()
    while open_kinds := [kind for kind in np.unique(kinds[left]).tolist() if done[kind] < quotas[kind]]:
        if is_short:
            fewest = min(known[kind] + done[kind] for kind in open_kinds)
            open_kinds = [kind for kind in open_kinds if known[kind] + done[kind] == fewest]
        distances_nm = np.hypot(*(xy_nm - site.position_nm).T)
        nearest = int(np.where(left & np.isin(kinds, open_kinds), distances_nm, np.inf).argmin())
        left[nearest], failed = False, spectra.tally.failed_places
        yield targets[nearest]
        done[targets[nearest].kind] += spectra.tally.failed_places == failed


def _why_none(site: Site) -> str:
    if not site.defects.area_nm2:
        return "no part of the image could be searched for defects; choose a flat area, or more pixels"
    if len(site.defects):
        return "every defect in the image is cut by its edge or by a step; move or enlarge the frame"
    return (
        f"no defects were found in {site.defects.area_nm2:.3g} nm^2; enlarge the frame, or try another bias"
    )


def _doubt_of_image(site: Site) -> str:
    trial = site.taken.trial
    return (
        f"the image was marked {trial.hazard.replace('_', ' ')}, so its defects may be wrong"
        if trial.hazard
        else ""
    )
