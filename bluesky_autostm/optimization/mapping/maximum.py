"""Chooses the next few places when the largest value of a quantity is sought."""

import numpy as np
from scipy.special import ndtr

from .grid import Steps
from .kernels import matern
from .model import Model
from .planning import Request

_CHUNK = 1024
_MOST_PLACES = 4096  # of a larger grid, a sample is looked at


def plan_maximum(model: Model, request: Request, rng: np.random.Generator) -> Steps[tuple[list[int], float]]:
    """Return the places of most expected improvement, and how much higher than the best the maximum may be.

    That margin is in standard deviations of the measured values.
    """
    count, pending, closed, _ = request
    grid, components = model.kernels.grid, model.components
    values = components.scores[:, 0] * components.shapes[0, 0]
    from_best_px = np.hypot(
        *(grid.points(np.arange(grid.size)) - grid.points(model.places[values.argmax()])).T
    )
    odds = np.where(
        from_best_px < 8, np.inf, rng.random(grid.size) * (1 + model.kernels.topography.prominence)
    )
    looked_at = np.zeros(grid.size, bool)
    looked_at[np.argsort(-odds)[:_MOST_PLACES]] = True

    mean, sd = np.full(grid.size, -np.inf), np.ones(grid.size)
    for tile in model.tiles:
        pixels = tile.pixels[looked_at[tile.pixels] & ~closed[tile.pixels]]
        for start in range(0, len(pixels), _CHUNK):
            yield
            posterior = yield from tile.posterior(chunk := pixels[start : start + _CHUNK])
            # A small error nearby is no proof against a narrow peak, so the variance is never scaled down.
            factors = np.maximum(model.calibration.factors(chunk)[0], 1)
            mean[chunk] = posterior.scores[:, 0] * components.shapes[0, 0]
            sd[chunk] = np.sqrt(posterior.variances[0] * factors + tile.wall_variances(chunk)[0])

    places = np.flatnonzero(np.isfinite(mean))
    lead, sd, points = mean[places] - values.max(), sd[places], grid.points(places)
    margin = float(np.max(lead + 2.5 * sd, initial=0))
    chosen = list(pending)
    for step in range(len(pending) + min(count, len(places))):
        if step == len(chosen):
            ratio = lead / sd
            improvement = lead * ndtr(ratio) + sd * np.exp(-0.5 * ratio**2) / np.sqrt(2 * np.pi)
            chosen.append(places[np.argmax(np.where(np.isin(places, chosen), -1, improvement))])
        # A planned place will settle its surroundings.
        sd = sd * np.sqrt(1.001 - matern(np.hypot(*(points - grid.points(chosen[step])).T) / 3) ** 2)
    return [int(place) for place in chosen[len(pending) :]], margin
