"""The lattice that a good tip has to show, and at which settings.

A good tip at a poor setting looks like a blunt one, and some samples show no atoms to any tip. So a lattice
is expected only if the run has seen it, or if the user named it and a whole search came close enough.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bluesky_autostm.model import Frame, Setting, Trial, is_clean, setting_of

from ..frames import lattice_of
from ..materials import handbook_constant_nm, handbook_name
from ..quality import assess, find_lattice
from .blame import harmed_tip

PLAIN_SCORE = 1.5  # atoms are plain to the eye, so the lattice is not missing, whatever the sample
_BIAS_BANDS = 4
_BESIDE_GAP = 1.5  # times the usual bias is near enough, where a dive has kept the search from going lower
_FINEST_ATOMS_NM = 0.2  # no surface repeats more finely: that is an overtone or an alias
_WIDEST_ATOMS_NM = 1.3  # anything wider is molecules or a moire, which may cover only part of a sample
_LEAST_PIXELS_PER_CONSTANT = 3.0
_HEIGHT_PER_AMPLITUDE = 4.25  # top to hollow: 4 for two waves, 4.5 for three
_LOWEST_LATTICE_PM = 2.0  # top to hollow, on close-packed metals


@dataclass(frozen=True)
class _Habit:
    """A sharp tip shows atoms at least `height_pm` high once it has been down to this bias and resistance."""

    bias_mV: float
    resistance_MOhm: float
    height_pm: float


# Operators' rules of thumb: the middle of the usual settings, and the lowest usual height. Graphene and the
# metals lose their contrast fastest with distance, so they get the low end of the usual resistances.
_HABITS = {
    "graphene": _Habit(140, 30, 5),
    "graphite": _Habit(200, 50, 20),
    "HOPG": _Habit(200, 50, 20),
    "Cu(100)": _Habit(32, 3, 2),
    **dict.fromkeys(("Cu(111)", "Au(111)", "Ag(111)", "Pt(111)", "Pb(111)"), _Habit(45, 3, 2)),
    "NbSe2": _Habit(90, 280, 10),
    "FeSe": _Habit(90, 280, 10),
    "Bi2Se3": _Habit(490, 1500, 5),
    "SrVO3": _Habit(630, 2500, 10),
}


@dataclass(frozen=True, kw_only=True)
class ExpectedLattice:
    """At one of `settings`, a good tip reaches `least_score` or an amplitude of `least_pm`.

    If the user gave a `good_value` of the objective, it has to reach that instead.
    """

    settings: Sequence[Setting]
    spacing_nm: float
    usual_pm: float  # the least amplitude of a good tip's first-order waves
    least_score: float = 0.0
    least_pm: float = math.inf
    good_value: float | None = None

    def is_met_by(self, trial: Trial) -> bool:
        if self.good_value is not None:
            return trial.has_signal and trial.objective >= self.good_value
        return trial.has_lattice and (trial.score >= self.least_score or trial.bragg_pm >= self.least_pm)

    def shows_in(self, trial: Trial, frame: Frame) -> bool | None:
        """Say whether an image shows the lattice; None if it is too coarse or too noisy to tell."""
        if self.is_met_by(trial):
            return True
        if frame.pixel_nm.max() > self.spacing_nm / _LEAST_PIXELS_PER_CONSTANT:
            return None
        noise_pm = float(np.nanmedian(np.abs(np.diff(frame.z_pm))))
        # Without a lattice, score_sd is half the score that might have gone unseen.
        if not trial.has_lattice and self.usual_pm < 5 * trial.score_sd * noise_pm:
            return None
        # Another pattern than the one that was named means a wrong name or scale, not a bad tip.
        if assess(frame.z_pm, frame.size_nm, frame.retrace_pm, spacing_nm=self.spacing_nm).rows:
            return None  # on some surfaces a good tip shows no more than rows
        shown = lattice_of(trial) or find_lattice(frame.z_pm, frame.size_nm, frame.retrace_pm)
        return None if shown and not 0.6 < shown.constants_nm[0] / self.spacing_nm < 1.6 else False


def expected_lattices(
    trials: Sequence[Trial],
    *,
    searched: bool,
    least_allowed_MOhm: float,
    material: str | None = None,
    spacing_nm: float | None = None,
    good_score: float | None = None,
) -> list[ExpectedLattice]:
    """Return what may be asked of the tip, given the `trials` of all tips so far.

    `searched` says that a search has run to its own end. `good_score` is the objective's value that the user
    knows a good tip to reach on this sample.
    """
    harmful = [trial for trial in trials if harmed_tip(trial, trials)]
    floor_MOhm = max((t.resistance_MOhm for t in harmful if t.hazard in ("crash", "dragged")), default=0)
    unsafe = [setting_of(trial) for trial in harmful]
    usable = [
        t
        for t in trials
        if t.role != "survey"
        and t.score >= 0
        and t.resistance_MOhm > floor_MOhm
        and setting_of(t) not in unsafe
    ]
    expected = [_seen(usable)]
    clean = [trial for trial in usable if is_clean(trial)]
    if searched and clean:
        has_gap = any(trial.hazard == "z_dive" for trial in trials)
        expected.insert(0, _named(clean, has_gap, least_allowed_MOhm, material, spacing_nm, good_score))
    return [lattice for lattice in expected if lattice]


def what_would_tell(material: str | None, spacing_nm: float | None) -> str:
    """Say what would let a missing lattice count as evidence about the tip."""
    if habit := _habit(material):
        return (
            f"a whole search down to {habit.bias_mV:g} mV and {habit.resistance_MOhm:g} MOhm, on a clean and "
            f"quiet frame that resolves {material}, would tell"
        )
    if spacing_nm or handbook_constant_nm(material):
        return (
            "a whole search down to the least resistance that the limits allow, on a clean frame, would tell"
        )
    return 'name the lattice with material= or spacing_nm=, or use objective="features" if there is none'


def _seen(trials: Sequence[Trial]) -> ExpectedLattice | None:
    """Expect half of what the run has seen. That is the second best image, since one may be a fluke."""
    seen = sorted(
        (trial for trial in trials if trial.has_lattice and trial.score > 5 * trial.score_sd),
        key=lambda trial: -trial.score,
    )
    if len(seen) < 2 or seen[1].score < PLAIN_SCORE / 2:  # hum can pass for a fainter lattice
        return None
    # The very best setting may lie on the verge of instability.
    ample = (trial for trial in seen[1:] if trial.score >= 0.7 * seen[1].score)
    trial = max(ample, key=lambda trial: trial.resistance_MOhm)
    lattice = lattice_of(trial)
    if lattice is None or not _FINEST_ATOMS_NM < lattice.constants_nm[0] <= _WIDEST_ATOMS_NM:
        return None
    if _HEIGHT_PER_AMPLITUDE * trial.bragg_pm < _LOWEST_LATTICE_PM / 2:
        return None  # so low a pattern comes and goes with the noise, whatever the tip
    return ExpectedLattice(
        settings=_distinct([trial, seen[0]]),
        spacing_nm=lattice.constants_nm[0],
        usual_pm=trial.bragg_pm,
        least_score=min(trial.score / 2, PLAIN_SCORE),
        least_pm=trial.bragg_pm / 2,
    )


def _named(
    trials: Sequence[Trial],
    has_gap: bool,
    least_allowed_MOhm: float,
    material: str | None,
    spacing_nm: float | None,
    good_score: float | None,
) -> ExpectedLattice | None:
    best = max(trials, key=lambda trial: trial.objective if good_score and trial.has_signal else trial.score)
    shown = lattice_of(best)
    spacing_nm = spacing_nm or handbook_constant_nm(material)
    if good_score and shown and not spacing_nm:
        spacing_nm = shown.constants_nm[0]
    habit = _habit(material) or _Habit(math.inf, 3 * least_allowed_MOhm, 0)
    came_close = (
        min(abs(trial.bias_mV) for trial in trials) <= habit.bias_mV * (_BESIDE_GAP if has_gap else 1)
        and min(trial.resistance_MOhm for trial in trials) <= habit.resistance_MOhm
    )
    if not spacing_nm or not (came_close or (good_score and shown)):
        return None
    usual_pm = max(habit.height_pm, _LOWEST_LATTICE_PM) / _HEIGHT_PER_AMPLITUDE
    return ExpectedLattice(
        settings=_distinct([*([best] if shown else []), *_closest_in_each_band(trials)]),
        spacing_nm=spacing_nm,
        usual_pm=usual_pm,
        least_score=PLAIN_SCORE if habit.height_pm else 0.0,
        least_pm=usual_pm / 3,
        good_value=good_score,
    )


def _closest_in_each_band(trials: Sequence[Trial]) -> list[Trial]:
    """Contrast is highest close to the sample, but at which bias is not known."""
    by_bias = sorted(trials, key=lambda trial: trial.bias_mV)
    size = math.ceil(len(by_bias) / _BIAS_BANDS)
    bands = (by_bias[first : first + size] for first in range(0, len(by_bias), size))
    closest = [min(band, key=lambda trial: trial.resistance_MOhm) for band in bands]
    return sorted(closest, key=lambda trial: -trial.resistance_MOhm)


def _distinct(trials: Sequence[Trial]) -> list[Setting]:
    return list({tuple(setting.values()): setting for setting in map(setting_of, trials)}.values())


def _habit(material: str | None) -> _Habit | None:
    return _HABITS.get(handbook_name(material))
