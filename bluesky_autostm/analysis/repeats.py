"""Comparing scores, with errors that cover how much repeats of one setting really scatter."""

import math
from collections.abc import Sequence
from statistics import median

from bluesky_autostm.model import Trial, is_clean

# Scores of one setting differ by some 15% between scan sizes and areas, whatever their standard errors.
CHANGED_RATIO = 1.4
_CHANGED_SIGMAS = 4.0
_SHORT_SCAN_RATIO = 2.0  # short scans of a dirty sample differ by more, as the dirt drifts in and out
_RECENT_TRIALS = 60
_MEDIAN_DIFFERENCE = 0.954  # of two normal values, in standard deviations


def relative_scatter(trials: Sequence[Trial]) -> float:
    """Return the relative standard deviation of recent repeats of one setting, or 0 if there are none."""
    latest: dict[tuple[float, ...], float] = {}
    differences = []
    for trial in trials[-_RECENT_TRIALS:]:
        if is_clean(trial) and trial.has_signal and trial.role != "survey" and trial.objective:
            key = (trial.tip_epoch, trial.bias_mV, trial.setpoint_pA, *trial.axes.values())
            if before := latest.get(key):
                differences.append(2 * abs(trial.objective - before) / (abs(trial.objective) + abs(before)))
            latest[key] = trial.objective
    return median(differences) / _MEDIAN_DIFFERENCE if differences else 0.0


def error_of(trial: Trial, scatter: float) -> float:
    """Return a trial's stated error, or the scatter of repeats if that is larger."""
    return max(scatter * abs(trial.objective), 0.0 if math.isnan(trial.objective_sd) else trial.objective_sd)


def differs(
    before: Trial, after: Trial, scatter: float, ratio: float = CHANGED_RATIO, sigmas: float = _CHANGED_SIGMAS
) -> bool:
    """Say whether two trials' objectives lie further apart than `ratio`, and than their errors explain."""
    gap, larger = abs(after.objective - before.objective), max(abs(before.objective), abs(after.objective))
    error = math.hypot(error_of(before, scatter), error_of(after, scatter))
    return gap > (1 - 1 / ratio) * larger and gap > sigmas * error


def shows_tip_change(reference: Trial, repeat: Trial, scatter: float) -> bool:
    """Say whether a short repeat of `reference` differs from it in a way that one tip does not explain."""
    if not differs(reference, repeat, scatter, _SHORT_SCAN_RATIO):
        return False
    # Dirt and vibration add noise, and leave the atoms as high as they were. Another apex changes that.
    low_pm, high_pm = sorted((reference.bragg_pm, repeat.bragg_pm))
    is_as_high = reference.has_lattice and repeat.has_lattice and high_pm < CHANGED_RATIO * low_pm
    return bool(repeat.hazard) or not is_as_high
