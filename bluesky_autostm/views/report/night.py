"""The morning's report: where the night went, what it found, and how the tip fared."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from bluesky_autostm.analysis.spectra import Conductance
from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.catalog.night import StoredNight, read_night
from bluesky_autostm.model.night import STEPS, KindSummary, Step
from bluesky_autostm.views.night import KEPT, draw_time_spent, draw_tip_history
from bluesky_autostm.views.places import draw_places
from bluesky_autostm.views.sweeps import KindMean, draw_kind
from bluesky_autostm.views.words import counted, density, duration, with_error

from .areas import rejections
from .images import kind_card
from .parts import Card, Fact, Picture, Section, Table
from .phrases import abridged
from .pictures import plot
from .spectra import BANDS

_MOST_KINDS = 8  # that are pictured; a table has the rest
_MOST_AREAS = 120  # that are listed: two pages of print


def night(run: StoredRun) -> Iterator[Section]:
    if not run.rows(STEPS):
        return
    stored = read_night(run)
    panels = [
        plot(draw_places, stored.places, note="In the scanner's coordinates."),
        plot(draw_tip_history, stored.steps, stored.notices, note="The score of each step's last image."),
        plot(draw_time_spent, stored.steps, note="Blue is data that were kept."),
    ]
    yield Section(name="night", title="The night", facts=_facts(stored), panels=panels)
    yield _kinds(stored.kinds)
    yield Section(
        name="steps",
        title="Area by area",
        text="Each step is a run with a report of its own: autostm report CATALOG RUN.",
        tables=[_areas(stored.steps), *_setbacks(stored.steps), *rejections(stored.places)],
    )


def _facts(stored: StoredNight) -> list[Fact]:
    steps, spent_s = stored.steps, stored.time_s
    kinds = [kind for kind in stored.kinds if kind.is_established]
    rarer = len(stored.kinds) - len(kinds)
    defects = counted(sum(kind.count for kind in stored.kinds), "defect")
    notes = [f"{counted(rarer, 'rarer kind')} in doubt"] * bool(rarer)
    good, taken = sum(step.good_spectra for step in steps), sum(step.spectra for step in steps)
    on_defects = sum(kind.good_spectra for kind in stored.kinds)
    kept = sum(spent_s[name] for name in KEPT) / (sum(spent_s.values()) or 1)
    return [
        Fact("Kinds of defect", str(len(kinds)), [f"{defects} in {counted(steps[-1].area, 'area')}", *notes]),
        Fact("Good spectra", f"{good:,} of {taken:,}", [f"{on_defects:,} on defects"]),
        Fact("Time on kept data", f"{kept:.0%}"),
    ]


def _kinds(kinds: Sequence[KindSummary]) -> Section:
    pictured = ([kind for kind in kinds if kind.is_established] or list(kinds))[:_MOST_KINDS]
    rest = [
        [
            str(kind.kind),
            f"{kind.count:,}",
            f"{kind.height_pm:+.3g} pm",
            f"{kind.extent_nm:.2g} nm",
            f"{kind.good_spectra:,}",
            f"{with_error(kind.peak_mV, kind.peak_error_mV)} mV" if np.isfinite(kind.peak_mV) else "",
            "" if kind.is_established else "too few to be sure of",
        ]
        for kind in kinds
        if kind not in pictured
    ]
    columns = ("Kind", "Found", "Height", "Across", "Good spectra", "Peak", "Note")
    return Section(
        name="kinds",
        title="Kinds of defect",
        text=BANDS if kinds else "No defect was found.",
        panels=[_card(kind) for kind in pictured],
        tables=[Table(columns, abridged(rest, "kinds"), "Rarer kinds")] if rest else [],
    )


def _card(kind: KindSummary) -> Card:
    lines = [
        f"{kind.count:,} found" + ", too few to be sure of" * (not kind.is_established),
        f"{kind.height_pm:+.3g} pm, {kind.extent_nm:.2g} nm across",
        density(kind.density_per_nm2, kind.density_error_per_nm2),
        counted(kind.good_spectra, "good spectrum"),
    ]
    spectrum = _spectrum(kind) if kind.averaged else None
    return kind_card(kind.kind, kind.image_pm, kind.image_nm, lines, spectrum=spectrum)


def _spectrum(kind: KindSummary) -> Picture:
    own, clean = (
        Conductance(bias_mV=kind.bias_mV, didv_nS=didv_nS, error_nS=error_nS, width_mV=np.nan)
        for didv_nS, error_nS in (
            (kind.didv_nS, kind.didv_error_nS),
            (kind.clean_didv_nS, kind.clean_didv_error_nS),
        )
    )
    mean = KindMean(
        kind=kind.kind,
        tip_epoch=kind.tip_epoch,
        count=kind.averaged,
        mean=own,
        clean=clean,
        peak_mV=kind.peak_mV,
        peak_error_mV=kind.peak_error_mV,
    )
    note = "The curves are one tip's; the peak is from all tips." * (kind.averaged < kind.good_spectra)
    return plot(draw_kind, mean, note=note)


def _areas(steps: Sequence[Step]) -> Table:
    rows = []
    for area, group in groupby(steps, lambda step: step.area):
        own = list(group)
        scored = [step for step in own if np.isfinite(step.score)][-1:]
        rows.append(
            [
                str(area or "none"),
                duration(own[0].began_s),
                "".join(f"{step.bias_mV:.4g} mV, {step.setpoint_pA:.4g} pA" for step in scored),
                "".join(f"{step.score:.2f}" for step in scored),
                own[-1].tip.replace("_", " "),
                f"{sum(step.good_spectra for step in own)} of {sum(step.spectra for step in own)}",
                ", ".join(f"{step.plan} {step.uid[:8]}" for step in own[-4:]),
            ]
        )
    return Table(
        ("Area", "From", "Setting", "Score", "Tip", "Good spectra", "Runs"),
        abridged(rows, "areas", _MOST_AREAS),
    )


def _setbacks(steps: Sequence[Step]) -> list[Table]:
    """List the steps that did not succeed, or left a doubt."""
    rows = [
        [
            duration(step.microscope_time_s),
            f"{step.plan} {step.uid[:8]}",
            step.outcome.replace("_", " "),
            step.doubt if step.outcome == "success" else "; ".join(filter(None, (step.reason, step.doubt))),
        ]
        for step in steps
        if step.outcome != "success" or step.doubt
    ]
    columns = ("After", "Run", "Outcome", "Why")
    return [Table(columns, abridged(rows, "steps"), "Setbacks and doubts")] if rows else []
