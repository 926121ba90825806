"""Spectra as a few principal components, in groups that are each modelled with one kernel."""

import numpy as np

from .denoising import denoise
from .grid import Array

_GROUP_STARTS = (0, 1, 2, 3, 5, 9)  # the leading components have a kernel each
_LEAST_SHARE = 1e-5  # of the variance


class Components:
    """Splits `values` [place, point] into `mean + (scores * scales) @ shapes + leftover`.

    The scores have a variance of 1, and the shapes are orthonormal. `score_noises` [component] and
    `leftover_noise` are variances of noise, summed over a spectrum. Both are 0 if the spectra are too few or
    too short to tell.
    """

    def __init__(self, values: Array, noises: Array | None = None) -> None:
        count, denoised = len(values), denoise(values, noises)
        rotation, sizes, shapes = np.linalg.svd(denoised.shapes, full_matrices=False)
        kept = max(1, int(np.sum(sizes**2 > _LEAST_SHARE * np.sum(sizes**2))))
        self.mean, self.shapes, rotation = denoised.mean, shapes[:kept], rotation[:, :kept]
        # Identical spectra have no scale of their own.
        self.scales = np.maximum(sizes[:kept] / count**0.5, 1e-9 * np.abs(self.mean).max() + 1e-100)
        self.scores = denoised.amounts @ rotation * (sizes[:kept] / self.scales)

        leftover = values - self.mean - (self.scores * self.scales) @ self.shapes
        # The shapes were fitted to these spectra, and would leave more of a new one.
        leverage = (1 + (self.scores**2).sum(axis=1)) / count
        self.new_leftover = leftover / np.sqrt(np.maximum(1 - leverage, 0.1))[:, None]
        self.score_noises = denoised.noise_shares @ rotation**2 * self.scales**2
        self.leftover_noise = denoised.leftover_noise_share * float(np.sum(self.new_leftover**2)) / count

        starts = [start for start in _GROUP_STARTS if start < kept]
        self.groups = [slice(*ends) for ends in zip(starts, [*starts[1:], kept], strict=True)]
        self.group_variances = np.array([np.sum(self.scales[group] ** 2) for group in self.groups])

    def group_spectra(self) -> Array:
        """Return [group, point]: the variance that one unit of each group's variance gives to a spectrum."""
        return np.array([self.scales[group] ** 2 @ self.shapes[group] ** 2 for group in self.groups])
