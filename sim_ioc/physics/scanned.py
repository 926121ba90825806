"""A real scan as the surface."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import fft
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.signal import fftconvolve

from .raster import Raster
from .sample import Sample
from .surface import Points, Probe, Stencil

_LEAST_PIXELS, _MOST_PIXELS = 16, 512  # of the scan, a side; the middle of a larger one is used
_RMS_PM = 8.0
_TAKEN_AT_NM = 0.45  # the distance at which the scan is taken to have been made: 2.5 MOhm, a sharp tip
_OVERLAP = (0.12, 0.3)  # of neighboring copies, as a share of the scan


class ScannedSurface:
    """Copies of a scan, laid where they match each other best and blended, so that a lattice runs on.

    The result is periodic, so each Fourier component can fade with distance as a crystal's does.
    """

    def __init__(self, z_pm: NDArray, size_nm: NDArray) -> None:
        shape = np.array(z_pm.shape[::-1])
        periods_px = np.array([_best_period(z_pm), _best_period(z_pm.T)[::-1]])
        counts = [fft.next_fast_len(int(period), real=True) for period in periods_px.diagonal()]
        v, u = np.meshgrid(*(np.arange(count) / count for count in counts[::-1]), indexing="ij")

        total, weights = np.zeros_like(u), np.zeros_like(u)
        for copy in np.ndindex(2, 2):
            from_middle_px = np.stack([u - copy[0], v - copy[1]], -1) @ periods_px
            margins = np.clip((shape / 2 - abs(from_middle_px)) / (shape - periods_px.diagonal()), 1e-4, 1)
            weight = (np.sin(math.pi / 2 * margins) ** 2).prod(-1)
            columns, rows = np.moveaxis(from_middle_px + (shape - 1) / 2, -1, 0)
            total += weight * map_coordinates(z_pm, [rows, columns], mode="reflect")
            weights += weight

        self._to_periods = np.linalg.inv(periods_px * size_nm / shape).T
        spectrum = fft.rfft2((total / weights).astype(np.float32), norm="forward")
        # Zero padding makes the grid fine enough to read bilinearly.
        self._shape = (2 * counts[1], 2 * counts[0])
        orders_v, orders_u = fft.fftfreq(counts[1], 1 / counts[1]), np.arange(spectrum.shape[1])
        self._rows = np.round(orders_v).astype(int)
        waves = orders_u[:, None] * self._to_periods[0] + orders_v[:, None, None] * self._to_periods[1]
        self._spectrum, self._lengths_per_nm = spectrum, 2 * math.pi * np.linalg.norm(waves, axis=-1)
        self._drawn: tuple[tuple[float, float], NDArray] | None = None

    def height_pm(self, points: Points, probe: Probe) -> NDArray:
        columns, rows = (
            points.project(axis, period=1) % 1 * count
            for axis, count in zip(self._to_periods, self._shape[::-1], strict=True)
        )
        tile_pm = self._tile_pm(probe)
        return probe.contrast * Stencil(columns, rows, tile_pm.shape[1]).read(tile_pm)

    def _tile_pm(self, probe: Probe) -> NDArray:
        key, drawn = (probe.decay_per_nm, probe.distance_nm), self._drawn
        if drawn is None or drawn[0] != key:
            further_nm = max(probe.distance_nm - _TAKEN_AT_NM, 0.0)
            padded = np.zeros((self._shape[0], self._spectrum.shape[1]), np.complex64)
            exponents = np.minimum(probe.fading_per_nm(self._lengths_per_nm) * further_nm, 30)
            padded[self._rows] = self._spectrum * np.exp(-exponents)
            tile_pm = fft.irfft2(padded, self._shape, norm="forward")
            self._drawn = drawn = key, np.pad(tile_pm, (0, 2), mode="wrap")
        return drawn[1]


def _best_period(z_pm: NDArray) -> tuple[int, int]:
    """Return the shift (x, y), most of a width to the right, at which the scan best matches itself."""
    height, width = z_pm.shape
    detail = gaussian_filter(z_pm, 0.7) - gaussian_filter(z_pm, min(height, width) / 24)
    mask = np.ones_like(detail)
    products, overlaps = (fftconvolve(image, image[::-1, ::-1]) for image in (detail, mask))
    down = np.arange(-(height // 20), height // 20 + 1)
    right = np.arange(round(width * (1 - _OVERLAP[1])), round(width * (1 - _OVERLAP[0])) + 1)
    window = np.ix_(down + height - 1, right + width - 1)
    row, column = np.unravel_index((products[window] / overlaps[window]).argmax(), (len(down), len(right)))
    return int(right[column]), int(down[row])


def _leveled(z_pm: NDArray) -> NDArray:
    """Remove what the scan's own instrument added: line offsets, tilt, bow and spikes."""
    across = np.linspace(-1, 1, z_pm.shape[1])
    z_pm = np.nan_to_num(z_pm - np.nanmean(z_pm, axis=1, keepdims=True))
    z_pm -= np.polyval(np.polyfit(across, z_pm.mean(0), 2), across)
    return np.clip(z_pm, -5 * z_pm.std(), 5 * z_pm.std())


def _thinning(z_pm: NDArray) -> float:
    """Return by how much to thin the pixels: to 256 a row, if that leaves five a period for most detail."""
    power = (abs(fft.rfft(z_pm)) ** 2).sum(0)
    return 1.0 if power[256 // 5 :].sum() > 0.1 * power.sum() else max(z_pm.shape[1] / 256, 1.0)


def sample_from_image(z_pm: ArrayLike, size_nm: ArrayLike) -> Sample:
    """Make a simulated sample from a real scan.

    Heights are scaled to 8 pm rms, as of atoms in vacuum, since scans come in any unit and those taken in air
    have corrugations as large as the gap.

    Parameters
    ----------
    z_pm
        The image, `[row, column]`. Unscanned rows are dropped.
    size_nm
        (width, height), or one number.

    Returns
    -------
    Sample

    Examples
    --------
    >>> scope = Microscope(sample_from_image(scan.z_pm, scan.size_nm))  # doctest: +SKIP
    """
    image, size = np.array(z_pm, float), np.broadcast_to(np.asarray(size_nm, float), 2)
    if image.ndim != 2:
        raise ValueError(f"A surface is one image, not an array of shape {image.shape}.")
    if not (np.isfinite(size).all() and (size > 0).all()):
        raise ValueError(f"A surface needs its width and height in nm, above 0; got {size_nm!r}.")
    pitch_nm = size / np.maximum(image.shape[::-1], 1)
    image[~np.isfinite(image)] = np.nan
    image = image[2 * np.isfinite(image).sum(1) > image.shape[1]]
    if min(image.shape) < _LEAST_PIXELS:
        raise ValueError(
            f"A surface needs {_LEAST_PIXELS} scanned lines of {_LEAST_PIXELS} pixels or more, "
            f"and this has {image.shape[0]} of {image.shape[1]}. Choose another scan."
        )
    top, left = (max(side - _MOST_PIXELS, 0) // 2 for side in image.shape)
    image = image[top : top + _MOST_PIXELS, left : left + _MOST_PIXELS]
    leveled = _leveled(image)
    if leveled.std() <= 1e-9 * np.nanmax(abs(image)):
        raise ValueError("The scan is flat, so there is nothing to image. Choose another scan or channel.")

    size = pitch_nm * image.shape[::-1]
    width_nm, height_nm = size.tolist()
    thinning = _thinning(leveled)
    lines, pixels = (max(128, 16 * round(side / thinning / 16)) for side in image.shape)
    speed_nm_per_s = min(width_nm / pixels / Raster().pixel_time_s, 400.0)
    return Sample(
        name="scan",
        surface=ScannedSurface(leveled * (_RMS_PM / leveled.std()), size),
        hopping_MOhm=0.5,
        changing_MOhm=10,
        start_bias_mV=510,
        start_setpoint_pA=50,
        bias_mV=(10, 510),
        setpoint_pA=(50, 2000),
        min_resistance_MOhm=5,
        raster=Raster(width_nm, height_nm, pixels=pixels, lines=lines, speed_nm_per_s=speed_nm_per_s),
    )
