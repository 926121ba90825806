"""A run's trials in the plots of Narasimha et al., doi:10.1063/5.0185362, and against microscope time."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from bluesky_autostm.analysis import classify_stability
from bluesky_autostm.model import Notice, Trial
from bluesky_autostm.views.style import (
    BLUE,
    GOLD,
    INK,
    MUTED,
    ORANGE,
    RED,
    from_zero,
    label,
    legend,
    say,
    spread_by_ratio,
    time_unit,
)
from bluesky_autostm.views.words import chosen_by

_NAMES = {"bias_mV": ("Bias", "bias (mV)"), "setpoint_pA": ("Setpoint", "setpoint (pA)")}
_PHASE_COLORS = {"ei": "#fdeccd", "pi": "#e0f2df", "ucb": "#dfeafb"}
_OTHER_PHASE_COLORS = ("#efe4f8", "#dcf2f2", "#fbe3e6")
_EVENTS = {"tip_change": ("tip change", RED), "pulse": ("pulse", ORANGE), "retune": ("re-tune", MUTED)}
_MEAN_OVER = 5  # trials, as in the paper
_PLAIN_SHARE = 0.2  # of the peak: a frame is worse if it is lower, or its strips scatter more, by this much
_CROWDED = 150  # trials, beyond which points shrink and lose their error bars


def draw_progress(ax: Axes, trials: Sequence[Trial], notices: Sequence[Notice] = ()) -> None:
    """Draw the score against microscope time, with what happened to the tip."""
    title = "Score over microscope time"
    if not trials:
        return say(ax, title, "No trial yet.")
    unit, unit_s = time_unit(trials[-1].microscope_time_s)
    times, scores = column(trials, "microscope_time_s") / unit_s, column(trials, "objective")
    if len(trials) < _CROWDED:
        ax.errorbar(
            times, scores, column(trials, "objective_sd"), fmt="none", ecolor=BLUE, elinewidth=0.8, alpha=0.5
        )
    _draw_points(ax, trials, times, scores)
    draw_events(ax, notices, unit_s)
    ax.set_xlim(left=0)
    from_zero(ax)
    label(ax, title, f"microscope time ({unit})", "score")
    legend(ax)
    return None


def draw_events(ax: Axes, notices: Sequence[Notice], unit_s: float) -> None:
    """Draw a line at each change of the tip, pulse and re-tuning."""
    for kind, (name, color) in _EVENTS.items():
        if moments := [notice.microscope_time_s / unit_s for notice in notices if notice.kind == kind]:
            style: dict[str, Any] = {"colors": color, "linewidths": 0.9, "linestyles": "dashed", "zorder": 1}
            ax.vlines(moments, 0, 1, transform=ax.get_xaxis_transform(), label=name, **style)


def draw_objective(ax: Axes, trials: Sequence[Trial]) -> None:
    """Draw the objective by trial, with its running mean."""
    title = "Objective by trial"
    numbers, values = column(trials, "number"), column(trials, "objective")
    if not (scored := np.isfinite(values)).any():
        return say(ax, title, "No trial has a score.")
    _draw_points(ax, trials, numbers, values)
    if scored.sum() >= _MEAN_OVER:
        window = np.full(_MEAN_OVER, 1 / _MEAN_OVER)
        x, y = (np.convolve(series[scored], window, "valid") for series in (numbers, values))
        ax.plot(x, y, color=INK, linewidth=1.3, label=f"{_MEAN_OVER}-point mean", zorder=4)
    if values[scored].min() >= 0:
        from_zero(ax)
    known = {"score": "score", "bragg_pm": "Bragg amplitude (pm)"}
    same = (
        name for key, name in known.items() if np.array_equal(values, column(trials, key), equal_nan=True)
    )
    return _by_trial(ax, trials, title, next(same, "objective"))


def draw_setting(ax: Axes, trials: Sequence[Trial], key: str) -> None:
    """Draw "bias_mV", "setpoint_pA" or a further axis by trial."""
    name, axis = _NAMES.get(key, (key, key))
    if not trials:
        return say(ax, f"{name} by trial", "No trial yet.")
    numbers, values = column(trials, "number"), column(trials, key)
    spread_by_ratio(ax, "y", values)
    ax.plot(numbers, values, color=BLUE, linewidth=0.7, alpha=0.4)
    _draw_points(ax, trials, numbers, values)
    return _by_trial(ax, trials, f"{name} by trial", axis)


def draw_histogram(ax: Axes, trials: Sequence[Trial], key: str) -> None:
    """Draw how often each value of a setting was tried."""
    name, axis = _NAMES.get(key, (key, key))
    if not trials:
        return say(ax, f"{name} values tried", "No trial yet.")
    values = column(trials, key)
    spread_by_ratio(ax, "x", values)
    scale = ax.xaxis.get_transform()
    edges = scale.inverted().transform(np.histogram_bin_edges(scale.transform(values), 12))
    ax.hist(np.clip(values, edges[0], edges[-1]), edges.tolist(), color=BLUE, edgecolor="white")
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    return label(ax, f"{name} values tried", axis, "trials")


def draw_beta(ax: Axes, trials: Sequence[Trial]) -> None:
    """Draw the upper confidence bound's beta by trial."""
    title = "Exploration by trial"
    if not (bounded := [trial for trial in trials if trial.acquisition == "ucb"]):
        return say(ax, title, "No trial was chosen by UCB.")
    betas = column(bounded, "acquisition_parameter")
    spread_by_ratio(ax, "y", betas)
    ax.plot(column(bounded, "number"), betas, "o-", color=BLUE, markersize=3.5, linewidth=1)
    return _by_trial(ax, trials, title, "β of UCB")


def draw_stability(ax: Axes, trials: Sequence[Trial]) -> None:
    """Draw each frame's peak against its variance among strips, in two classes if one is plainly worse."""
    peaks, variances = column(trials, "bragg_pm"), column(trials, "peak_variance")
    if ((scored := np.isfinite(peaks + variances)) & (peaks > 0)).sum() < 2:
        return say(ax, "Stability", "Too few frames show a lattice.")
    worse = worse_frames(trials)
    title = "Stability: two classes of frames" if worse.any() else "Stability: the frames are alike"
    better = "better class" if worse.any() else "frame"
    classes = ((better, scored & ~worse, BLUE, "o"), ("worse class", worse, ORANGE, "s"))
    for name, members, color, marker in classes:
        if members.any():
            style = {
                "color": color,
                "marker": marker,
                "markersize": 5,
                "mec": "white",
                "mew": 0.5,
                "clip_on": False,
            }
            ax.plot(variances[members], peaks[members], linestyle="", label=name, **style)  # type: ignore[arg-type]
    from_zero(ax)
    label(ax, title, "relative variance among strips", "Bragg amplitude (pm)")
    return legend(ax)


def worse_frames(trials: Sequence[Trial]) -> NDArray[np.bool_]:
    """Mark the frames that are plainly worse than the middle of the better k-means class.

    The classes alone will not do: k-means splits even the noise of a steady run in two.
    """
    peaks, variances = column(trials, "bragg_pm"), column(trials, "peak_variance")
    if (seen := np.isfinite(peaks + variances) & (peaks > 0)).sum() < 2:
        return np.zeros_like(seen)
    scatters = np.sqrt(variances)

    def worse_than(peak_pm: Any, scatter: Any) -> NDArray[np.bool_]:
        return (peaks < (1 - _PLAIN_SHARE) * peak_pm) | (scatters > scatter + _PLAIN_SHARE)

    if not (worse := worse_than(peaks[seen].max(), scatters[seen].min())).any():
        return worse  # without the half second that it takes to load scikit-learn
    better = classify_stability(peaks, variances)
    return worse_than(np.median(peaks[better]), np.median(scatters[better]))


def column(trials: Sequence[Trial], key: str) -> NDArray[np.float64]:
    """Return one field, or one further axis, of each trial."""
    return np.array(
        [trial.axes[key] if key in trial.axes else getattr(trial, key) for trial in trials], float
    )


def _draw_points(ax: Axes, trials: Sequence[Trial], x: NDArray, y: NDArray) -> None:
    """Mark the trials by kind. One with no `y` sits on the axis."""
    size = 5 if len(trials) < _CROWDED else 2.5
    kinds = np.array([_kind(trial) for trial in trials])
    styles: dict[str, dict[str, Any]] = {
        "full frame": {"marker": "o", "color": BLUE, "markersize": size, "mew": 0},
        "short scan": {"marker": "o", "color": BLUE, "mfc": "white", "markersize": 0.85 * size},
        "confirmed": {"marker": "*", "color": GOLD, "mec": INK, "mew": 0.7, "markersize": 2.4 * size},
        "hazard": {"marker": "X", "color": RED, "markersize": 1.5 * size, "mew": 0},
    }
    for kind, style in styles.items():
        if (members := (kinds == kind) & np.isfinite(y)).any():
            ax.plot(x[members], y[members], linestyle="", label=kind, zorder=3, clip_on=False, **style)
    if (lost := ~np.isfinite(y)).any():
        on_axis: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "clip_on": False, "zorder": 3}
        ax.plot(x[lost], np.zeros(lost.sum()), "x", color=RED, markersize=5, label="no image", **on_axis)


def _kind(trial: Trial) -> str:
    if trial.hazard:
        return "hazard"
    if trial.role == "confirm":
        return "confirmed"
    return "full frame" if trial.effort > 0.9 else "short scan"


def _by_trial(ax: Axes, trials: Sequence[Trial], title: str, y: str) -> None:
    """Finish a plot over trial numbers, shading the stretch of each acquisition function."""
    chosen = [trial for trial in trials if trial.acquisition not in ("", "start")]
    colors = dict(_PHASE_COLORS)
    named = set()
    for (name, _), group in groupby(chosen, lambda trial: (trial.acquisition, trial.tip_epoch)):
        numbers = [trial.number for trial in group]
        color = colors.setdefault(name, _OTHER_PHASE_COLORS[len(colors) % len(_OTHER_PHASE_COLORS)])
        ax.axvspan(
            numbers[0] - 0.5,
            numbers[-1] + 0.5,
            color=color,
            linewidth=0,
            zorder=0,
            label=None if name in named else chosen_by(name),
        )
        named.add(name)
    ax.set_xlim(0.5, trials[-1].number + 0.5)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    label(ax, title, "trial", y)
    legend(ax)
