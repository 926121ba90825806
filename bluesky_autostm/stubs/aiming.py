"""Putting the tip on a place of the drifting sample, and saying afterwards how near it was."""

import math
from typing import NamedTuple

import numpy as np
from bluesky import plan_stubs as bps
from bluesky.utils import MsgGenerator

from bluesky_autostm.analysis.landing import Goal
from bluesky_autostm.model import Spectrum

from .run import read_clock
from .site import Target, pair_of
from .spectra_run import SpectraRun

_ERRORS_PER_TOLERANCE = 2.0  # a round Gaussian error passes this many times its rms twice in a hundred
_CLEAN_LEEWAY = 1.5  # the clean surface varies only from atom to atom
_WAITS = np.array([0, 0.15, 0.4, 1.0])  # for creep to slow down, as shares of the sweep
_MOST_SMEAR, _WORTH_WAITING = 1.5, 0.7  # in tolerances
_MISSED = 2.5  # tolerances


class Landing(NamedTuple):
    error_nm: float = math.nan
    smear_nm: float = math.nan
    is_astray: bool = False  # the place was followed less well than the tolerance asks
    miss: str = ""  # in words, if the spectrum is not of its target


def aim_at(spectra: SpectraRun, target: Target, then_s: float = 0.0) -> MsgGenerator[Target]:
    """Put the tip where the target will be halfway through a sweep that starts at once.

    It scans landmarks first, but only if the forecast is too uncertain. After a long move it waits for the
    fastest creep to pass.

    Parameters
    ----------
    spectra, target
        As for `measure_at`.
    then_s
        The time that the budget must have left after those scans.

    Returns
    -------
    Target
        As the site's frame shows it.

    Examples
    --------
    >>> yield from aim_at(spectra, site.defect_targets[0])  # doctest: +SKIP
    >>> yield from bps.trigger_and_read([stm.z_sweep], name="barriers")  # doctest: +SKIP
    """
    run, choice, site = spectra.run, spectra.choice, spectra.site
    yield from read_clock(run)
    if site is None or target.place is None:
        yield from _go(spectra, complex(*target.xy_nm))
        return target
    navigator, shown = site.tracker.navigator, site.as_shown(target)

    def goal(wait_s: float = 0.0) -> Goal:
        assert shown.place
        middle_s = wait_s + choice.lead_s + choice.hold_s / 2
        return navigator.visit(shown.place, middle_s, run.area.full.speed_nm_per_s)

    allowed_nm, sightings = site.tolerance_nm / _ERRORS_PER_TOLERANCE, navigator.sightings
    wanted_nm = math.sqrt(max(allowed_nm**2 - target.center_error_nm**2, allowed_nm**2 / 2))
    wanted_nm *= _CLEAN_LEEWAY if target.role == "clean" else 1
    aim = yield from site.tracker.steer(goal(), wanted_nm, then_s)
    if navigator.sightings > sightings and not target.is_pixel:
        shown = site.as_shown(target)
        aim = yield from site.tracker.steer(goal(), wanted_nm, then_s)

    assert shown.place
    waits_s = _WAITS * min(choice.hold_s, max(run.budget.left_s - then_s, 0.0))
    smears = navigator.smears_nm(shown.place, site.tracker.now_s, choice.lead_s + waits_s, choice.hold_s)
    smears /= site.tolerance_nm
    if wait_s := float(waits_s[np.argmax(smears <= max(_MOST_SMEAR, smears[-1] + _WORTH_WAITING))]):
        aim = navigator.aim(goal(wait_s), site.tracker.now_s)
    yield from _go(spectra, aim.xy_nm)
    if wait_s:
        yield from bps.mv(run.stm.dwell, wait_s)
        yield from read_clock(run)
        spectra.tally.settling_s += wait_s
    return shown


def landing_of(spectra: SpectraRun, target: Target, spectrum: Spectrum) -> Landing:
    """Compare where the tip was with where the target was, at the time that the sweep really took."""
    if (site := spectra.site) is None or target.place is None:
        return Landing()
    navigator, hold_s = site.tracker.navigator, max(spectrum.duration_s, spectra.sweep.duration_s)
    ended_s = site.tracker.end_of(spectrum.time_s, hold_s)
    start, middle, end = navigator.course(target.place, ended_s - hold_s * np.array([1, 0.5, 0]))
    navigator.note_move(navigator.scanner.xy_nm, ended_s)
    off_nm = abs(middle.xy_nm - complex(spectrum.x_nm, spectrum.y_nm))
    tracking_nm, miss = math.hypot(off_nm, middle.error_nm), ""
    if off_nm > _MISSED * site.tolerance_nm:
        miss = f"The tip was {off_nm:.2g} nm from the target, which had drifted on before the sweep."
    elif target.role == "defect" and tracking_nm > _MISSED * site.tolerance_nm:
        miss = f"The defect's place is known only to {tracking_nm:.2g} nm."
    error_nm = math.hypot(tracking_nm, target.center_error_nm)
    return Landing(error_nm, abs(end.xy_nm - start.xy_nm), tracking_nm > site.tolerance_nm, miss)


def _go(spectra: SpectraRun, xy_nm: complex) -> MsgGenerator[None]:
    run, set_out_s = spectra.run, spectra.run.budget.now_s
    yield from bps.checkpoint()
    yield from bps.mv(run.stm.position, pair_of(xy_nm))
    yield from read_clock(run)
    if site := spectra.site:
        site.tracker.navigator.note_move(xy_nm, site.tracker.now_s - (run.budget.now_s - set_out_s) / 2)
