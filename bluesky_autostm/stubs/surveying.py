"""Imaging an area, to find its defects and landmarks."""

import json
import math
from dataclasses import replace
from typing import Any

import numpy as np
from bluesky.utils import MsgGenerator

from bluesky_autostm.analysis.defects import Defects, frame_defects
from bluesky_autostm.analysis.landing import Navigator, Scanner
from bluesky_autostm.model import Frame, survey_stream

from .following import follow_drift
from .frames import Measurement, take_trial
from .messages import compute, read_value
from .site import Site, survey_of
from .spectra_run import SpectraRun
from .tracking import Tracker

_WITHOUT_LATTICE_NM = 0.08  # a quarter of a usual lattice constant
_WIDEST_NM = 0.15  # a pattern that would allow more is a superlattice, and its defects are smaller than that


def survey_area(spectra: SpectraRun, taken: Measurement | None = None) -> MsgGenerator[Site]:
    """Take a full frame, find and sort its defects, and store them. Later spectra follow its drift.

    Parameters
    ----------
    spectra
        From `prepare_spectra`.
    taken
        A frame that this run has just taken, in place of a new one. Spectra are taken at its setting.

    Returns
    -------
    Site
        Which turns defects, pixels and points into targets. It is also `spectra.site`.

    Examples
    --------
    >>> site = yield from survey_area(spectra)  # doctest: +SKIP
    >>> len(site.defect_targets)  # doctest: +SKIP
    """
    run, resting_nm = spectra.run, None
    if taken is None:
        resting_nm = complex(*(yield from read_value(run.stm.position)))
        taken = yield from take_trial(run, role="track")
        if taken.trial.hazard == "tip_change" and run.budget.affords(run.area.full):
            yield from run.log.notice("info", "The tip changed within that frame, so it is taken again.")
            resting_nm, taken = None, (yield from take_trial(run, role="track"))
    if run.drift.follower:
        yield from follow_drift(run, taken)
    if not np.allclose(spectra.choice.setting, setting := (taken.trial.bias_mV, taken.trial.setpoint_pA)):
        spectra.choice.begin_at(setting)
    spectra.history.begin(spectra.choice.conditions, run.tip.pulses)

    site = yield from compute(_site_of, spectra, taken, resting_nm)
    spectra.sites.append(site)
    spectra.clean, spectra.checked_at, spectra.unchecked = (yield from compute(site.clean_target)), None, []
    yield from run.log.add_row(survey_stream(site.number), site.survey)
    return site


def navigator_of(frame: Frame, resting_nm: complex | None = None) -> tuple[Navigator, Defects]:
    """Find a frame's defects and landmarks. `resting_nm` is where the tip was before it, if known."""
    defects = frame_defects(frame)
    before_nm = complex(*frame.center_nm) if resting_nm is None else resting_nm
    return Navigator(frame, defects, Scanner.at_rest(before_nm, frame.time_s - frame.duration_s)), defects


def _site_of(spectra: SpectraRun, taken: Measurement, resting_nm: complex | None) -> Site:
    navigator, defects = navigator_of(replace(taken.frame, **_junction(taken)), resting_nm)
    return Site(
        taken=taken,
        defects=defects,
        survey=survey_of(taken, defects, spectra.history),
        number=len(spectra.sites),
        tolerance_nm=spectra.tolerance_nm or _usual_tolerance_nm(taken),
        tracker=Tracker(spectra.run, navigator, len(spectra.sites)),
    )


def _junction(taken: Measurement) -> dict[str, Any]:
    """Return the setting as it was asked for. Its read-back can lie a rounding beyond the limits."""
    return {"bias_mV": taken.trial.bias_mV, "setpoint_pA": taken.trial.setpoint_pA}


def _usual_tolerance_nm(taken: Measurement) -> float:
    """Return a quarter of the lattice constant; but an image with coarse pixels cannot ask for that."""
    peaks_per_nm = np.reshape(json.loads(taken.trial.peaks_per_nm), (-1, 2))
    tolerance_nm = _WITHOUT_LATTICE_NM
    if taken.trial.has_lattice and len(peaks_per_nm):
        hexagonal = 2 / math.sqrt(3) if len(peaks_per_nm) == 3 else 1
        tolerance_nm = min(hexagonal / np.hypot(*peaks_per_nm.T).max() / 4, _WIDEST_NM)
    return float(max(tolerance_nm, taken.frame.pixel_nm.max() / 2))
