"""The section on the search: what the model believes, what was tried, and whether the best is at an edge."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.model import Result, resistance_MOhm
from bluesky_autostm.views import trials as plots
from bluesky_autostm.views.figures import setting_keys
from bluesky_autostm.views.surrogate import draw_map

from .outcome import has_searched
from .parts import Picture, Section
from .pictures import plot

_EDGE_SHARE = 0.03  # of a range, measured as the search does: one cell of the model's map
_NEAR_LEAST_RESISTANCE = 1.1
_PUBLISHED_RULES = ("ei", "pi", "ucb")  # whose paper has histograms
_LEAST_FOR_HISTOGRAMS = 10  # trials; fewer can be counted in the plots by trial


def optimizer(run: StoredRun) -> Iterator[Section]:
    if not has_searched(run):
        return
    cautions = list(edges(run.result, run.start)) if run.result else []
    yield Section(name="optimizer", title="The search", cautions=cautions, panels=list(_plots(run)))


def edges(result: Result, start: Mapping[str, Any]) -> Iterator[str]:
    """Say where the best setting lies at the end of what was searched: a better one may lie beyond."""
    if not math.isfinite(result.bias_mV):
        return
    arguments, limits = start.get("plan_args", {}), start.get("limits", {})
    junction = {"bias_mV": result.bias_mV, "setpoint_pA": result.setpoint_pA}
    for key, value in junction.items():
        name, unit = key.split("_")
        if not (ends := arguments.get(key)):
            continue
        low, high = sorted(np.abs(ends))
        least, most = limits.get(key, (low / 2, high * 2))
        low, high = max(low, least), min(high, most)
        if end := _end_at(math.log(abs(value)), (math.log(low), math.log(high))):
            is_limit = low == least if end == "low" else high == most
            yield (
                f"The best {name}, {value:.4g} {unit}, is at the {end} end of the range searched, "
                f"{low:.4g} to {high:.4g} {unit}. "
                + ("The limits allow no more." if is_limit else "A wider range may hold a better setting.")
            )
    for name, (low, high) in (arguments.get("axes") or {}).items():
        if end := _end_at(result.axes.get(name, math.nan), (low, high)):
            yield (
                f"The best {name}, {result.axes[name]:.4g}, is at the {end} end of its range, "
                f"{low:.4g} to {high:.4g}. A wider range may hold a better setting."
            )
    if resistance_MOhm(junction) < _NEAR_LEAST_RESISTANCE * (least := limits.get("min_resistance_MOhm", 0)):
        yield f"The best setting is at the lowest junction resistance that the limits allow, {least:.4g} MΩ."


def _end_at(value: float, ends: Sequence[float]) -> str:
    low, high = ends
    share = (value - low) / (high - low) if high > low else 0.5
    return "low" if share < _EDGE_SHARE else "high" if share > 1 - _EDGE_SHARE else ""


def _plots(run: StoredRun) -> Iterator[Picture]:
    trials = run.trials
    if (surface := run.map()) is not None:
        note = "What the model expects at each setting. A larger dot is a longer scan."
        yield plot(draw_map, surface, trials, run.result, "mean", note=note)
        note = "The model knows least where this is bright."
        yield plot(draw_map, surface, trials, run.result, "variance", note=note)
    if any(trial.role == "track" for trial in trials):  # its few trials would vanish among the frames
        return
    yield plot(plots.draw_progress, trials, run.notices)
    if len(trials) < 3:
        return
    yield plot(plots.draw_objective, trials, note="Shading names the rule that chose each trial.")
    varied = [key for key in setting_keys(trials) if np.ptp(plots.column(trials, key)) > 0]
    yield from (plot(plots.draw_setting, trials, key) for key in varied)
    if sum(trial.acquisition in _PUBLISHED_RULES for trial in trials) >= _LEAST_FOR_HISTOGRAMS:
        yield from (plot(plots.draw_histogram, trials, key) for key in varied)
    if plots.worse_frames(full := [trial for trial in trials if trial.effort > 0.9]).any():
        yield plot(plots.draw_stability, full)
    if len({trial.acquisition_parameter for trial in trials if trial.acquisition == "ucb"}) > 1:
        yield plot(plots.draw_beta, trials)
