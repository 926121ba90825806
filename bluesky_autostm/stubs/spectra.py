"""Taking spectra: on their target, judged, and again if they are bad."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from bluesky import plan_stubs as bps
from bluesky.utils import FailedStatus, MsgGenerator

from bluesky_autostm.analysis.spectra import assess_spectrum
from bluesky_autostm.model import VERDICTS, Spectrum, Sweep, Verdict, spectra_stream
from ophyd_devices.stm import STM, CurrentTooHigh, SpectrumLost, WriteRefused

from .aiming import Landing, aim_at, landing_of
from .budget import CannotFinish, OutOfTime
from .frames import PreviewEnds
from .messages import cause_of, is_preview, read_value, trigger_and_save
from .run import read_clock
from .site import Target
from .spectra_history import curve_of
from .spectra_run import SpectraRun

_MOST_ATTEMPTS = 3  # at one place with one sweep
_MOST_CURES = 4
_MOST_IN_A_ROW = 3  # lost sweeps, or places without a good spectrum
_TIP_FAULTS = {"jumping", "switching"}
_BLURRED_HOPS = {"off_setpoint", "not_repeatable"}  # a loose tip's, if it hops faster than a sweep resolves
_SMEARED = 4.0  # tolerances, from the start of a sweep to its end


@dataclass(frozen=True)
class JudgedSpectrum:
    """A spectrum, with its verdict. A lost sweep has only the verdict."""

    verdict: Verdict
    spectrum: Spectrum | None


def take_spectrum(
    stm: STM, sweep: Sweep | None = None, *, detectors: Sequence[Any] = ()
) -> MsgGenerator[Spectrum]:
    """Sweep the bias once where the tip is, and record the spectrum in the open run.

    Parameters
    ----------
    stm
        The microscope, staged.
    sweep
        By default, the one that `stm.sweep` is set to.
    detectors
        Further devices to trigger and read into the same event.

    Returns
    -------
    Spectrum
        In a preview, such as `summarize_plan`, a blank one.

    Examples
    --------
    >>> yield from bps.mv(stm.position, (1.5, -2.0))  # doctest: +SKIP
    >>> spectrum = yield from take_spectrum(stm, Sweep(bias_mV=(-500, 500)))  # doctest: +SKIP
    """
    if sweep is None and (sweep := (yield from read_value(stm.sweep))) is None:
        raise ValueError("No sweep is set. Pass one, such as Sweep(bias_mV=(-500, 500)).")
    yield from bps.mv(stm.sweep, sweep)
    data = yield from trigger_and_save(spectra_stream(int(sweep.points)), [stm.sweep, *detectors])
    own = {key: value for key, value in data.items() if key.startswith(f"{stm.sweep.name}_")}
    return Spectrum.from_data(own) or _blank_spectrum(stm, sweep)


def measure_at(spectra: SpectraRun, target: Target) -> MsgGenerator[JudgedSpectrum]:
    """Land on a target, take a spectrum, and judge and record it. A bad one is kept, and taken again.

    A sweep that saturates is narrowed, and one that drifts is split into quicker repeats, for the rest of
    the run. The run ends as inconclusive if the budget is spent, the area is lost or the tip is unstable.

    Parameters
    ----------
    spectra
        From `prepare_spectra`.
    target
        From the `Site` that `survey_area` returned.

    Returns
    -------
    JudgedSpectrum
        The last attempt, which is good unless three in a row were not.

    Examples
    --------
    >>> taken = yield from measure_at(spectra, site.defect_targets[0])  # doctest: +SKIP
    >>> taken.verdict.is_good, taken.verdict.position_error_nm  # doctest: +SKIP
    """
    tally, attempt, cures = spectra.tally, 0, 0
    if not tally.attempts:
        for change in filter(None, (spectra.choice.narrowing, spectra.choice.quickening)):
            yield from spectra.run.log.notice("info", change)
    # A fault that has shown at every place of late is not worth retakes.
    allowed = 1 if tally.failed_in_a_row >= _MOST_IN_A_ROW else _MOST_ATTEMPTS
    while attempt < allowed + min(cures, _MOST_CURES):
        attempt += 1
        taken, cure = yield from _attempt(spectra, target, attempt)
        if taken.verdict.is_good:
            tally.failed_in_a_row = 0
            return taken
        if cure:
            cures += 1
            yield from spectra.run.log.notice("info", cure)
    faults = taken.verdict.faults.split()
    tally.failed_in_a_row += 1
    if target.role != "clean":
        tally.failed_places += 1
        tally.faults.update(faults)
    elif tally.failed_in_a_row >= _MOST_IN_A_ROW:
        if _TIP_FAULTS.intersection(faults):
            raise CannotFinish(
                "the current jumps on the clean surface too; the tip is loose, or something moves under it"
            )
        if tally.good and _BLURRED_HOPS.intersection(faults):
            raise CannotFinish("the clean surface no longer gives a steady current; check the tip")
    return taken


def _attempt(spectra: SpectraRun, target: Target, attempt: int) -> MsgGenerator[tuple[JudgedSpectrum, str]]:
    """Try once. Also returns, in words, any change that this has led to in the sweep."""
    run, choice, tally = spectra.run, spectra.choice, spectra.tally
    yield from read_clock(run)
    closing_checks = 0 if target.role == "clean" or spectra.clean is None else 1
    needed_s = (1 + closing_checks) * (spectra.cost_s + run.budget.cost_of_ramp_s)
    if needed_s > run.budget.left_s:
        raise OutOfTime("the budget has no room for another spectrum")
    verdict = Verdict(
        number=tally.attempts + 1,
        role=target.role,
        target=int(target.number),
        kind=target.kind,
        attempt=attempt,
        survey=spectra.site.number if spectra.site and target.place else -1,
        x_nm=float(target.xy_nm[0]),
        y_nm=float(target.xy_nm[1]),
        from_mV=choice.sweep.bias_mV[0],
        to_mV=choice.sweep.bias_mV[1],
        tip_epoch=spectra.history.tip_epoch,
        microscope_time_s=math.nan,
    )
    try:
        shown = yield from aim_at(spectra, target, needed_s)
        ready_s = run.budget.now_s
        spectrum = yield from take_spectrum(run.stm, choice.sweep, detectors=run.detectors)
    except FailedStatus as failure:
        return (yield from _record_loss(spectra, verdict, failure))
    if (yield from is_preview()):
        raise PreviewEnds
    choice.learn_times(spectrum, spectrum.time_s - spectrum.duration_s - ready_s)
    stream = spectra_stream(int(choice.sweep.points))
    x_nm, y_nm = map(float, shown.xy_nm)
    verdict = replace(verdict, stream=stream, index=run.log.events[stream] - 1, x_nm=x_nm, y_nm=y_nm)
    landing = landing_of(spectra, shown, spectrum)
    verdict, cure = _judged(spectra, verdict, spectrum, landing)
    _count(spectra, target, verdict, spectrum, landing)
    return JudgedSpectrum((yield from _record(spectra, verdict)), spectrum), cure


def _judged(
    spectra: SpectraRun, verdict: Verdict, spectrum: Spectrum, landing: Landing
) -> tuple[Verdict, str]:
    quality = assess_spectrum(
        spectrum.bias_mV,
        spectrum.current_pA,
        spectrum.current_back_pA,
        range_pA=spectra.choice.range_pA,
        setpoint=(spectrum.held_bias_mV, spectrum.setpoint_pA),
    )
    faults, words = list(quality.faults), [quality.diagnosis] * (not (quality.is_good and landing.miss))
    if landing.miss:
        faults, words = [*faults, "off_target"], [*words, landing.miss]
    verdict = replace(
        verdict,
        position_error_nm=landing.error_nm,
        smear_nm=landing.smear_nm,
        is_good=not faults,
        faults=" ".join(faults),
        diagnosis=" ".join(words),
    )
    if verdict.is_good and verdict.role == "clean":
        verdict = replace(verdict, tip_epoch=spectra.history.judge_tip(spectrum))
    if _TIP_FAULTS.intersection(faults) and verdict.role != "clean":
        spectra.checked_at = None  # the tip may have changed for good
    return verdict, spectra.choice.cure(spectrum, quality)


def _count(
    spectra: SpectraRun, target: Target, verdict: Verdict, spectrum: Spectrum, landing: Landing
) -> None:
    tally = spectra.tally
    tally.taken += 1
    tally.lost_in_a_row = 0
    tally.sweeping_s += spectrum.duration_s
    if not verdict.is_good:
        return
    tally.good += 1
    if target.role == "clean":
        return
    if spectra.clean:
        spectra.unchecked.append((target, curve_of(spectrum)))
    if spectra.site and target.place:
        tally.landed += 1
        tally.squared_errors_nm2 += verdict.position_error_nm**2
        tally.astray += landing.is_astray
        tally.smeared += verdict.smear_nm > _SMEARED * spectra.site.tolerance_nm


def _record_loss(
    spectra: SpectraRun, verdict: Verdict, failure: FailedStatus
) -> MsgGenerator[tuple[JudgedSpectrum, str]]:
    if not isinstance(cause := cause_of(failure), SpectrumLost | WriteRefused):
        raise failure
    verdict = yield from _record(spectra, replace(verdict, faults="lost", diagnosis=str(cause)))
    cure = spectra.choice.cure_excess() if isinstance(cause, CurrentTooHigh) else ""
    spectra.tally.lost_in_a_row += not cure
    if spectra.tally.lost_in_a_row >= _MOST_IN_A_ROW:
        raise SpectrumLost(f"{_MOST_IN_A_ROW} sweeps in a row were lost. The last: {cause}")
    return JudgedSpectrum(verdict, None), cure


def _record(spectra: SpectraRun, verdict: Verdict) -> MsgGenerator[Verdict]:
    verdict = replace(verdict, microscope_time_s=(yield from read_clock(spectra.run)))
    spectra.tally.attempts += 1
    yield from spectra.run.log.add_row(VERDICTS, verdict)
    return verdict


def _blank_spectrum(stm: STM, sweep: Sweep) -> Spectrum:
    zeros, (bias_mV, setpoint_pA) = np.zeros(sweep.points), stm.setting()
    blanks: dict[str, Any] = dict.fromkeys(("x_nm", "y_nm", "z_before_pm", "z_after_pm", "time_s"), 0.0)
    blanks |= dict.fromkeys(("current_pA", "current_back_pA", "lockin_pA", "lockin_back_pA"), zeros)
    return Spectrum(
        bias_mV=np.linspace(*sweep.bias_mV, sweep.points),
        **blanks,
        held_bias_mV=bias_mV,
        setpoint_pA=setpoint_pA,
        duration_s=sweep.duration_s,
    )
