"""The ground that was searched: overviews, the squares tried in them, pulses and crashes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from bluesky_autostm.model import Frame
from bluesky_autostm.model.night import Place
from bluesky_autostm.views.image import draw_frame, on_axes_nm
from bluesky_autostm.views.style import BLUE, INK, ORANGE, RED, label_places, legend, say

_GREEN = "#0fa958"
_MOST_NUMBERED = 12  # areas on a map
# By whether a place is an overview, and its fate: its name, its filling and its outline.
_SQUARES = {
    (True, "seen"): ("overview", "#eef2f8", "#9aa7bd"),
    (True, "rejected"): ("hopeless overview", "#d5d7dc", "#8b8f98"),
    (False, "offered"): ("flat square", "none", BLUE),
    (False, "rejected"): ("rejected", "none", ORANGE),
    (False, "used"): ("area used", _GREEN, _GREEN),
}
_MARKS = {"pulsed": ("pulse", "^", "#8f3bd9"), "crashed": ("crash", "X", RED)}


def draw_places(ax: Axes, places: Sequence[Place], title: str = "The places visited") -> None:
    """Draw a map of all the places, in the scanner's coordinates."""
    if not places:
        return say(ax, title, "No place yet.")
    label_places(ax, title)
    _draw(ax, places, None)
    return ax.autoscale_view()


def draw_overview(ax: Axes, frame: Frame, places: Sequence[Place], title: str) -> None:
    """Draw an image with the squares that lie in it."""
    draw_frame(ax, frame, title, cmap="gray")
    sides = frame.z_pm.shape[::-1]
    within = [p for p in places if (abs(frame.to_pixels((p.x_nm, p.y_nm)) / sides - 0.5) < 0.5).all()]
    _draw(ax, [place for place in within if not place.is_overview], frame)


def _draw(ax: Axes, places: Sequence[Place], frame: Frame | None) -> None:
    def shown(scanner_nm: Any) -> NDArray:
        return on_axes_nm(frame, scanner_nm) if frame else np.asarray(scanner_nm)

    handles = []
    for (is_overview, fate), (name, face, edge) in _SQUARES.items():
        if squares := [_corners_nm(p) for p in places if (p.is_overview, p.fate) == (is_overview, fate)]:
            face = "none" if frame else face
            width = 0.6 if is_overview else 2 if frame and fate == "used" else 1.1
            outlines = PolyCollection(
                list(shown(squares)), facecolors=face, edgecolors=edge, linewidths=width
            )
            ax.add_collection(outlines, autolim=not frame)
            handles.append(Line2D([], [], linestyle="", marker="s", mfc=face, mec=edge, label=name))
    for kind, (name, marker, color) in _MARKS.items():
        if centers_nm := [(place.x_nm, place.y_nm) for place in places if place.fate == kind]:
            ax.plot(*shown(centers_nm).T, marker, color=color, markersize=6, mew=0, label=name)
    used = [place for place in places if place.fate == "used"]
    for number, place in enumerate(used if 1 < len(used) <= _MOST_NUMBERED else (), start=1):
        corner_nm = tuple(shown(_corners_nm(place)[1]))
        ax.annotate(str(number), corner_nm, (1, 1), textcoords="offset points", fontsize=8, color=INK)
    legend(ax, handles)


def _corners_nm(place: Place) -> NDArray:
    """Return a square's corners, clockwise from its top left one."""
    turned = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j]) * np.exp(1j * np.radians(place.angle_deg))
    corners = complex(place.x_nm, place.y_nm) + turned * place.size_nm / 2
    return np.column_stack([corners.real, corners.imag])
