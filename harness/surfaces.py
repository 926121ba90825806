"""Synthetic surfaces whose atoms are known, and how a list of positions compares with them."""

from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter, gaussian_filter1d
from scipy.spatial import KDTree

_HEXAGONAL = np.array([[1, 0], [0.5, 0.75**0.5]])
# The cell in units of the distance between nearest neighbors, and the sites within it.
LATTICES = {
    "square": (np.eye(2), [[0, 0]]),
    "hexagonal": (_HEXAGONAL, [[0, 0]]),
    "rectangular": (np.diag([1, 1.4]), [[0, 0]]),
    "honeycomb": (_HEXAGONAL * 3**0.5, [[0, 0], [1 / 3, 1 / 3]]),
}


@dataclass(frozen=True)
class Surface:
    image: NDArray
    xy_px: NDArray  # also those beyond the frame's edge
    vacancies_px: NDArray
    spacing_px: float


@dataclass(frozen=True)
class Match:
    """Found against true positions, away from the frame's edge."""

    true: int
    missed: int
    spurious: int
    error_px: NDArray  # (k, 2) of the found positions with these indices:
    index: NDArray

    @property
    def rms_px(self) -> float:
        return float(np.sqrt((self.error_px**2).sum(1).mean())) if len(self.index) else np.nan


def match(found: NDArray, true: NDArray, shape: tuple[int, ...], within_px: float, margin_px: float) -> Match:
    """Pair positions that are each other's nearest, and no more than `within_px` apart."""

    def inner(xy: NDArray) -> NDArray:
        return ((xy >= margin_px) & (xy <= np.array(shape[::-1]) - 1 - margin_px)).all(1)

    index = partner = np.empty(0, int)
    if len(found) and len(true):
        distance, nearest = KDTree(true).query(found)
        mutual = KDTree(found).query(true)[1][nearest] == np.arange(len(found))
        index = np.flatnonzero(mutual & (distance <= within_px))
        partner = nearest[index]
    counted = inner(true[partner])
    return Match(
        true=int(inner(true).sum()),
        missed=int(inner(true).sum() - counted.sum()),
        spurious=int(np.delete(inner(found), index).sum()),
        error_px=(found[index] - true[partner])[counted],
        index=index[counted],
    )


def pooled(matches: Iterable[Match]) -> Match:
    true, missed, spurious, errors, indices = zip(*map(astuple, matches), strict=True)
    return Match(sum(true), sum(missed), sum(spurious), np.concatenate(errors), np.concatenate(indices))


def draw(xy_px: NDArray, strength: NDArray, covariance: NDArray, shape: tuple[int, int]) -> NDArray:
    """Sum Gaussians of these volumes one by one, sharing no code with the product."""
    image = np.zeros(shape)
    precision, reach = np.linalg.inv(covariance), 6 * np.sqrt(covariance.diagonal().max())
    for (x, y), volume in zip(xy_px, strength, strict=True):
        top, bottom = np.clip([y - reach, y + reach + 1], 0, shape[0]).astype(int)
        left, right = np.clip([x - reach, x + reach + 1], 0, shape[1]).astype(int)
        dx, dy = np.arange(left, right) - x, np.arange(top, bottom)[:, None] - y
        exponent = precision[0, 0] * dx**2 + 2 * precision[0, 1] * dx * dy + precision[1, 1] * dy**2
        image[top:bottom, left:right] += volume * np.exp(-exponent / 2)
    return image / (2 * np.pi * np.sqrt(np.linalg.det(covariance)))


def paper_surface(seed: int, side: int = 64) -> Surface:
    """Miyama and Hukushima's test: a square lattice that ends at the frame, on white noise."""
    rng = np.random.default_rng(seed)
    lines = (np.arange(origin, side - 1, 5.12) for origin in rng.uniform(0, 5.12, 2))
    sites = np.stack(np.meshgrid(*lines), axis=-1).reshape(-1, 2)
    vacant = rng.random(len(sites)) < 0.02
    xy = (sites + rng.uniform(-0.15, 0.15, sites.shape))[~vacant]
    image = draw(xy, rng.normal(1, 0.01, len(xy)), 2.25**2 * np.eye(2), (side, side))
    return Surface(image + rng.normal(0, 5e-4, image.shape), xy, sites[vacant], 5.12)


def streaks(rng: np.random.Generator, shape: tuple[int, int], length_px: float = 2.0) -> NDArray:
    """Noise of unit RMS: half of its power is white, half is correlated along each line."""
    along = gaussian_filter1d(rng.normal(size=shape), length_px, axis=1)
    return (along / along.std() + rng.normal(size=shape)) / 2**0.5


def roughen(image: NDArray, rng: np.random.Generator, rms: float, spacing_px: float, noise: float) -> NDArray:
    """Add an offset, tilt, swell, line offsets and streaky noise, in proportion to `rms`."""
    rows, columns = image.shape
    y, x = np.ogrid[:rows, :columns]
    swell = gaussian_filter(rng.normal(size=image.shape), 3 * spacing_px)
    tilt = rng.uniform(-20, 20) * x / columns + rng.uniform(-20, 20) * y / rows
    lines = rng.normal(size=(rows, 1))
    return image + rms * (1000 + tilt + 2 * swell / swell.std() + lines + noise * streaks(rng, image.shape))


def rough_surface(
    seed: int,
    lattice: str = "hexagonal",
    *,
    shape: tuple[int, int] = (256, 256),
    spacing_px: float = 10.0,
    width: float = 0.3,
    noise: float = 0.4,
    vacancies: float = 0.02,
    jitter: float = 0.03,
    shear: float = 0.0,
    stretch: float = 1.0,
    angle_deg: float | None = None,
    displace: Callable[[NDArray], NDArray] = np.zeros_like,
) -> Surface:
    """A lattice as a microscope shows it. `width` (sigma) and `jitter` are in spacings.

    `noise` is a share of the corrugation's RMS. `shear` and `stretch` distort atoms and lattice alike.
    """
    rng = np.random.default_rng(seed)
    cell, basis = LATTICES[lattice]
    angle = np.radians(rng.uniform(0, 180) if angle_deg is None else angle_deg)
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    distortion = np.array([[1, 0], [shear, stretch]])
    cell = spacing_px * cell @ rotation @ distortion
    size = np.array(shape[::-1])
    span = int(np.hypot(*size) / np.linalg.svd(cell)[1].min() / 2) + 4
    index = np.mgrid[-span:span, -span:span].reshape(2, -1).T + rng.random(2)
    sites = np.concatenate([(index + site) @ cell for site in basis]) + size / 2
    sites = sites[((sites > -3 * spacing_px) & (sites < size + 3 * spacing_px)).all(1)]
    sites += displace(sites)
    vacant = rng.random(len(sites)) < vacancies
    xy = (sites + rng.normal(0, jitter * spacing_px, sites.shape))[~vacant]
    covariance = (width * spacing_px) ** 2 * distortion.T @ distortion
    image = draw(xy, rng.normal(1, 0.05, len(xy)), covariance, shape)
    return Surface(roughen(image, rng, image.std(), spacing_px, noise), xy, sites[vacant], spacing_px)


def layer_of(
    xy_px: NDArray, seed: int, shape: tuple[int, int], spacing_px: float, width: float = 0.3
) -> Surface:
    """Atoms at these places, of strengths that differ by a tenth, as a microscope shows them."""
    rng = np.random.default_rng(seed)
    image = draw(xy_px, rng.normal(1, 0.1, len(xy_px)), (width * spacing_px) ** 2 * np.eye(2), shape)
    return Surface(roughen(image, rng, image.std(), spacing_px, 0.4), xy_px, np.empty((0, 2)), spacing_px)


def glass_surface(
    seed: int, *, shape: tuple[int, int] = (256, 256), spacing_px: float = 9.0, width: float = 0.3
) -> Surface:
    """A packed layer with no lattice: random points that have pushed each other apart."""
    size = np.array(shape[::-1]) / spacing_px + 4
    xy = np.random.default_rng(seed).uniform(0, size, (int(size.prod()), 2))
    for _ in range(60):
        first, second = KDTree(xy).query_pairs(1.05, output_type="ndarray").T
        apart = xy[first] - xy[second]
        push = apart * (1.05 / np.hypot(*apart.T)[:, None] - 1) / 4
        np.add.at(xy, np.append(first, second), np.vstack([push, -push]))
        xy = xy.clip(0, size)
    return layer_of((xy - 2) * spacing_px, seed, shape, spacing_px, width)


def grain_surface(
    seed: int, angles_deg: tuple[float, ...] = (5, 35), *, shape: tuple[int, int] = (200, 200)
) -> Surface:
    """Hexagonal grains side by side, which leave out the atoms that would collide where they meet."""
    xy = np.empty((0, 2))
    for grain, angle_deg in enumerate(angles_deg):
        sites = rough_surface(seed + grain, shape=shape, vacancies=0, angle_deg=angle_deg).xy_px
        across = (sites[:, 0] + 0.2 * (sites[:, 1] - shape[0] / 2)) / shape[1]
        sites = sites[np.clip(across * len(angles_deg), 0, len(angles_deg) - 1).astype(int) == grain]
        xy = np.vstack([xy, sites[KDTree(xy).query(sites)[0] > 8]])
    return layer_of(xy, seed, shape, 10)


def obstructed(surface: Surface, obstacle: str, height: float) -> tuple[Surface, NDArray]:
    """Add a "step", an "adsorbate" or "bad lines", of `height` in atoms' heights.

    Also returns each pixel's distance from the obstacle, in spacings.
    """
    shape, spacing = surface.image.shape, surface.spacing_px
    y, x = np.indices(shape) / spacing
    y, x = y - y.mean(), x - x.mean()
    if obstacle == "step":
        across = 0.8 * x + 0.6 * y + 0.5 * np.sin(y / 2)
        relief, distance = np.tanh(across / 0.35) / 2, abs(across)
    elif obstacle == "adsorbate":
        relief, distance = np.exp(-(x**2 + y**2) / (2 * 0.7**2)), np.maximum(np.hypot(x, y) - 1.4, 0)
    else:
        relief, distance = (
            streaks(np.random.default_rng(0), shape, 6) * (abs(y) < 1),
            np.maximum(abs(y) - 1, 0),
        )
    atom_height = 1 / (2 * np.pi * (0.3 * spacing) ** 2)
    return replace(surface, image=surface.image + height * atom_height * relief), distance


def scattered_surface(
    seed: int,
    count: int = 40,
    *,
    shape: tuple[int, int] = (200, 200),
    sigma_px: float = 3.0,
    noise: float = 0.1,
) -> Surface:
    """Adatoms at random, 3 sigmas or more apart, on a rough terrace. `noise` is a share of their height."""
    rng = np.random.default_rng(seed)
    xy = np.empty((0, 2))
    while len(xy) < count:
        point = rng.uniform(0, shape[::-1])
        if (np.hypot(*(xy - point).T) >= 3 * sigma_px).all():
            xy = np.vstack([xy, point])
    image = draw(xy, rng.normal(1, 0.1, count), sigma_px**2 * np.eye(2), shape) * 2 * np.pi * sigma_px**2
    return Surface(roughen(image, rng, 0.2, 4 * sigma_px, noise / 0.2), xy, np.empty((0, 2)), 3 * sigma_px)
