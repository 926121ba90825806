"""One image, drawn the same way everywhere."""

import numpy as np
from matplotlib import colormaps, patheffects
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Colormap
from matplotlib.image import AxesImage
from numpy.typing import ArrayLike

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
) -> AxesImage:
    """Draw an image with a scale bar and a color bar.

    Parameters
    ----------
    ax
        Where to draw. Its coordinates become nm from the image's top left corner.
    image
        `[row, column]`, row 0 at the top. It is drawn as given, without leveling.
    size_nm
        (width, height), or one number.
    unit, title
        The color bar's label, and the text above the image.
    cmap, limits
        The color map, and the values at its ends. By default the most extreme pixels are ignored.

    Returns
    -------
    matplotlib.image.AxesImage

    Examples
    --------
    >>> draw_image(ax, level(scan.z_pm), scan.size_nm)  # doctest: +SKIP
    """
    width_nm, height_nm = (float(side) for side in np.broadcast_to(size_nm, 2))
    low, high = limits or color_limits(image)
    artist = ax.imshow(
        image,
        extent=(0, width_nm, height_nm, 0),
        origin="upper",
        cmap=image_colors(cmap),
        vmin=low,
        vmax=high,
    )
    ax.set(xticks=[], yticks=[], xlim=(0, width_nm), ylim=(height_nm, 0), frame_on=False)
    if title:
        ax.set_title(title, loc="left", fontsize=10, parse_math=False)
    add_color_bar(ax, artist, unit)
    _draw_scale_bar(ax, width_nm)
    return artist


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


def add_color_bar(ax: Axes, artist: ScalarMappable, label: str) -> None:
    """Put a slim color bar beside `ax`, exactly as tall as it is."""
    bar = ax.figure.colorbar(artist, cax=ax.inset_axes((1.03, 0, 0.04, 1)))
    bar.set_label(label, fontsize=9)
    bar.ax.tick_params(labelsize=8, length=2)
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
