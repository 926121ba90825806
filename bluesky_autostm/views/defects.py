"""An image with its defects circled, beside the mean image of each kind."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import Circle

from bluesky_autostm.analysis.defects import DefectKind, Defects
from bluesky_autostm.views.image import draw_image, image_colors
from bluesky_autostm.views.style import Sheet

_KIND_COLORS = ("#00b7eb", "#ff9f1c", "#2ecc71", "#ff4fa3", "#a78bfa", "#e6d200")
_RARE_COLOR = "#ff3b30"
_NOT_SEARCHED = ListedColormap([(0.35, 0.45, 0.75, 0.55), (0, 0, 0, 0)])


def defects_figure(defects: Defects, *, unit: str = "pm") -> Figure:
    """Draw the defects on their image, and the mean image and density of the six commonest kinds.

    Parameters
    ----------
    defects
        From `find_defects`. The image is drawn without its steps, and tinted where it was not searched.
    unit
        Of the image's values.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> defects_figure(find_defects(scan.z_pm, scan.size_nm)).savefig("a.png")  # doctest: +SKIP
    """
    shown = defects.kinds[: len(_KIND_COLORS)]
    columns = math.ceil(len(shown) / 3)
    figure = Sheet(figsize=(7 + 2.3 * columns, 6.3), layout=ConstrainedLayoutEngine(w_pad=0.15, hspace=0.05))
    grid = figure.add_gridspec(3, 1 + columns, width_ratios=[3, *[1] * columns])
    _draw_overview(figure.add_subplot(grid[:, 0]), defects, unit)
    for number, kind in enumerate(shown):
        _draw_kind(figure.add_subplot(grid[number % 3, 1 + number // 3]), number, kind, unit)
    return figure


def _draw_overview(ax: Axes, defects: Defects, unit: str) -> None:
    title = f"{len(defects)} defect{'s' * (len(defects) != 1)} in {defects.area_nm2:,.0f} nm² searched"
    if rare := np.count_nonzero(defects.kind >= len(_KIND_COLORS)):
        title += f"; {rare} of rarer kinds in red"
    artist = draw_image(ax, defects.flat_pm, defects.size_nm, unit=unit, title=title, cmap="gray")
    ax.imshow(defects.judged, extent=artist.get_extent(), origin="upper", cmap=_NOT_SEARCHED, vmin=0, vmax=1)
    radii_nm = defects.extent_nm / 2 + 0.01 * max(defects.size_nm)
    colors = [(*_KIND_COLORS, _RARE_COLOR)[min(kind, len(_KIND_COLORS))] for kind in defects.kind]
    circles = [Circle(xy_nm, radius_nm) for xy_nm, radius_nm in zip(defects.xy_nm, radii_nm, strict=True)]
    ax.add_collection(PatchCollection(circles, facecolors="none", edgecolors=colors, linewidths=1.3))


def _draw_kind(ax: Axes, number: int, kind: DefectKind, unit: str) -> None:
    limit = np.nanmax(abs(kind.mean_image_pm))
    ax.imshow(kind.mean_image_pm, origin="upper", cmap=image_colors("gray"), vmin=-limit, vmax=limit)
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set(color=_KIND_COLORS[number], linewidth=3)
    ax.set_title(f"Kind {number}: {kind}", fontsize=9)
    density, error = 100 * kind.density_per_nm2, 100 * kind.density_sd_per_nm2
    digits = max(0, 1 - math.floor(math.log10(error)))
    ax.set_xlabel(
        f"{kind.height_pm:+.3g} {unit}; picture {kind.image_size_nm:.2g} nm\n"
        f"{density:.{digits}f} ± {error:.{digits}f} per 100 nm²",
        fontsize=8,
    )
