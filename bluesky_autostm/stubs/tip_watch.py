"""Noticing that the tip has changed, from spectra of one place on the clean surface."""

from bluesky.utils import MsgGenerator

from bluesky_autostm.model import UNKNOWN_TIP

from .spectra import measure_at
from .spectra_run import FIRST_CHECK_AFTER, SpectraRun

_GROWTH, _LONGEST_INTERVAL = 1.5, 32  # in spectra: a check costs one, and a change half an interval
_APEX_SHIFT_NM = 0.2  # an atom or so
_TOLERATED_FAILURES = 2  # places in a row, before the clean surface is asked whether the tip is to blame


def watch_tip(spectra: SpectraRun, *, force: bool = False) -> MsgGenerator[bool]:
    """Take a spectrum of the clean surface if one is due, and say whether it shows another tip.

    Call it after each spectrum, and with `force` before the first and after the last. It is due after four
    spectra at first, and ever more seldom while the tip holds. A spectrum that differs is repeated, and only
    two that differ count as a change.

    Parameters
    ----------
    spectra
        From `prepare_spectra`. Before `survey_area` no clean place is known, and this does nothing.
    force
        Check now, unless no spectrum has been taken since the last check.

    Returns
    -------
    bool
        If true, `spectra.in_doubt` lists the targets since the last check, which have to be taken again.

    Examples
    --------
    >>> if (yield from watch_tip(spectra)):  # doctest: +SKIP
    ...     to_do += spectra.in_doubt
    """
    run, history, tally, site = spectra.run, spectra.history, spectra.tally, spectra.site
    if site is None or spectra.clean is None:
        return False
    if spectra.checked_at is not None:
        is_soon = force or tally.failed_in_a_row == _TOLERATED_FAILURES
        if tally.attempts - spectra.checked_at < (1 if is_soon else spectra.check_after):
            return False
    epoch = history.tip_epoch
    verdict = (yield from measure_at(spectra, spectra.clean)).verdict
    if verdict.tip_epoch == UNKNOWN_TIP:
        site.tracker.navigator.allow_jump(site.tracker.now_s, _APEX_SHIFT_NM)
        verdict = (yield from measure_at(spectra, spectra.clean)).verdict
    spectra.checked_at = tally.attempts
    if not verdict.is_good:
        spectra.check_after = FIRST_CHECK_AFTER
        return False
    unchecked, spectra.unchecked = spectra.unchecked, []
    if history.tip_epoch == epoch:
        for target, curve in unchecked:
            if target.role == "defect":
                history.keep(target.kind, curve)
        spectra.check_after = min(spectra.check_after * (_GROWTH if unchecked else 1), _LONGEST_INTERVAL)
        return False
    spectra.in_doubt, spectra.check_after = [target for target, _ in unchecked], FIRST_CHECK_AFTER
    run.tip.start_epoch()
    words = "The tip has changed: the clean surface has another spectrum. Older spectra are kept apart"
    again = f", and the last {len(unchecked)} are taken again" if unchecked else ""
    yield from run.log.notice("tip_change", f"{words}{again}.")
    return True
