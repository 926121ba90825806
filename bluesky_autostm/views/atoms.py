"""A decomposition in four pictures: atoms, defects, strain and residual."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree

from ..analysis import level
from ..analysis.atoms import Atoms
from .image import color_limits, draw_image

_PANEL_WIDTH_PT = 300
_UNJUDGED_COLOR = "#b266ff"


def atoms_figure(
    image: ArrayLike, size_nm: float | tuple[float, float], atoms: Atoms, *, unit: str = "pm"
) -> Figure:
    """Draw the atoms on `image`, its vacancies and adatoms, the local strain, and what is left over.

    The part that could not be judged is shaded.
    """
    width_nm, height_nm = np.broadcast_to(size_nm, 2).tolist()
    size = (width_nm, height_nm)
    pixel_nm = np.divide(size, atoms.shape[::-1])
    figure = Figure(figsize=(11, 0.8 + 8.6 * float(np.clip(height_nm / width_nm, 0.3, 1.3))))
    figure.set_layout_engine("constrained", w_pad=0.15)
    found, defects, strain, residual = figure.subplots(2, 2).flat
    leveled = level(image)
    atom_pt = atoms.sigma_px * _PANEL_WIDTH_PT / atoms.shape[1]

    def mark(ax: Axes, xy_px: NDArray, size_pt: float, **style: str) -> None:
        x_nm, y_nm = ((xy_px + 0.5) * pixel_nm).T
        ax.plot(x_nm, y_nm, linestyle="", markersize=size_pt, **style)  # type: ignore[arg-type]

    draw_image(found, leveled, size, unit=unit, title=_headline(atoms), cmap="gray")
    mark(found, atoms.xy_px, float(np.clip(atom_pt, 0.8, 5)), marker="o", color="#ff3b30", mec="none")

    draw_image(defects, leveled, size, unit=unit, cmap="gray")
    for name, xy_px, marker, color in (
        ("Vacancies", atoms.vacancies_px, "o", "#00c8ff"),
        ("Adatoms", atoms.xy_px[atoms.adatom], "s", "#ffb000"),
    ):
        label = f"{name}: {len(xy_px)}"
        ring_pt = float(np.clip(3 * atom_pt, 4, 14))
        mark(defects, xy_px, ring_pt, marker=marker, color=color, mfc="none", label=label)
    if atoms.unjudged.any():
        veil = np.array(to_rgba(_UNJUDGED_COLOR, 0.45), np.float32) * atoms.unjudged[..., None]
        for ax in (found, defects):
            ax.imshow(veil, extent=ax.images[0].get_extent(), interpolation="nearest")
        label = f"Not judged: {100 * atoms.unjudged.mean():.2g}%"
        mark(defects, np.empty((0, 2)), 9, marker="s", color=_UNJUDGED_COLOR, label=label)
    defects.legend(
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=3,
        columnspacing=0.8,
        handletextpad=0.2,
        frameon=False,
        borderaxespad=0,
    )

    percent = 100 * _dilation_map(atoms)
    title = "Local strain, (xx + yy) / 2" if np.isfinite(percent).any() else "Local strain: no lattice"
    draw_image(strain, percent, size, unit="%", title=title, cmap="RdBu_r", limits=_symmetric(percent))

    rest = atoms.residual(image)
    title = f"Residual, {np.nanstd(rest):.2g} {unit} RMS"
    draw_image(residual, rest, size, unit=unit, title=title, cmap="PuOr_r", limits=_symmetric(rest))
    return figure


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
