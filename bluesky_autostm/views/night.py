"""A night's steps: how the tip fared, and where the time went."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from bluesky_autostm.model import Notice
from bluesky_autostm.model.night import Step, time_by_activity
from bluesky_autostm.views.style import BLUE, INK, ORANGE, RED, from_zero, label, legend, say, time_unit
from bluesky_autostm.views.trials import draw_events
from bluesky_autostm.views.words import duration

KEPT = ("images", "spectra")  # the activities whose data are kept
_SPENT = "#a9b0bc"


def draw_tip_history(ax: Axes, steps: Sequence[Step], notices: Sequence[Notice]) -> None:
    """Draw the score of each step's image of its area, with the changes of the tip and the pulses."""
    title = "The tip's history"
    if not steps:
        return say(ax, title, "No step has ended yet.")
    unit, unit_s = time_unit(steps[-1].microscope_time_s)
    scored = [step for step in steps if np.isfinite(step.score)]
    times, scores = [step.microscope_time_s / unit_s for step in scored], [step.score for step in scored]
    ax.plot(
        times, scores, "o-", color=BLUE, linewidth=0.7, markersize=4 if len(scored) < 60 else 2, label="image"
    )
    flawed = [step for step in steps if step.tip not in ("sound", "unknown")]
    for state, marker in zip(sorted({step.tip for step in flawed}), cycle("sD^v")):
        own = [step for step in flawed if step.tip == state]
        x, y = [step.microscope_time_s / unit_s for step in own], np.nan_to_num([step.score for step in own])
        ax.plot(x, y, marker, color=ORANGE, markersize=5, clip_on=False, label=state.replace("_", " "))
    if failed := [step.microscope_time_s / unit_s for step in steps if step.outcome in ("fault", "crash")]:
        on_axis = ax.get_xaxis_transform()
        ax.plot(failed, [0] * len(failed), "x", color=RED, transform=on_axis, clip_on=False, label="fault")
    draw_events(ax, notices, unit_s)
    ax.set_xlim(0, 1.03 * steps[-1].microscope_time_s / unit_s or 1)
    from_zero(ax)
    label(ax, title, f"microscope time ({unit})", "score")
    return legend(ax)


def draw_time_spent(ax: Axes, steps: Sequence[Step]) -> None:
    """Draw a bar for each activity, under its name, its time and its share."""
    title = "Where the time went"
    spent_s = {name: time_s for name, time_s in time_by_activity(steps).items() if time_s > 0}
    if not spent_s:
        return say(ax, title, "No step has ended yet.")
    total_s = sum(spent_s.values())
    for row, (name, time_s) in enumerate(spent_s.items()):
        ax.barh(row, 100 * time_s / total_s, 0.36, color=BLUE if name in KEPT else _SPENT)
        words = f"{name}: {duration(time_s)}, {time_s / total_s:.0%}"
        ax.text(1, row - 0.22, words, fontsize=8, color=INK, va="bottom")
    ax.set(xlim=(0, 100), ylim=(len(spent_s) - 0.55, -0.85), yticks=[])
    return label(ax, title, "share of the microscope's time (%)", "", grid=False)
