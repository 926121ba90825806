"""What the Gaussian process believes, over bias and setpoint."""

from collections.abc import Sequence
from math import isfinite
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from bluesky_autostm.model import Result, Trial
from bluesky_autostm.views.image import add_color_bar
from bluesky_autostm.views.style import GOLD, INK, RED, label, legend, say, spread_by_ratio

if TYPE_CHECKING:
    import xarray as xr

_FORBIDDEN: dict[str, Any] = {"facecolor": "#eceef2", "edgecolor": "#a9b0bc", "hatch": "////", "linewidth": 0}


def draw_map(
    ax: Axes,
    surface: "xr.Dataset | None",
    trials: Sequence[Trial],
    result: Result | None = None,
    layer: Literal["mean", "variance"] = "mean",
) -> None:
    """Draw the GP's mean or variance with the trials, the best setting and the forbidden region."""
    title = "Expected score (GP mean)" if layer == "mean" else "Its uncertainty (GP variance)"
    if surface is None:
        return say(ax, title, "No model of the score is recorded.")
    values = (surface["mean"] if layer == "mean" else surface["sd"] ** 2).where(surface["allowed"]).to_numpy()
    bias_mV, setpoint_pA = surface["bias_mV"].to_numpy(), surface["setpoint_pA"].to_numpy()
    spread_by_ratio(ax, "x", bias_mV)
    spread_by_ratio(ax, "y", setpoint_pA)
    forbidden = not surface["allowed"].all()
    if forbidden:
        ax.patch.set(**_FORBIDDEN)
    rows = _edges(setpoint_pA)
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    for side in (bias_mV < 0, bias_mV > 0):  # nothing is known between the polarities
        if side.any():
            cmap = "viridis" if layer == "mean" else "cividis"
            mesh = ax.pcolormesh(_edges(bias_mV[side]), rows, values[:, side], cmap=cmap, vmin=low, vmax=high)
    add_color_bar(ax, mesh, "expected score" if layer == "mean" else "variance of the score")
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    _draw_trials(ax, [trial for trial in trials if trial.role in ("trial", "confirm")])
    if result and isfinite(result.bias_mV):
        best: dict[str, Any] = {"marker": "*", "markersize": 14, "color": GOLD, "mec": INK, "mew": 0.8}
        ax.plot(
            result.bias_mV, result.setpoint_pA, linestyle="", clip_on=False, zorder=5, label="best", **best
        )
    label(ax, title, "bias (mV)", "setpoint (pA)", grid=False)
    legend(ax, [Patch(label="forbidden", **_FORBIDDEN)] * forbidden)
    return None


def _draw_trials(ax: Axes, trials: Sequence[Trial]) -> None:
    """Mark each trial, the larger the longer its scan."""
    for name, marker, face, edge in (("trial", "o", "white", INK), ("hazard", "X", RED, "white")):
        group = [trial for trial in trials if bool(trial.hazard) == (name == "hazard")]
        if group:
            ax.scatter(
                [trial.bias_mV for trial in group],
                [trial.setpoint_pA for trial in group],
                [60 if trial.hazard else 14 + 16 * trial.effort**0.5 for trial in group],
                linewidths=0.7,
                label=name,
                clip_on=False,
                zorder=4,
                marker=marker,
                facecolors=face,
                edgecolors=edge,
            )


def _edges(centers: np.ndarray) -> np.ndarray:
    """Return the borders of cells around `centers`, which have one sign and may all be equal."""
    if np.ptp(centers) == 0:
        return np.sort(centers[0] * np.linspace(0.95, 1.05, len(centers) + 1))
    return np.concatenate([centers[:1], (centers[1:] + centers[:-1]) / 2, centers[-1:]])
