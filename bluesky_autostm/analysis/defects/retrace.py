"""Check spots against the retrace: what the tip did in one pass alone is not on the surface."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from .filters import robust_sd, sample
from .spots import Spots

_LONGEST_LAG = 0.15  # of a line, from hysteresis and a slow feedback loop
_LAG_SCATTER = 0.02  # of a line: hysteresis is largest in the middle
_LEAST_ECHO = 0.4  # of a spot's height in the trace
_MOST_NOISE = 5.0  # times the trace's, or as many times less; beyond it, the retrace is damaged
_MIRRORED = 2.0  # a retrace that matches this much better backward was stored in the order of scanning


def seen_in_retrace(
    spots: Spots, trace_pm: NDArray, retrace_pm: NDArray, pixel_nm: NDArray
) -> NDArray[np.bool_]:
    """Say which spots the retrace shows too, or cannot judge.

    Both images are smoothed and without their pattern, and NaN where they were not judged.
    """
    trace_sd, retrace_sd = robust_sd(trace_pm), robust_sd(retrace_pm)
    if not trace_sd / _MOST_NOISE < retrace_sd < trace_sd * _MOST_NOISE:
        return np.ones(len(spots.xy_nm), bool)
    (match, lag_px), (mirrored_match, mirrored_lag_px) = (
        _best_lag(trace_pm, image) for image in (retrace_pm, retrace_pm[:, ::-1])
    )
    if mirrored_match > _MIRRORED * match:
        retrace_pm, lag_px = retrace_pm[:, ::-1], mirrored_lag_px
    xy_px, sign = spots.xy_nm / pixel_nm, np.sign(spots.height_pm)
    reach_px = spots.sd_nm / pixel_nm[0] + _LAG_SCATTER * trace_pm.shape[1]
    along_px = lag_px + reach_px[:, None] * np.linspace(-1, 1, 13)
    echoes_pm = sign[:, None] * sample(retrace_pm, xy_px[:, None] + along_px[..., None] * (1, 0))
    return ~(echoes_pm.max(axis=1) < _LEAST_ECHO * sign * sample(trace_pm, xy_px))


def _best_lag(trace_pm: NDArray, retrace_pm: NDArray) -> tuple[float, int]:
    """Return the highest cross-correlation along the lines, and the retrace's shift in pixels there."""
    reach = int(_LONGEST_LAG * trace_pm.shape[1])
    length = fft.next_fast_len(trace_pm.shape[1] + reach, real=True)
    trace, retrace = (fft.rfft(np.nan_to_num(image), length) for image in (trace_pm, retrace_pm))
    lags = np.arange(-reach, reach + 1)
    matches = fft.irfft((retrace * trace.conj()).sum(axis=0), length)[lags]
    return float(matches.max()), int(lags[matches.argmax()])
