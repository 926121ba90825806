"""Whether a hazard was the fault of the setting, or of the tip."""

from collections.abc import Sequence

from bluesky_autostm.model import Trial, is_clean

# A tip also changes by chance. The setting is to blame only if this much more resistance was harmless.
_GENTLER = 1.5
_SOUND_SCORE = 1.0  # a tip that never got this far may have been changing of its own accord
_ALWAYS_THE_SETTING = ("z_dive", "crash", "dragged")


def may_have_harmed_tip(trial: Trial, trials: Sequence[Trial]) -> bool:
    """Say whether a trial's hazard may be the fault of its setting: enough to back away, with this tip."""
    return trial.hazard in _ALWAYS_THE_SETTING or bool(trial.hazard and _gentler(trial, trials))


def harmed_tip(trial: Trial, trials: Sequence[Trial]) -> bool:
    """Say whether a trial's hazard is the fault of its setting, which then stays forbidden for any tip."""
    if trial.hazard == "dragged" and trial.role == "survey":
        return False
    if trial.hazard in ("", *_ALWAYS_THE_SETTING):
        return bool(trial.hazard)
    gentler = [other for other in _gentler(trial, trials) if other.score >= _SOUND_SCORE]
    if trial.hazard == "unstable":
        # A tip that is unstable by itself still gains from coming closer; one that is pulled at, loses.
        gentler = [other for other in gentler if other.score > trial.score]
    closer_MOhm = trial.resistance_MOhm * (1.01 if trial.hazard == "unstable" else 1 / _GENTLER)
    survived_closer = any(
        is_clean(other) and other.resistance_MOhm <= closer_MOhm and 0 < other.bias_mV / trial.bias_mV <= 1.01
        for other in trials
    )
    return bool(gentler) and not survived_closer


def _gentler(trial: Trial, trials: Sequence[Trial]) -> list[Trial]:
    """Return the clean trials of the same tip at a clearly higher resistance."""
    if trial.role not in ("trial", "confirm"):
        return []
    least_MOhm = _GENTLER * trial.resistance_MOhm
    return [
        t for t in trials if is_clean(t) and t.tip_epoch == trial.tip_epoch and t.resistance_MOhm > least_MOhm
    ]
