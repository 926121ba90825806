"""Gathering the evidence for a verdict on the tip."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from bluesky.utils import MsgGenerator

from bluesky_autostm.analysis.tip import (
    INSTABILITY,
    ExpectedLattice,
    TipEvidence,
    TipVerdict,
    expected_lattices,
    tip_verdict,
)
from bluesky_autostm.model import Role, Setting, Trial, is_clean, setting_of
from ophyd_devices.stm import LimitError, ScanSettings, ZDive

from .area import centered
from .budget import OutOfTime
from .conditioning import Conditioning
from .frames import CHECK_EFFORT, take_trial
from .places import fine_scan, other_place, still_scan, survey_scan
from .run import Run

_DISTANCE_NM = 30.0  # from the area to the other places: beyond most patches of dirt
_GENTLE_MV, _MOST_GENTLE_MV = 1000.0, 1500.0  # a higher bias begins to change the tip by itself
_MOST_GENTLE_PA = 100.0  # the less current, the more the preamplifier's noise hides a hopping apex
_GENTLER = 3.0  # in resistance, than where the tip was unstable
_FAR_MOHM = 20_000.0  # no sample pulls at an apex this far away
_SURVEY_SHARE = 0.4  # of the best value: defects show without the closest approach, which wears the tip
SHAPE_FLAWS = frozenset({"double_tip", "blunt_tip"})
_HOME = 0
_OTHER_PLACES = (1, 2, 3)


def check_tip(
    run: Run,
    setting: Setting | None = None,
    *,
    conditioning: Conditioning | None = None,
    thorough: bool = False,
) -> MsgGenerator[TipVerdict]:
    """Judge the tip, and follow up any sign of a flaw in other places. It never pulses.

    If the latest image at `setting` shows no sign of a flaw, this takes no time.

    Parameters
    ----------
    run
        From `prepare_run`.
    setting
        At which to judge. By default, the one that the run began at.
    conditioning
        The bounds on conditioning, if it is allowed. The check is then thorough.
    thorough
        Also survey the tip for doubled features, once for each tip, which takes two scans of 30 nm.

    Returns
    -------
    TipVerdict
        `is_bad` only with evidence from more than one place. UNKNOWN if the check could not be finished,
        and `run.tip.unchecked` then says why.

    Examples
    --------
    >>> verdict = yield from check_tip(run)  # doctest: +SKIP
    >>> if verdict.is_bad:  # doctest: +SKIP
    ...     return Ending("needs_conditioning", verdict.value)
    """
    check = _TipCheck(run, {**run.start, **(setting or {})}, conditioning, thorough or bool(conditioning))
    try:
        yield from check.gather()
        unchecked = ""
    except (OutOfTime, ZDive, LimitError) as error:
        unchecked = f"the check of the tip was not finished: {str(error).rstrip('.')}"
    verdict = tip_verdict(check.evidence)
    run.tip.unchecked = "" if verdict.is_bad else unchecked
    run.tip.verdict = TipVerdict.UNKNOWN if run.tip.unchecked else verdict
    return run.tip.verdict


class _TipCheck:
    """The scans of one check. Each step scans only while the tip is not yet known to be bad."""

    def __init__(self, run: Run, setting: Setting, conditioning: Conditioning | None, thorough: bool) -> None:
        self.evidence: list[TipEvidence] = []
        self._run, self._setting, self._conditioning = run, setting, conditioning
        self._is_thorough = thorough
        self._centers_nm: dict[int, complex] = {}

    def gather(self) -> MsgGenerator[None]:
        run = self._run
        at_setting = [t for t in run.tip.present_trials if setting_of(t) == self._setting and t.score >= 0]
        if at_setting and at_setting[-1] in run.log.trials:
            latest = at_setting[-1]
            self.evidence.append(evidence_of(latest, _HOME))
        else:
            latest = yield from self._look(_HOME, self._setting)
        if self._is_thorough and is_faint(run, latest) and not findings_of(latest) & INSTABILITY:
            yield from self._listen(_HOME, self._setting)
        # A slowly hopping apex spoils only some images, so any since the last check is worth following up.
        if any(findings_of(trial) & INSTABILITY for trial in run.tip.trials[run.tip.checked_trials :]):
            yield from self._look_for_instability()
        if not self._is_bad and (expected := self._unmet_expectation(latest)):
            yield from self._look_for_lattice(expected)
        wants_survey = self._is_thorough or findings_of(latest) & SHAPE_FLAWS
        if wants_survey and not self._is_bad and run.tip.surveyed_epoch != run.tip.epoch:
            yield from self._survey()
        run.tip.checked_trials = len(run.tip.trials)

    @property
    def _is_bad(self) -> bool:
        return tip_verdict(self.evidence).is_bad

    def _look_for_instability(self) -> MsgGenerator[None]:
        """Scan other places from afar, where the sample does not pull at the apex."""
        unchecked = self._run.tip.trials[self._run.tip.checked_trials :]
        unstable_MOhm = min(trial.resistance_MOhm for trial in unchecked if findings_of(trial) & INSTABILITY)
        if (gentle := _far_setting(self._run, self._setting, unstable_MOhm)) is None:
            raise LimitError("images were unstable, and the limits allow no gentler setting to compare with")

        def look(place: int) -> MsgGenerator[Trial]:
            trial = yield from self._look(place, gentle, gentle=True)
            return (
                trial
                if findings_of(trial) & INSTABILITY
                else (yield from self._listen(place, gentle, gentle=True))
            )

        yield from self._best_of_three(look, INSTABILITY)

    def _listen(self, place: int, setting: Setting, *, gentle: bool = False) -> MsgGenerator[Trial]:
        """Record Z with the tip all but still. No relief then hides its hops, however low or quick."""
        scan = still_scan(self._run.area.scan(setting), self._run.stm.limits)
        return (yield from self._look(place, setting, scan, gentle=gentle, is_still=True))

    def _unmet_expectation(self, latest: Trial) -> ExpectedLattice | None:
        run = self._run
        expected = expected_lattices(
            run.tip.trials[run.tip.first_here :],
            searched=run.tip.searched,
            least_allowed_MOhm=run.stm.limits.min_resistance_MOhm,
            material=run.objective.material,
            spacing_nm=run.objective.spacing_nm,
            good_score=self._conditioning.good_score if self._conditioning else None,
        )
        return next((lattice for lattice in expected if not lattice.is_met_by(latest)), None)

    def _look_for_lattice(self, expected: ExpectedLattice) -> MsgGenerator[None]:
        is_fine = False
        for place in (_HOME, *_OTHER_PLACES[:2]):
            for setting in ({**self._setting, **each} for each in expected.settings):
                if not is_fine:
                    yield from self._look(place, setting, expected=expected)
                if is_fine := is_fine or self.evidence[-1].shows_expected is None:
                    scan = self._run.area.scan(setting, CHECK_EFFORT)
                    scan = fine_scan(scan, expected.spacing_nm, self._run.stm.limits)
                    yield from self._look(place, setting, scan, expected=expected)
                if self.evidence[-1].shows_expected:
                    return
            if all(image.shows_expected is None for image in self.evidence if image.place == place):
                return  # the verdict needs all three places

    def _survey(self) -> MsgGenerator[None]:
        run = self._run
        seen = [trial for trial in run.tip.present_trials if is_clean(trial) and trial.has_signal]
        least = _SURVEY_SHARE * max((trial.objective for trial in seen), default=0)
        gentlest = max(
            (t for t in seen if t.objective >= least), key=lambda t: t.resistance_MOhm, default=None
        )
        setting = setting_of(gentlest) if gentlest else self._setting
        scan = survey_scan(run.area.scan(setting), run.stm.limits)
        yield from self._best_of_three(lambda place: self._look(place, setting, scan), SHAPE_FLAWS)
        if self._is_bad:
            return
        run.tip.surveyed_epoch = run.tip.epoch
        if any(image.findings & INSTABILITY for image in self.evidence if not image.gentle and image.place):
            yield from self._look_for_instability()

    def _best_of_three(
        self, look: Callable[[int], MsgGenerator[Trial]], flaws: frozenset[str]
    ) -> MsgGenerator[None]:
        """Scan other places until the tip is known to be bad, or two of them have shown none of `flaws`."""
        flawless = 0
        for place in _OTHER_PLACES:
            flawless += not findings_of((yield from look(place))) & flaws
            if self._is_bad or flawless == 2:
                return

    def _look(
        self,
        place: int,
        setting: Setting,
        scan: ScanSettings | None = None,
        *,
        gentle: bool = False,
        expected: ExpectedLattice | None = None,
        is_still: bool = False,
    ) -> MsgGenerator[Trial]:
        run, began_s = self._run, self._run.budget.spent_s
        role: Role = "survey" if place or scan else "reference"
        scan = scan or run.area.scan(setting, CHECK_EFFORT)
        if place != _HOME:
            scan = centered(scan, self._center_nm(place))
        most_s = self._conditioning.max_time_s if self._conditioning else math.inf
        in_bounds = run.tip.conditioning_s + run.budget.cost_s(scan) <= most_s
        if not (in_bounds and run.budget.affords(scan, run.area.full)):
            raise OutOfTime("the budget or max_time_s has no room for it")
        taken = yield from take_trial(run, setting, role=role, scan=scan)
        run.tip.conditioning_s += run.budget.spent_s - began_s
        seen = evidence_of(taken.trial, place)
        if is_still:
            seen = replace(seen, findings=seen.findings & INSTABILITY, has_signal=False)
        shows_expected = expected.shows_in(taken.trial, taken.frame) if expected else None
        self.evidence.append(replace(seen, gentle=gentle, shows_expected=shows_expected))
        return taken.trial

    def _center_nm(self, place: int) -> complex:
        if place not in self._centers_nm:
            self._centers_nm[place] = other_place(self._run, _DISTANCE_NM, self._centers_nm.values())
        return self._centers_nm[place]


def _far_setting(run: Run, setting: Setting, unstable_MOhm: float) -> Setting | None:
    """Return a setting at which neither the sample nor the bias disturbs the apex, if one is allowed."""
    limits, sign = run.stm.limits, math.copysign(1, setting["bias_mV"])
    dives_mV = [sign * trial.bias_mV for trial in run.tip.trials if trial.hazard == "z_dive"]
    sizes_mV = (min(_GENTLE_MV, limits.bias_mV[1]), min(abs(setting["bias_mV"]), _MOST_GENTLE_MV))
    least_MOhm = min(_GENTLER * unstable_MOhm, _FAR_MOHM)
    for size_mV in sizes_mV:
        setpoint_pA = np.clip(min(1e3 * size_mV / least_MOhm, _MOST_GENTLE_PA), *limits.setpoint_pA)
        is_far = 1e3 * size_mV / setpoint_pA >= 0.99 * least_MOhm
        if is_far and size_mV > max(dives_mV, default=0) and limits.allows(sign * size_mV, setpoint_pA):
            return {**setting, "bias_mV": sign * size_mV, "setpoint_pA": float(setpoint_pA)}
    return None


def is_faint(run: Run, trial: Trial) -> bool:
    """Say whether an image shows too little to vouch for the tip."""
    return not (trial.has_signal and trial.objective >= (run.objective.plain_value or 0))


def evidence_of(trial: Trial, place: int) -> TipEvidence:
    ghost_nm = complex(trial.ghost_x_nm, trial.ghost_y_nm)
    return TipEvidence(
        place=place, findings=findings_of(trial), ghost_nm=ghost_nm, has_signal=trial.has_signal
    )


def findings_of(trial: Trial) -> frozenset[str]:
    return frozenset(trial.findings.split())
