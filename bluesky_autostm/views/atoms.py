"""A decomposition in four pictures: atoms, defects, strain and residual."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree

from ..analysis import level
from ..analysis.atoms import Atoms
from .image import color_limits, draw_image
from .style import legend

_UNJUDGED_COLOR = "#b266ff"


def atoms_figure(
    image: ArrayLike, size_nm: float | tuple[float, float], atoms: Atoms, *, unit: str = "pm"
) -> Figure:
    """Draw the atoms on `image`, its vacancies and adatoms, the local strain, and what is left over.

    The part that could not be judged is shaded.
    """
    width_nm, height_nm = np.broadcast_to(size_nm, 2).tolist()
    figure = Figure(figsize=(11, 1.6 + 8 * float(np.clip(height_nm / width_nm, 0.3, 1.3))))
    figure.set_layout_engine("constrained", w_pad=0.15)
    found, defects, strain, residual = figure.subplots(2, 2).flat
    panels = AtomPanels(image, atoms, unit, partial(draw_image, size_nm=(width_nm, height_nm)))
    panels.draw_found(found)
    panels.draw_defects(defects)
    panels.draw_strain(strain)
    panels.draw_residual(residual)
    return figure


@dataclass(frozen=True)
class AtomPanels:
    """The four pictures, one at a time. `draw(ax, values, **style)` puts values of the image on axes."""

    image: ArrayLike
    atoms: Atoms
    unit: str
    draw: Callable[..., AxesImage]

    def draw_found(self, ax: Axes) -> None:
        self._draw_gray(ax, _headline(self.atoms))
        dot_pt = float(np.clip(self._atom_pt(ax), 0.8, 5))
        self._mark(ax, self.atoms.xy_px, dot_pt, marker="o", color="#ff3b30", mec="none")

    def draw_defects(self, ax: Axes) -> None:
        self._draw_gray(ax, "Vacancies and adatoms")
        self.mark_defects(ax)

    def mark_defects(self, ax: Axes) -> None:
        atoms, ring_pt = self.atoms, float(np.clip(3 * self._atom_pt(ax), 4, 14))
        for name, xy_px, marker, color in (
            ("Vacancies", atoms.vacancies_px, "o", "#00c8ff"),
            ("Adatoms", atoms.xy_px[atoms.adatom], "s", "#ffb000"),
        ):
            label = f"{name}: {len(xy_px)}"
            self._mark(ax, xy_px, ring_pt, marker=marker, color=color, mfc="none", label=label)
        if atoms.unjudged.any():
            label = f"Not judged: {100 * atoms.unjudged.mean():.2g}%"
            self._mark(ax, np.empty((0, 2)), 9, marker="s", color=_UNJUDGED_COLOR, label=label)
        legend(ax)

    def draw_strain(self, ax: Axes) -> None:
        percent = 100 * _dilation_map(self.atoms)
        title = "Local strain, (xx + yy) / 2" if np.isfinite(percent).any() else "Local strain: no lattice"
        self.draw(ax, percent, unit="%", title=title, cmap="RdBu_r", limits=_symmetric(percent))

    def draw_residual(self, ax: Axes) -> None:
        rest = self.atoms.residual(self.image)
        title = f"Residual, {np.nanstd(rest):.2g} {self.unit} RMS"
        self.draw(ax, rest, unit=self.unit, title=title, cmap="PuOr_r", limits=_symmetric(rest))

    def _draw_gray(self, ax: Axes, title: str) -> None:
        artist = self.draw(ax, level(self.image), unit=self.unit, title=title, cmap="gray")
        if self.atoms.unjudged.any():
            veil = np.array(to_rgba(_UNJUDGED_COLOR, 0.45), np.float32) * self.atoms.unjudged[..., None]
            ax.imshow(veil, extent=artist.get_extent(), origin="upper", interpolation="nearest")

    def _atom_pt(self, ax: Axes) -> float:
        return 72 * ax.bbox.width / ax.figure.dpi * self.atoms.sigma_px / self.atoms.shape[1]

    def _mark(self, ax: Axes, xy_px: NDArray, size_pt: float, **style: Any) -> None:
        left, right, bottom, top = ax.images[0].get_extent()
        shares = (xy_px + 0.5) / self.atoms.shape[::-1]
        x_nm, y_nm = (shares * (right - left, bottom - top) + (left, top)).T
        ax.plot(x_nm, y_nm, linestyle="", markersize=size_pt, **style)


def _headline(atoms: Atoms) -> str:
    count = "1 atom" if len(atoms) == 1 else f"{len(atoms)} atoms"
    return f"{count}; {atoms.lattice}" if atoms.lattice else count


def _dilation_map(atoms: Atoms) -> NDArray:
    """Give each pixel the strain of the nearest atom, within a cell's length."""
    known = np.isfinite(atoms.strain[:, 0])
    if atoms.cell_px is None or not known.any():
        return np.full(atoms.shape, np.nan)
    y, x = (np.linspace(0, side - 1, min(side, 600)) for side in atoms.shape)
    reach_px = np.hypot(*atoms.cell_px.T).max()
    pixels = np.stack(np.meshgrid(x, y), axis=-1)
    _, nearest = KDTree(atoms.xy_px[known]).query(pixels, distance_upper_bound=reach_px)
    return np.append(atoms.strain[known, :2].mean(1), np.nan)[nearest]


def _symmetric(values: NDArray) -> tuple[float, float]:
    extent = max(np.abs(color_limits(values))) or 1.0
    return -extent, extent
