"""The surrogate of `auto`: a smooth trend, at most one sharp feature, and perhaps a peak not yet seen."""

import math
from collections.abc import Sequence

import numpy as np

from ..policy import Observation, points_of
from ..space import Array, Mask, Space
from ..surrogate import Surrogate, one_thread
from .mixture import DRAWS, Prior, pick, sample_posterior
from .scale import ScoreScale
from .sharp_features import FOCUS_WIDTH, WIDEST_PEAK, hidden_peaks, visible_features
from .trend import trend_for

_LEVEL, _LEVEL_SD = 0.25, 0.25  # the target expected at the highest resistance
_SLOPE = 0.045  # and its rise as ln R falls by one
_MANY_TRIALS = 64  # beyond this, fewer hypotheses are weighed, to keep a decision quick

# A hidden peak scores this many times the best so far. Its odds are far higher than on most samples, so
# that the confidence also holds on those that do have one.
_HIDDEN_HEIGHT = 1.3
_NARROW_ODDS, _BROAD_ODDS = 1.2, 0.1

# With hints, some hypotheses say that the score has kept the shape that it had.
_KEPT_ODDS = 3.0
_KEPT_SCALE_SD = 0.2
_KEPT_TREND = 0.25  # the trend then stands for the change, and has this share of its amplitude
_KEPT_FEATURES = 0.1  # a new sharp feature has this share of its odds
_KEPT_NARROW_ODDS, _KEPT_BROAD_ODDS = 0.025, 0.3
_EARLIER_DRAWS = slice(6, None, 12)  # stand for the doubt about the earlier shape

_SHUFFLED = np.random.default_rng(0).permutation(DRAWS)


class JunctionSurrogate(Surrogate):
    """Fitted to scores on any scale. It learns how far their stated errors can be trusted.

    `earlier` is a fit to the scores of earlier runs or tips. Its shape counts as far as the new scores
    agree with it.
    """

    @one_thread()
    def __init__(
        self, space: Space, observations: Sequence[Observation], earlier: "JunctionSurrogate | None" = None
    ) -> None:
        self._space, self._earlier = space, earlier
        self._scale = scale = ScoreScale(observations)
        self.zero = scale.zero
        self._trend = trend = trend_for(len(space.names) - 2, space.polarities)
        tried = space.features(points_of(observations))
        best = tried[scale.targets.argmax()]

        count = max(12, int(len(trend.scatters) * min(1, (_MANY_TRIALS / len(tried)) ** 2)))
        kept = (np.arange(count) % 11 < 4) & bool(earlier)  # 11: out of step with the trend's kinds
        prior = self._fit(tried, best, kept, focus=(best[0], best[2]))
        # A peak that shows far from the best setting may be higher than its first rough fit says.
        used = self._features[self._sample.shapes]
        if np.mean(far := (used.v_width <= WIDEST_PEAK) & (np.abs(used.log_v - best[0]) > FOCUS_WIDTH)) > 0.5:
            middle = used[far][np.argsort(used.log_v[far])[far.sum() // 2]]
            prior = self._fit(tried, best, kept, focus=(middle.log_v, middle.polarity))
        drawn = self._sample.hypotheses
        self._error_factor = math.sqrt(np.mean(trend.error_factors[drawn] ** 2))
        self._scatter = math.sqrt(np.mean(trend.scatters[drawn] ** 2))

        # A hidden peak is ruled out by the trials that it would have raised.
        kept_share = kept[drawn].mean()
        narrow_odds = kept_share * _KEPT_NARROW_ODDS + (1 - kept_share) * _NARROW_ODDS
        broad_odds = kept_share * _KEPT_BROAD_ODDS + (1 - kept_share) * _BROAD_ODDS
        self._hidden = hidden = hidden_peaks(space.corners, best, narrow_odds, broad_odds)
        fitted = self._explained(tried).mean(axis=0)
        top = scale.to_scores(np.maximum(fitted.max(), 0.5, dtype=float)) - self.zero
        self._hidden_top = np.float32(scale.to_targets(self.zero + _HIDDEN_HEIGHT * top))
        lifts = hidden.shapes(tried) * (self._hidden_top - fitted)
        log_ratios = lifts * (scale.targets - fitted - lifts / 2) @ (1 / prior.noise_variances[drawn].mean(0))
        # The cap leaves peaks that show to the sharp features.
        picks = pick(np.append(1, hidden.chance * np.exp(np.minimum(log_ratios, 2))))
        self._hidden_in_draw = picks[_SHUFFLED] - 1  # -1 for none

    def draws(self, points: Array) -> Array:
        features = self._space.features(points)
        draws, rows = self._explained(features), self._hidden_in_draw >= 0
        shapes = self._hidden[self._hidden_in_draw[rows]].shapes(features)
        draws[rows] += np.maximum(self._hidden_top - draws[rows], 0) * shapes
        return draws

    def marginals(self, points: Array) -> tuple[Array, Array]:
        draws = self._explained(self._space.features(points))
        return draws.mean(axis=0).astype(float), draws.std(axis=0).astype(float)

    def to_scores(self, targets: Array) -> Array:
        return self._scale.to_scores(targets)

    def to_targets(self, scores: Array) -> Array:
        return self._scale.to_targets(scores)

    def errors(self, targets: Array, efforts: Array) -> Array:
        """Return [effort, target]: the real error of a scan, as the trials so far have shown it."""
        stated = self._scale.expected_errors(targets, efforts)
        return np.hypot(self._error_factor * stated, self._scatter * self._scale.per_share(targets))

    def _fit(self, tried: Array, best: Array, kept: Mask, focus: tuple[float, float]) -> Prior:
        self._features = visible_features(self._space.corners, best, focus)
        prior, shapes = self._prior(kept), self._features.shapes(tried)
        self._sample = sample_posterior(prior, self._basis(tried), shapes, self._scale.targets)
        return prior

    @one_thread()
    def _explained(self, features: Array, rows: slice = slice(None)) -> Array:
        """Return [draw, point], without hidden peaks."""
        sample = self._sample
        used, index = np.unique(sample.shapes[rows], return_inverse=True)
        draws = self._features[used].shapes(features)[index]
        draws *= sample.heights[rows, None]
        draws += sample.weights[rows] @ self._basis(features).T
        return draws

    def _basis(self, features: Array) -> Array:
        """Return the columns: level, slope, the trend's waves, and the earlier shape with its doubt."""
        fall = self._space.most_log_r - (math.log(1e3) + features[:, :1] - features[:, 1:2])
        columns = [np.ones_like(fall), fall, self._trend.basis(features)]
        if self._earlier:
            draws = self._earlier._explained(features, _EARLIER_DRAWS).T
            shape = draws.mean(axis=1, keepdims=True)
            columns += [shape, (draws - shape) / math.sqrt(draws.shape[1])]
        return np.hstack(columns, dtype=np.float32)

    def _prior(self, kept: Mask) -> Prior:
        """Return the prior over the columns of `_basis`. `kept` marks hypotheses that keep the old shape."""
        trend, scale, features, count = self._trend, self._scale, self._features, len(kept)
        waves = trend.variances[:count] * np.where(kept, _KEPT_TREND**2, 1)[:, None]
        means = [np.outer(~kept, [_LEVEL, _SLOPE]), np.zeros_like(waves)]
        variances = [np.tile([_LEVEL_SD**2, 0], (count, 1)), waves]
        chances = np.tile(features.chance.astype(float), (count, 1))
        if self._earlier:
            doubts = len(range(DRAWS)[_EARLIER_DRAWS])
            means.append(np.outer(kept, [1] + doubts * [0]))
            variances.append(np.outer(kept, [_KEPT_SCALE_SD**2] + doubts * [1]))
            chances[kept, 1:] *= _KEPT_FEATURES
            chances[kept] *= _KEPT_ODDS * chances[~kept].sum() / chances[kept].sum()
        stated = np.outer(trend.error_factors[:count], scale.errors)
        return Prior(
            weight_means=np.hstack(means),
            weight_variances=np.hstack(variances),
            noise_variances=stated**2 + np.outer(trend.scatters[:count], scale.per_share(scale.targets)) ** 2,
            height_means=features.height,
            height_variances=features.height_sd**2,
            chances=chances,
        )
