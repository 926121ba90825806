"""The stability analysis of Narasimha et al., doi:10.1063/5.0185362."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .prepared import PreparedScan
from .spectrum import hann

_STRIPS = 5


def published_figures(frame: PreparedScan, bins: NDArray) -> tuple[float, float]:
    """The mean first-order peak, as a wave's amplitude, and the variance of the main peak over five strips.

    Peaks are read at their exact positions, so that the first does not depend on the frame's size. The
    variance is relative to the squared mean, as the authors normalize each strip.
    """
    rows, columns = frame.shape
    waves = hann(columns)[:, None] * np.exp(-2j * np.pi * np.outer(np.arange(columns) / columns, bins[:, 0]))
    by_line = (frame.trace.terrace.lines @ waves.astype(np.complex64)).astype(complex)
    by_line += np.outer(frame.trace.terrace.offsets, waves.sum(axis=0) * (abs(bins[:, 0]) < 1))
    by_line *= (
        2 / frame.trace.terrace.kept * np.exp(-2j * np.pi * np.outer(np.arange(rows) / rows, bins[:, 1]))
    )
    peaks = abs(hann(rows) @ by_line)
    strips = [abs(hann(len(strip)) @ strip) for strip in np.array_split(by_line[:, peaks.argmax()], _STRIPS)]
    return float(peaks.mean() * frame.unit), float(np.var(strips) / (np.mean(strips) ** 2 or 1))


def classify_stability(bragg_pm: ArrayLike, peak_variance: ArrayLike) -> NDArray[np.bool_]:
    """Sort a run's frames into good and bad, by two-class k-means on their peak and its variance.

    Parameters
    ----------
    bragg_pm, peak_variance
        One value a frame, as in `Quality`. Frames that were lost (NaN) or show no lattice (a peak of 0)
        are bad, and stay out of the classes.

    Returns
    -------
    numpy.ndarray
        True for each good frame.

    Examples
    --------
    >>> classify_stability([9, 10, 2], [0.01, 0.02, 0.4]).tolist()
    [True, True, False]
    """
    from sklearn.cluster import KMeans

    peaks, variances = np.asarray(bragg_pm, float), np.asarray(peak_variance, float)
    if peaks.ndim != 1 or peaks.shape != variances.shape:
        raise ValueError(
            f"Give one peak and one variance a frame, not shapes {peaks.shape} and {variances.shape}."
        )
    points = np.column_stack([peaks, variances])
    good = np.isfinite(points).all(axis=1) & (peaks > 0)
    points = points[good]
    if len(np.unique(points, axis=0)) < 2:
        return good
    spread = points.std(axis=0)
    means = KMeans(2, n_init=10, random_state=0).fit(points / np.where(spread > 0, spread, 1))
    good[good] = means.labels_ == np.argmax(means.cluster_centers_ @ [1, -1])
    return good
