"""Choose the squares of an overview in which to image."""

from collections.abc import Iterator
from itertools import islice, takewhile
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from ..inputs import as_image, as_size
from .terrain import Terrain, map_terrain

_MOST_SQUARES = 100
_EVEN = 3.0  # noise alone makes the spans of height in squares differ by up to this factor
_BEND_PM_PER_NM = 5.0  # what the scanner's bow may leave across a large square


class Square(NamedTuple):
    """A place for a frame."""

    center_nm: tuple[float, float]  # from the overview's top left corner
    blocked: float  # the share of it that steps and debris cover


def find_flat_areas(z_pm: ArrayLike, size_nm: ArrayLike, frame_nm: float = 10) -> NDArray[np.float64]:
    """Find the squares of an overview that are flat, clean and clear of steps.

    Atoms, reconstructions, a moire and point defects are allowed in a square. Debris is not: whatever is
    higher than a single atom looks, or wider than a point defect. The best square has the most bare
    terrace around it.

    Parameters
    ----------
    z_pm
        The heights as scanned, `[row, column]`, with NaN where there are none. They need no leveling.
    size_nm
        The overview's width and height, or one number for both.
    frame_nm
        The side of a square.

    Returns
    -------
    numpy.ndarray
        (n, 2): the centers (x, y) in nm from the top left corner, best first. The squares do not overlap.
        There are 100 at most, and none if none fits.

    Examples
    --------
    >>> y, x = np.mgrid[:100, :100]
    >>> z_pm = 200.0 * (x > 30) + 5 * y + np.random.default_rng(0).normal(size=(100, 100))
    >>> x_nm, y_nm = find_flat_areas(z_pm, size_nm=50, frame_nm=20)[0]
    >>> bool(x_nm - 10 > 15), len(find_flat_areas(z_pm, size_nm=50, frame_nm=40))
    (True, 0)
    """
    image, size = as_image(z_pm), as_size(size_nm)
    if isinstance(frame_nm, bool) or not (isinstance(frame_nm, Real) and 1e-3 < float(frame_nm) < np.inf):
        raise ValueError(f"frame_nm is {frame_nm!r}. Give the side of the square in nm, as one number.")
    if frame_nm <= size.min() and frame_nm < 2 * (pixel_nm := (size / image.shape[::-1]).max()):
        raise ValueError(
            f"Pixels of {pixel_nm:.3g} nm cannot show what lies in a square of {frame_nm:g} nm. "
            f"Give a finer overview, or a frame_nm of {2 * pixel_nm:.3g} or more."
        )
    squares = rank_squares(map_terrain(image, size), frame_nm, prefer_bare=True)
    clean = takewhile(lambda square: not square.blocked, islice(squares, _MOST_SQUARES))
    return np.array([square.center_nm for square in clean]).reshape(-1, 2)


def rank_squares(terrain: Terrain, frame_nm: float, *, prefer_bare: bool = False) -> Iterator[Square]:
    """Yield squares that do not overlap: the clean ones, roomiest first, and then the least blocked.

    Unless `prefer_bare`, point defects have no say, so that their density in the squares is the sample's.
    """
    columns, rows = np.maximum(np.ceil(frame_nm / terrain.pixel_nm - 1e-6), 1).astype(int)
    if rows > terrain.unseen.shape[0] or columns > terrain.unseen.shape[1]:
        return
    side = int(rows), int(columns)
    blocked = _sums(terrain.blocked, side) / (rows * columns)
    span_pm = _valid(ndimage.morphological_gradient(terrain.terraces_pm, side), side)
    is_bent = span_pm > max(2 * terrain.rise_pm, _BEND_PM_PER_NM * frame_nm)
    blocked[is_bent & (blocked == 0)] = 1 / (rows * columns)
    room_nm = _room_nm(blocked > 0, terrain.pixel_nm)
    merit = room_nm
    if prefer_bare:
        spots = _sums(terrain.spots, side)
        # Keeping clear of steps comes first, since drift and creep move a frame.
        merit = np.minimum(room_nm, frame_nm / 4) + frame_nm / 4 / (1 + np.log1p(np.maximum(spots, 0)))
        # What is too low to count as a step still marks a square as less even than the best.
        unevenness = np.maximum(span_pm / (_EVEN * span_pm[blocked == 0].min(initial=np.inf) + 1e-9), 1)
        is_marked = (blocked > 0) | (spots > 1e-3) | (unevenness > 2)
        merit += _room_nm(is_marked, terrain.pixel_nm) / 2 + 1e-3 * room_nm
        merit /= unevenness
    merit = np.where(blocked > 0, -blocked, merit)
    merit[_sums(terrain.unseen, side) > 0] = -np.inf
    while merit.flat[best := merit.argmax()] > -np.inf:
        top, left = np.unravel_index(best, merit.shape)
        x_nm, y_nm = (np.array([left + columns / 2, top + rows / 2]) * terrain.pixel_nm).tolist()
        yield Square((x_nm, y_nm), float(blocked[top, left]))
        merit[max(top - rows + 1, 0) : top + rows, max(left - columns + 1, 0) : left + columns] = -np.inf


def _sums(values: NDArray, side: tuple[int, int]) -> NDArray[np.float64]:
    """Return the sum over each square that fits, indexed by its top left pixel."""
    totals = np.pad(values.cumsum(axis=0, dtype=float).cumsum(axis=1), ((1, 0), (1, 0)))
    strips = totals[side[0] :] - totals[: -side[0]]
    return strips[:, side[1] :] - strips[:, : -side[1]]


def _valid(centered: NDArray, side: tuple[int, int]) -> NDArray:
    """Index a filter's result as `_sums` does."""
    top, left = side[0] // 2, side[1] // 2
    return centered[top:, left:][: centered.shape[0] - side[0] + 1, : centered.shape[1] - side[1] + 1]


def _room_nm(is_taken: NDArray, pixel_nm: NDArray) -> NDArray:
    """Return how far each square could move before it meets an obstacle, or leaves the image."""
    return ndimage.distance_transform_edt(np.pad(~is_taken, 1), pixel_nm[::-1])[1:-1, 1:-1]
