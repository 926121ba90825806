"""Conditioning: bias pulses, away from the imaged area, for as long as the tip is known to be bad."""

from dataclasses import replace

from bluesky import plan_stubs as bps
from bluesky.utils import MsgGenerator

from bluesky_autostm.model import Setting

from .area import centered
from .conditioning import Conditioning
from .frames import CHECK_EFFORT, take_trial
from .places import new_place
from .run import Run
from .tip_check import check_tip

_WIDER, _WIDER_LINES = 2.0, 32  # the scan after a pulse, which sheds whatever the pulse has loosened


def allow_conditioning(run: Run, conditioning: Conditioning | None) -> MsgGenerator[None]:
    """Check the bounds against the device's limits, and let the run start even with a tip known to be bad.

    Parameters
    ----------
    run
        From `prepare_run`, and not yet opened.
    conditioning
        The bounds on pulses. With None, nothing changes.

    Examples
    --------
    >>> yield from allow_conditioning(run, Conditioning(max_pulses=5))  # doctest: +SKIP
    """
    if conditioning:
        for bias_mV in (conditioning.first_mV, conditioning.max_mV):
            run.stm.limits.check_pulse((bias_mV, conditioning.pulse_s))
        new_place(run, conditioning.distance_nm)
        yield from bps.mv(run.stm.interlock, "")


def pulse(
    run: Run, bias_mV: float, conditioning: Conditioning, setting: Setting | None = None
) -> MsgGenerator[None]:
    """Fire one pulse at a new place away from the imaged area, whatever the state of the tip.

    Parameters
    ----------
    run
        From `prepare_run`.
    bias_mV
        The pulse's signed voltage.
    conditioning
        Gives its duration and its distance from the area, and bounds the number of pulses.
    setting
        At which to approach the place and to scan it afterwards. By default, the run's first.

    Examples
    --------
    >>> yield from pulse(run, -3000, Conditioning())  # doctest: +SKIP
    """
    if run.tip.pulses >= conditioning.max_pulses or abs(bias_mV) > conditioning.max_mV:
        raise ValueError(
            f"Pulse {run.tip.pulses + 1}, of {bias_mV:g} mV, is beyond max_pulses or max_mV. "
            "Raise that bound in the Conditioning."
        )
    setting, began_s = {**run.start, **(setting or {})}, run.budget.spent_s
    place_nm, full = new_place(run, conditioning.distance_nm), run.area.scan(setting)
    # Not every controller moves the tip with the frame; a scan there is sure to.
    visit = centered(run.area.scan(setting, CHECK_EFFORT), place_nm)
    yield from take_trial(run, setting, role="survey", scan=visit)
    run.tip.pulses += 1
    run.tip.pulsed_nm.append(place_nm)
    run.tip.start_epoch()
    where = f"({place_nm.real:.0f}, {place_nm.imag:.0f}) nm"
    yield from run.log.notice("pulse", f"Pulse {run.tip.pulses}: {bias_mV:+g} mV at {where}.")
    yield from bps.mv(run.stm.pulse, (bias_mV, conditioning.pulse_s))
    yield from bps.checkpoint()
    wider = replace(
        full, width_nm=_WIDER * full.width_nm, height_nm=_WIDER * full.height_nm, lines=_WIDER_LINES
    )
    yield from take_trial(run, setting, role="survey", scan=centered(wider, place_nm))
    run.tip.conditioning_s += run.budget.spent_s - began_s


def mend_tip(
    run: Run, conditioning: Conditioning | None, setting: Setting | None = None
) -> MsgGenerator[str]:
    """Pulse a tip that `check_tip` has found bad, gently at first, and check it again after each pulse.

    Parameters
    ----------
    run
        From `prepare_run`.
    conditioning
        The bounds on pulses. None forbids them.
    setting
        At which to check the tip. By default, the one that the run began at.

    Returns
    -------
    str
        Empty if the tip is no longer known to be bad; else what is wrong, and why it was not mended.

    Examples
    --------
    >>> if (yield from check_tip(run)).is_bad and (trouble := (yield from mend_tip(run, Conditioning()))):
    ...     return Ending("needs_conditioning", trouble)  # doctest: +SKIP
    """
    tip, first = run.tip, run.tip.pulses
    while tip.verdict.is_bad:
        trouble = tip.verdict.value
        if conditioning is None:
            return f"{trouble}; run condition_tip, or pass conditioning=True"
        if tip.pulses >= conditioning.max_pulses:
            return f"{trouble}, and {tip.pulses} pulses, the most allowed, did not mend it"
        # A pulse and its check take up to about this, and a pulse that cannot be checked is not fired.
        round_s = run.budget.cost_s(*[run.area.scan(run.start, CHECK_EFFORT)] * 20)
        if round_s > min(
            conditioning.max_time_s - tip.conditioning_s, run.budget.left_s - run.area.full.duration_s
        ):
            return f"{trouble}, and there is no time for another pulse, after {tip.pulses}"
        yield from run.log.notice("info", f"Conditioning, because {trouble}.")
        size_mV = min(
            conditioning.first_mV + (tip.pulses - first) * conditioning.step_mV, conditioning.max_mV
        )
        # Which sign sheds an apex atom depends on the tip.
        yield from pulse(run, size_mV * (-1) ** tip.pulses, conditioning, setting)
        yield from check_tip(run, setting, conditioning=conditioning)
    return ""
