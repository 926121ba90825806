"""What earlier trials, of this run or a stored one, mean for the next."""

from collections.abc import Iterable, Sequence
from typing import Any

from bluesky_autostm.model import Trial, is_clean, setting_of

# A tip also changes by chance. The setting is to blame only if a clearly gentler one was harmless.
_GENTLER = 1.5
_SOUND_SCORE = 1.0  # a tip that never got this far may have been changing of its own accord
_CERTAIN = ("z_dive", "crash")


def outcome_of(trial: Trial, *, needs_lattice: bool) -> dict[str, Any]:
    """Return a trial as a `Tuner` takes it, but for its hazard."""
    return setting_of(trial) | {
        "score": None if trial.hazard else trial.objective,
        "score_sd": trial.objective_sd,
        "effort": trial.effort,
        "has_lattice": trial.has_lattice if needs_lattice else None,
    }


def resistance_MOhm(trial: Trial) -> float:
    return 1e3 * abs(trial.bias_mV) / trial.setpoint_pA


def is_suspect(trial: Trial, trials: Sequence[Trial]) -> bool:
    """Say whether a trial's hazard may be the fault of its setting: enough to back away, with this tip."""
    return trial.hazard in _CERTAIN or bool(trial.hazard and _gentler(trial, trials))


def harmed_tip(trial: Trial, trials: Sequence[Trial]) -> bool:
    """Say whether a trial's hazard is the fault of its setting, which then stays forbidden for any tip."""
    if trial.hazard in ("", *_CERTAIN):
        return bool(trial.hazard)
    gentler = [other for other in _gentler(trial, trials) if other.score >= _SOUND_SCORE]
    if trial.hazard == "unstable":
        # A tip that is unstable by itself still gains from coming closer; one that is pulled at, loses.
        gentler = [other for other in gentler if other.score > trial.score]
    closer_MOhm = resistance_MOhm(trial) * (1.01 if trial.hazard == "unstable" else 1 / _GENTLER)
    survived_closer = any(
        is_clean(other)
        and resistance_MOhm(other) <= closer_MOhm
        and 0 < other.bias_mV / trial.bias_mV <= 1.01
        for other in trials
    )
    return bool(gentler) and not survived_closer


def gentlest_scoring(least_score: float, trials: Iterable[Trial]) -> Trial | None:
    """Return the clean trial of highest resistance that shows a lattice, and scores at least so much."""
    ample = (t for t in trials if is_clean(t) and t.has_lattice and t.score >= least_score)
    return max(ample, key=resistance_MOhm, default=None)


def _gentler(trial: Trial, trials: Sequence[Trial]) -> list[Trial]:
    """Return the clean trials of the same tip at a clearly higher resistance."""
    if trial.role not in ("trial", "confirm"):
        return []
    least_MOhm = _GENTLER * resistance_MOhm(trial)
    return [
        t
        for t in trials
        if is_clean(t) and t.tip_epoch == trial.tip_epoch and resistance_MOhm(t) > least_MOhm
    ]
