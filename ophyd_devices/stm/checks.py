"""Read-only checks of any instrument against the limits."""

import math

from ._supervisor import USUAL_ROUNDING, tip_trouble
from .backend import Backend, Finding, Ranges, State
from .errors import LimitError
from .limits import Limits
from .options import PURPOSES, lacking


def inspect_instrument(backend: Backend, limits: Limits) -> list[Finding]:
    """Find what would make a run unsafe or wrong, changing nothing."""
    findings = backend.inspect()
    state, ranges = backend.state(), backend.ranges()
    findings += [_tip(state, ranges, limits), _preamplifier(ranges, limits)]
    if max(ranges.bias_mV[1], -ranges.bias_mV[0]) < limits.bias_mV[1] or (
        ranges.setpoint_pA[1] < limits.setpoint_pA[1]
    ):
        message = f"The controller takes only {ranges.bias_mV} mV and {ranges.setpoint_pA} pA, less than "
        findings.append(Finding("warning", "outputs", message + "the limits allow. Narrow the limits."))
    if state.scanning:
        findings.append(Finding("error", "scan", "Someone is scanning. Stop that scan, or wait for its end."))
    if not math.isfinite(ranges.z_high_pm - ranges.z_low_pm):
        findings.append(Finding("warning", "Z range", "It is unknown, so its ends cannot be watched for."))
    try:
        limits.check(*limits.undo_rounding((state.bias_mV, state.setpoint_pA), (USUAL_ROUNDING,) * 2))
    except LimitError as error:
        findings.append(Finding("warning", "junction", f"No scan will start at the present setting. {error}"))
    else:
        findings.append(Finding("ok", "junction", f"{state.bias_mV:.4g} mV and {state.setpoint_pA:.4g} pA."))
    scan = backend.scan_settings()
    try:
        limits.check_scan(scan, ranges.xy_nm)
    except LimitError as error:
        findings.append(Finding("warning", "frame", f"No scan will start with the present frame. {error}"))
    else:
        size = f"{scan.width_nm:.4g} x {scan.height_nm:.4g} nm, {scan.pixels} x {scan.lines} pixels"
        findings.append(Finding("ok", "frame", f"{size}, {scan.duration_s:.3g} s."))
    return findings


def option_findings(backend: Backend) -> list[Finding]:
    """Say what the instrument can do beyond frames, and what it lacks for the rest."""
    causes = {option: lacking(backend, option) for option in PURPOSES}
    findings = []
    if offered := [PURPOSES[option] for option, cause in causes.items() if not cause]:
        findings.append(Finding("ok", "spectroscopy", f"It can {', '.join(offered)}."))
    if causes["sweep"]:  # the rest matters only where there are spectra
        return [*findings, Finding("warning", "spectroscopy", f"It takes no spectra. {causes['sweep']}")]
    return findings + [
        Finding("ok", "spectroscopy", f"It cannot {PURPOSES[option]}, which spectra do not need. {cause}")
        for option, cause in causes.items()
        if cause
    ]


def _tip(state: State, ranges: Ranges, limits: Limits) -> Finding:
    if trouble := tip_trouble(state, ranges, limits):
        return Finding("error", "tip", f"{trouble}. Withdraw it and approach again from the controller.")
    if state.tip == "withdrawn":
        return Finding("error", "tip", "The tip is withdrawn. Approach from the controller.")
    if not state.feedback:
        return Finding("error", "feedback", "The feedback is off. Switch it on at the controller.")
    return Finding("ok", "tip", f"Tunneling with feedback on, at Z = {state.z_pm / 1e3:.2f} nm.")


def _preamplifier(ranges: Ranges, limits: Limits) -> Finding:
    most_pA = limits.setpoint_pA[1]
    if math.isinf(ranges.current_pA):
        return Finding(
            "warning", "preamplifier", f"Its range is unknown. Confirm that it exceeds {most_pA:g} pA."
        )
    if most_pA >= ranges.current_pA:
        return Finding(
            "error",
            "preamplifier",
            f"The limits allow {most_pA:g} pA, but the preamplifier saturates at {ranges.current_pA:g} pA, "
            "and feedback would then crash the tip. Lower setpoint_pA or change the preamplifier's gain.",
        )
    return Finding("ok", "preamplifier", f"Its range of {ranges.current_pA:g} pA covers the limits.")
