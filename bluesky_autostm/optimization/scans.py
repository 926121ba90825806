"""Turn a trial's effort into a shorter scan that still resolves the detail."""

import math

import numpy as np
from numpy.typing import ArrayLike

LEAST_EFFORT = 1 / 64
LEAST_BLIND_EFFORT = 1 / 16  # finding a signal takes a larger scan than measuring a known one

_PIXEL_BLOCK = 16  # controllers want a multiple of this
_LEAST_LINES, _LEAST_BLIND_LINES = 8, 16
_LEAST_PIXELS = 32
_LINES_PER_PERIOD = 3.5  # along the slow axis; below about 3, second-order peaks alias onto the first
_LEAST_PERIODS = 4  # across a scan, to tell a peak from the background
_FINEST_PERIOD_NM = 0.21  # graphene's rows: assumed until there are peaks


def short_scan(
    width_nm: float,
    height_nm: float,
    pixels: int,
    lines: int,
    effort: float,
    peaks_per_nm: ArrayLike | None = None,
) -> tuple[float, float, int, int]:
    """Return the scan that takes about `effort` of a frame's scan time.

    Tip speed and pixel pitch stay as they are, so that lag and noise per pixel are the full frame's.

    Parameters
    ----------
    width_nm, height_nm, pixels, lines
        The full frame.
    effort
        A share of its scan time. It is rounded to a power of two, which alone sets pixels and lines, so a
        run has at most six shapes of short scan. The least is 1/16, or 1/64 once there are peaks.
    peaks_per_nm
        The (n, 2) spatial frequencies of the detail to be scored. They set how far apart the lines may lie.

    Returns
    -------
    width_nm, height_nm, pixels, lines
        The short scan. It has at least 8 lines, so a frame with few lines takes more than `effort`.

    Examples
    --------
    >>> short_scan(3.0, 3.0, 256, 256, 1 / 16)
    (1.5, 1.5, 128, 32)
    """
    if not 0 < effort <= 1:
        raise ValueError(f"Effort is a share of a full frame's time, above 0 and at most 1; got {effort}.")
    peaks = np.reshape([] if peaks_per_nm is None else peaks_per_nm, (-1, 2))
    effort = 2.0 ** round(math.log2(max(effort, LEAST_EFFORT if len(peaks) else LEAST_BLIND_EFFORT)))
    if effort == 1:
        return width_nm, height_nm, pixels, lines

    blocks = round(pixels * np.clip(2 * math.sqrt(effort), 0.5, 1) / _PIXEL_BLOCK)
    short_pixels = min(pixels, max(_LEAST_PIXELS, _PIXEL_BLOCK * blocks))
    share = short_pixels / pixels
    least_lines = _LEAST_LINES if effort < LEAST_BLIND_EFFORT else _LEAST_BLIND_LINES
    short_lines = min(lines, max(least_lines, round(lines * effort / share)))

    full_pitch_nm = height_nm / lines
    if len(peaks):
        period_nm = 1 / float(np.hypot(*peaks.T).max())
        pitch_nm = max(period_nm / _LINES_PER_PERIOD, full_pitch_nm)
        share = min(1.0, max(share, _LEAST_PERIODS * period_nm / width_nm))
    else:
        # A frame chosen to show atoms has five or more lines a period, so half of them still do.
        pitch_nm = max(_FINEST_PERIOD_NM / _LINES_PER_PERIOD, 2 * full_pitch_nm)
    return width_nm * share, min(height_nm * share, short_lines * pitch_nm), short_pixels, short_lines
