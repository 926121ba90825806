"""A surface to search: wide and narrow terraces, step bunches and islands, over microns."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from .field import Field
from .surface import Box, Points, Probe

_HALF_PERIOD_NM = 3000.0  # the steps repeat, mirrored, after this; their meanders never do
_LOOKUP_NM = 0.5
_MOST_LEVELS = 30  # up or down, so that the surface stays within the z range
_MEANDERS = ((160.0, 45.0), (22.0, 3.0), (4.0, 0.4))  # of a step: over what length, and how far, in nm
_WIDEST_LOOK_NM = 40.0  # a wider view is not searched for being one terrace
_ISLAND_NM = 7.0
_ISLAND_REGION_NM = 90.0


@dataclass(frozen=True, kw_only=True)
class Landscape:
    """Runs of like terraces follow each other across the sample, and their steps meander together."""

    step_pm: float
    angle_deg: float = 25.0
    wide_nm: tuple[float, float] = (20.0, 90.0)
    narrow_nm: tuple[float, float] = (3.0, 9.0)
    bunched_nm: tuple[float, float] = (1.6, 2.6)
    narrow_odds: float = 0.3  # that a run is of narrow terraces, 40 to 220 nm in all
    bunch_odds: float = 0.25  # that it is a bunch of 3 to 10 steps
    island_threshold: float = 0.6  # islands grow where a smooth field of sd 1 exceeds this
    tilt_pm_per_nm: tuple[float, float] = (1.5, -1.0)
    seed: int = 0

    def height_pm(self, points: Points, probe: Probe) -> NDArray:
        # A round apex touches a step of height h from sqrt(2 R h) away, so a blunt one draws it wider.
        edge_nm = math.sqrt(2 * probe.distance_nm * self.step_pm / 1e3) / 2.2
        level = _only_level(self, points.rough_box(0), math.ceil(10 * edge_nm) / 10)
        levels = self.levels(points, edge_nm) if level is None else level
        return points.project(np.array(self.tilt_pm_per_nm)) + self.step_pm * levels

    def levels(self, points: Points, edge_nm: float) -> NDArray:
        """Return the height in steps."""
        return self._stairs(points, edge_nm) + self._islands(points, edge_nm)

    def _stairs(self, points: Points, edge_nm: float) -> NDArray:
        edges_nm, levels, rises, terrace_at = self._steps
        across = np.array([math.cos(math.radians(self.angle_deg)), math.sin(math.radians(self.angle_deg))])
        across_nm = points.project(across, _HALF_PERIOD_NM / 2) + points.long_waves(*self._meanders)
        across_nm = abs(across_nm - 2 * _HALF_PERIOD_NM * np.rint(across_nm / (2 * _HALF_PERIOD_NM)))
        terrace = terrace_at.take((across_nm / _LOOKUP_NM).astype(np.intp))
        behind = np.tanh((across_nm - edges_nm.take(terrace)) / edge_nm) - 1
        ahead = np.tanh((across_nm - edges_nm[1:].take(terrace)) / edge_nm) + 1
        return levels.take(terrace) + (rises.take(terrace) * behind + rises[1:].take(terrace) * ahead) / 2

    def _islands(self, points: Points, edge_nm: float) -> NDArray | float:
        region, shapes = self._island_fields
        crowding = region(points) - self.island_threshold
        if crowding.max() < -0.5:  # far from any
            return 0.0
        above = shapes(points) - 0.7 + 10 * np.minimum(crowding, 0)
        return 0.5 + 0.5 * np.tanh(above * (_ISLAND_NM / edge_nm))

    @cached_property
    def _island_fields(self) -> tuple[Field, Field]:
        return Field(_ISLAND_REGION_NM, (self.seed, 1), waves=6), Field(_ISLAND_NM, (self.seed, 2), waves=10)

    @cached_property
    def _meanders(self) -> tuple[NDArray, NDArray, NDArray]:
        fields = [
            Field(length_nm, (self.seed, 3, i), waves=4).drawn for i, (length_nm, _) in enumerate(_MEANDERS)
        ]
        waves_per_nm, sizes, phases = map(np.concatenate, zip(*fields, strict=True))
        return waves_per_nm, sizes * np.repeat([far_nm for _, far_nm in _MEANDERS], 4), phases

    @cached_property
    def _steps(self) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        """Each terrace's first edge, its level and the rise at that edge; and the terrace at each place."""
        rng = np.random.default_rng([self.seed, 0])
        widths_nm: list[float] = []
        rises: list[int] = []
        while sum(widths_nm) < _HALF_PERIOD_NM:
            draw = rng.random()
            if draw < self.narrow_odds:
                span_nm, count = self.narrow_nm, int(rng.uniform(40, 220) / np.mean(self.narrow_nm))
            elif draw < self.narrow_odds + self.bunch_odds:
                span_nm, count = self.bunched_nm, int(rng.integers(3, 11))
            else:
                span_nm, count = self.wide_nm, int(rng.integers(1, 4))
            widths_nm += np.exp(rng.uniform(math.log(span_nm[0]), math.log(span_nm[1]), count)).tolist()
            rises += count * [1 if rng.uniform(-_MOST_LEVELS, _MOST_LEVELS) > sum(rises) else -1]
        edges_nm = np.cumsum([0.0, *widths_nm])
        places_nm = np.arange(0, _HALF_PERIOD_NM + 2 * _LOOKUP_NM, _LOOKUP_NM)
        terrace_at = np.minimum(np.searchsorted(edges_nm, places_nm, "right") - 1, len(widths_nm) - 1)
        risen = np.array([0, *rises[1:], 0], np.float32)  # there is no step at either mirror
        return edges_nm.astype(np.float32), np.cumsum(risen), risen, terrace_at


@lru_cache(maxsize=64)
def _only_level(landscape: Landscape, box: Box, edge_nm: float) -> float | None:
    """Return the level of a box that is all one terrace. Most views are, and then need no meanders."""
    width_nm, height_nm = box.right - box.left, box.bottom - box.top
    if max(width_nm, height_nm) > _WIDEST_LOOK_NM:
        return None
    nodes_nm = np.mgrid[0 : width_nm + _LOOKUP_NM : _LOOKUP_NM, 0 : height_nm + _LOOKUP_NM : _LOOKUP_NM]
    levels = landscape.levels(Points(np.array(box[:2], float), *nodes_nm), edge_nm)
    return float(levels.flat[0].round()) if np.ptp(levels) < 1e-3 else None
