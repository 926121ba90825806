"""The sections on finding an area, and on imaging it at several biases."""

from collections import Counter
from collections.abc import Iterator, Sequence

from matplotlib.axes import Axes

from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.catalog.night import read_places
from bluesky_autostm.model import Trial
from bluesky_autostm.model.night import STEPS, Place
from bluesky_autostm.views.figures import caption
from bluesky_autostm.views.image import draw_frame
from bluesky_autostm.views.places import draw_overview, draw_places
from bluesky_autostm.views.style import BLUE, from_zero, label
from bluesky_autostm.views.words import counted

from .outcome import has_searched
from .parts import Fact, Section, Table
from .phrases import sentence, spread
from .pictures import plot

_MOST_BIASES = 11  # that are pictured here; the section of trials has more


def areas(run: StoredRun) -> Iterator[Section]:
    """The area that was chosen, the overviews in which it was sought, and why others were rejected."""
    if run.rows(STEPS) or not (places := read_places(run)):  # a night's images are in its steps' runs
        return
    imaged = [place for place in places if place.index >= 0 and place.uid in ("", run.uid)]
    overviews = [place for place in imaged if place.is_overview]
    used = [place for place in places if place.fate == "used"][-1:]
    panels = []
    shown = 1 if used else 2  # the last overview; without an area, the one before too
    for number, place in [*enumerate(overviews, start=1)][-shown:]:
        frame, note = run.frame(place.stream, place.index), sentence(place.reason) if place.reason else ""
        panels.append(plot(draw_overview, frame, places, f"Overview {number} of {len(overviews)}", note=note))
    for place in (place for place in used if place in imaged):
        frame, note = run.frame(place.stream, place.index), "A quick, gentle scan at the frame's own size."
        panels.append(plot(draw_frame, frame, "The area that was chosen", note=note))
    panels.append(plot(draw_places, places, note="In the scanner's coordinates."))
    facts = [
        Fact("Area", f"{p.x_nm:.1f}, {p.y_nm:.1f} nm", [f"its center; {p.size_nm:.3g} nm wide"]) for p in used
    ]
    facts = facts or [Fact("Area", "None found")]
    yield Section(
        name="areas", title="The search for an area", facts=facts, panels=panels, tables=rejections(places)
    )


def rejections(places: Sequence[Place]) -> list[Table]:
    """Count the rejected places by the reason, if there are any."""
    reasons = Counter((place.is_overview, place.reason) for place in places if place.fate == "rejected")
    rows = [
        [counted(count, "overview" if is_overview else "square"), reason]
        for (is_overview, reason), count in reasons.most_common(10)
    ]
    return [Table(("Rejected", "Because"), rows)] if rows else []


def bias_series(run: StoredRun) -> Iterator[Section]:
    """One area at each bias, in the order of bias."""
    frames = [trial for trial in run.trials if trial.role == "track" and trial.index >= 0]
    by_bias = {trial.bias_mV: trial for trial in sorted(frames, key=lambda trial: not trial.hazard)}
    if has_searched(run) or (len(by_bias) < 2 and run.start.get("plan_name") != "bias_series") or not frames:
        return
    trials = [by_bias[bias_mV] for bias_mV in sorted(by_bias)]
    panels = [
        plot(
            draw_frame,
            run.frame(t.stream, t.index),
            caption(t),
            note=sentence(f"trial {t.number}: {t.diagnosis}"),
        )
        for t in spread(trials, _MOST_BIASES)
    ]
    if sum(trial.has_lattice for trial in trials) > 1:
        panels.append(plot(_draw_corrugation, trials, note="Frames that show no lattice are left out."))
    ends = f"{trials[0].bias_mV:.4g} to {trials[-1].bias_mV:.4g} mV"
    text = "Positive bias images the sample's empty states. Each image has its own color scale."
    facts = [Fact("Biases imaged", f"{len(trials):,}", [ends])]
    yield Section(name="biases", title="The area at each bias", facts=facts, text=text, panels=panels)


def _draw_corrugation(ax: Axes, trials: Sequence[Trial]) -> None:
    for is_positive in (False, True):  # nothing is known between the polarities
        side = [trial for trial in trials if trial.has_lattice and (trial.bias_mV > 0) == is_positive]
        ax.plot([t.bias_mV for t in side], [t.bragg_pm for t in side], "o-", color=BLUE, markersize=4, lw=1)
    from_zero(ax)
    ax.locator_params(nbins=5)
    label(ax, "The lattice's height by bias", "bias (mV)", "Bragg amplitude (pm)")
