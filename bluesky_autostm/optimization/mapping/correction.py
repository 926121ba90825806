"""Moves predicted spectra towards shapes that spectra really have.

Halfway between two places, a linear model predicts two half peaks where there is one peak halfway. Such
errors depend on the predicted spectrum, so they can be learned from the spectra that were left out in turn.
"""

import numpy as np
from scipy.spatial.distance import cdist

from .components import Components
from .fitting import inverse_factor
from .grid import Array

_MOST_EXAMPLES = 400
_LENGTH = 0.45  # in rms deviations of the spectra
_NEAR_NOISE = 0.06
_RIDGES = (1.0, 5.0, 100.0)


class Correction:
    """Kernel ridge regression of the leave-one-out `errors` on the predictions, in units of their doubt."""

    def __init__(self, components: Components, errors: Array, variances: Array) -> None:
        self._components = components
        self._unit = components.scales / (_LENGTH * np.linalg.norm(components.scales))
        predicted, doubts = components.scores - errors, self._doubts(variances)
        self._distrust = _distrust(components.scores, predicted)
        # An unpredictable component far above the noise is a pattern that needs more spectra.
        self.noise_shares = np.maximum(
            shares := components.score_noises / components.scales**2, self._distrust * (shares > _NEAR_NOISE)
        )
        rest = errors + self._distrust * predicted
        examples = slice(-_MOST_EXAMPLES, None)
        self._examples = predicted[examples] * self._unit
        likeness, targets = self._likeness(predicted[examples]), (rest / doubts)[examples]

        fits = []
        for ridge in _RIDGES:
            factor = inverse_factor(likeness + ridge * np.eye(len(likeness)))
            solved = factor.T @ (factor @ targets)
            fits.append((solved, solved / np.sum(factor**2, axis=0)[:, None]))
        self._solved, left = min(fits, key=lambda fit: np.sum((fit[1] * components.scales) ** 2))
        self.errors = errors - self(predicted, variances)  # what is left of them
        self.errors[examples] = left * doubts[examples]

    def __call__(self, scores: Array, variances: Array) -> Array:
        """Return what to add to the predicted `scores` [place, component] of `variances` [group, place]."""
        return self._likeness(scores) @ self._solved * self._doubts(variances) - self._distrust * scores

    def _likeness(self, scores: Array) -> Array:
        return np.exp(-0.5 * np.minimum(cdist(scores * self._unit, self._examples, "sqeuclidean"), 60))

    def _doubts(self, variances: Array) -> Array:
        shares = self._components.group_variances / self._components.group_variances.sum()
        return np.sqrt(shares @ variances)[:, None]


def _distrust(scores: Array, predicted: Array) -> Array:
    """Return [component]: 1 for those that are predicted no better than by chance, such as hum, down to 0."""
    significance = np.sum(scores * predicted, axis=0) / (np.linalg.norm(predicted, axis=0) + 1e-12)
    # A rare defect's own component cannot be predicted without it, but has a long tail.
    is_rare = np.mean(scores**4, axis=0) > 5
    return np.where(is_rare, 0, np.clip((3 - significance) / 2, 0, 1))
