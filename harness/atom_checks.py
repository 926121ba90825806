"""Checks of located atoms that need no labels."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from bluesky_autostm.analysis import Atoms
from harness.surfaces import match


def disagreement(trace: Atoms, retrace: Atoms) -> tuple[float, float, float]:
    """The share of atoms paired, their RMS distance, and the distance that their stated errors imply.

    Distances are in spacings, after taking out the one shift by which the retrace lags.
    """
    spacing_px = np.sqrt(np.prod(trace.shape) / len(trace))
    tree, lag_px = KDTree(retrace.xy_px), np.zeros(2)
    for _ in range(5):
        lag_px = np.median(retrace.xy_px[tree.query(trace.xy_px + lag_px)[1]] - trace.xy_px, axis=0)
    pairs = match(trace.xy_px + lag_px, retrace.xy_px, trace.shape, 0.35 * spacing_px, spacing_px / 2)
    stated_px = np.linalg.norm([np.median(one.uncertainty_px, axis=0) for one in (trace, retrace)])
    return 1 - pairs.missed / pairs.true, pairs.rms_px / spacing_px, stated_px / spacing_px


def erased(image: NDArray, xy_px: NDArray, spacing_px: float) -> NDArray:
    """The image with the atom at `xy_px` cut down to the level of the hollows around it."""
    y, x = np.indices(image.shape)
    distance = np.hypot(x - xy_px[0], y - xy_px[1]) / spacing_px
    return np.where(distance < 0.45, np.percentile(image[distance < 0.6], 10), image)
