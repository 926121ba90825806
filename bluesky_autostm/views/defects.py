"""An image with its defects circled, beside the mean image of each kind."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import Circle

from bluesky_autostm.analysis.defects import DefectKind, Defects
from bluesky_autostm.model import Frame
from bluesky_autostm.views.image import draw_image, draw_on_frame, image_colors
from bluesky_autostm.views.style import COLORED_KINDS, Sheet, kind_color
from bluesky_autostm.views.words import density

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
    shown = defects.kinds[:COLORED_KINDS]
    columns = math.ceil(len(shown) / 3)
    figure = Sheet(figsize=(7 + 2.3 * columns, 6.3), layout=ConstrainedLayoutEngine(w_pad=0.15, hspace=0.05))
    grid = figure.add_gridspec(3, 1 + columns, width_ratios=[3, *[1] * columns])
    draw_defects(figure.add_subplot(grid[:, 0]), defects, unit)
    for number, kind in enumerate(shown):
        _draw_kind(figure.add_subplot(grid[number % 3, 1 + number // 3]), number, kind, unit)
    return figure


def draw_defects(ax: Axes, defects: Defects, unit: str, frame: Frame | None = None) -> None:
    """Circle the defects on their image, which has the axes of `frame` if that is given."""
    title = f"{len(defects)} defect{'s' * (len(defects) != 1)} in {defects.area_nm2:,.0f} nm² searched"
    if rare := np.count_nonzero(defects.kind >= COLORED_KINDS):
        title += f"; {rare} of rarer kinds in red"
    style: dict[str, Any] = {"unit": unit, "title": title, "cmap": "gray"}
    if frame:
        artist = draw_on_frame(ax, defects.flat_pm, frame, **style)
    else:
        artist = draw_image(ax, defects.flat_pm, defects.size_nm, **style)
    left_nm, _, _, top_nm = artist.get_extent()
    centers_nm = np.add(defects.xy_nm, (left_nm, top_nm))
    ax.imshow(defects.judged, extent=artist.get_extent(), origin="upper", cmap=_NOT_SEARCHED, vmin=0, vmax=1)
    radii_nm = defects.extent_nm / 2 + 0.01 * max(defects.size_nm)
    colors = [kind_color(kind) for kind in defects.kind]
    circles = [Circle(xy_nm, radius_nm) for xy_nm, radius_nm in zip(centers_nm, radii_nm, strict=True)]
    ax.add_collection(PatchCollection(circles, facecolors="none", edgecolors=colors, linewidths=1.3))


def _draw_kind(ax: Axes, number: int, kind: DefectKind, unit: str) -> None:
    limit = np.nanmax(abs(kind.mean_image_pm))
    ax.imshow(kind.mean_image_pm, origin="upper", cmap=image_colors("gray"), vmin=-limit, vmax=limit)
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set(color=kind_color(number), linewidth=3)
    ax.set_title(f"Kind {number}: {kind}", fontsize=9)
    words = density(kind.density_per_nm2, kind.density_sd_per_nm2)
    ax.set_xlabel(f"{kind.height_pm:+.3g} {unit}; picture {kind.image_size_nm:.2g} nm\n{words}", fontsize=8)
