"""Defects that the frame's edge or a step cuts off, placed by matching them with whole ones.

What shows of such a defect may be one lobe, whose center is not the defect's.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.spatial import KDTree

from .outlines import RADIUS_PER_EXTENT, Outlines

# A whole defect matches if it explains this share of the variance around the spot.
_EXPLAINED = 0.5
# These only bound the time: how many whole defects are tried, and the radius of the largest.
_MOST_EXAMPLES, _MOST_RADIUS_PX = 40, 16


def completed(outlines: Outlines, smooth_pm: NDArray, pixel_nm: NDArray) -> Outlines:
    """Give each cut-off defect the center and size of the whole one that matches it, and list it once.

    One is left out if that center lies outside the frame, or if its top is hidden and nothing matches it.
    `smooth_pm` is the image without its pattern, and NaN where it was not judged.
    """
    radii_nm = RADIUS_PER_EXTENT * outlines.extent_nm + pixel_nm.max()
    reach = np.minimum(np.ceil(np.percentile(radii_nm, 90) / pixel_nm), _MOST_RADIUS_PX).astype(int)
    x_nm, y_nm = (np.arange(-half, half + 1) * pitch for half, pitch in zip(reach, pixel_nm, strict=True))
    discs = np.hypot(x_nm, y_nm[:, None]) <= radii_nm[:, None, None]
    padded = np.pad(smooth_pm, np.outer(2 * reach[::-1], (1, 1)), constant_values=np.nan)
    windows = sliding_window_view(padded, discs.shape[1:])
    at_px = np.rint(outlines.xy_nm / pixel_nm).astype(int)
    patches = np.where(discs, windows[at_px[:, 1] + reach[1], at_px[:, 0] + reach[0]], 0)
    is_cut = np.isnan(patches).any(axis=(1, 2)) | outlines.is_top_hidden
    whole = np.flatnonzero(~is_cut)
    whole = whole[np.linspace(0, len(whole) - 1, min(len(whole), _MOST_EXAMPLES)).astype(int)]
    examples = patches[whole].reshape(len(whole), discs[0].size)

    xy_nm, extent_nm, kept = outlines.xy_nm.copy(), outlines.extent_nm.copy(), ~outlines.is_top_hidden
    for n in np.flatnonzero(is_cut) if len(whole) else ():
        x, y = at_px[n]
        shifted = windows[y : y + discs.shape[1], x : x + discs.shape[2]].reshape(discs[0].size, -1)
        # The variance that each example explains at each shift, if it covers this spot with its own sign.
        explained = 2 * np.nan_to_num(shifted) @ examples.T - ~np.isnan(shifted) @ examples.T**2
        explained *= examples.T[::-1] / outlines.height_pm[n] > 0.25
        shift, best = np.unravel_index(explained.argmax(), explained.shape)
        if explained[shift, best] > _EXPLAINED * np.nansum(patches[n] ** 2):
            shift_px = np.unravel_index(shift, discs.shape[1:])[::-1] - reach
            center_nm = outlines.xy_nm[whole[best]] + (at_px[n] + shift_px - at_px[whole[best]]) * pixel_nm
            # The match is good to a pixel, and a defect that is nearly whole is better placed by itself.
            if not kept[n] or (abs(center_nm - xy_nm[n]) > pixel_nm).any():
                xy_nm[n], extent_nm[n] = center_nm, outlines.extent_nm[whole[best]]
            kept[n] = (abs((xy_nm[n] / pixel_nm + 0.5) / smooth_pm.shape[::-1] - 0.5) < 0.5).all()

    # Lobes on either side of a step now point to one center. The tallest comes first.
    for first, second in KDTree(xy_nm).query_pairs(extent_nm.max() / 2):
        is_same = np.hypot(*(xy_nm[first] - xy_nm[second])) < extent_nm[first] / 2
        kept[second] &= not (is_same and kept[first] and is_cut[second])
    return outlines._replace(xy_nm=xy_nm, extent_nm=extent_nm).select(kept)
