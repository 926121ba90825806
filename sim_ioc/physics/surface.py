"""What every surface shares: the probe that looks at it, points on it, and bumps and steps."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

FEW_POINTS = 32  # for these, summing spots directly is quicker than drawing them
_BATCH = 4096  # points whose waves are summed at once: few enough to stay in the processor's cache
_COARSE_NM = 0.125
_GRID_STEPS_PER_SD = 5
_MOST_GRID_STEPS = 512
_REACH_SD = 5.0  # of a spot
_PRODUCT_SPEEDUP = 150  # of a matrix product over adding scattered values, for each value
_MOST_TILES = 100


@dataclass(frozen=True, kw_only=True)
class Probe:
    """The tip, as far as the surface's appearance depends on it."""

    decay_per_nm: float  # 2 kappa
    distance_nm: float  # from the surface to the center of the apex: gap plus tip radius
    shares: NDArray  # of the current, by sublattice
    contrast: float | NDArray = 1.0  # scales fine detail but not steps; one number, or one for each point

    def fading_per_nm(self, wave_number_per_nm: NDArray) -> NDArray:
        """Return gamma, at which a corrugation of angular wave number G fades with distance.

        Tersoff and Hamann, Phys. Rev. B 31, 805 (1985).
        """
        return np.hypot(self.decay_per_nm, wave_number_per_nm) - self.decay_per_nm

    @property
    def blur_nm(self) -> float:
        """The sd of a point's image: the same fading, to second order in G."""
        return math.sqrt(self.distance_nm / self.decay_per_nm)


class Box(NamedTuple):
    """A rectangle on the sample, in nm."""

    left: float
    top: float
    right: float
    bottom: float

    def holds(self, places_nm: NDArray) -> NDArray:
        x_nm, y_nm = places_nm.T
        return (x_nm >= self.left) & (x_nm <= self.right) & (y_nm >= self.top) & (y_nm <= self.bottom)

    def tiled(self, places_nm: NDArray, tile_nm: float) -> tuple[NDArray, NDArray]:
        """Repeat a square tile's places over the box: those inside, and the index of each in the tile.

        A very wide view gets none.
        """
        left, top, right, bottom = (int(edge // tile_nm) for edge in self)
        counts = right - left + 1, bottom - top + 1
        tiles = np.indices(counts if math.prod(counts) <= _MOST_TILES else (0, 0)).reshape(2, -1).T
        repeated_nm = (tile_nm * np.add(tiles, (left, top))[:, None] + places_nm).reshape(-1, 2)
        inside = np.flatnonzero(self.holds(repeated_nm))
        return repeated_nm[inside], inside % max(len(places_nm), 1)


class Points:
    """Many places near one origin. Single precision is quick, and enough for distances from there."""

    def __init__(self, origin_nm: NDArray, x_nm: NDArray, y_nm: NDArray) -> None:
        self.origin_nm, self._xy_nm = origin_nm, np.array([x_nm, y_nm], np.float32).reshape(2, -1)
        self.x_nm, self.y_nm = self._xy_nm.reshape(2, *x_nm.shape)
        self.low_nm, self.high_nm = origin_nm + self._xy_nm.min(1), origin_nm + self._xy_nm.max(1)
        self._box = Box(*self.low_nm.tolist(), *self.high_nm.tolist())
        self._stencils: dict[float, tuple[NDArray, NDArray, Stencil]] = {}

    def box(self, margin_nm: float) -> Box:
        """Return the box around the points and a margin."""
        left, top, right, bottom = self._box
        return Box(left - margin_nm, top - margin_nm, right + margin_nm, bottom + margin_nm)

    def rough_box(self, margin_nm: float) -> Box:
        """Return that box, widened to whole nm, so that what was looked up in it serves for nearby points."""
        left, top, right, bottom = self._box
        return Box(
            (left - margin_nm) // 1,
            (top - margin_nm) // 1,
            (right + margin_nm) // 1 + 1,
            (bottom + margin_nm) // 1 + 1,
        )

    def on_grid(self, step_nm: float) -> tuple[NDArray, NDArray, "Stencil"]:
        """Return the first node and the size of a grid that covers the points, and how to read it at them."""
        if step_nm not in self._stencils:
            first, last = np.floor(self.low_nm / step_nm) - 1, np.ceil(self.high_nm / step_nm) + 2
            counts = (last - first).astype(int)
            columns, rows = (
                self.project(axis / step_nm, -a) for axis, a in zip(np.eye(2), first, strict=True)
            )
            self._stencils[step_nm] = first, counts, Stencil(columns, rows, int(counts[0]))
        return self._stencils[step_nm]

    def shifted(self, offset_nm: tuple[float, float]) -> "Points":
        return Points(self.origin_nm + offset_nm, self.x_nm, self.y_nm)

    def project(self, vector: NDArray, offset: float = 0.0, period: float | None = None) -> NDArray:
        """Return vector . r + offset at each point, less some whole periods if one is given."""
        base = float(vector @ self.origin_nm + offset)
        return (
            float(vector[0]) * self.x_nm + float(vector[1]) * self.y_nm + (base % period if period else base)
        )

    def waves(self, waves_per_nm: NDArray, sizes: NDArray, phases: NDArray | float = 0.0) -> NDArray:
        """Return the sum of size cos(wave . r + phase) at each point."""
        at_origin = ((waves_per_nm @ self.origin_nm + phases) % math.tau).astype(np.float32)[:, None]
        waves_per_nm, sizes = waves_per_nm.astype(np.float32), sizes.astype(np.float32)
        total = np.empty(self.x_nm.size, np.float32)
        for first in range(0, len(total), _BATCH):
            angles = waves_per_nm @ self._xy_nm[:, first : first + _BATCH]
            angles += at_origin
            np.matmul(sizes, np.cos(angles, out=angles), out=total[first : first + _BATCH])
        return total.reshape(self.x_nm.shape)

    def long_waves(self, waves_per_nm: NDArray, sizes: NDArray, phases: NDArray) -> NDArray:
        """Return `waves` several nm long. Where the points are dense, they are read off a coarser grid."""
        if 4 * math.prod((self.high_nm - self.low_nm) / _COARSE_NM + 4) > self.x_nm.size:
            return self.waves(waves_per_nm, sizes, phases)
        first, counts, stencil = self.on_grid(_COARSE_NM)
        nodes = Points(first * _COARSE_NM, *np.indices(counts[::-1].tolist())[::-1] * _COARSE_NM)
        return stencil.read(nodes.waves(waves_per_nm, sizes, phases))

    def zeros(self) -> NDArray:
        return np.zeros(self.x_nm.shape, np.float32)


class Surface(Protocol):
    """Unbounded, and the same whenever a place is visited again."""

    def height_pm(self, points: Points, probe: Probe) -> NDArray:
        """Return the contour of constant current, less the mean gap."""


class Stencil:
    """Reads grids of one width bilinearly, at indices from 0 to under the last."""

    def __init__(self, columns: NDArray, rows: NDArray, width: int) -> None:
        left, top = np.floor(columns), np.floor(rows)
        self._across, self._down = columns - left, rows - top
        self._index = (top * width + left).astype(np.intp)  # exact in single precision, to 4096 x 4096

    def read(self, grid: NDArray) -> NDArray:
        width, flat = grid.shape[1], grid.ravel()
        upper, right, lower, corner = (
            flat[at:].take(self._index, mode="clip") for at in (0, 1, width, width + 1)
        )
        upper += self._across * (right - upper)
        lower += self._across * (corner - lower)
        return upper + self._down * (lower - upper)


def spots(points: Points, centers_nm: NDArray, sd_nm: float) -> NDArray:
    """Return a sum of unit Gaussians, drawn on a grid and read off at the points."""
    if not len(centers_nm):
        return points.zeros()
    if points.x_nm.size <= FEW_POINTS:
        x_nm, y_nm = (centers_nm - points.origin_nm).T
        squared = (points.x_nm[..., None] - x_nm) ** 2 + (points.y_nm[..., None] - y_nm) ** 2
        return np.exp(squared / (-2 * sd_nm**2)).sum(-1).astype(np.float32)
    step_nm = max(sd_nm / _GRID_STEPS_PER_SD, (points.high_nm - points.low_nm).max() / _MOST_GRID_STEPS)
    first, counts, stencil = points.on_grid(step_nm)
    drawn_sd_nm = max(sd_nm, step_nm / 2)  # a coarse grid widens a spot, and keeps its volume
    grid = _drawn(centers_nm / step_nm - first, float(drawn_sd_nm / step_nm), counts)
    return stencil.read(grid) * float(sd_nm / drawn_sd_nm) ** 2


def _drawn(centers: NDArray, sd: float, counts: NDArray) -> NDArray:
    """Return unit Gaussians on a grid of so many columns and rows. All lengths are in its steps."""

    def profiles(distances: NDArray) -> NDArray:
        return np.exp(np.maximum(distances.astype(np.float32) ** 2 * (-0.5 / sd**2), -30))

    (columns, rows), reach = counts.tolist(), math.ceil(_REACH_SD * sd)
    if _PRODUCT_SPEEDUP * (2 * reach + 1) ** 2 > columns * rows:  # they are separable: one matrix product
        return profiles(np.arange(rows)[:, None] - centers[:, 1]) @ profiles(
            np.arange(columns) - centers[:, :1]
        )
    # In a wide view each covers few steps, and is added to those alone.
    near = np.rint(centers).astype(np.intp).T[..., None] + np.arange(-reach, reach + 1)
    inside = (near >= 0) & (near < counts[:, None, None])
    along_x, along_y = profiles(near - centers.T[..., None]) * inside
    at_x, at_y = near * inside
    grid = np.zeros(rows * columns, np.float32)
    np.add.at(
        grid,
        (columns * at_y[:, :, None] + at_x[:, None]).ravel(),
        (along_y[:, :, None] * along_x[:, None]).ravel(),
    )
    return grid.reshape(rows, columns)


@dataclass(frozen=True, kw_only=True)
class Mark:
    """Debris or, with a negative height, a crater."""

    x_nm: float
    y_nm: float
    sd_nm: float
    height_pm: float


def crater(place_nm: NDArray, rng: np.random.Generator) -> Mark:
    """What a crash leaves: a hole 2 to 50 nm wide."""
    width_nm = 2 * 25 ** rng.random()
    return Mark(x_nm=place_nm[0], y_nm=place_nm[1], sd_nm=width_nm / 4, height_pm=-100 * width_nm)


def debris(place_nm: NDArray, strength: float, rng: np.random.Generator) -> list[Mark]:
    """What a pulse or poke leaves: a few clusters, within 5 nm at the threshold and 50 nm at most."""
    marks = []
    for _ in range(1 + rng.poisson(min(strength, 5))):
        x_nm, y_nm = place_nm + min(5 * strength**2, 50.0) * rng.uniform(-0.7, 0.7, 2)
        marks.append(Mark(x_nm=x_nm, y_nm=y_nm, sd_nm=rng.uniform(0.4, 1.5), height_pm=rng.uniform(50, 250)))
    return marks


def marks_pm(marks: list[Mark], points: Points, probe: Probe) -> NDArray:
    height_pm = points.zeros()
    left, top, right, bottom = points.box(0)
    blur_nm = probe.blur_nm
    for mark in marks:
        sd_nm = math.hypot(mark.sd_nm, blur_nm)
        if max(left - mark.x_nm, mark.x_nm - right, top - mark.y_nm, mark.y_nm - bottom) < 5 * sd_nm:
            x_nm, y_nm = (points.origin_nm - (mark.x_nm, mark.y_nm)).tolist()
            squared = (points.x_nm + x_nm) ** 2 + (points.y_nm + y_nm) ** 2
            height_pm += mark.height_pm * np.exp(-np.minimum(squared / (2 * sd_nm**2), 30))
    return height_pm


@dataclass(frozen=True, kw_only=True)
class Terraces:
    """Meandering steps, up and down, on a slightly tilted plane."""

    step_pm: float
    width_nm: float = 80.0
    angle_deg: float = 25.0
    tilt_pm_per_nm: tuple[float, float] = (1.5, -1.0)
    offset: float = 0.0  # of the origin from the middle of its terrace, in terrace widths

    def height_pm(self, points: Points, probe: Probe) -> NDArray:
        cos, sin = math.cos(math.radians(self.angle_deg)), math.sin(math.radians(self.angle_deg))
        across, along = np.array([[cos, sin], [-sin, cos]]) / self.width_nm
        plane_pm = points.project(np.array(self.tilt_pm_per_nm))
        # An edge is as wide as sqrt(r / kappa) between its 10% and 90% heights.
        edge = math.sqrt(2) * probe.blur_nm / 2.2 / self.width_nm

        middle = float(across @ (points.low_nm + points.high_nm)) / 2 + self.offset
        reach = math.dist(points.low_nm, points.high_nm) / 2 / self.width_nm
        if abs(middle - round(middle)) + reach + 8 * edge < 0.5 - 0.26:  # less the most that edges stray
            return plane_pm + self.step_pm * _level(round(middle))

        count = points.project(across, self.offset)
        count += 0.16 * np.sin(2.3 * count) + 0.08 * np.sin(points.project(4.1 * along + 1.9 * across))
        count += 0.02 * np.sin(points.project(17 * along + 5 * across))
        below = np.floor(count)
        rise = 0.5 + 0.5 * np.tanh((count - below - 0.5) / edge)
        lower = _level(below)
        return plane_pm + self.step_pm * (lower + rise * (_level(below + 1) - lower))


def _level(terrace: Any) -> Any:
    """Five steps up, then five down, so that the surface stays within the z range."""
    shifted = terrace - 3
    return abs(shifted - 10 * np.floor(shifted / 10) - 5) - 2  # several times quicker than %
