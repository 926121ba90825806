"""Sweeps as a format's reader finds them: in the order of measuring, and not yet scaled or chosen."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bluesky_autostm.files.channel import Raw, Settings
from bluesky_autostm.files.limits import check_spectra
from bluesky_autostm.files.spectra import Values

Layout = NDArray[np.intp]
"""For each spectrum of the result, its number in the order of measuring."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Signal:
    """One signal in one direction. Its values, in `unit`, are `raw * scale + offset`."""

    name: str
    unit: str
    raw: Raw
    """`[spectrum, point]`. The spectra that were never measured may be missing at the end."""
    backward: bool = False
    scale: float = 1.0
    offset: float = 0.0


@dataclass(frozen=True, kw_only=True, eq=False)
class Recording:
    """The sweeps of one file. The fields mean what they do in `Spectra`, in the order of measuring."""

    axis: Values
    axis_unit: str
    signals: Sequence[Signal]
    settings: Settings
    layout: Layout | None = None
    """None for the plain order."""
    xy_nm: Values | None = None
    z_pm: Values | None = None
    topography_pm: Values | None = None
    lost: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def grid_layout(
    shape: tuple[int, int], points: int, xy_nm: Values | None = None, angle_deg: float = 0
) -> Layout:
    """Lay out a grid that was measured row by row, with its top row first and x rising along each row.

    The stored places decide, since rows may alternate in direction and start at any corner. `angle_deg` is
    the frame's, counterclockwise. Without places, rows run from the bottom left.
    """
    check_spectra(math.prod(shape), points, shape)
    order = np.arange(math.prod(shape)).reshape(shape)
    places = np.full((order.size, 2), np.nan)
    if xy_nm is not None:
        places[: len(xy_nm)] = xy_nm[: order.size]
    turned = (places @ [1, 1j] * np.exp(-1j * np.deg2rad(angle_deg))).reshape(shape)

    def heading(steps: Raw) -> Raw:
        return np.nansum(steps, axis=-1)

    along = heading(np.diff(turned, axis=1))
    is_reversed = (along * along[0].conj()).real < 0
    order[is_reversed], turned[is_reversed] = order[is_reversed, ::-1], turned[is_reversed, ::-1]
    across, along = heading(np.diff(turned, axis=0).ravel()), along[0]
    if min(shape) > 1 and abs(along.imag) > 2 * abs(along.real):  # the fast axis is y
        order, along, across = order.T, across, along
    return order[:: 1 if across.imag < 0 else -1, :: -1 if along.real < 0 else 1]


def heights_at_places(topography_pm: Values, layout: Layout) -> Values:
    """The mean height of each cell of a grid that covers the image, in the order of measuring."""
    heights = topography_pm
    for axis, cells in enumerate(layout.shape):
        starts = np.arange(cells) * heights.shape[axis] // cells
        counts = np.maximum(np.diff(starts, append=heights.shape[axis]), 1)
        heights = np.add.reduceat(heights, starts, axis) / np.expand_dims(counts, 1 - axis)
    in_order = np.full(layout.max() + 1, np.nan)
    in_order[layout] = heights
    return in_order
