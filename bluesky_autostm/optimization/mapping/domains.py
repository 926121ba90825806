"""Domains that the topography hides: regions whose spectra differ abruptly, and the walls between them.

A Gaussian process blurs a wall over the distance between measured places. Here the places are sorted into
domains instead, and a smooth line is drawn between them. Where the line is in doubt, the next places go.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import distance_transform_edt, gaussian_filter, gaussian_gradient_magnitude
from scipy.optimize import nnls
from scipy.signal import fftconvolve
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.special import ndtr

from .grid import Array, Grid, Mask, Places, Steps, weighted_quantile

MOST_DOMAINS = 4
WALL_WIDTHS_PX = (0.0, 1.0, 2.5)  # the fit mixes these into the wall's true profile

_FEWEST_PLACES = 3
_SEPARATION = 5.0  # in standard deviations within a domain; halving a smooth spread gives 2 to 3
_MOST_IN_BETWEEN = 0.5  # the area of the wall itself, over that of the smaller domain
_DOUBT = 0.35  # the wall's error, as a share of the distance to the nearest measured place
_MOST_SUPPORT = 300


@dataclass(frozen=True, kw_only=True)
class Domains:
    count: int
    chances: Array  # [place, domain]
    patterns: Array  # [place, width and domain]: the chances, blurred
    near_wall: Array  # [place], up to 1

    @classmethod
    def none(cls, grid: Grid) -> "Domains":
        blank = np.zeros((grid.size, MOST_DOMAINS * len(WALL_WIDTHS_PX)), np.float32)
        return cls(count=1, chances=blank[:, :MOST_DOMAINS], patterns=blank, near_wall=blank[:, 0])


def find_domains(grid: Grid, places: Places, values: Array) -> Steps[Domains]:
    """Find domains in `values` [place, component], from which the topography's part has been removed."""
    labels = _labels(grid, places, values[:, :6])
    count = labels.max() + 1
    if count == 1:
        return Domains.none(grid)
    sides = []
    for label in range(count if count > 2 else 1):
        yield
        sides.append(_side(grid, places, labels == label))
    domain = np.argmax(sides if count > 2 else [sides[0], -sides[0]], axis=0)
    domain.flat[places] = labels

    doubt_px = _DOUBT * grid.nearest(places)[1].reshape(grid.shape) + 1e-3
    chances = np.zeros((MOST_DOMAINS, *grid.shape), np.float32)
    for label in range(count):
        inside = domain == label
        depth_px = np.where(
            inside, distance_transform_edt(inside) - 0.5, 0.5 - distance_transform_edt(~inside)
        )
        chances[label] = ndtr(depth_px / doubt_px)
    chances /= chances.sum(axis=0)
    patterns = np.concatenate([gaussian_filter(chances, (0, width, width)) for width in WALL_WIDTHS_PX])
    near_wall = gaussian_gradient_magnitude(chances, 1.5, axes=(1, 2)).max(axis=0).ravel()
    return Domains(
        count=count,
        chances=chances.reshape(MOST_DOMAINS, -1).T,
        patterns=np.ascontiguousarray(patterns.reshape(len(patterns), -1).T),
        near_wall=near_wall / near_wall.max(),
    )


def _labels(grid: Grid, places: Places, values: Array) -> Places:
    """Split the places in two, again and again, while the two parts are distinct and each lies together."""
    labels, points, areas = np.zeros(len(places), int), grid.points(places), grid.areas(places)
    untried = [0]
    while untried and labels.max() + 1 < MOST_DOMAINS:
        members = np.flatnonzero(labels == (label := untried.pop(0)))
        upper = _split(points[members], values[members], areas[members])
        if upper is not None:
            labels[members[upper]] = labels.max() + 1
            untried += [label, labels.max()]
    return labels


def _split(points: Places, values: Array, areas: Array) -> Mask | None:
    if len(points) < 4 * _FEWEST_PLACES or not np.ptp(values) > 0:
        return None
    values = (values - areas @ values / areas.sum()) / values.std()
    neighbors = KDTree(points).query(points, 4)[1][:, 1:]
    jumps = (values[neighbors] - values[:, None]).reshape(-1, values.shape[1])
    largest = jumps[np.argsort(-np.sum(jumps**2, axis=1))[[0, len(jumps) // 30]]]
    best, best_separation = None, _SEPARATION
    for direction in [*np.eye(values.shape[1])[:3], *largest]:
        upper, separation = _two_clusters(values, areas, direction)
        if separation > best_separation and _lie_together(upper, neighbors, areas):
            best, best_separation = upper, separation
    return best


def _two_clusters(values: Array, areas: Array, direction: Array) -> tuple[Mask, float]:
    """Alternate Otsu's threshold with Fisher's direction. Return the upper cluster and how distinct it is."""
    for _ in range(3):
        along = values @ direction
        order = np.argsort(along)
        weight = np.cumsum(areas[order] / areas.sum())[:-1]
        between = np.cumsum((areas * along)[order])[:-1] ** 2 / (weight * (1 - weight))
        upper = along > along[order[between.argmax()]]
        if min(upper.sum(), (~upper).sum()) < _FEWEST_PLACES:
            return upper, 0.0
        means = np.array([areas[side] @ values[side] / areas[side].sum() for side in (~upper, upper)])
        within = values - means[upper.astype(int)]
        spread = (within.T * areas) @ within / areas.sum()
        direction = np.linalg.solve(spread + 0.01 * np.eye(len(spread)), means[1] - means[0])
    low, high = (weighted_quantile(along[side], areas[side], 0.5) for side in (~upper, upper))
    deviations = np.abs(along - np.where(upper, high, low))
    sd = max(weighted_quantile(deviations[side], areas[side], 0.68) for side in (~upper, upper))
    upper = along > (low + high) / 2
    smaller = min(upper, ~upper, key=lambda side: areas[side].sum())
    in_between = np.abs(along - (low + high) / 2) < 0.25 * (high - low)
    if not smaller.any() or areas[in_between].sum() > _MOST_IN_BETWEEN * areas[smaller].sum():
        return upper, 0.0
    # A few places can look alike by chance, the more so as the direction was chosen for it.
    return upper, (high - low) / max(sd, 1e-6 * (high - low)) / (1 + 4 / smaller.sum())


def _lie_together(upper: Mask, neighbors: Places, areas: Array) -> bool:
    for side in (upper, ~upper):
        if side.sum() < _FEWEST_PLACES:
            return False
        by_chance = areas[side].sum() / areas.sum()
        alike = np.average(side[neighbors[side]].mean(axis=1), weights=areas[side])
        if by_chance <= 0.5 and alike < by_chance + 0.3 * (1 - by_chance):
            return False
    return True


def _side(grid: Grid, places: Places, inside: Array) -> Array:
    """Return the smoothest image that is positive in the domain, by a support vector machine."""

    def kernel(distance_px: Array) -> Array:
        scaled = distance_px / (0.25 * grid.side_px)
        return 1 + (1 + scaled + scaled**2 / 3) * np.exp(-scaled)

    points, signs = grid.points(places), np.where(inside, 1.0, -1.0)
    table = kernel(np.hypot(*grid.all_offsets()).astype(float)).reshape(2 * grid.rows - 1, -1)
    # Only the places next to the wall matter. Those that a solution misplaces join the next one.
    neighbors = KDTree(points).query(points, 3)[1]
    support = np.flatnonzero((inside[neighbors] != inside[:, None]).any(axis=1))[-_MOST_SUPPORT:]
    support = np.union1d(support, [inside.argmax(), inside.argmin()])
    for _ in range(6):
        gram = kernel(cdist(points[support], points[support])) * np.outer(signs[support], signs[support])
        factor = np.linalg.cholesky(gram + 1e-6 * np.eye(len(support)))
        strengths = nnls(factor.T, np.linalg.solve(factor, np.ones(len(support))), maxiter=30 * len(support))[
            0
        ]
        sources = np.zeros(grid.shape)
        sources.flat[places[support]] = strengths * signs[support]
        side = fftconvolve(table, sources, "valid")
        margins = side.flat[places] * signs
        misplaced = np.setdiff1d(np.flatnonzero(margins < 0.9), support)
        if not len(misplaced):
            break
        support = np.union1d(support[strengths > 0], misplaced[np.argsort(margins[misplaced])[:60]])
    return side
