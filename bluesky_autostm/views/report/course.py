"""The sections on what happened as the run went: drift, the score over time, and the tip."""

from collections import Counter

from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.views.drift import DriftPath, draw_drift, draw_drift_path
from bluesky_autostm.views.trials import draw_progress, draw_stability, worse_frames
from bluesky_autostm.views.words import counted

from .outcome import has_searched
from .parts import Fact, Section
from .pictures import plot
from .record import TIP_NOTICES, notices_table


def over_time(run: StoredRun) -> Section | None:
    """The drift, and how the images held up. The scores of a mere search are among the optimizer's plots."""
    tracked = [trial for trial in run.trials if trial.role == "track"]
    if len(run.scored) < 2 or (has_searched(run) and not tracked):
        return None
    facts, pictures = [], []
    if path := DriftPath.of(run):
        rate = f"{abs(path.velocity_nm_per_min):.2g} nm/min"
        facts.append(Fact("Drift", rate, [f"on average, {path.direction}"]))
        pictures.append(plot(draw_drift, path, note="How far the frame was moved to stay on the area."))
        pictures.append(plot(draw_drift_path, path, note="In the scanner's coordinates."))
    elif len(tracked) > 1:
        facts.append(Fact("Drift", "Not measured", ["no frame was moved to follow it"]))
    pictures.append(plot(draw_progress, run.scored, run.notices))
    if worse_frames(frames := tracked or run.scored).any():
        pictures.append(
            plot(draw_stability, frames, note="A sound tip gives a high peak that varies little.")
        )
    title = "Drift and score over time" if path else "Score over time"
    return Section(name="time", title=title, facts=facts, pictures=pictures)


def tip(run: StoredRun) -> Section | None:
    """Changes of the tip, pulses and hazards. Stock plans watch for none of them."""
    if "autostm_format" not in run.start:
        return None
    events = [notice for notice in run.notices if notice.kind in TIP_NOTICES]
    kinds = Counter(notice.kind for notice in events)
    hazards = Counter(trial.hazard.replace("_", " ") for trial in run.trials if trial.hazard)
    counts = {"pulse": kinds["pulse"], "change": kinds["tip_change"], "hazard": hazards.total()}
    seen = ", ".join(counted(count, noun) for noun, count in counts.items() if count)
    note = ", ".join(f"{count} {name}" for name, count in hazards.items())
    fact = Fact("Tip", seen or "No events", [note if seen else "no change, pulse or hazard was seen"])
    return Section(name="tip", title="The tip", facts=[fact], tables=[notices_table(events)] * bool(events))
