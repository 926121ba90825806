"""Plots and images as data within the page."""

import logging
from base64 import b64encode
from collections.abc import Callable
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import Normalize, to_hex
from matplotlib.figure import Figure
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from bluesky_autostm.views.image import color_limits, image_colors, scale_bar_nm, ticks_nm, top_left_nm

from .parts import Picture, Thumbnail

logger = logging.getLogger(__name__)

# Every plot is 3.3 inches wide, so that type of 8 pt is about 10 px high on a phone of 320 px. It is drawn
# on a larger sheet and cut out, which takes half the time of a layout engine and never clips a label.
_SHEET_INCHES, _WINDOW_INCHES = (4.5, 4.6), (0.6, 3.9)
_PLOT_INCHES, _IMAGE_INCHES = (1.15, 2.3, 2.65, 2.1), (1.15, 2.3, 2.1, 2.1)  # left, bottom, width, height
DPI = 220
_MARGIN_PX = 6


def plot(draw: Callable[..., Any], *arguments: Any, note: str = "") -> Picture:
    """Return what `draw(ax, *arguments)` draws. Its title becomes the caption, and `note` follows that."""
    figure = Figure(figsize=_SHEET_INCHES, dpi=DPI, facecolor="white")
    canvas = FigureCanvasAgg(figure)
    ax = figure.add_axes(_on_sheet(_PLOT_INCHES))
    try:
        draw(ax, *arguments)
        title = ax.get_title("left")
        ax.set_title("", loc="left", y=1)  # at a fixed height it costs no search for a free place
        if ax.child_axes:  # a color bar
            ax.set_position(_on_sheet(_IMAGE_INCHES))
        canvas.draw()
    except Exception as error:  # one odd frame must not cost the whole report
        logger.warning("A picture could not be drawn", exc_info=True)
        return Picture(title="A picture could not be drawn", note=str(error))
    pixels = Image.fromarray(_cut_out(np.asarray(canvas.buffer_rgba())))
    return Picture(
        title=title,
        note=note,
        uri=_data_uri(pixels, quality=80),
        width_px=pixels.width,
        height_px=pixels.height,
        labels=_labels(ax),
    )


def thumbnail(
    image: ArrayLike,
    size_nm: tuple[float, float],
    unit: str,
    *,
    center_nm: tuple[float, float] = (0.0, 0.0),
    angle_deg: float = 0.0,
    most_px: int = 512,
    cmap: str | None = None,
) -> Thumbnail:
    """Return an image as it is given, with at most `most_px` pixels a side."""
    low, high = color_limits(image)
    colors = image_colors(cmap)
    pixels = Image.fromarray(colors(Normalize(low, high)(np.ma.masked_invalid(image)), bytes=True))
    pixels.thumbnail((most_px, most_px))
    x_ticks, y_ticks = (
        {f"{tick:g}": (tick - first) / length for tick in ticks_nm(first, length)}
        for first, length in zip(top_left_nm(size_nm, center_nm, angle_deg), size_nm, strict=True)
    )
    turned = f" from the center, ({center_nm[0]:.1f}, {center_nm[1]:.1f}); turned by {angle_deg:g}°"
    return Thumbnail(
        uri=_data_uri(pixels, quality=60 if max(pixels.size) > 128 else 90),
        aspect=size_nm[0] / size_nm[1],
        bar_nm=(bar_nm := scale_bar_nm(size_nm[0])),
        bar_share=bar_nm / size_nm[0],
        x_ticks=x_ticks,
        y_ticks=y_ticks,
        axes="x and y in nm" + turned * bool(angle_deg),
        span=f"{np.format_float_positional(high - low, 2, fractional=False, trim='-')} {unit}",
        colors=[to_hex(color) for color in colors(np.linspace(0, 1, 5))],
    )


def _on_sheet(inches: tuple[float, ...]) -> tuple[float, float, float, float]:
    return tuple(np.divide(inches, _SHEET_INCHES * 2))


def _cut_out(sheet: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return the usual width of the sheet and whatever sticks out of it, from the first ink to the last."""
    inked = sheet.view(np.uint32)[..., 0] != 0xFFFFFFFF
    window = np.multiply(_WINDOW_INCHES, DPI).astype(int)
    rows, columns = np.flatnonzero(inked.any(axis=1)), np.r_[np.flatnonzero(inked.any(axis=0)), window]
    if not rows.size:
        return sheet[:1]
    return sheet[max(rows[0] - _MARGIN_PX, 0) : rows[-1] + _MARGIN_PX, columns.min() : columns.max() + 1]


def _labels(ax: Axes) -> str:
    words = [ax.get_xlabel(), ax.get_ylabel(), *(bar.get_ylabel() for bar in ax.child_axes)]
    entries = box.get_texts() if (box := ax.get_legend()) else []
    return "; ".join(filter(None, [*words, *(text.get_text() for text in (*entries, *ax.texts))]))


def _data_uri(pixels: Image.Image, quality: int) -> str:
    buffer = BytesIO()
    pixels.convert("RGB").save(buffer, "webp", quality=quality, method=1)
    return f"data:image/webp;base64,{b64encode(buffer.getvalue()).decode()}"
