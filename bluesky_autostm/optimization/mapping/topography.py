"""What the topography may tell about the spectrum at each place. The fit learns which of it does."""

from collections.abc import Iterator
from itertools import chain, pairwise

import numpy as np
from scipy.ndimage import gaussian_filter as blur
from scipy.ndimage import gaussian_gradient_magnitude, gaussian_laplace

from .grid import Array, Grid, Places, robust_sd
from .spots import Spots, find_spots

_STRIPES_PX = ((1, 2), (2, 8))  # the bands in which line noise and Z drift show
_WAVE_STEP = 0.06  # radians per pixel
_RING_STEP_PX = 0.5
_RING_ZONES_PX = (0, 5, 14, 44)  # standing waves are followed this far from their scatterer


class Topography:
    """Features of a height image. All have one row for each place, and none depends on the height's unit.

    Attributes
    ----------
    patterns, pattern_counts
        Maps that the spectra may follow linearly, and the sizes of the groups that share a prior variance.
    fine, coarse
        Describe the surroundings of a place, with and without the atoms. Alike places may have alike spectra.
    prominence
        How much a place stands out. Spectra may vary faster where it is large. Its mean square is 1.
    """

    def __init__(self, z: Array) -> None:
        self.grid = Grid(*z.shape)
        self.height = height = _leveled(z)
        # Tip changes shift whole rows, but so may the surface: both readings are offered.
        aligned = _rows_aligned(height)
        is_striped = any(
            robust_sd(_band(aligned, *px)) < 0.7 * robust_sd(_band(height, *px)) for px in _STRIPES_PX
        )
        clean = aligned if is_striped else height
        self.spots = find_spots(clean)

        side_px = self.grid.side_px
        self.detail = _band(clean, 0, max(4, side_px / 10))
        groups = chain(
            _filters(height, aligned, side_px), _wavelengths(self.detail), _rings(self.grid, self.spots)
        )
        patterns = [_of_unit_variance(group) for group in groups]
        self.patterns, self.pattern_counts = np.hstack(patterns), [group.shape[1] for group in patterns]
        width_px = max(1.0, float(np.median(self.spots.widths_px))) if len(self.spots) else 1.5
        bands = [_band(clean, width_px * low, width_px * high) for low, high in ((0.6, 1.5), (1.5, 5))]
        slope = gaussian_gradient_magnitude(clean, width_px)
        self.fine = _columns(self.detail, _band(clean, 0, 1), *bands, slope)
        self.coarse = _columns(*bands, slope, _band(clean, width_px, 10 * width_px))
        self.level = _columns(blur(height, 0.7))
        energy = blur((self.coarse[:, :3] ** 2).sum(axis=1).reshape(z.shape), width_px / 2)
        self.prominence = _columns(np.sqrt(np.maximum(energy - np.median(energy), 0)), centered=False)[:, 0]

    def spot_places(self) -> Places:
        """Return the place nearest to each spot's center, in the spots' order."""
        return np.ravel_multi_index(
            tuple(np.rint(self.spots.centers_px).astype(int).T), self.grid.shape, "clip"
        )


def _leveled(z: Array) -> Array:
    """Remove the tilt and the bow of the terraces, and scale to a standard deviation of 1."""
    z = z - np.median(z)
    span = np.abs(z).max()
    for axis in np.flatnonzero(np.array(z.shape) > 1):
        slopes = blur(np.diff(z, axis=axis), 1)
        usual = np.abs(slopes - np.median(slopes)) <= 3 * robust_sd(slopes)
        between = np.indices(slopes.shape)[axis][usual] + 0.5
        terms = np.column_stack([np.ones(len(between)), between])
        tilt, bend = np.linalg.lstsq(terms, slopes[usual])[0]
        index = np.indices(z.shape)[axis]
        z = z - tilt * index - bend * index**2 / 2
    return (z - z.mean()) / z.std() if z.std() > 1e-6 * span else np.zeros_like(z)


def _rows_aligned(height: Array) -> Array:
    jumps = np.median(np.diff(height, axis=0, prepend=height[:1]), axis=1)
    return height - np.cumsum(jumps)[:, None]


def _band(image: Array, from_px: float, to_px: float) -> Array:
    return blur(image, from_px) - blur(image, to_px)


def _columns(*images: Array, centered: bool = True) -> Array:
    """Return [place, image], each scaled to a mean square of 1. A blank image stays blank."""
    columns = np.column_stack([image.ravel() for image in images])
    if centered:
        columns = columns - columns.mean(axis=0)
    return (columns / np.maximum(np.sqrt(np.mean(columns**2, axis=0)), 1e-6)).astype(np.float32)


def _of_unit_variance(group: Array) -> Array:
    group = group - group.mean(axis=0)
    return (group / max(np.sqrt(np.sum(group**2) / len(group)), 1e-9)).astype(np.float32)


def _filters(height: Array, aligned: Array, side_px: int) -> Iterator[Array]:
    yield _columns(height)
    down, across = np.indices(height.shape) / side_px - 0.5
    yield _columns(down, across, down**2, across**2, down * across)  # what leveling left, or took
    scales_px = [0, *(0.7 * 2.0 ** np.arange(max(3, int(np.log2(side_px)) - 1)))]
    for low, high in pairwise(scales_px):
        yield _columns(_band(height, low, high))
    for high in scales_px[2:]:
        yield _columns(_band(height, 0, high))
    yield _columns(_band(aligned, 0, 2), _band(aligned, 0, 6), _band(aligned, 1, 3))
    # Slopes shift a pattern, for spectra that are out of register. Curvatures stretch it.
    yield _columns(*(blur(height, width, order) for width in (0.7, 2) for order in ((0, 1), (1, 0))))
    yield _columns(*(blur(height, 1.2, order) for order in ((0, 2), (2, 0), (1, 1))))
    yield _columns(*(gaussian_laplace(height, width) ** 2 for width in (1, 2.5)))
    yield _columns(*(gaussian_gradient_magnitude(height, width) for width in (1, 2.5)))


def _rings(grid: Grid, spots: Spots) -> Iterator[Array]:
    """Yield sums of rings around the spots. Any radial pattern that the spots share is a mixture of them."""
    if not len(spots):
        return
    for kind in np.unique(spots.kinds):
        chosen = spots.kinds == kind
        width_px = max(1.0, float(np.median(spots.widths_px[chosen])))
        counts, radii_px = _spots_by_distance(
            grid, spots.centers_px[chosen], 8 * width_px, np.ones(chosen.sum())
        )
        yield counts @ np.exp(-0.5 * (radii_px[:, None] / (width_px * np.array([0.7, 1, 1.4, 2]))) ** 2)
        rings_px = 0.7 * width_px * np.arange(8)
        shapes = np.exp(-0.5 * ((radii_px[:, None] - rings_px) / (0.6 * width_px)) ** 2)
        yield counts @ (shapes * np.exp(-rings_px / (3 * width_px)))

    # Faint spots may be ripples, and a high one may be two.
    counts, radii_px = _spots_by_distance(grid, spots.centers_px, _RING_ZONES_PX[-1], _strengths(spots))
    for inner_px, outer_px in pairwise(_RING_ZONES_PX):
        for width_px in (0.9, 2.4):
            rings_px = np.arange(inner_px, outer_px, 1.4 * width_px)
            shapes = np.exp(-0.5 * ((radii_px[:, None] - rings_px) / width_px) ** 2)
            yield counts @ (shapes / (2 + rings_px))


def _strengths(spots: Spots) -> Array:
    return np.minimum(np.abs(spots.heights) / 0.35, 1) ** 2


def _wavelengths(detail: Array) -> Iterator[Array]:
    """Yield the image in narrow bands of wave number.

    Standing waves at every bias spread from the same scatterers as those in the image, so each is an
    isotropic filter of it. This holds for steps too, and for scatterers that are too close to tell apart.
    """
    padded = (2 * detail.shape[0], 2 * detail.shape[1])
    wave_number = 2 * np.pi * np.hypot(np.fft.fftfreq(padded[0])[:, None], np.fft.rfftfreq(padded[1]))
    floor = 3 * robust_sd(detail)
    for image in detail, detail * (1 - np.exp(-((detail / (floor + 1e-9)) ** 4))):
        waves = np.fft.rfft2(image, padded)
        for centers in np.split(_WAVE_STEP * np.arange(2, 34), 2):
            bands = (np.exp(-0.5 * ((wave_number - center) / (0.7 * _WAVE_STEP)) ** 2) for center in centers)
            yield _columns(*(np.fft.irfft2(waves * band)[: len(image), : image.shape[1]] for band in bands))


def _spots_by_distance(
    grid: Grid, centers_px: Array, reach_px: float, strengths: Array
) -> tuple[Array, Array]:
    """Return [place, distance]: how many spots lie at each distance from each place; and the distances."""
    steps = int(reach_px / _RING_STEP_PX)
    counts = np.zeros((grid.size, steps + 1), np.float32)
    places = np.arange(grid.size).reshape(grid.shape)
    for center, strength in zip(centers_px, strengths, strict=True):
        window = tuple(slice(max(0, int(at - reach_px)), int(at + reach_px) + 2) for at in center)
        near = places[window].ravel()
        step, share = np.divmod(np.hypot(*(grid.points(near) - center).T) / _RING_STEP_PX, 1)
        near, step, share = near[inside := step < steps], step[inside].astype(int), share[inside]
        counts[near, step] += strength * (1 - share)
        counts[near, step + 1] += strength * share
    return counts, _RING_STEP_PX * np.arange(steps + 1)
