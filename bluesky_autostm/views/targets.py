"""Where spectra were taken, and maps of what they measured there."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d
from scipy.spatial import KDTree

from bluesky_autostm.model import Frame, Verdict
from bluesky_autostm.views.image import draw_frame, draw_image, name_turned_axes, on_axes_nm
from bluesky_autostm.views.style import COLORED_KINDS, GOLD, INK, RED, kind_color, label_places, legend
from bluesky_autostm.views.sweeps import DIDV, MOST_CURVES

_MAP_PIXELS = 300
_TELLING_SHARE = 0.2  # of the largest variation; a bias with less gets no map


def draw_targets(ax: Axes, frame: Frame | None, verdicts: Sequence[Verdict], title: str) -> None:
    """Mark the places of spectra on the image in which they were chosen, and cross out those that failed."""
    if frame:
        draw_frame(ax, frame, title, cmap="gray")
    else:
        label_places(ax, title)
    last = {(v.role, v.target, v.x_nm, v.y_nm): v for v in sorted(verdicts, key=lambda v: v.is_good)}
    groups = defaultdict(list)
    for verdict in sorted(last.values(), key=lambda v: (not v.is_good, v.role != "defect", v.kind)):
        groups[_marker(verdict)[0]].append(verdict)
    scale = float(np.clip(8 / np.sqrt(len(last) or 1), 0.15, 1))
    for name, members in groups.items():
        x_nm, y_nm = _places_nm(frame, members).T
        _, style = _marker(members[0])
        style |= {"markersize": scale * style["markersize"], "mew": scale * style["mew"]}
        ax.plot(x_nm, y_nm, linestyle="", label=name, **style)
    points = [verdict for verdict in last.values() if verdict.role == "point"]
    if points and len(points) > MOST_CURVES:
        points = [end(points, key=lambda verdict: verdict.target) for end in (min, max)]
    for verdict, xy_nm in zip(points, _places_nm(frame, points), strict=True):
        box = {"boxstyle": "round,pad=0.12", "facecolor": "white", "linewidth": 0}
        ax.annotate(str(verdict.target), xy_nm, (4, 4), textcoords="offset points", fontsize=8, bbox=box)
    legend(ax, markerscale=1 / scale)


def is_spread_out(verdicts: Sequence[Verdict]) -> bool:
    """Say whether these places cover an area, as a grid does, and not just a line."""
    places_nm = _places_nm(None, verdicts)
    if len(places_nm) <= MOST_CURVES:
        return False
    along_nm, across_nm = np.linalg.svd(places_nm - places_nm.mean(axis=0), compute_uv=False)
    return bool(across_nm > 0.05 * along_nm)


def draw_measured_map(
    ax: Axes, frame: Frame | None, verdicts: Sequence[Verdict], didv_nS: NDArray, title: str
) -> None:
    """Draw a cell around each place, in the color of its value. Nothing is interpolated."""
    tree = KDTree(places_nm := _places_nm(frame, verdicts))
    step_nm = float(np.median(KDTree(apart := np.unique(places_nm, axis=0)).query(apart, 2)[0][:, 1]))
    corner_nm, size_nm = tree.mins - step_nm / 2, tree.maxes - tree.mins + step_nm
    shares = (np.arange(_MAP_PIXELS) + 0.5) / _MAP_PIXELS
    pixels_nm = corner_nm + np.stack(np.meshgrid(shares, shares), axis=-1) * size_nm
    _, nearest = tree.query(pixels_nm, p=np.inf, distance_upper_bound=0.55 * step_nm)
    values = np.append(didv_nS, np.nan)[nearest]
    style: dict[str, Any] = {"unit": DIDV, "title": title, "cmap": "viridis", "corner_nm": corner_nm}
    draw_image(ax, values, tuple(size_nm), **style)
    if frame:
        name_turned_axes(ax, frame)


def telling_biases(didv_nS: NDArray, most: int = 3) -> list[int]:
    """Return the points of a sweep at which the variation of `didv_nS[place, point]` peaks, highest first."""
    spread = np.ma.masked_invalid(didv_nS).std(axis=0).filled(0)
    ends = len(spread) // 30  # where a derivative is noisy
    spread[:ends] = spread[len(spread) - ends :] = 0
    peaks = np.flatnonzero(spread == maximum_filter1d(spread, len(spread) // 5 + 1))
    highest = peaks[np.argsort(-spread[peaks])][:most]
    return highest[spread[highest] >= _TELLING_SHARE * spread.max()].tolist()


def _places_nm(frame: Frame | None, verdicts: Sequence[Verdict]) -> NDArray:
    scanner_nm = np.reshape([(verdict.x_nm, verdict.y_nm) for verdict in verdicts], (-1, 2))
    return on_axes_nm(frame, scanner_nm) if frame else scanner_nm


def _marker(verdict: Verdict) -> tuple[str, dict[str, Any]]:
    if not verdict.is_good:
        return "no good spectrum", {"marker": "X", "color": RED, "mec": "white", "markersize": 7, "mew": 0.5}
    if verdict.role == "defect":
        name = f"kind {verdict.kind}" if verdict.kind < COLORED_KINDS else "rarer kinds"
        ring = {"marker": "o", "mfc": "none", "markersize": 9, "mew": 1.4}
        return name, ring | {"color": kind_color(verdict.kind)}
    name, marker, color = ("clean", "D", "white") if verdict.role == "clean" else ("point", "o", GOLD)
    return name, {"marker": marker, "color": color, "mec": INK, "markersize": 5, "mew": 0.7}
