"""One image, drawn the same way everywhere."""

from typing import Any

import numpy as np
from matplotlib import colormaps, patheffects
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Colormap
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray

from bluesky_autostm.analysis import level
from bluesky_autostm.analysis.frames import picture
from bluesky_autostm.model import Frame
from bluesky_autostm.views.style import label

_TICK_STEPS = 5  # at most, along a side
_UNSCANNED = "#b8bcc4"
_CLIPPED_PERCENT = 0.5  # at each end, so that a spike does not take the whole color scale


def draw_image(
    ax: Axes,
    image: ArrayLike,
    size_nm: float | tuple[float, float],
    *,
    unit: str = "pm",
    title: str | None = None,
    cmap: str | Colormap | None = None,
    limits: tuple[float, float] | None = None,
    corner_nm: ArrayLike = (0.0, 0.0),
) -> AxesImage:
    """Draw an image with axes in nm, a scale bar and a color bar.

    Parameters
    ----------
    ax
        Where to draw. Its coordinates become nm, with y running down the rows.
    image
        `[row, column]`, row 0 at the top. It is drawn as given, without leveling.
    size_nm
        (width, height), or one number.
    unit, title
        The color bar's label, and the text above the image.
    cmap, limits
        The color map, and the values at its ends. By default the most extreme pixels are ignored.
    corner_nm
        The (x, y) that the axes show at the image's top left corner.

    Returns
    -------
    matplotlib.image.AxesImage

    Examples
    --------
    >>> draw_image(ax, level(scan.z_pm), scan.size_nm)  # doctest: +SKIP
    """
    width_nm, height_nm = (float(side) for side in np.broadcast_to(size_nm, 2))
    left_nm, top_nm = np.asarray(corner_nm, float)
    low, high = limits or color_limits(image)
    artist = ax.imshow(
        image,
        extent=(left_nm, left_nm + width_nm, top_nm + height_nm, top_nm),
        origin="upper",
        cmap=image_colors(cmap),
        vmin=low,
        vmax=high,
    )
    ax.set(xlim=(left_nm, left_nm + width_nm), ylim=(top_nm + height_nm, top_nm), frame_on=False)
    ax.set_xticks(ticks_nm(left_nm, width_nm))
    ax.set_yticks(ticks_nm(top_nm, height_nm, max(2, round(_TICK_STEPS * min(height_nm / width_nm, 1)))))
    ax.ticklabel_format(useOffset=False)
    label(ax, title or "", "x (nm)", "y (nm)", grid=False)
    add_color_bar(ax, artist, unit)
    _draw_scale_bar(ax, width_nm)
    return artist


def draw_frame(ax: Axes, frame: Frame, title: str = "", cmap: str | None = None) -> None:
    """Draw a frame's leveled image, on the axes that `top_left_nm` describes."""
    image, unit = picture(frame)
    draw_on_frame(ax, level(image), frame, unit=unit, title=title, cmap=cmap)


def draw_on_frame(ax: Axes, values: ArrayLike, frame: Frame, **style: Any) -> AxesImage:
    """Draw any values that cover `frame`. `style` is as for `draw_image`."""
    corner_nm = top_left_nm(frame.size_nm, frame.center_nm, frame.angle_deg)
    artist = draw_image(ax, values, frame.size_nm, corner_nm=corner_nm, **style)
    name_turned_axes(ax, frame)
    return artist


def name_turned_axes(ax: Axes, frame: Frame) -> None:
    if frame.angle_deg:
        x_nm, y_nm = frame.center_nm
        ax.set_xlabel(f"nm from the center, ({x_nm:.1f}, {y_nm:.1f})")
        ax.set_ylabel(f"nm; turned by {frame.angle_deg:g}°")


def top_left_nm(size_nm: ArrayLike, center_nm: ArrayLike, angle_deg: float) -> NDArray[np.float64]:
    """Return what a frame's axes show at its top left corner.

    They show the scanner's coordinates. No axes along the edges of a turned frame can, so those count from
    its center.
    """
    return np.asarray((0, 0) if angle_deg else center_nm) - np.divide(size_nm, 2)


def on_axes_nm(frame: Frame, scanner_nm: ArrayLike) -> NDArray[np.float64]:
    """Convert scanner coordinates to those of the axes on which `frame` is drawn."""
    corner_nm = top_left_nm(frame.size_nm, frame.center_nm, frame.angle_deg)
    return (frame.to_pixels(scanner_nm) + 0.5) * frame.pixel_nm + corner_nm


def ticks_nm(first_nm: float, length_nm: float, steps: int = _TICK_STEPS) -> list[float]:
    """Return round positions along one side of an image."""
    ticks = np.asarray(MaxNLocator(steps, steps=[1, 2, 5, 10]).tick_values(first_nm, first_nm + length_nm))
    return (ticks[abs((ticks - first_nm) / length_nm - 0.5) < 0.5 + 1e-6] + 0.0).tolist()


def image_colors(cmap: str | Colormap | None = None) -> Colormap:
    """Return the color map for images, with unscanned pixels in gray."""
    return colormaps.get_cmap(cmap or "magma").with_extremes(bad=_UNSCANNED)


def color_limits(image: ArrayLike) -> tuple[float, float]:
    """Return the range of the color scale, which ignores the few most extreme pixels."""
    values = np.ma.masked_invalid(image).compressed()
    if not values.size:
        return 0.0, 1.0
    low, high = np.percentile(values, [_CLIPPED_PERCENT, 100 - _CLIPPED_PERCENT])
    return float(low), float(high)


def add_color_bar(ax: Axes, artist: ScalarMappable, quantity: str) -> None:
    """Put a slim color bar beside `ax`, exactly as tall as it is."""
    bar = ax.figure.colorbar(artist, cax=ax.inset_axes((1.03, 0, 0.04, 1)))
    bar.set_label(quantity, fontsize=9, parse_math=False)
    bar.ax.tick_params(labelsize=8, length=2)
    if isinstance(bar.locator, MaxNLocator):
        bar.locator.set_params(nbins=_TICK_STEPS, steps=[1, 2, 5, 10])
    bar.ax.set_frame_on(False)


def scale_bar_nm(width_nm: float) -> float:
    """Return the longest round length that takes about a third of an image's width, or less."""
    longest_nm = 0.35 * width_nm
    decade = 10 ** np.floor(np.log10(longest_nm))
    return float(max(step for step in (1, 2, 5) if step == 1 or step * decade <= longest_nm) * decade)


def _draw_scale_bar(ax: Axes, width_nm: float) -> None:
    length_nm = scale_bar_nm(width_nm)
    share = length_nm / width_nm
    ax.plot(
        [0.05, 0.05 + share],
        [0.06, 0.06],
        transform=ax.transAxes,
        color="white",
        linewidth=3,
        solid_capstyle="butt",
        path_effects=[patheffects.withStroke(linewidth=4.5, foreground="black", capstyle="butt")],
    )
    ax.annotate(
        f"{length_nm:g} nm",
        (0.05 + share / 2, 0.06),
        xycoords="axes fraction",
        xytext=(0, 4),
        textcoords="offset points",
        ha="center",
        va="bottom",
        color="white",
        fontsize=9,
        fontweight="bold",
        path_effects=[patheffects.withStroke(linewidth=2, foreground="black")],
    )
