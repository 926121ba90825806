"""The look that every plot shares. It is set on each figure, and leaves the user's rcParams alone."""

from collections.abc import Sequence
from io import BytesIO
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import FixedLocator, NullLocator, StrMethodFormatter

INK, MUTED, GRID = "#1c2430", "#667085", "#e6e9ee"
BLUE, ORANGE, RED, GOLD = "#2360c9", "#e07b00", "#d1342f", "#ffc933"

PANEL_INCHES = (5.0, 3.7)
_LEGEND_OVERHANG_PT = 40  # by which a legend may be wider than its plot
_KIND_COLORS = ("#00a3d9", "#f08c00", "#1fae5b", "#f0409a", "#8f6df2", "#b8a600")
COLORED_KINDS = len(_KIND_COLORS)


class Sheet(Figure):
    """A figure that shows itself in a notebook without pyplot."""

    def _repr_png_(self) -> bytes:
        buffer = BytesIO()
        self.savefig(buffer, format="png", dpi=100)
        return buffer.getvalue()


def kind_color(kind: int) -> str:
    """Return the color of a kind of defect. The rarer kinds share red."""
    return _KIND_COLORS[kind] if kind < COLORED_KINDS else RED


def spacious() -> ConstrainedLayoutEngine:
    return ConstrainedLayoutEngine(wspace=0.05, hspace=0.05)


def new_figure(
    columns: int = 1, rows: int = 1, panel_inches: tuple[float, float] = PANEL_INCHES
) -> tuple[Figure, list[Axes]]:
    """Return a figure and its panels, row by row."""
    figure = Sheet(figsize=(columns * panel_inches[0], rows * panel_inches[1]), layout=spacious())
    FigureCanvasAgg(figure)
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def label(ax: Axes, title: str, x: str, y: str, *, grid: bool = True) -> None:
    """Name a plot and its axes. The user's words in them stay text."""
    ax.set_title(title, loc="left", fontsize=10, color=INK, pad=9, parse_math=False)
    ax.set_xlabel(x, fontsize=9, color=INK, parse_math=False)
    ax.set_ylabel(y, fontsize=9, color=INK, parse_math=False)
    ax.tick_params(labelsize=8, length=2, color=MUTED, labelcolor=INK)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(MUTED)
    if grid:
        ax.grid(axis="y", color=GRID, linewidth=0.8)
        ax.set_axisbelow(True)


def label_places(ax: Axes, title: str) -> None:
    """Ready a plot for places in the scanner's coordinates, with y downward as in an image."""
    ax.set_aspect("equal", adjustable="datalim")
    ax.invert_yaxis()
    ax.margins(0.08)
    ax.locator_params(nbins=5)
    ax.ticklabel_format(useOffset=False)
    label(ax, title, "x (nm)", "y (nm)", grid=False)


def legend(ax: Axes, handles: Sequence[Any] = (), markerscale: float = 1.0) -> None:
    """Put the legend under the plot, where it hides nothing."""
    entries: list[Any] = [*ax.get_legend_handles_labels()[0], *handles]
    if not entries:
        return
    names = [entry.get_label() for entry in entries]
    room_pt = 72 * ax.bbox.width / ax.figure.dpi + _LEGEND_OVERHANG_PT
    columns = next((count for count in (4, 3, 2) if _legend_width_pt(names, count) <= room_pt), 1)
    box = ax.legend(
        entries,
        names,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=3.9,
        ncols=columns,
        fontsize=8,
        markerscale=markerscale,
        frameon=False,
        handlelength=1.4,
        handletextpad=0.5,
        columnspacing=1.2,
    )
    for text in box.get_texts():
        text.set_parse_math(False)


def _legend_width_pt(names: Sequence[str], columns: int) -> float:
    lengths = np.array_split([len(name) for name in names], columns)
    return sum(4.5 * column.max() + 24 for column in lengths if column.size)  # a letter, and a handle


def say(ax: Axes, title: str, message: str) -> None:
    """Fill a panel that has nothing to show with the reason."""
    ax.set_axis_off()
    ax.set_title(title, loc="left", fontsize=10, color=INK, parse_math=False)
    ax.text(0.5, 0.5, message, transform=ax.transAxes, ha="center", va="center", fontsize=9, color=MUTED)


def spread_by_ratio(ax: Axes, axis: Literal["x", "y"], values: Any) -> None:
    """Make an axis logarithmic, for either sign, if `values` span more than a factor of three."""
    values = np.asarray(values, dtype=float)
    sizes = np.abs(values[np.isfinite(values)])
    if not sizes.size or sizes.min() == 0 or sizes.max() < 3 * sizes.min():
        return
    getattr(ax, f"set_{axis}scale")("symlog", linthresh=sizes.min() / 1.5, linscale=0.1)
    signs = np.unique(np.sign(values[np.isfinite(values)]))
    decades = np.log10(sizes.max() / sizes.min()) * len(signs)
    steps = (
        (1, 1.5, 2, 3, 5, 7)
        if decades < 1
        else (1, 2, 5)
        if decades < 2.6
        else (1, 3)
        if decades < 4
        else (1,)
    )
    ticks = np.outer(10.0 ** np.arange(-3, 7), steps).ravel()
    ticks = ticks[(ticks >= sizes.min() / 1.3) & (ticks <= sizes.max() * 1.3)]
    line = getattr(ax, f"{axis}axis")
    line.set_major_locator(FixedLocator(np.outer(signs, ticks).ravel().tolist()))
    line.set_major_formatter(StrMethodFormatter("{x:g}"))  # not mathtext: slow, and unsafe in threads
    line.set_minor_locator(NullLocator())


def from_zero(ax: Axes) -> None:
    """Show the y axis from zero, with room above the highest point."""
    ax.set_ylim(0, 1.06 * ax.dataLim.y1 if ax.dataLim.y1 > 0 else 1)


def time_unit(longest_s: float) -> tuple[str, float]:
    """Return the unit in which to plot times up to `longest_s`, and its length in s."""
    return ("s", 1.0) if longest_s < 240 else ("min", 60.0) if longest_s < 14_400 else ("h", 3600.0)
