"""The places that are measured whatever the model says, and the order of a visit."""

import numpy as np
from scipy.stats import qmc

from .grid import Grid, Places
from .topography import Topography

_SPREAD_PLACES = 10
_MOST_LANDMARKS = 10


def landmarks(topography: Topography) -> list[int]:
    """Return one spot of each look, and the most prominent place, which may be no spot."""
    places = topography.spot_places()[: min(topography.spots.distinct, _MOST_LANDMARKS)].tolist()
    if not places and topography.prominence.any():
        places.append(int(topography.prominence.argmax()))
    return places


def opening(topography: Topography, rng: np.random.Generator) -> list[int]:
    """Return the first places: some spread over the grid, in turn with the landmarks."""
    grid = topography.grid
    points = (qmc.Halton(2, rng=rng).random(_SPREAD_PLACES) * grid.shape).astype(int)
    places = (points @ (grid.columns, 1)).tolist()
    for index, place in enumerate(landmarks(topography)):
        places.insert(2 * index + 1, place)
    return list(dict.fromkeys(places))


def holes(grid: Grid, known: Places, widest_px: float, most: int) -> list[int]:
    """Return places that leave none further than `widest_px` from a known one. A hole may hide anything."""
    distance_px, points = grid.nearest(known)[1], grid.points(np.arange(grid.size))
    inset_px = np.minimum(widest_px / 3, (np.array(grid.shape) - 1) // 2).astype(int)
    places: list[int] = []
    while len(places) < most and distance_px.max() > widest_px:
        # A spectrum on the very edge would tell of half the area.
        point = np.clip(points[distance_px.argmax()], inset_px, np.array(grid.shape) - 1 - inset_px)
        places.append(int(point @ (grid.columns, 1)))
        distance_px = np.minimum(distance_px, np.hypot(*(points - point).T))
    return places


def short_tour(grid: Grid, start: int, places: list[int]) -> list[int]:
    """Order the places by nearest neighbor, then undo crossings."""
    points = grid.points(np.array([start, *places]))
    distances = np.hypot(*(points[:, None] - points).T)
    tour, left = [0], list(range(1, len(points)))
    while left:
        tour.append(left.pop(int(distances[tour[-1], left].argmin())))
    order: Places = np.array([*tour, len(points)])
    distances = np.pad(distances, (0, 1))  # the tour may end anywhere
    for first in [*range(1, len(points) - 1)] * 2:
        before, last, after = order[first - 1], order[first:-1], order[first + 1 :]
        saving = distances[before, order[first]] + distances[last, after]
        saving -= distances[before, last] + distances[order[first], after]
        end = first + int(saving.argmax()) + 1
        order[first:end] = order[first:end][::-1]
    return [places[index - 1] for index in order[1:-1]]
