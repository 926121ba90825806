"""An image beside its spectrum, with the peaks that were found."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import NullFormatter, StrMethodFormatter
from numpy.typing import ArrayLike, NDArray

from bluesky_autostm.analysis import Quality, amplitude_spectrum, level
from bluesky_autostm.views.image import add_color_bar, draw_image

_LATTICE_COLOR, _SUPERSTRUCTURE_COLOR = "#ff5c39", "#21c7e8"
_ATOMIC_VIEW_PER_NM = 7.0  # takes in the first orders of any atomic lattice
_VIEW_IN_PEAK_RADII = (2.3, 7.0)  # from just past the second orders, to where the rings would overlap


def draw_spectrum(
    ax: Axes,
    image: ArrayLike,
    size_nm: float | tuple[float, float],
    peaks_per_nm: ArrayLike = (),
    *,
    unit: str = "pm",
    title: str | None = None,
) -> AxesImage:
    """Draw the amplitude spectrum around zero, and ring each peak and its mirror image.

    As in the image, y runs downward, so a peak lies in the direction of its wave.
    """
    amplitude, kx, ky = amplitude_spectrum(image, size_nm)
    peaks = np.reshape(peaks_per_nm, (-1, 2))
    half_x, half_y = (kx[1] - kx[0]) / 2, (ky[1] - ky[0]) / 2
    reach = min(max(_reach_per_nm(peaks), 24 * min(half_x, half_y)), max(kx[-1], ky[-1]))
    rows, columns = np.abs(ky) <= reach + 2 * half_y, np.abs(kx) <= reach + 2 * half_x
    shown, kx, ky = amplitude[np.ix_(rows, columns)], kx[columns], ky[rows]

    high = float(shown.max()) or 1.0
    low = float(np.clip(np.median(shown), 1e-4 * high, 0.05 * high))
    artist = ax.imshow(
        np.maximum(shown, low),
        extent=(kx[0] - half_x, kx[-1] + half_x, ky[-1] + half_y, ky[0] - half_y),
        origin="upper",
        cmap="gray_r",
        norm=LogNorm(low, high),
    )
    _ring(ax, peaks, _LATTICE_COLOR, "atomic lattice")
    ax.set(xlim=(-reach, reach), ylim=(reach, -reach))
    ax.set_xlabel("kx (cycles/nm)", fontsize=9)
    ax.set_ylabel("ky (cycles/nm)", fontsize=9)
    ax.locator_params(nbins=5)
    ax.tick_params(labelsize=8, length=2)
    if title:
        ax.set_title(title, loc="left", fontsize=10, parse_math=False)
    add_color_bar(ax, artist, f"amplitude ({unit})")
    if artist.colorbar:  # plain numbers: mathtext is slow, and not safe in threads
        artist.colorbar.formatter = StrMethodFormatter("{x:g}")
        artist.colorbar.minorformatter = NullFormatter()
    return artist


def quality_figure(
    image: ArrayLike,
    size_nm: float | tuple[float, float],
    quality: Quality,
    *,
    unit: str = "pm",
    title: str = "",
) -> Figure:
    """The leveled image, its spectrum with the peaks, and the score and diagnosis in words."""
    figure = Figure(figsize=(10, 4.9))
    image_ax, spectrum_ax = figure.add_axes((0.06, 0.2, 0.35, 0.72)), figure.add_axes((0.55, 0.2, 0.35, 0.72))
    draw_image(image_ax, level(image), size_nm, unit=unit, title=title[-60:])
    score = f"score {quality.score:.2f} \u00b1 {quality.score_sd:.2f}"
    draw_spectrum(spectrum_ax, image, size_nm, quality.peaks_per_nm, unit=unit, title=score)
    if quality.superstructure:
        _ring(spectrum_ax, quality.superstructure.peaks_per_nm, _SUPERSTRUCTURE_COLOR, "superstructure")
        if not quality.has_lattice:
            reach = min(spectrum_ax.get_xlim()[1], _reach_per_nm(quality.superstructure.peaks_per_nm))
            spectrum_ax.set(xlim=(-reach, reach), ylim=(reach, -reach))
    if quality.has_lattice or quality.superstructure:
        spectrum_ax.legend(loc="upper right", fontsize=8, markerscale=0.6)
    diagnosis = textwrap.fill(quality.diagnosis, 140, max_lines=3)
    figure.text(0.02, 0.02, diagnosis, fontsize=9, va="bottom", parse_math=False)
    return figure


def _reach_per_nm(peaks_per_nm: NDArray) -> float:
    """How far from zero to show the spectrum, so that these peaks stand apart."""
    if not len(peaks_per_nm):
        return _ATOMIC_VIEW_PER_NM
    radius = np.hypot(*peaks_per_nm.T).max()
    return float(np.clip(_ATOMIC_VIEW_PER_NM, *np.multiply(_VIEW_IN_PEAK_RADII, radius)))


def _ring(ax: Axes, peaks_per_nm: ArrayLike, color: str, label: str) -> None:
    peaks = np.reshape(peaks_per_nm, (-1, 2))
    if len(peaks):
        kx, ky = np.concatenate([peaks, -peaks]).T
        ax.scatter(kx, ky, s=150, facecolors="none", edgecolors=color, linewidths=1.2, label=label)
