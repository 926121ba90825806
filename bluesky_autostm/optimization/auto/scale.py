"""Scores of any objective, sign and size, on the one scale that the model's priors are written for."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import nnls

from ..policy import Observation
from ..space import Array

_KNEE = 0.3  # share of the best score
_UNSTATED_SD = 0.02  # share of the best score, for outcomes without `score_sd`
_UNSEEN_SD = 0.3  # likewise, for a score of 0 before any signal had shown


class ScoreScale:
    """Maps scores to targets, which are 0 for no signal and about 1 for the best score so far.

    A target is linear in the score where noise dominates. Above that it is logarithmic, so that the
    factors of a junction's contrast add.

    Attributes
    ----------
    targets, errors
        Of the observations. The errors are the stated ones.
    """

    def __init__(self, observations: Sequence[Observation]) -> None:
        scores, sds, efforts = np.array([(o.score, o.score_sd, o.effort) for o in observations]).T
        signal = np.array([o.has_signal for o in observations])
        self.zero = _zero(scores[signal], sds[signal])
        heights = np.where(signal, scores - self.zero, 0.0) if self.zero else scores
        # Until a score stands clear of the noise, the noise is all that tells the scale.
        top = max(np.max(np.abs(heights) - sds), 3 * np.median(sds)) or 1.0
        sds = np.where(sds > 0, sds, _UNSTATED_SD * top)
        self._knee = max(_KNEE * top, 2 * np.median(sds))
        self._span = np.arcsinh(top / self._knee)
        heights, sds = heights / self._knee, sds / self._knee

        # The stated variance times the effort: a constant, plus a part that grows with the score.
        terms = np.column_stack([np.ones(len(sds)), heights**2])
        self._variance_terms, _ = nnls(terms / (sds**2 * efforts)[:, None], np.ones(len(sds)))
        # A blind search scores 0 for a faint signal too, which is measured once it has been found.
        blind = (np.arange(len(scores)) < signal.argmax()) & (heights == 0)
        sds = np.where(blind, np.maximum(sds, _UNSEEN_SD * top / self._knee), sds)
        self.targets = np.arcsinh(heights) / self._span
        self.errors = sds / np.sqrt(1 + heights**2) / self._span

    def to_scores(self, targets: Array) -> Array:
        return self.zero + self._knee * np.sinh(targets * self._span)

    def to_targets(self, scores: Array) -> Array:
        return np.arcsinh((scores - self.zero) / self._knee) / self._span

    def expected_errors(self, targets: Array, efforts: Array) -> Array:
        """Return [effort, target]: the error that a scan would state."""
        squares = np.sinh(targets * self._span) ** 2
        constant, growing = self._variance_terms
        return np.sqrt((constant + growing * squares) / (1 + squares) / efforts[:, None]) / self._span

    def per_share(self, targets: Array) -> Array:
        """Return how far each target moves for a change in its score by a small share of that score."""
        return np.maximum(np.tanh(targets * self._span), 0.5) / self._span  # faint scores scatter too


def _zero(scores: Array, sds: Array) -> float:
    """Return the score that stands for no signal: 0, unless these are negative or have a large offset."""
    if not len(scores):
        return 0.0
    lowest, spread = scores.min(), max(np.ptp(scores), 10 * np.median(sds))
    if np.any(scores < -4 * sds) or lowest > 10 * spread > 0:
        return float(lowest - (spread or abs(lowest)) / 4)
    return 0.0
