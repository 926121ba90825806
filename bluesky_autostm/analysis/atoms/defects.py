"""Vacancies and adatoms, judged by the atoms around them, so that every grain has its own."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from ..inputs import filled
from ..spectrum import sd_about_median
from .geometry import Spacing, inside, pixel_at, translations
from .pixels import smoothed, without_line_offsets

_NEIGHBORS = 12  # enough to reach the next equivalent atoms in a honeycomb
_IN_LINE = 0.25  # spacings by which an atom may miss the place that a row of others points to
_ON_SITE = 0.35  # spacings
_LEAST_ROWS = 3
_COMPASS = np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1]])
_LOOSEST_LAYER = 1.3  # third neighbor's distance over the first's: 1.1 in a glass, 1.7 for random points
_DEEP_SD = 4.0


def find_vacancies(image: NDArray, xy_px: NDArray, spacing: Spacing, cell_px: NDArray | None) -> NDArray:
    """Return the hollows at which several rows of the atoms `xy_px` lack their next one.

    `image` is NaN where nothing can be judged.
    """
    if len(xy_px) <= _NEIGHBORS:
        return np.empty((0, 2))
    # A lattice points the way from the atoms that it repeats. Elsewhere, three atoms in a row do; a
    # sample of such rows within the lattice as well tells how much heights scatter.
    ordered = np.empty(0, int)
    steps_px = np.empty((0, 2))
    if cell_px is not None:
        ordered = np.flatnonzero(_share_repeated(xy_px, xy_px, spacing, cell_px, image) >= 0.5)
        steps_px = translations(cell_px, 6)
    middles = np.setdiff1d(np.arange(len(xy_px)), np.delete(ordered, np.s_[:: 1 + len(ordered) // 200]))
    first, second, third = _rows_of_three(middles, xy_px, spacing)
    next_px = (4 * xy_px[third] + xy_px[second] - 2 * xy_px[first]) / 3  # by least squares
    next_px = np.vstack([next_px, (xy_px[ordered, None] + steps_px).reshape(-1, 2)])
    last = np.append(third, np.repeat(ordered, len(steps_px)))
    empty = inside(next_px, image.shape) & (spacing.nearest(next_px, xy_px, 0.6)[0] > 0.6)
    next_px, last = next_px[empty], last[empty]
    scaled = spacing.scaled(next_px)
    votes = KDTree(scaled).query_ball_point(scaled, _IN_LINE)
    count = np.array([len(rows) for rows in votes], int)
    best = votes[(count >= _LEAST_ROWS) & spacing.strongest(next_px, count, 0.6)]
    if not len(best):
        return np.empty((0, 2))
    sites_px = np.array([next_px[rows].mean(0) for rows in best])

    # Rows go on beyond a vacancy, and not beyond the edge of a grain or an island.
    site, ends = np.repeat(np.arange(len(best)), [len(rows) for rows in best]), last[np.concatenate(best)]
    beyond_px = 2 * sites_px[site] - xy_px[ends]
    miss, beyond = spacing.nearest(beyond_px, xy_px, _IN_LINE)
    go_on = np.isfinite(miss)
    crossings = np.bincount(site, go_on)
    vacant = crossings > np.maximum(0.5 * np.bincount(site, go_on | _is_judged(beyond_px, image)), 1)
    vacant &= _is_judged(sites_px[:, None] + 0.45 * _COMPASS @ spacing.axes_px, image).all(1)

    # The image has to be lower there than on nearly all of those rows, by more than atoms' heights scatter.
    heights = ndimage.gaussian_filter(without_line_offsets(filled(image)), spacing.chords_px[::-1] / 6)
    tops = pixel_at(heights, xy_px)
    depths = np.where(go_on, (tops[ends] + tops[beyond]) / 2 - pixel_at(heights, sites_px)[site], np.inf)
    scatter = sd_about_median(tops[second] - (tops[first] + tops[third]) / 2)
    rises = tops - pixel_at(smoothed(heights, 1.5 * spacing.xy_px), xy_px)
    corrugation = np.median(rises)
    # They scatter more in places, as in the standing waves beside a step. A slope does not count.
    mean, square = (
        np.bincount(site, go_on * (rises[ends] ** power + rises[beyond] ** power))
        / np.maximum(2 * crossings, 1)
        for power in (1, 2)
    )
    scatter_here = np.sqrt(np.maximum(square - mean**2, 0))
    least = np.maximum(_DEEP_SD * np.maximum(scatter_here, scatter), corrugation)
    vacant &= np.bincount(site, depths < least[site]) <= crossings / 4

    if cell_px is not None:  # a hole in every cell is part of the structure
        in_grain = np.bincount(site, np.isin(ends, ordered)) > np.bincount(site) / 2
        vacant &= ~in_grain | (_share_repeated(sites_px, xy_px, spacing, cell_px, image) >= 0.5)
    return sites_px[vacant]


def find_adatoms(
    image: NDArray,
    xy_px: NDArray,
    strength: NDArray,
    usual: NDArray,
    spacing: Spacing,
    cell_px: NDArray | None,
) -> NDArray:
    """Mark the atoms that are no part of a layer. `usual` is the strength of each one's like."""
    if len(xy_px) <= _NEIGHBORS:
        return np.ones(len(xy_px), bool)
    neighbors = spacing.neighbors(xy_px, xy_px, _NEIGHBORS + 1)[:, 1:]
    brighter = 1 + max(0.5, 5 * sd_about_median(strength / usual))
    on_top = strength > brighter * np.maximum(usual, np.percentile(strength[neighbors], 70, axis=1))
    if cell_px is None:
        first, _, third = spacing.length(xy_px[neighbors[:, :3]] - xy_px[:, None]).T
        return on_top | (np.median(third / first) > _LOOSEST_LAYER)
    repeated = _share_repeated(xy_px, xy_px, spacing, cell_px, image)
    return on_top | ((repeated < 0.2) & (np.median(repeated[neighbors], axis=1) > 0.7))


def _rows_of_three(middles: NDArray, xy_px: NDArray, spacing: Spacing) -> tuple[NDArray, ...]:
    """The indices of three atoms that lie evenly along a line, about each of `middles`."""
    near = spacing.neighbors(xy_px[middles], xy_px, _NEIGHBORS + 1)[:, 1:]
    second, first = np.repeat(middles, near.shape[1]), near.ravel()
    miss, third = spacing.nearest(2 * xy_px[second] - xy_px[first], xy_px, _IN_LINE)
    row = miss < _IN_LINE
    return first[row], second[row], third[row]


def _is_judged(xy_px: NDArray, image: NDArray) -> NDArray:
    points = xy_px.reshape(-1, 2)
    return (inside(points, image.shape) & np.isfinite(pixel_at(image, points))).reshape(xy_px.shape[:-1])


def _share_repeated(
    points_px: NDArray, xy_px: NDArray, spacing: Spacing, cell_px: NDArray, image: NDArray
) -> NDArray:
    """The share of each point's copies in the cells around, where those can be judged, that hold an atom."""
    copies_px = points_px[:, None] + translations(cell_px, 6)
    judged = _is_judged(copies_px, image)
    taken = spacing.nearest(copies_px, xy_px, _ON_SITE)[0] < _ON_SITE
    return (taken & judged).sum(1) / np.maximum(judged.sum(1), 1)
