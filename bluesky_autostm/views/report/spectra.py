"""The sections on tunneling spectra: their places, each kind's mean, and those that failed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import fields
from math import isfinite

import xarray as xr
from matplotlib.axes import Axes

from bluesky_autostm.analysis.spectra import fit_barrier
from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.catalog.surveys import read_surveys, read_verdicts
from bluesky_autostm.model import Frame, Spectrum, Survey, Verdict
from bluesky_autostm.model.verdicts import UNJUDGED
from bluesky_autostm.views import sweeps
from bluesky_autostm.views.moment import Judged
from bluesky_autostm.views.style import COLORED_KINDS, label, legend, spread_by_ratio
from bluesky_autostm.views.targets import draw_measured_map, draw_targets, is_spread_out, telling_biases
from bluesky_autostm.views.words import counted, density, fault_names, with_error

from .images import kind_card
from .maps import spectral_map
from .parts import Card, Fact, Picture, Section, Table
from .phrases import sentence, spread
from .pictures import plot

BANDS = "The mean image and the mean spectrum of each kind. Bands are one standard error."

_MOST_IMAGES, _MOST_TIPS, _MOST_BAD = 3, 2, 3  # that are pictured


def spectra(run: StoredRun) -> Iterator[Section]:
    """A map, or the spectra beside their image; then the kinds of defect, then what went wrong."""
    verdicts, surveys, judged = read_verdicts(run), read_surveys(run), _read_judged(run)
    if not (verdicts or surveys or judged):
        return
    points = [each for each in judged if each.verdict.role == "point" and each.verdict.is_good]
    means = sweeps.kind_means(judged)
    panels: list[Picture] = []
    frames = {number: run.frame(s.stream, s.index) for number, s in _pictured(surveys, verdicts)}
    first = frames.get(0) or next((run.frame(survey.stream, survey.index) for survey in surveys), None)
    if mapped := spectral_map(run, first):
        yield mapped
    else:
        panels += _places(frames, verdicts)
        panels += _points(points, frames)
    panels += _all_kinds(judged, means)
    if unjudged := [each for each in judged if each.verdict is UNJUDGED]:
        title = f"{counted(len(unjudged), 'spectrum')} that no plan judged"
        panels.append(plot(sweeps.draw_curves, spread(unjudged, sweeps.MOST_CURVES), title))
    cleans = sweeps.alike([each for each in judged if each.verdict.role == "clean"])
    if len({group[0].verdict.tip_epoch for group in cleans}) > 1:
        note = "The number of spectra is in brackets. Different tips are never averaged."
        panels.append(plot(sweeps.draw_clean_by_tip, cleans, note=note))
    yield Section(name="spectra", title="Spectra", facts=_facts(verdicts), panels=panels)
    if means:
        goes_on = run.start.get("parent_uid") or run.start.get("resumed_from")
        text = BANDS + " These are this run's alone; the findings above include earlier runs." * bool(goes_on)
        yield Section(name="kinds", title="Kinds of defect", text=text, panels=list(_kinds(surveys, means)))
    yield _bad(verdicts, judged)


def barriers(run: StoredRun) -> Iterator[Section]:
    """Sweeps of the height, and the apparent barrier that they give."""
    for stream in run.spectra_streams:
        if _sweeps(run, stream, "height_pm"):
            yield Section(name=stream, title="I-z curves", panels=[plot(_draw_decay, run.spectra(stream))])


def _sweeps(run: StoredRun, stream: str, axis: str) -> bool:
    return any(key.endswith(f"_sweep_{axis}") for key in run.data_keys(stream))


def _read_judged(run: StoredRun) -> list[Judged]:
    verdicts = {(verdict.stream, verdict.index): verdict for verdict in read_verdicts(run)}
    judged = []
    for stream in (name for name in run.spectra_streams if _sweeps(run, name, "bias_mV")):
        stored = run.spectra(stream)
        columns = {
            item.name: stored[item.name].to_numpy() for item in fields(Spectrum) if item.name in stored
        }
        for index, values in enumerate(zip(*columns.values(), strict=True)):
            spectrum = Spectrum(**dict(zip(columns, values, strict=True)))
            judged.append(Judged(verdicts.get((stream, index), UNJUDGED), spectrum))
    return judged


def _facts(verdicts: Sequence[Verdict]) -> list[Fact]:
    if not verdicts:
        return []
    good = [verdict for verdict in verdicts if verdict.is_good]
    places = {"defect": "on defects", "point": "at points", "clean": "on the clean surface"}
    roles: Counter[str] = Counter(verdict.role for verdict in good)
    notes = [", ".join(f"{roles[role]:,} {where}" for role, where in places.items() if roles[role])]
    if in_doubt := sum(verdict.tip_epoch < 0 for verdict in good):
        notes.append(f"{in_doubt:,} of them with a tip in doubt, and not averaged")
    return [Fact("Good spectra", f"{len(good):,} of {len(verdicts):,}", notes)]


def _pictured(surveys: Sequence[Survey], verdicts: Sequence[Verdict]) -> list[tuple[int, Survey]]:
    """Return the surveys in which most spectra were placed, in order."""
    placed = Counter(verdict.survey for verdict in verdicts if verdict.survey >= 0)
    numbers = [number for number, _ in placed.most_common(_MOST_IMAGES)] or range(len(surveys))[-1:]
    return [(number, surveys[number]) for number in sorted(numbers)]


def _places(frames: dict[int, Frame], verdicts: Sequence[Verdict]) -> Iterator[Picture]:
    for number, frame in frames.items():
        own = [verdict for verdict in verdicts if verdict.survey == number]
        title = f"The places of {counted(len(own), 'spectrum')}" if own else "No spectrum was taken here"
        note = f"Imaged at {frame.bias_mV:.4g} mV, {frame.setpoint_pA:.4g} pA."
        if errors_nm := [v.position_error_nm for v in own if v.is_good and isfinite(v.position_error_nm)]:
            note += f" The worst probable miss is {max(errors_nm):.2g} nm."
        yield plot(draw_targets, frame, own, title, note=note)
    if verdicts and not frames:
        yield plot(draw_targets, None, verdicts, "The places of the spectra", note="No image was taken.")


def _points(points: Sequence[Judged], frames: dict[int, Frame]) -> Iterator[Picture]:
    """Draw a few points as curves, a line of them as rows, and a grid as maps."""
    if len(points) <= sweeps.MOST_CURVES:
        yield from [plot(sweeps.draw_curves, points, "The spectrum at each point")] if points else ()
        return
    key, _ = Counter((each.verdict.tip_epoch, each.verdict.survey) for each in points).most_common(1)[0]
    own = [each for each in points if (each.verdict.tip_epoch, each.verdict.survey) == key]
    yield plot(sweeps.draw_side_by_side, points, f"{counted(len(points), 'good spectrum')}, side by side")
    yield plot(sweeps.draw_curves, spread(own, 4), "A few of them")
    if key[0] >= 0 and is_spread_out(places := [each.verdict for each in own]):
        bias_mV, table = sweeps.didv_table([each.spectrum for each in own])
        note = f"A cell for each of {len(own):,} good spectra, all of one tip. Gray has none."
        for point in telling_biases(table):
            title = f"Measured dI/dV at {bias_mV[point]:.4g} mV"
            yield plot(draw_measured_map, frames.get(key[1]), places, table[:, point], title, note=note)


def _all_kinds(judged: Sequence[Judged], means: Sequence[sweeps.KindMean]) -> Iterator[Picture]:
    if means:
        yield plot(sweeps.draw_kinds, means, note="Bands are one standard error.")
    if defects := [each for each in judged if each.verdict.role == "defect" and each.verdict.is_good]:
        by_kind = sorted(defects, key=lambda each: (each.verdict.kind, each.verdict.tip_epoch))
        note = "A row each. Rows that differ show that a kind is mixed."
        yield plot(sweeps.draw_side_by_side, by_kind, "Each defect's spectrum, by kind", note=note)


def _kinds(surveys: Sequence[Survey], means: Sequence[sweeps.KindMean]) -> Iterator[Picture | Card]:
    """Show each kind as the last survey that has it saw it, beside its mean with each tip."""
    latest = {int(kind): (survey, row) for survey in surveys for row, kind in enumerate(survey.kinds)}
    has_tips = len({mean.tip_epoch for mean in means}) > 1
    for kind in sorted({mean.kind for mean in means})[:COLORED_KINDS]:
        first, *others = (
            plot(sweeps.draw_kind, mean, f"Kind {kind}" + f", {sweeps.tip_name(mean.tip_epoch)}" * has_tips)
            for mean in [mean for mean in means if mean.kind == kind][:_MOST_TIPS]
        )
        survey, row = latest[kind]
        count = int((survey.kind == kind).sum())
        lines = [
            f"{count} found",
            f"{survey.kind_height_pm[row]:+.3g} pm, {survey.kind_extent_nm[row]:.2g} nm across",
            density(count / survey.area_nm2, count**0.5 / survey.area_nm2),
        ]
        yield kind_card(kind, survey.kind_image_pm[row], survey.kind_image_nm[row], lines, spectrum=first)
        yield from others


def _bad(verdicts: Sequence[Verdict], judged: Sequence[Judged]) -> Section:
    """Count the spectra by their faults, and show one of each of the commonest."""
    bad = [verdict for verdict in verdicts if not verdict.is_good]
    spectra_by_number = {each.verdict.number: each.spectrum for each in judged}
    rows = []
    panels: list[Picture] = []
    for faults, count in Counter(verdict.faults for verdict in bad).most_common(12):
        own, name = [verdict for verdict in bad if verdict.faults == faults], fault_names(faults)
        numbers = ", ".join(str(verdict.number) for verdict in own[:12]) + ", ..." * (count > 12)
        rows.append([name, f"{count:,}", numbers])
        if len(panels) < _MOST_BAD and (spectrum := spectra_by_number.get(own[0].number)):
            title = f"Spectrum {own[0].number}: {name}"
            panels.append(plot(sweeps.draw_both_directions, spectrum, title, note=sentence(own[0].diagnosis)))
    return Section(
        name="bad",
        title=counted(len(bad), "bad spectrum"),
        text="They are in no mean or map. All but lost ones are stored, and marked." * bool(bad),
        panels=panels,
        tables=[Table(("Fault", "Spectra", "Their numbers"), rows)] if rows else [],
    )


def _draw_decay(ax: Axes, stored: xr.Dataset) -> None:
    heights_pm, out_pA, back_pA = (
        stored[key].to_numpy() for key in ("height_pm", "current_pA", "current_back_pA")
    )
    for row in spread(range(len(out_pA)), 4):
        barrier = fit_barrier(heights_pm[row], out_pA[row], back_pA[row])
        words = (
            f"{with_error(barrier.barrier_eV, barrier.error_eV)} eV" if barrier.is_good else "no sound fit"
        )
        ax.plot(
            heights_pm[row], abs(out_pA[row] + back_pA[row]) / 2, linewidth=1, label=f"{row + 1}: {words}"
        )
    spread_by_ratio(ax, "y", abs(out_pA))
    label(ax, "Current against height, and the apparent barrier", "height (pm)", "current (pA)")
    legend(ax)
