"""The section with each trial's image. A long run gets a selection, and a table of its stretches."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from bluesky_autostm.analysis import level
from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.model import Trial
from bluesky_autostm.views import words
from bluesky_autostm.views.figures import before_and_after
from bluesky_autostm.views.style import GOLD, RED

from .parts import Card, Section, Table, Thumbnail
from .phrases import score, setting, spread
from .pictures import thumbnail

MOST_CARDS = 48
_MOST_STRETCHES = 24
_PIXELS = 16 * 512**2  # of all the images together, which keeps them under about 2 MB


def trials(run: StoredRun) -> Iterator[Section]:
    if not (every := run.scored):
        return
    shown = _chosen(every, list(before_and_after(run).values()))
    text = "Each image is leveled and has its own color scale."
    if not run.trials:
        text += " The plan recorded no scores; these were computed for this report."
    if is_partial := len(shown) < len(every):
        text += f" {len(shown)} of the {len(every):,} are pictured: hazards, and a spread over the run."
    yield Section(
        name="trials",
        title=words.counted(len(every), "trial" if run.trials else "frame"),
        text=text,
        panels=trial_cards(run, shown),
        tables=[_stretches(every)] if is_partial else [],
    )


def trial_cards(run: StoredRun, shown: Sequence[Trial]) -> list[Card]:
    """Return each trial's image over its setting, score and diagnosis."""
    images = _thumbnails(run, [trial for trial in shown if trial.index >= 0])
    return [
        Card(
            title=f"Trial {trial.number}",
            value="" if trial.role == "survey" else score(trial.objective, trial.objective_sd),
            lines=[setting(trial)],
            tags=_tags(trial) if run.trials else (),
            alarm=trial.hazard.replace("_", " "),
            note=trial.diagnosis,
            image=images.get(trial.number),
            color=RED if trial.hazard else GOLD if trial.role == "confirm" else "",
        )
        for trial in shown
    ]


def _tags(trial: Trial) -> list[str]:
    rule = words.chosen_by(trial.acquisition) if trial.acquisition else trial.role
    return [rule, f"1/{1 / trial.effort:.0f} frame"] if 0 < trial.effort < 0.6 else [rule]


def _chosen(every: Sequence[Trial], telling: Sequence[Trial]) -> Sequence[Trial]:
    if len(every) <= MOST_CARDS:
        return every
    notable = [*telling, *spread([trial for trial in every if trial.hazard], MOST_CARDS // 3)]
    numbers = {trial.number for trial in (*notable, *spread(every, MOST_CARDS - len(notable)))}
    return [trial for trial in every if trial.number in numbers]


def _thumbnails(run: StoredRun, imaged: Sequence[Trial]) -> dict[int, Thumbnail]:
    groups = defaultdict(list)
    for trial in imaged:
        channel = "z_pm" if run.read_backs(trial.stream, trial.index)["feedback"] else "current_pA"
        groups[trial.stream, channel].append(trial)
    thumbnails = {}
    for (stream, channel), members in groups.items():
        images = run.channel(channel, stream, [trial.index for trial in members])
        for trial, image in zip(members, images, strict=True):
            scan = run.read_backs(stream, trial.index)
            thumbnails[trial.number] = thumbnail(
                level(image),
                (scan["scan_width"], scan["scan_height"]),
                channel.rpartition("_")[2],
                center_nm=(scan["scan_center_x"], scan["scan_center_y"]),
                angle_deg=scan["scan_angle"],
                most_px=math.isqrt(_PIXELS // len(imaged)),
            )
    return thumbnails


def _stretches(every: Sequence[Trial]) -> Table:
    """Sum up all the trials in a few rows. A row ends where the tip changes, if it did so seldom."""
    stretches = [list(group) for _, group in groupby(every, lambda t: (t.tip_epoch, t.role == "track"))]
    if len(stretches) > _MOST_STRETCHES:
        stretches = [list(every)]
    length = math.ceil(len(every) / max(_MOST_STRETCHES - len(stretches), 1))
    parts = [each[first : first + length] for each in stretches for first in range(0, len(each), length)]
    columns = ("Trials", "Until", "Bias (mV)", "Setpoint (pA)", "Score", "Hazards and losses")
    return Table(columns, [_stretch(part) for part in parts], f"All {len(every):,}, by stretch")


def _stretch(part: Sequence[Trial]) -> list[str]:
    flaws = Counter(t.hazard.replace("_", " ") or "lost" for t in part if t.hazard or t.index < 0)
    return [
        _span([trial.number for trial in part], "d"),
        words.duration(part[-1].microscope_time_s),
        _span([trial.bias_mV for trial in part], ".4g"),
        _span([trial.setpoint_pA for trial in part], ".4g"),
        _span([trial.objective for trial in part if np.isfinite(trial.objective)], ".2f"),
        ", ".join(f"{count} {flaw}" for flaw, count in flaws.items()),
    ]


def _span(values: Sequence[float], spec: str) -> str:
    ends = [format(end(values), spec) for end in (min, max)] if values else ["none"]
    return " to ".join(dict.fromkeys(ends))
