"""A map of spectra. What is predicted is always called so, and the measured places are dotted on it."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from bluesky_autostm.analysis import level
from bluesky_autostm.model import Frame, MapPreview, SpectralMap
from bluesky_autostm.views.image import color_limits, draw_image, draw_on_frame
from bluesky_autostm.views.style import BLUE, INK, MUTED, ORANGE, from_zero, label, legend
from bluesky_autostm.views.sweeps import finish


@dataclass(frozen=True, kw_only=True)
class MapLayer:
    """One value over a map's grid: dI/dV at one bias, or the quantity that was asked for."""

    name: str
    unit: str
    predicted: NDArray
    sd: NDArray
    measured: NDArray | None  # NaN where it was not; a preview holds no measurements
    grid: MapPreview
    frame: Frame | None  # that the grid covers

    @classmethod
    def at(cls, grid: MapPreview, point: int, frame: Frame | None) -> Self:
        return cls(
            name=f"dI/dV at {grid.bias_mV[point]:.4g} mV",
            unit="dI/dV (nS)",
            predicted=grid.predicted_didv_nS[..., point],
            sd=grid.predicted_sd_nS[..., point],
            measured=grid.measured_didv_nS[..., point] if isinstance(grid, SpectralMap) else None,
            grid=grid,
            frame=frame,
        )

    @classmethod
    def of_quantity(cls, stored: SpectralMap, frame: Frame | None) -> Self:
        return cls(
            name=stored.quantity,
            unit=textwrap.shorten(stored.quantity.replace("_", " "), 20, placeholder="..."),
            predicted=stored.predicted_quantity,
            sd=stored.predicted_quantity_sd,
            measured=stored.measured_quantity,
            grid=stored,
            frame=frame,
        )

    def draw_measured(self, ax: Axes) -> None:
        """Draw only what was measured, on the color scale of the prediction."""
        title, unit = f"Measured {self.name}", f"measured {self.unit}"
        _draw(ax, self.measured, self.grid, self.frame, title=title, unit=unit, **self._colors)

    def draw_predicted(self, ax: Axes) -> None:
        title, unit = f"Predicted {self.name}", f"predicted {self.unit}"
        _draw(ax, self.predicted, self.grid, self.frame, title=title, unit=unit, **self._colors)
        _dot(ax, self.grid.measured)

    def draw_uncertainty(self, ax: Axes) -> None:
        title, unit = f"Uncertainty of the predicted {self.name}", f"± {self.unit}"
        _draw(ax, self.sd, self.grid, self.frame, title=title, unit=unit, cmap="cividis")
        _dot(ax, self.grid.measured)

    @property
    def _colors(self) -> dict[str, Any]:
        low, high = color_limits(self.predicted)
        # One rare defect may be all that there is to see, so the top of the scale is not clipped.
        return {"cmap": "viridis", "limits": (low, max(high, np.nanmax(self.predicted)))}


def draw_topography(ax: Axes, grid: MapPreview, frame: Frame | None) -> None:
    """Draw the heights that guided the map, with the measured places."""
    title = f"{grid.measured.sum():,} of {grid.measured.size:,} places measured"
    _draw(ax, level(grid.topography_pm), grid, frame, title=title, unit="pm", cmap="gray")
    _dot(ax, grid.measured, ORANGE)


def draw_extremes(ax: Axes, stored: SpectralMap, point: int) -> None:
    """Draw the measured and the predicted spectra that are highest and lowest at one bias."""
    kinds = (
        ("measured", stored.measured_didv_nS, stored.measured),
        ("predicted", stored.predicted_didv_nS, ~stored.measured),
    )
    for name, cube, where in kinds:
        places = np.argwhere(where)
        order = np.argsort(cube[..., point][where])
        for number, (row, column) in enumerate(places[order[[0, -1]]] if len(places) else ()):
            curve, words = cube[row, column], None if number else name
            if name == "measured":
                ax.plot(stored.bias_mV, curve, color=INK, linewidth=0.9, label=words)
                continue
            sd = stored.predicted_sd_nS[row, column]
            ax.plot(stored.bias_mV, curve, "--", color=BLUE, linewidth=1.2, label=words)
            ax.fill_between(stored.bias_mV, curve - sd, curve + sd, color=BLUE, alpha=0.2, linewidth=0)
    finish(ax, f"The highest and lowest spectra at {stored.bias_mV[point]:.4g} mV")


def draw_errors(ax: Axes, states: Sequence[Mapping[str, Any]]) -> None:
    """Draw the expected error against the number of spectra, from the scalars of a run's maps so far."""
    own = [state for state in states if state["tip_epoch"] == states[-1]["tip_epoch"]]
    errors = np.array([state["expected_error"] for state in own], float)
    ax.plot([state["spectra"] for state in own], errors, ".-", color=BLUE, linewidth=1, label="expected")
    ax.axhline(own[-1]["target_error"], color=MUTED, linestyle="dashed", linewidth=1, label="asked for")
    ax.update_datalim([(0, own[-1]["target_error"])])
    ax.set_xlim(left=0)
    ax.locator_params("x", integer=True, nbins=5)
    from_zero(ax)
    label(ax, "The map's expected error", "spectra in the map", "error")
    legend(ax)


def _draw(ax: Axes, values: Any, grid: MapPreview, frame: Frame | None, **style: Any) -> None:
    if frame:
        artist = draw_on_frame(ax, values, frame, **style)
    else:
        artist = draw_image(ax, values, tuple(grid.size_nm), **style)
    artist.set_interpolation("nearest")


def _dot(ax: Axes, measured: NDArray[np.bool_], color: str = "white") -> None:
    left, right, bottom, top = ax.images[0].get_extent()
    y, x = ((np.argwhere(measured) + 0.5) / measured.shape).T
    size_pt = float(np.clip(32 / np.sqrt(len(x) or 1), 0.7, 3))
    style: dict[str, Any] = {"markersize": size_pt, "color": color, "mec": INK, "mew": size_pt / 7}
    ax.plot(left + x * (right - left), top + y * (bottom - top), "o", label="measured place", **style)
    legend(ax, markerscale=4 / size_pt)
