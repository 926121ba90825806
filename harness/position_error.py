"""How well a simulated frame locates its atoms."""

import numpy as np
from scipy.ndimage import gaussian_filter, maximum_filter
from scipy.spatial import KDTree

from sim_ioc.physics import Microscope, SimulatedFrame, true_atoms_px


def position_error(scope: Microscope, frame: SimulatedFrame) -> float:
    """RMS distance, in spacings, between the true atoms and the maxima of the smoothed trace.

    This finder shares nothing with the score. The common shift, which is feedback lag, is forgiven.
    """
    truth = true_atoms_px(scope, frame)
    spacing_px = float(np.median(KDTree(truth).query(truth, 2)[0][:, 1]))
    lines = frame.z_pm - frame.z_pm.mean(axis=1, keepdims=True, dtype=float)
    smooth = gaussian_filter(lines, spacing_px / 6) - gaussian_filter(lines, spacing_px)
    errors = []
    # Contrast inverts with bias on some samples.
    for image in (smooth, -smooth):
        y, x = np.nonzero((image == maximum_filter(image, 3))[1:-1, 1:-1]) + np.ones((2, 1), int)
        around = np.array([[image[y, x - 1], image[y - 1, x]], [image[y, x + 1], image[y + 1, x]]])
        found = (np.array([x, y]) + (around[1] - around[0]) / (2 * (2 * image[y, x] - around.sum(axis=0)))).T
        inner = truth[((truth > spacing_px) & (truth < len(image) - spacing_px)).all(axis=1)]
        misses = found[KDTree(found).query(inner)[1]] - inner
        errors.append(np.sqrt(np.mean(np.sum((misses - np.median(misses, axis=0)) ** 2, axis=1))))
    return float(min(errors) / spacing_px)
