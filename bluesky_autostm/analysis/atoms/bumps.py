"""The round bumps of an image, and the width at which they are atoms. No lattice is assumed."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from ..inputs import filled
from ..spectrum import sd_about_median
from .geometry import Spacing
from .pixels import binned, unbinned_px, without_line_offsets

ROUNDNESS = 0.25  # lesser curvature over the mean one: 1 for an atom, 0 for a row or a step's brow
_LAYER_ROUNDNESS = 0.45  # of its median bump; noise on the crests of rows has less
CLEAR_SD = 5.0  # noise makes such a bump once in three million tries
_VISIBLE_SD = 3.5  # enough for an atom among many like it
_DIMMEST = 0.2  # of the median atom's height
# For n bumps of noise, white, smooth or in waves, `disorder` is about 0.15, and hardly ever under
# _NOISE_DISORDER - _DISORDER_ERROR / sqrt(n). Packed atoms have 0.01 to 0.08.
_NOISE_DISORDER, _DISORDER_ERROR = 0.11, 0.3
_ROW_PEAK = 20  # over the mean power around it, which noise reaches in one mode of a million
_LOOSEST_PACKING = 6.5  # sigmas between neighbors; a close-packed layer responds most at 5
_SIGMAS_PER_SPACING = 3.3  # stands in for that distance where atoms lie further apart


@dataclass(frozen=True)
class Bumps:
    """The bumps of one width, with the heights that Gaussians of that width would have."""

    xy_px: NDArray
    height: NDArray
    roundness: NDArray
    outstanding: NDArray  # proves itself without the help of others like it
    sigma_px: NDArray  # along x and y
    noise_sd: float  # of a height

    def __len__(self) -> int:
        return len(self.height)

    def __getitem__(self, keep: NDArray) -> "Bumps":
        names = ("xy_px", "height", "roundness", "outstanding")
        return replace(self, **{name: getattr(self, name)[keep] for name in names})

    @cached_property
    def _distances(self) -> NDArray:
        """From each bump to its three nearest, in sigmas."""
        unit = Spacing(np.diag(self.sigma_px))
        return unit.length(self.xy_px[unit.neighbors(self.xy_px, self.xy_px, 4)[:, 1:]] - self.xy_px[:, None])

    @property
    def disorder(self) -> float:
        """The relative spread of the heights times that of the distances between neighbors."""
        quartiles = (np.percentile(values, [25, 50, 75]) for values in (self.height, self._distances))
        return float(np.prod([max((high - low) / median, 0.05) for low, median, high in quartiles]))

    @property
    def spacing(self) -> Spacing:
        """The distance between neighbors, if these are packed, and else that which they would have."""
        sigmas = np.median(self._distances[:, :2]) if len(self) > 3 else np.inf
        return Spacing(
            np.diag(self.sigma_px) * (sigmas if sigmas < _LOOSEST_PACKING else _SIGMAS_PER_SPACING)
        )


class Relief:
    """Finds the bumps of one image at any width."""

    def __init__(self, image: NDArray) -> None:
        self._known = np.isfinite(image)
        self._image = without_line_offsets(filled(image)).astype(np.float32)
        # Scan noise is independent from line to line, so it is as strong at high ky as under the atoms.
        power = fft.dctn(self._image, norm="ortho")[len(image) // 2 :] ** 2
        self._line_power = np.median(power, axis=0) / 0.455 / self._known.mean()  # median of chi-squared

    def atoms(self, aspect: float, widest_px: float = np.inf, least: float = 0) -> Bumps | None:
        """Return the bumps that noise cannot explain. `aspect` is a pixel's width over its height.

        Noise makes bumps of all heights, and as many pits. The atoms of a layer are alike and evenly
        spaced, in any arrangement, and scattered atoms outnumber the pits of their size.
        None is also returned if there cannot be more than `least`.
        """
        finest_px = 0.5**0.5 * np.array([1, aspect]) / min(1, aspect)
        widths_px = [
            sigma_px
            for sigma_px in np.outer(2 ** np.arange(0, 10, 0.5), finest_px)
            if (8 * sigma_px <= self._image.shape[::-1]).all() and sigma_px.prod() < widest_px**2
        ]
        found = [self.at_width(sigma_px) for sigma_px in widths_px]
        if least and all(len(bumps) <= least for bumps, _ in found):
            return None
        layers = [bumps for bumps, pits in found if _is_layer(bumps, pits)]
        # With a limit on the width, the rows are a known lattice, and spots beside it are left to the fit.
        if not layers and widest_px == np.inf and (rowless := _without_rows(self._image)) is not None:
            found = [self.at_width(sigma_px, rowless) for sigma_px in widths_px]
        scattered = [_taller_than_pits(bumps, pits) for bumps, pits in found if bumps.sigma_px.min() > 0.99]
        best = max(scattered, key=lambda bumps: bumps.height.sum(), default=None)
        if not layers:
            return best
        count = len(max(layers, key=lambda bumps: len(bumps) / bumps.disorder))
        same_atoms = (bumps for bumps in layers if abs(len(bumps) / count - 1) < 0.15)
        layer = max(same_atoms, key=lambda bumps: bumps.height.sum())
        layer = layer[layer.height > _DIMMEST * np.median(layer.height)]
        if best and len(best) > 1.3 * len(layer):  # unequal atoms, of which the layer has the brighter
            return best
        return layer

    def at_width(self, sigma_px: NDArray, image: NDArray | None = None) -> tuple[Bumps, Bumps]:
        """Return the round maxima and minima of the Laplacian of Gaussian."""
        factor = np.maximum(sigma_px // 1.5, 1).astype(int)
        known = np.isfinite(binned(np.where(self._known, 0, np.nan), factor))
        sx, sy = (sigma_px / factor).tolist()
        smooth = ndimage.gaussian_filter(
            binned(self._image if image is None else image, factor), (sy, sx), mode="reflect"
        )
        mean, lesser = curvatures(smooth, sx, sy)
        # Mirrored at the edge, a slope looks like a ridge and noise counts double.
        y, x = (np.minimum(np.arange(n), np.arange(n)[::-1]) + 0.5 for n in smooth.shape)
        is_round = (lesser > ROUNDNESS * abs(mean)) & known & np.outer(y > sy, x > sx)
        tops, bottoms = (
            (bend > 0) & (bend == ndimage.maximum_filter(bend, 3)) & is_round for bend in (mean, -mean)
        )
        # A summit, unlike a step's brow, and far taller than the image's usual relief at this width.
        down, along = np.gradient(smooth)
        outstanding = lesser**2 > 16 * ((along * sx) ** 2 + (down * sy) ** 2)
        outstanding &= mean > 1.5 * CLEAR_SD * sd_about_median(mean[known])

        def at(mask: NDArray) -> Bumps:
            xy_px, height = unbinned_px(np.argwhere(mask)[:, ::-1], factor), abs(mean[mask])
            return Bumps(xy_px, height, lesser[mask] / height, outstanding[mask], sigma_px, noise_sd)

        noise_sd = self._noise_sd(sigma_px)
        return at(tops), at(bottoms)

    def _noise_sd(self, sigma_px: NDArray) -> float:
        kx = np.pi * sigma_px[0] * np.arange(len(self._line_power)) / len(self._line_power)
        k2 = kx**2 + np.linspace(0, np.pi * sigma_px[1], int(8 * sigma_px[1]) + 2)[:, None] ** 2
        scan_noise = np.sqrt(np.mean(self._line_power * 4 * k2**2 * np.exp(-k2)))
        return float(max(scan_noise, 1e-4 * self._image.std()))  # rounding errors are no relief


def curvatures(image: NDArray, sx: float = 1.0, sy: float = 1.0) -> tuple[NDArray, NDArray]:
    """Return the mean downward curvature, and the size of the lesser principal one, negative at a saddle."""
    padded = np.pad(image, 1, mode="edge")
    xx = np.diff(padded[1:-1], 2, axis=1) * sx**2
    yy = np.diff(padded[:, 1:-1], 2, axis=0) * sy**2
    xy = (padded[2:, 2:] + padded[:-2, :-2] - padded[2:, :-2] - padded[:-2, 2:]) * sx * sy / 4
    mean = -2 * (xx + yy)
    return mean, abs(mean) - 4 * np.sqrt((xx - yy) ** 2 / 4 + xy**2)


def _without_rows(image: NDArray) -> NDArray | None:
    """Remove the spectrum's sharp peaks, or return None if it has none. Rows would split a spot in two."""
    modes = fft.dctn(image)
    peaks = np.zeros(image.shape, bool)
    for _ in range(3):  # a peak hides its own flanks
        power = (modes * ~peaks) ** 2
        peaks |= power > _ROW_PEAK * ndimage.uniform_filter(power, 15)
        peaks[:8, :8] = False  # the spectrum of one wide atom is a peak too
    return fft.idctn(modes * ~peaks) if peaks.any() else None


def _is_layer(bumps: Bumps, pits: Bumps) -> bool:
    if min(len(bumps), len(pits)) < 10 or np.median(bumps.height) < _VISIBLE_SD * bumps.noise_sd:
        return False
    if np.median(bumps.roundness) < _LAYER_ROUNDNESS:
        return False
    if bumps.disorder > _NOISE_DISORDER - _DISORDER_ERROR / len(bumps) ** 0.5:
        return False
    # Hum and standing waves can be as orderly, but they look the same upside down.
    return np.median(bumps.height) > 1.15 * np.median(pits.height) or pits.disorder > 2 * bumps.disorder


def _taller_than_pits(bumps: Bumps, pits: Bumps) -> Bumps:
    """A sign test at every height, which holds for noise of any spectrum and any tails."""
    clear = bumps.height > CLEAR_SD * bumps.noise_sd
    heights = np.sort(bumps.height[clear])[::-1]
    taller = np.arange(1, len(heights) + 1)
    deeper = len(pits) - np.searchsorted(np.sort(pits.height), heights)
    excess_sd = (taller - deeper) / np.sqrt(taller + deeper) * (4 * deeper < taller)
    if not len(heights) or excess_sd.max() < 4:
        return bumps[clear & bumps.outstanding]
    certain = heights[: excess_sd.argmax() + 1]
    return bumps[clear & (bumps.height >= min(certain[-1], np.median(certain) / 2))]
