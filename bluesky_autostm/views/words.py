"""Trials and results in plain words, for the terminal and for notifications."""

from collections.abc import Mapping
from math import floor, inf, isfinite, log10

from bluesky_autostm.model import Result, Trial
from bluesky_autostm.model.night import Step

_HEADLINES = {
    "success": "finished",
    "inconclusive": "inconclusive",
    "no_lattice": "no lattice found",
    "needs_conditioning": "the tip needs conditioning",
    "manual_change": "stopped, because someone is at the controls",
    "crash": "the tip crashed",
    "interrupted": "interrupted",
    "fault": "failed",
}


def headline(result: Result) -> str:
    """Say how a run ended, with any doubt first."""
    in_doubt = result.outcome == "success" and result.doubt
    outcome = "in doubt, though it finished" if in_doubt else _HEADLINES[result.outcome]
    return outcome if result.safe else f"CHECK THE MICROSCOPE; {outcome}"


def duration(time_s: float) -> str:
    if time_s < 120:
        return f"{time_s:.0f} s"
    return f"{time_s / 60:.1f} min" if time_s < 7200 else f"{time_s / 3600:.1f} h"


def with_error(value: float, error: float) -> str:
    """Give a value and its standard error, to two digits of the error."""
    if not 0 < error < inf:
        return f"{value:.3g}"
    digits = max(0, 1 - floor(log10(error)))
    return f"{value:.{digits}f} ± {error:.{digits}f}"


def density(per_nm2: float, error_per_nm2: float) -> str:
    return f"{with_error(100 * per_nm2, 100 * error_per_nm2)} per 100 nm²"


def fault_names(faults: str) -> str:
    """Put a verdict's `faults` into words: "noisy off_target" is "noisy, off target"."""
    return faults.replace(" ", ", ").replace("_", " ")


def chance(probability: float) -> str:
    return "over 99%" if probability > 0.99 else f"{probability:.0%}"


def chosen_by(acquisition: str) -> str:
    """Name the rule that chose a trial, for a plot or a report."""
    if acquisition == "doubt":  # which alone would read as a doubt about the trial
        return "settle doubt"
    return acquisition.upper() if len(acquisition) <= 3 else acquisition.replace("_", " ")


def trial_line(trial: Trial) -> str:
    size = "wide" if trial.effort > 1.1 else "full" if trial.effort > 0.9 else f"1/{1 / trial.effort:.0f}"
    size = "still" if trial.effort < 1e-3 else size
    score = f"score {trial.objective:5.2f}" if isfinite(trial.score) else "no image"
    score += f" ± {trial.objective_sd:.2f}" if isfinite(trial.objective_sd) else ""
    axes = "".join(f" {name}={value:.4g}" for name, value in trial.axes.items())
    return (
        f"{trial.number:4d} {trial.acquisition or trial.role:<12} {trial.bias_mV:7.1f} mV "
        f"{trial.setpoint_pA:6.0f} pA{axes} {size:>5}  {score}  {trial.diagnosis}"
    )


def step_line(step: Step) -> str:
    hours, minutes = divmod(round(step.microscope_time_s / 60), 60)
    words = step.reason if step.outcome == "success" else f"{_HEADLINES[step.outcome]}: {step.reason}"
    return f"{hours:3d}:{minutes:02d}  area {step.area:<3d} {step.plan:<15} {words}"


def summary(result: Result) -> str:
    lines = [f"Doubt: {result.doubt}"] if result.doubt else []
    lines.append(f"Why it stopped: {result.reason}")
    lines += result.findings.splitlines() or _tuning_lines(result)
    trials = 0 if result.findings else result.trials
    counts = {"trial": trials, "tip change": result.tip_changes, "pulse": result.pulses}
    others = "".join(f", {counted(n, noun)}" for noun, n in counts.items() if n)
    lines.append(f"Microscope time: {duration(result.microscope_time_s)}{others}")
    lines.append(f"Microscope left: {result.left_as}")
    return "\n".join(lines)


def counted(number: int, noun: str) -> str:
    plural = noun.removesuffix("um") + "a" if noun.endswith("spectrum") else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def _tuning_lines(result: Result) -> list[str]:
    lines = []
    start: tuple[float, float, float, Mapping[str, float]]
    start = (result.start_bias_mV, result.start_setpoint_pA, result.start_score, {})
    best = (result.bias_mV, result.setpoint_pA, result.score, result.axes)
    for label, (bias_mV, setpoint_pA, score, axes) in {"Start": start, "Best": best}.items():
        if isfinite(bias_mV):
            words = [f"{bias_mV:.4g} mV", f"{setpoint_pA:.4g} pA"]
            words += [f"{name} {value:.4g}" for name, value in axes.items() if isfinite(value)]
            words += [f"score {score:.2f}"] * isfinite(score)
            lines.append(f"{label}: {', '.join(words)}")
    if isfinite(result.confidence):
        lines.append(f"Chance that this is within 10% of the optimum: {chance(result.confidence)}")
    return lines
