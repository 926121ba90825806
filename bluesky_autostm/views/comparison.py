"""Figures that span runs."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from bluesky_autostm.catalog import StoredRun, tip_history
from bluesky_autostm.catalog.opening import BlueskyRun, Catalog
from bluesky_autostm.views.style import INK, ORANGE, RED, from_zero, label, legend, new_figure, say, time_unit
from bluesky_autostm.views.trials import column

_MOST_RUNS = 20  # more cannot be told apart
_WIDE_INCHES = (7.5, 4.4)


def comparison_figure(
    runs: Catalog | Iterable[BlueskyRun | StoredRun], labels: Sequence[str] | None = None
) -> Figure:
    """Plot several runs' scores, and each one's best so far, against microscope time.

    Parameters
    ----------
    runs
        Up to 20 runs, or the result of a search.
    labels
        One for each run, for the legend.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> comparison_figure([catalog[-2], catalog[-1]], ["before", "after"])  # doctest: +SKIP
    """
    chosen = runs.values() if hasattr(runs, "values") else list(runs)
    if len(chosen) > _MOST_RUNS:
        raise ValueError(f"One plot holds {_MOST_RUNS} runs, and these are {len(chosen)}. Narrow the search.")
    stored = [StoredRun(run) for run in chosen]
    if labels is not None and len(labels) != len(stored):
        raise ValueError(f"There are {len(labels)} labels for {len(stored)} runs. Give one for each.")
    figure, (ax,) = new_figure(panel_inches=(_WIDE_INCHES[0], 3.8 + 0.17 * len(stored)))
    unit, unit_s = time_unit(
        max((run.scored[-1].microscope_time_s for run in stored if run.scored), default=0)
    )
    for number, (run, name) in enumerate(zip(stored, labels or map(_name, stored), strict=True)):
        times, scores = column(run.scored, "microscope_time_s") / unit_s, column(run.scored, "objective")
        color, dashes = f"C{number % 10}", "-" if number < 10 else "--"
        ax.step(
            times, np.fmax.accumulate(scores), dashes, where="post", color=color, linewidth=1.6, label=name
        )
        ax.plot(times, scores, "o", color=color, markersize=3.5, alpha=0.45, mew=0)
    ax.set_xlim(left=0)
    from_zero(ax)
    label(ax, "Each trial's score, and the best so far", f"microscope time ({unit})", "score")
    legend(ax)
    return figure


def tip_figure(catalog: Catalog, tip: str) -> Figure:
    """Plot the score of each run with one tip by date and material, with tip changes and pulses.

    Parameters
    ----------
    catalog
        From `open_catalog`, or the result of a search.
    tip
        The name that was given to the plans.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> tip_figure(catalog, "W-1").savefig("tip.png")  # doctest: +SKIP
    """
    history = tip_history(catalog, tip)
    figure, (ax,) = new_figure(panel_inches=_WIDE_INCHES)
    if history.empty:
        say(ax, f"Tip {tip}", "No run names this tip.")
        return figure
    scored = history.dropna(subset="score")
    for material, runs in scored.groupby(scored["material"].fillna("material not named").astype(str)):
        ax.errorbar(
            runs["time"], runs["score"], runs["score_sd"], fmt="o-", markersize=4, linewidth=1, label=material
        )
    for name, members, marker, color, height in (
        ("tip changed", history["tip_changes"] > 0, "v", RED, 0.03),
        ("pulsed", history["pulses"] > 0, "^", ORANGE, 0.07),
        ("no score", history["score"].isna(), "x", INK, 0.11),
    ):
        if members.any():
            times = history["time"][members]
            ax.plot(
                times,
                [height] * len(times),
                marker,
                color=color,
                markersize=5,
                transform=ax.get_xaxis_transform(),
                label=name,
            )
    if history["time"].nunique() == 1:  # else the axis would span four years
        ax.set_xlim(
            history["time"].iloc[0] - timedelta(hours=1), history["time"].iloc[0] + timedelta(hours=1)
        )
    ax.xaxis.set_major_locator(locator := AutoDateLocator())
    ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    from_zero(ax)
    label(ax, f"Tip {tip}", "date", "best score")
    legend(ax)
    return figure


def _name(run: StoredRun) -> str:
    words = [run.start.get(key) for key in ("sample", "tip")] + [
        run.start.get("policy") or run.start.get("plan_name")
    ]
    began = f"{datetime.fromtimestamp(run.start['time']):%Y-%m-%d %H:%M}"
    return ", ".join([began, *(str(word)[:30] for word in words if word), run.uid[:8]])
