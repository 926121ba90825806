"""What the spectroscopy stubs of one run share."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from bluesky_autostm.model import Sweep
from bluesky_autostm.views.spectra_words import defects_lines, spectra_lines

from .arguments import require_positive
from .logbook import Findings
from .run import Run, refusal_sent_to
from .site import Site, Target
from .spectra_history import Curve, SpectraHistory
from .sweep_choice import SweepChoice

FIRST_CHECK_AFTER = 4  # spectra; the interval then grows for as long as the tip holds


@dataclass(kw_only=True)
class Tally:
    """Counts and sums over a run's spectra, which do not grow with their number."""

    attempts: int = 0  # lost sweeps included
    taken: int = 0
    good: int = 0
    landed: int = 0  # good ones with a position error
    squared_errors_nm2: float = 0.0
    astray: int = 0  # good ones whose position error is over the tolerance
    smeared: int = 0  # good ones during which the tip slipped by several times the tolerance
    sweeping_s: float = 0.0
    settling_s: float = 0.0
    failed_places: int = 0  # at which no attempt was good
    faults: Counter[str] = field(default_factory=Counter)  # of their last attempts
    failed_in_a_row: int = 0
    lost_in_a_row: int = 0

    @property
    def position_error_nm(self) -> float:
        return math.sqrt(self.squared_errors_nm2 / self.landed) if self.landed else math.nan


@dataclass(kw_only=True, eq=False)
class SpectraRun:
    """The state of a run of spectra. `prepare_spectra` makes it, and the stubs take it first.

    Attributes
    ----------
    run, history
        As given.
    sweep, cost_s
        The sweep as it is now taken, and the microscope time of one more spectrum.
    site
        From the latest `survey_area`; None before that.
    in_doubt
        After `watch_tip` has seen a change: the targets whose spectra may be either tip's.

    Examples
    --------
    >>> spectra = prepare_spectra(run, Sweep(bias_mV=(-500, 500)))  # doctest: +SKIP
    """

    run: Run
    history: SpectraHistory
    choice: SweepChoice
    tolerance_nm: float | None
    sites: list[Site] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)
    in_doubt: list[Target] = field(default_factory=list)
    clean: Target | None = None  # where the tip is checked
    unchecked: list[tuple[Target, Curve]] = field(default_factory=list)  # good spectra since the last check
    check_after: float = FIRST_CHECK_AFTER
    checked_at: int | None = None  # `tally.attempts` at the last check; None if one is due at once

    @property
    def site(self) -> Site | None:
        return self.sites[-1] if self.sites else None

    @property
    def sweep(self) -> Sweep:
        return self.choice.sweep

    @property
    def cost_s(self) -> float:
        return self.choice.lead_s + self.choice.hold_s

    @property
    def tracking_s(self) -> float:
        """The time spent on scans of landmarks, and on waiting for creep."""
        return self.tally.settling_s + sum(site.tracker.spent_s for site in self.sites)

    def doubts(self) -> list[str]:
        """Return what is in doubt about the spectra so far, for an `Ending`."""
        tally, site, doubts = self.tally, self.site, []
        if tally.failed_places:
            faults = ", ".join(fault.replace("_", " ") for fault in tally.faults)
            doubts.append(f"{tally.failed_places} of the places gave no good spectrum ({faults})")
        if site and tally.taken and not site.tracker.navigator.landmarks.items:
            doubts.append("the image has no landmark, so drift was not followed; keep some defects in view")
        elif tally.astray > 0.05 * tally.landed:
            doubts.append(f"{tally.astray} of the spectra may have missed their place; see position_error_nm")
        if tally.smeared > 0.05 * tally.landed:
            doubts.append(f"the sample drifted under {tally.smeared} of the spectra; use a shorter sweep")
        for kind in site.survey.kinds.tolist() if site else ():
            if unlike := self.history.count_unlike(kind):
                doubts.append(f"kind {kind} may be several: {unlike} of its spectra differed from the rest")
        if self.unchecked:
            doubts.append(f"the tip was not checked after the last {len(self.unchecked)} of the spectra")
        if self.sweep.bias_mV != self.choice.asked.bias_mV:
            doubts.append(
                "the sweep was narrowed to {:.4g} to {:.4g} mV; a lower setpoint allows more".format(
                    *self.sweep.bias_mV
                )
            )
        return doubts

    def findings(self) -> Findings:
        tally, history = self.tally, self.history
        counts = Counter(kind for site in self.sites for kind in site.survey.kind.tolist())
        numbers = {
            "defects": counts.total(),
            "kinds": len(counts),
            "area_nm2": float(sum(site.survey.area_nm2 for site in self.sites)),
            "spectra": tally.taken,
            "good_spectra": tally.good,
            "position_error_nm": tally.position_error_nm,
            "tracking_s": self.tracking_s,
            "sweeping_s": tally.sweeping_s,
        }
        compared = {kind: each for kind in sorted(counts) if (each := history.compared(kind))}
        for kind, each in compared.items():
            numbers[f"kind_{kind}_peak_mV"] = each.peak.bias_mV if each.peak else math.nan
            numbers[f"kind_{kind}_peak_error_mV"] = each.peak.error_mV if each.peak else math.nan
        lines, has_earlier = [], history.counts != counts
        if self.sites:
            lines = defects_lines(
                counts, numbers["area_nm2"], history.kinds, history.good, compared, has_earlier
            )
        return Findings([*lines, *spectra_lines(numbers)], numbers)


def prepare_spectra(
    run: Run, sweep: Any, *, history: SpectraHistory | None = None, tolerance_nm: float | None = None
) -> SpectraRun:
    """Check a sweep against the microscope and its limits. Call it before the run opens; nothing moves.

    Parameters
    ----------
    run
        From `prepare_run`. Its `Result` will say what the spectra found.
    sweep
        A `Sweep`, or a mapping of its fields. One that would saturate the preamplifier is narrowed.
    history
        What earlier plans have learned of this sample.
    tolerance_nm
        The distance from its target within which nearly every spectrum should land. By default a quarter
        of the lattice constant, or 0.08 nm where no lattice shows.

    Returns
    -------
    SpectraRun
        To pass to the other spectroscopy stubs.

    Examples
    --------
    >>> spectra = prepare_spectra(run, Sweep(bias_mV=(-500, 500)))  # doctest: +SKIP
    """
    require_positive(tolerance_nm=tolerance_nm)
    if not isinstance(history, SpectraHistory | None):
        raise TypeError(f"{history!r} is not a SpectraHistory. Make one with SpectraHistory().")
    history, setting = history or SpectraHistory(), (run.start["bias_mV"], run.start["setpoint_pA"])
    with refusal_sent_to(run.notifier):
        choice = SweepChoice(run.stm, sweep, setting, history.quickened)
    spectra = SpectraRun(run=run, history=history, choice=choice, tolerance_nm=tolerance_nm)
    run.log.finders.append(spectra.findings)
    return spectra
