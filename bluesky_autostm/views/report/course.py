"""The sections on what happened as the run went: drift, the score over time, and the tip."""

from collections import Counter
from collections.abc import Iterator

from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.model import RESULT
from bluesky_autostm.model.night import STEPS
from bluesky_autostm.views.drift import DriftPath, draw_drift, draw_drift_path
from bluesky_autostm.views.trials import draw_progress, draw_stability, worse_frames
from bluesky_autostm.views.words import counted

from .outcome import has_searched
from .parts import Fact, Picture, Section
from .pictures import plot
from .record import TIP_NOTICES, notices_table


def drift(run: StoredRun) -> Iterator[Section]:
    facts, panels = _drift(run)
    yield Section(name="time", title="Drift", facts=facts, panels=panels)


def drift_and_scores(run: StoredRun) -> Iterator[Section]:
    """The drift, and how the images held up. The scores of a mere search are among the optimizer's plots."""
    tracked = [trial for trial in run.trials if trial.role == "track"]
    if len(run.scored) < 2 or (has_searched(run) and not tracked):
        return
    facts, panels = _drift(run)
    title = "Drift and score over time" if panels else "Score over time"
    if len(tracked) > 1 and not facts:
        facts = [Fact("Drift", "Not measured", ["no frame was moved to follow it"])]
    panels.append(plot(draw_progress, run.scored, run.notices))
    if worse_frames(frames := tracked or run.scored).any():
        panels.append(plot(draw_stability, frames, note="A sound tip gives a high peak that varies little."))
    yield Section(name="time", title=title, facts=facts, panels=panels)


def _drift(run: StoredRun) -> tuple[list[Fact], list[Picture]]:
    if not (path := DriftPath.of(run)):
        return [], []
    fact = Fact("Drift", f"{abs(path.velocity_nm_per_min):.2g} nm/min", [f"on average; {path.direction}"])
    return [fact], [
        plot(draw_drift, path, note="How far the area moved, and was followed."),
        plot(draw_drift_path, path, note="In the scanner's coordinates."),
    ]


def tip(run: StoredRun) -> Iterator[Section]:
    """Changes of the tip, pulses and hazards. Stock plans watch for none of them."""
    if "autostm_format" not in run.start:
        return
    events = [notice for notice in run.notices if notice.kind in TIP_NOTICES]
    kinds = Counter(notice.kind for notice in events)
    hazards = Counter(trial.hazard.replace("_", " ") for trial in run.trials if trial.hazard)
    # A crash in a sweep belongs to no trial, and a night's own run has none.
    hazards |= Counter(crash=sum(row["outcome"] == "crash" for row in run.rows(STEPS) or run.rows(RESULT)))
    counts = {"pulse": kinds["pulse"], "change": kinds["tip_change"], "hazard": hazards.total()}
    seen = ", ".join(counted(count, noun) for noun, count in counts.items() if count)
    note = ", ".join(f"{count} {name}" for name, count in hazards.items())
    calm = "no change, pulse or hazard was seen" if run.trials else "no change or pulse was seen"
    fact = Fact("Tip", seen or "No events", [note if seen else calm])
    yield Section(name="tip", title="The tip", facts=[fact], tables=[notices_table(events)] * bool(events))
