"""Spectra as a few principal components, in groups that are each modelled with one kernel."""

import numpy as np

from .grid import Array

_GROUP_STARTS = (0, 1, 2, 3, 5, 9)  # the leading components have a kernel each
_MOST_COMPONENTS = 20
_LEAST_SHARE = 1e-5  # of the variance
_POINTS_TO_SEE_NOISE = 16


class Components:
    """Splits `values` [place, point] into `mean + (scores * scales) @ shapes + leftover`.

    The scores have a variance of 1. `white_variance` is the noise at one point of a spectrum, as far as it is
    independent from point to point; it is 0 if the spectra are too short to tell.
    """

    def __init__(self, values: Array) -> None:
        count, points = values.shape
        self.mean = values.mean(axis=0)
        centered = values - self.mean
        energies, shapes = _principal(centered)
        energies = energies[: max(1, count - 1)]

        keep = energies > _LEAST_SHARE * energies.sum()
        self.white_variance = 0.0
        if len(energies) >= _POINTS_TO_SEE_NOISE:
            # The noise's median and largest eigenvalue, by the Marchenko-Pastur law.
            longer = max(count - 1, points)
            ratio = len(energies) / longer
            self.white_variance = float(np.median(energies)) / (longer * (1 - 0.34 * ratio))
            keep &= energies > 1.1 * self.white_variance * longer * (1 + ratio**0.5) ** 2
        kept = int(np.clip(keep.sum(), 1, min(_MOST_COMPONENTS, max(1, count // 4))))

        self.shapes = shapes[:kept]
        # Identical spectra have no scale of their own.
        self.scales = np.maximum(np.sqrt(energies[:kept] / count), 1e-9 * np.abs(self.mean).max() + 1e-100)
        self.scores = centered @ self.shapes.T / self.scales
        leftover = centered - (self.scores * self.scales) @ self.shapes
        # The shapes were fitted to these spectra, and would leave more of a new one.
        leverage = (1 + (self.scores**2).sum(axis=1)) / count
        self.new_leftover = leftover / np.maximum(1 - leverage, 0.3)[:, None]

        starts = [start for start in _GROUP_STARTS if start < kept]
        self.groups = [slice(*ends) for ends in zip(starts, [*starts[1:], kept], strict=True)]
        self.group_variances = np.array([np.sum(self.scales[group] ** 2) for group in self.groups])

    def group_spectra(self) -> Array:
        """Return [group, point]: the variance that one unit of each group's variance gives to a spectrum."""
        return np.array([self.scales[group] ** 2 @ self.shapes[group] ** 2 for group in self.groups])


def _principal(centered: Array) -> tuple[Array, Array]:
    """Return the sums of squares along the principal axes, largest first, and the axes as rows."""
    is_wide = centered.shape[0] < centered.shape[1]
    # The smaller Gram matrix is several times quicker than a singular value decomposition.
    energies, vectors = np.linalg.eigh(centered @ centered.T if is_wide else centered.T @ centered)
    energies, shapes = np.maximum(energies[::-1], 0), vectors.T[::-1][:_MOST_COMPONENTS]
    if is_wide:
        shapes = np.linalg.qr((shapes @ centered).T)[0].T
    return energies, shapes
