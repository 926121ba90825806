"""Judge an overview by a few of its lines, before the time for all of them is spent."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ..defects.filters import robust_sd
from .ground import running_median
from .terrain import POINT_NM, RISE_PM

_LAG_NM = 2.0  # over a longer distance, a regular staircase rises as evenly as a tilt


def may_have_room(lines_pm: NDArray, width_nm: float, frame_nm: float) -> bool:
    """Say whether any of these lines, which may lie far apart, runs straight for the width of a frame."""
    pixel_nm = width_nm / lines_pm.shape[1]
    lag = max(round(_LAG_NM / pixel_nm), 1)
    smooth_pm = running_median(lines_pm, 2 * int(np.clip(POINT_NM / pixel_nm // 2, 1, 8)) + 1)
    rises_pm = smooth_pm[:, lag:] - smooth_pm[:, :-lag]
    length = max(round(frame_nm / pixel_nm) - lag, 2)
    # A tilt raises every part of a stretch alike, and a step only one.
    uneven_pm = ndimage.morphological_gradient(rises_pm, (1, length))[:, length // 2 : -(length // 2)]
    noise_pm = robust_sd(np.diff(lines_pm, 2)) / 6**0.5
    return bool((uneven_pm < RISE_PM[1] + 3 * noise_pm).any())
