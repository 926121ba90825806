"""The stability analysis of Narasimha et al., doi:10.1063/5.0185362."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def classify_stability(bragg_pm: ArrayLike, peak_variance: ArrayLike) -> NDArray[np.bool_]:
    """Which of a run's frames are good, by two-class k-means on (peak, strip variance)."""
    from sklearn.cluster import KMeans

    points = np.column_stack([np.asarray(bragg_pm, float), np.asarray(peak_variance, float)])
    good = np.isfinite(points).all(axis=1)
    points = points[good]
    if len(np.unique(points, axis=0)) < 2:
        return good
    spread = points.std(axis=0)
    means = KMeans(2, n_init=10, random_state=0).fit(points / np.where(spread > 0, spread, 1))
    good[good] = means.labels_ == np.argmax(means.cluster_centers_ @ [1, -1])
    return good
