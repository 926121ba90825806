"""A lattice's Bragg waves, with the amplitude and phase that they have from place to place."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from ..lattice import Lattice
from ..leveling import level
from .geometry import Spacing
from .pixels import coverage, smoothed, without_background

_LEAST_WINDOW = 1.25  # cells; a narrower Gaussian window lets a single defect turn the phase
_PHASE_NOISE_RAD = 0.2  # the window widens until noise turns the phase no more than this


class Detail:
    """An image less its background, as best shows the wave vector k, in cycles a pixel.

    Leveling each line removes the worst of the noise, but also any wave whose crests run along the lines.
    """

    def __init__(self, image: NDArray, lattice: Lattice) -> None:
        self.lattice = lattice  # in pixels
        # A cell's area, in the shape that makes the lattice's first-order peaks look regular.
        shape = np.linalg.inv(lattice.peaks_per_nm.T @ lattice.peaks_per_nm)
        area_px2 = lattice.area_nm2
        self.period = period = Spacing(np.linalg.cholesky(shape * area_px2 / np.linalg.det(shape) ** 0.5).T)
        self.images = [high_pass(version, period) for version in (level(image, "lines"), image)]
        self._powers = [abs(fft.fft2(version)) ** 2 / image.size for version in self.images]
        self._size = np.array(image.shape[::-1])

    def version(self, k: NDArray) -> int:
        return int(abs(k[0] * self._size[0]) < 1.2)

    def _around(self, k: NDArray, reach: tuple[float, float]) -> NDArray:
        """The power within `reach` (x, y) of k, in reciprocal cells."""
        half = np.ceil(reach * np.maximum(self._size / self.period.xy_px, 8)).astype(int)
        x, y = (np.arange(-h, h + 1) + round(c) for h, c in zip(half, k * self._size, strict=True))
        return self._powers[self.version(k)][np.ix_(y % self._size[1], x % self._size[0])]

    def _column_noise(self, k: NDArray) -> NDArray:
        # Along ky, because the noise of scan lines depends on kx. The median of a power is ln 2 of its mean.
        return np.median(self._around(k, (0.1, 0.45)), axis=0) / np.log(2) + 1e-20

    def noise(self, k: NDArray) -> float:
        """The noise's power at k, per pixel."""
        columns = self._column_noise(k)
        return float(max(columns.mean(), columns[len(columns) // 2] * self.version(k)))

    def signal_to_noise(self, k: NDArray) -> float:
        """A wave's power, however drift spreads it, over that of the noise around it in one pixel."""
        peak, columns = self._around(k, (0.1, 0.1)), self._column_noise(k)
        signal = (peak - columns).sum() - 3 * np.sqrt(len(peak) * (columns**2).sum())
        return float(max(signal / columns.mean(), 1e-3) / self._size.prod())

    def shows(self) -> bool:
        """Whether two or more first-order waves stand out of the noise."""
        return sum(self.signal_to_noise(k) * self._size.prod() > 1 for k in self.lattice.peaks_per_nm) >= 2

    def share(self) -> float:
        """How much of the detail's power lies in the first-order waves."""
        peaks = self.lattice.peaks_per_nm
        excess = [(self._around(k, (0.1, 0.1)) - self._column_noise(k)).sum() for k in peaks]
        return float(2 * np.sum(excess / np.array([self._powers[self.version(k)].sum() for k in peaks])))

    def wave(self, k: NDArray) -> "Wave":
        variance_px2 = 1 / (8 * np.pi * self.signal_to_noise(k) * _PHASE_NOISE_RAD**2)
        cells = np.clip(np.sqrt(variance_px2 / self.period.xy_px.prod()), _LEAST_WINDOW, 20)
        return Wave(self.images[self.version(k)], k, cells * self.period.xy_px)


def high_pass(image: NDArray, period: Spacing) -> NDArray:
    """Keep what is no coarser than `period`, fading to 0 at edges and gaps, whose steps would turn phases."""
    heights = without_background(image.astype(np.float32), period.xy_px)
    known = np.isfinite(heights)
    # Steps and adsorbates can be a hundred times the corrugation: hold each region to the usual power.
    power = smoothed(heights**2, period.xy_px)
    usual = 2 * np.percentile(power[known], 75) + 1e-20
    fade = np.clip(2 * coverage(known, period.xy_px) - 1, 0, 1) ** 2
    return np.nan_to_num(heights) * fade * np.sqrt(usual / np.maximum(power, usual))


class Wave:
    """The complex amplitude of the wave `k` under a moving window, in units of its usual size."""

    def __init__(self, detail: NDArray, k: NDArray, window_px: NDArray) -> None:
        self.k = k
        self._shape = detail.shape
        self._step_px = window_px / 2
        along = _analyzer(detail.shape[1], k[0], window_px[0])
        down = _analyzer(detail.shape[0], k[1], window_px[1])
        field = down @ detail @ along.T
        self._field = field / (np.percentile(abs(field), 80) + 1e-20)

    def at(self, xy_px: NDArray) -> NDArray:
        return ndimage.map_coordinates(self._field, (xy_px / self._step_px).T[::-1], order=1, mode="nearest")

    def turns(self, xy_px: NDArray) -> NDArray:
        """The phase at these points, in cycles."""
        return xy_px @ self.k + np.angle(self.at(xy_px)) / (2 * np.pi)

    def maps(self) -> tuple[NDArray, NDArray]:
        """The amplitude and the phase, in cycles, at every pixel."""
        down = _interpolator(self._shape[0], self._step_px[1], self._field.shape[0])
        along = _interpolator(self._shape[1], self._step_px[0], self._field.shape[1])
        field = down @ self._field @ along.T
        y, x = np.arange(self._shape[0])[:, None], np.arange(self._shape[1])
        return abs(field), self.k[0] * x + self.k[1] * y + np.angle(field) / (2 * np.pi)


def _interpolator(pixels: int, step_px: float, knots: int) -> NDArray:
    return np.maximum(1 - abs(np.arange(pixels)[:, None] / step_px - np.arange(knots)), 0).astype(np.float32)


def _analyzer(pixels: int, k: float, window_px: float) -> NDArray:
    """Rows that each take the amplitude of frequency `k` under one window; windows are half a width apart."""
    position = np.arange(pixels)
    distance = (position - np.arange(0, pixels + window_px / 2, window_px / 2)[:, None]) / window_px
    window = np.exp(-0.5 * distance**2) * (abs(distance) < 4)
    fade = np.minimum(np.minimum(position + 1, pixels - position) / window_px, 1)  # much as the detail fades
    return (window / (window @ fade)[:, None] * np.exp(-2j * np.pi * k * position)).astype(np.complex64)
