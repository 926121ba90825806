"""Chooses the next few places: those that most reduce the variance of the whole map."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from .grid import Array, Places, Steps
from .kernels import Pairs, matern
from .model import Model
from .posterior import Posterior, Tile

_SAMPLED = 1024  # places that stand for a tile
_CANDIDATES = 192
_MOST_GROUPS = 3
_WALL_PX = 0.06  # of the grid's side: a spectrum tells where a wall is for about this far


class Request(NamedTuple):
    places: int  # how many to choose
    pending: Places  # that will be measured before them
    closed: NDArray[np.bool_]  # [place], not to be chosen
    travel_cost: float


@dataclass(frozen=True, kw_only=True)
class Variances:
    """Means over the map, summed over the points of a spectrum."""

    mapped: float  # of the predicted spectra
    peak: float  # the largest that a predicted spectrum adds to that
    unknown: float  # what more spectra nearby would remove
    scatter: float  # from pixel to pixel, noise included
    noise: float


class _Covariance:
    """One independent part of the map's covariance, among the candidates, as measurements are planned."""

    def __init__(self, with_sample: Array, noise: Array, importance: Array, areas: Array) -> None:
        """`with_sample` is [candidate, sampled place]; the candidates are the first sampled places."""
        count = len(noise)
        self._among, self._noise = with_sample[:, :count].astype(float), noise
        weighted = with_sample * np.sqrt(importance * areas).astype(np.float32)
        # The sum over the map of the products of two candidates' covariances with it.
        self._overlaps = (weighted @ weighted.T).astype(float)
        # A candidate stands for many places in that sum, but is only one when it is measured itself.
        self._own = importance[:count] * (areas[:count] - 1)
        self._scatter = importance[:count] * noise

    def gains(self) -> Array:
        variances = np.maximum(self._among.diagonal(), 0)
        overlaps = np.maximum(self._overlaps.diagonal() - 0.5 * self._own * variances**2, 0)
        return overlaps / (variances + self._noise) + self._scatter

    def measure(self, index: int) -> None:
        column, overlap = self._among[:, index].copy(), self._overlaps[:, index].copy()
        pull = column / (max(column[index], 0) + self._noise[index])
        self._among -= np.outer(pull, column)
        change = np.outer(pull, overlap - 0.5 * overlap[index] * pull)
        self._overlaps -= change + change.T


def plan_map(model: Model, request: Request, rng: np.random.Generator) -> Steps[tuple[list[int], Variances]]:
    """Return the best places, and the state of the map."""
    count, pending, closed, travel_cost = request
    components, ranked = model.components, []
    # Components that are noise need no mapping.
    is_noise = model.correction.noise_shares > 0.5
    signal = np.array([np.sum((components.scales**2 * ~is_noise)[group]) for group in components.groups])
    noise = float(np.sum(components.scales[is_noise] ** 2))
    moments, totals = np.zeros((2, len(components.scales))), np.zeros(2)
    seen = []
    for tile in model.tiles:
        yield
        waiting = pending[np.isin(pending, tile.pixels)][: _CANDIDATES // 2]
        sample, areas = _sample(model, tile, waiting, rng)
        posterior = yield from tile.posterior(sample)
        walls = tile.wall_variances(sample)
        factors = model.calibration.factors(sample)
        importance = factors[:-1] * (signal + 1e-3 * components.group_variances)[:, None]
        unknown = np.sum(posterior.variances * importance, axis=0) + components.group_variances @ walls
        scatter = np.sum(model.scatter_variances(sample) * importance, axis=0) + noise
        scatter += factors[-1] * model.calibration.leftover_variance.sum()
        moments += areas @ np.array([scores := posterior.scores * ~is_noise, scores**2])
        seen.append(scores)
        totals += areas @ unknown, areas @ scatter
        yield

        # Candidates are drawn with a chance that rises with their variance.
        odds = np.where(
            closed[sample], -np.inf, 1.5 * np.log(unknown + 1e-200) + rng.gumbel(size=len(sample))
        )
        odds[: len(waiting)] = np.inf
        order = np.argsort(-odds, kind="stable")
        candidates = min(_CANDIDATES, int(np.sum(odds > -np.inf)))
        if candidates > len(waiting):
            parts = yield from _parts(model, posterior, walls, importance, sample, areas, order, candidates)
            yield
            wanted = min(candidates - len(waiting), -(-2 * count // len(model.tiles)), count)
            places = sample[order[:candidates]]
            points = model.kernels.grid.points(places)
            ranked += [
                (gain, int(places[at]))
                for gain, at in _greedy(parts, points, len(waiting), wanted, travel_cost)
            ]

    size = model.kernels.grid.size
    variances = Variances(
        mapped=float(np.maximum(moments[1] / size - (moments[0] / size) ** 2, 0) @ components.scales**2),
        peak=float(np.max((np.vstack(seen) - moments[0] / size) ** 2 @ components.scales**2)),
        unknown=totals[0] / size + components.leftover_noise / len(model.places),
        scatter=totals[1] / size,
        noise=components.leftover_noise + noise + float(components.score_noises[~is_noise].sum()),
    )
    return [place for _, place in sorted(ranked, key=lambda pair: -pair[0])[:count]], variances


def _sample(model: Model, tile: Tile, waiting: Places, rng: np.random.Generator) -> tuple[Places, Array]:
    """Return places of a tile, the waiting ones first, and how many places each stands for.

    Defects and walls are small but matter most, so they are sampled densely.
    """
    pixels = np.setdiff1d(tile.pixels, waiting, assume_unique=True)
    density = np.ones(len(pixels))
    for interest in (
        model.kernels.topography.prominence[pixels],
        tile.wall_variances(pixels).sum(axis=0) ** 0.5,
    ):
        density += 0.6 * len(pixels) * interest / max(interest.sum(), 1e-12)
    chances = (
        np.minimum(_SAMPLED * density / density.sum(), 1) if len(pixels) > _SAMPLED else np.ones(len(pixels))
    )
    # Systematic sampling spreads the places more evenly than independent draws.
    drawn = np.diff(np.floor(np.cumsum(chances) + rng.random()), prepend=0) > 0
    return np.concatenate([waiting, pixels[drawn]]), np.concatenate(
        [np.ones(len(waiting)), 1 / chances[drawn]]
    )


def _parts(
    model: Model, posterior: Posterior, walls: Array, importance: Array, sample: Places, areas: Array,
    order: Places, count: int,
) -> Steps[list[_Covariance]]:  # fmt: skip
    """Return the covariances of the least known groups of components, and of the walls."""
    kernels, first, areas = model.kernels, order[:count], areas[order]
    pairs, scatter = Pairs(kernels, sample[first], sample[order]), model.scatter_variances(sample[first])
    parts = []
    shares = (posterior.variances * importance)[:, order] @ areas
    for group in np.argsort(-shares)[:_MOST_GROUPS]:
        yield
        whitened = posterior.whitened[group][:, order]
        covariance = pairs.covariance(model.weights[group]) - whitened[:, :count].T @ whitened
        parts.append(_Covariance(covariance, scatter[group] + 1e-4, importance[group, order], areas))
    if kernels.domains.count > 1:
        doubt = (model.components.group_variances @ walls)[order]
        unit = doubt.max() + 1e-200
        sd, distance_px = np.sqrt(doubt / unit).astype(np.float32), kernels.distances_px[pairs.offsets]
        covariance = np.outer(sd[:count], sd) * matern(distance_px / (_WALL_PX * kernels.grid.side_px))
        parts.append(_Covariance(covariance, 0.5 * sd[:count] ** 2 + 1e-4, np.full(len(sd), unit), areas))
    return parts


def _greedy(
    parts: list[_Covariance], points: Places, waiting: int, wanted: int, travel_cost: float
) -> list[tuple[float, int]]:
    """Return the gain and index of each chosen candidate. The first `waiting` are already on the route."""
    chosen: list[tuple[float, int]] = []
    distances_px, detour_px = cdist(points, points), np.full(len(points), np.inf)
    for step in range(waiting + wanted):
        index = step
        if step >= waiting:
            gains = np.sum([part.gains() for part in parts], axis=0) / (
                1 + travel_cost * detour_px if step else 1
            )
            index = int(np.argmax(np.where(detour_px > 0, gains, -1)))
            chosen.append((float(gains[index]), index))
        detour_px = np.minimum(detour_px, distances_px[index])
        for part in parts:
            part.measure(index)
    return chosen
