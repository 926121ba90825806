"""Defects that the frame's edge or a step cuts off, placed by matching them with whole ones.

What shows of such a defect may be one lobe, whose center is not the defect's.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft
from scipy.spatial import KDTree

from .outlines import RADIUS_PER_EXTENT, Outlines

# A whole defect matches if it explains this share of the variance around the spot.
_EXPLAINED = 0.6
# These only bound the time: how many whole defects are tried, and the radius of the largest.
_MOST_EXAMPLES, _MOST_RADIUS_PX = 24, 16


def completed(outlines: Outlines, smooth_pm: NDArray, pixel_nm: NDArray) -> Outlines:
    """Give each cut-off defect the center and size of the whole one that matches it, and list it once.

    One is left out if that center lies outside the frame, or if its top is hidden and nothing matches it.
    `smooth_pm` is the image without its pattern, and NaN where it was not judged.
    """
    radii_nm = RADIUS_PER_EXTENT * outlines.extent_nm + pixel_nm.max()
    reach = np.minimum(np.ceil(np.percentile(radii_nm, 90) / pixel_nm), _MOST_RADIUS_PX).astype(int)
    x_nm, y_nm = (np.arange(-half, half + 1) * pitch for half, pitch in zip(reach, pixel_nm, strict=True))
    padded = np.pad(smooth_pm, np.outer(2 * reach[::-1], (1, 1)), constant_values=np.nan)
    at_px = np.rint(outlines.xy_nm / pixel_nm).astype(int)
    squares = sliding_window_view(padded, (len(y_nm), len(x_nm)))[*(at_px + reach).T[::-1]]
    patches = np.where(np.hypot(x_nm, y_nm[:, None]) <= radii_nm[:, None, None], squares, 0)

    whole = np.flatnonzero(~np.isnan(patches).any(axis=(1, 2)) & ~outlines.is_top_hidden)
    whole = whole[np.linspace(0, len(whole) - 1, min(len(whole), _MOST_EXAMPLES)).astype(int)]
    if not len(whole):
        return outlines.select(~outlines.is_top_hidden)
    # One that looks whole may still be a lobe of a wider defect.
    is_cut = np.isnan(squares).any(axis=(1, 2)) | outlines.is_top_hidden
    if not is_cut.any():
        return outlines
    examples = _Examples(patches[whole], outlines.xy_nm[whole] / pixel_nm - at_px[whole])
    xy_nm, extent_nm, kept = outlines.xy_nm.copy(), outlines.extent_nm.copy(), ~outlines.is_top_hidden
    for n in np.flatnonzero(is_cut):
        (x, y), (wide, tall) = at_px[n], 4 * reach + 1
        is_alike = outlines.height_pm[whole] * outlines.height_pm[n] > 0
        if match := examples.match(padded[y : y + tall, x : x + wide], is_alike, np.nansum(patches[n] ** 2)):
            best, center_nm = whole[match[0]], (at_px[n] + match[1]) * pixel_nm
            # The match is good to a pixel, and a defect that is nearly whole is better placed by itself.
            if not kept[n] or (abs(center_nm - xy_nm[n]) > pixel_nm).any():
                xy_nm[n], extent_nm[n] = center_nm, outlines.extent_nm[best]
            kept[n] = (abs((xy_nm[n] / pixel_nm + 0.5) / smooth_pm.shape[::-1] - 0.5) < 0.5).all()

    # Lobes on either side of a step now point to one center. The tallest comes first.
    for first, second in sorted(KDTree(xy_nm).query_pairs(extent_nm.max() / 2)):
        is_same = np.hypot(*(xy_nm[first] - xy_nm[second])) < extent_nm[first] / 2
        kept[second] &= not (is_same and kept[first] and is_cut[second])
    return outlines._replace(xy_nm=xy_nm, extent_nm=extent_nm).select(kept)


class _Examples:
    """Images of whole defects, 0 beyond each one's radius, with their centers `offsets_px` off the middle."""

    def __init__(self, images: NDArray, offsets_px: NDArray) -> None:
        # Every lattice looks the same turned by half, so each example stands for two.
        self._images, self._offsets_px = np.r_[images, images[:, ::-1, ::-1]], np.r_[offsets_px, -offsets_px]
        self._shape = [fft.next_fast_len(2 * side - 1, real=True) for side in images.shape[1:]]
        self._spectra = fft.rfft2([self._images, self._images**2], self._shape).conj()

    def match(self, region: NDArray, allowed: NDArray, own_variance: float) -> tuple[int, NDArray] | None:
        """Return the example that best explains the middle of `region`, and its center (x, y) from there."""
        rows, columns = self._images.shape[1:]
        tried = np.flatnonzero(np.tile(allowed, 2))
        if not len(tried):
            return None
        heights, known = fft.rfft2(
            np.array([np.nan_to_num(region), ~np.isnan(region)], np.float32), self._shape
        )
        images, squares = self._spectra[:, tried]
        # By how much each example lowers the squared misfit at each shift, if it then covers the middle.
        explained = fft.irfft2(2 * heights * images - known * squares, self._shape)[:, :rows, :columns]
        explained *= self._images[tried, ::-1, ::-1] != 0
        index, y, x = np.unravel_index(explained.argmax(), explained.shape)
        best = tried[index]
        covered = region[y : y + rows, x : x + columns][self._images[best] != 0]
        if explained[index, y, x] <= _EXPLAINED * max(own_variance, np.nansum(covered**2)):
            return None
        return int(best) % len(allowed), self._offsets_px[best] + (x - columns // 2, y - rows // 2)
