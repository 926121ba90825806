"""What conditioning can be asked to reach, given what a run has seen.

A good tip at a poor setting looks like a blunt one. So the full score is asked for only at a setting that
has given it before; elsewhere any clear gain ends the pulses, and the search takes over again.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bluesky_autostm.model import Trial, is_clean, setting_of

from ._history import gentlest_scoring, harmed_tip, resistance_MOhm

_CLEAR_GAIN = 2.0
_BIAS_BANDS = 4


@dataclass(frozen=True)
class Goal:
    """When to stop pulsing: once one of `settings` gives a flawless image that scores `least_score`."""

    settings: Sequence[Mapping[str, float]]
    least_score: float | None  # None asks for no lattice at all


def conditioning_goal(trials: Sequence[Trial], least_score: float, *, faint: bool) -> Goal | None:
    """Return the goal, at settings that have not harmed the tip; None if there are none.

    `faint` says that a whole search found too little contrast, rather than a flaw in the images.
    """
    harmful = [trial for trial in trials if harmed_tip(trial, trials)]
    floor_MOhm = max((resistance_MOhm(trial) for trial in harmful if trial.hazard == "crash"), default=0)
    unsafe = [setting_of(trial) for trial in harmful]
    tried = [
        t for t in trials if t.role != "survey" and math.isfinite(t.score) and resistance_MOhm(t) > floor_MOhm
    ]
    tried = [trial for trial in tried if setting_of(trial) not in unsafe]
    clean = [trial for trial in tried if is_clean(trial)]
    if seen := [trial for trial in clean if trial.has_lattice]:
        best = max(seen, key=lambda trial: trial.score)
        # Not the very best, which may lie on the verge of instability, but one that has a margin.
        if ample := gentlest_scoring((best.score + least_score) / 2, seen):
            return Goal([setting_of(ample)], least_score)
        if faint:
            return Goal([setting_of(best)], min(least_score, _CLEAR_GAIN * best.score))
    elif clean and faint:
        return Goal([setting_of(trial) for trial in _closest_in_each_band(clean)], 0.0)
    return Goal([setting_of(max(tried, key=resistance_MOhm))], None) if tried else None


def _closest_in_each_band(trials: Sequence[Trial]) -> list[Trial]:
    """Contrast is highest close to the sample, but at which bias is not known."""
    by_bias = sorted(trials, key=lambda trial: trial.bias_mV)
    size = math.ceil(len(by_bias) / _BIAS_BANDS)
    bands = (by_bias[first : first + size] for first in range(0, len(by_bias), size))
    return sorted((min(band, key=resistance_MOhm) for band in bands), key=resistance_MOhm, reverse=True)
