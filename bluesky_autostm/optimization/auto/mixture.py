"""Bayesian linear regression under many hypotheses at once, each with one more column chosen from many.

Nothing is optimized, which fails on a handful of trials. Every pair of a hypothesis and a column is weighted
by its evidence, which has a closed form, and the result is a sample from that mixture.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ..space import Array

DRAWS = 576


@dataclass(frozen=True, kw_only=True)
class Prior:
    """y = basis @ weights + height * shape + noise, where weights, height and noise are Gaussian."""

    weight_means: Array  # [hypothesis, column]
    weight_variances: Array  # [hypothesis, column]
    noise_variances: Array  # [hypothesis, observation]
    height_means: Array  # [shape]
    height_variances: Array  # [shape]
    chances: Array  # [hypothesis, shape], up to a factor


@dataclass(frozen=True, kw_only=True)
class Sample:
    """Equally likely draws from the posterior, one a row."""

    hypotheses: NDArray[np.intp]
    shapes: NDArray[np.intp]
    heights: Array
    weights: Array


def sample_posterior(prior: Prior, basis: Array, shapes: Array, y: Array) -> Sample:
    """Condition `prior` on `y`. `basis` is [observation, column], and `shapes` is [shape, observation]."""
    basis, shapes, count = basis.astype(float), shapes.astype(float), len(prior.chances)
    covariance = (basis * prior.weight_variances[:, None]) @ basis.T
    covariance += prior.noise_variances[:, None] * np.eye(len(y))
    inverse, residual = np.linalg.inv(covariance), y - prior.weight_means @ basis.T
    solved = np.einsum("hij,hj->hi", inverse, residual)
    log_evidence = -((solved * residual).sum(1) + np.linalg.slogdet(covariance)[1]) / 2

    # For a shape s, the data add fit * height - size * height^2 / 2 to the log evidence, with
    # fit = s' K^-1 r and size = s' K^-1 s. The height then integrates out.
    fit = solved @ shapes.T
    size = _quadratic_forms(inverse, shapes)
    mean, variance = prior.height_means, prior.height_variances
    shrink = 1 / (1 + variance * size)
    log_odds = log_evidence[:, None] + shrink * (variance * fit**2 + 2 * mean * fit - mean**2 * size) / 2
    odds = prior.chances * np.sqrt(shrink) * np.exp(np.maximum(log_odds - log_odds.max(), -50))
    s, h = np.divmod(pick(odds.T.ravel()), count)

    normal = _normal(1 + basis.shape[1] + 64 * -(-len(y) // 64))
    heights = shrink[h, s] * (mean[s] + variance[s] * fit[h, s])
    heights += np.sqrt(variance[s] * shrink[h, s]) * normal[:, 0]
    # Matheron's rule: draw from the prior, then correct each draw by its misfit to the data.
    variances = prior.weight_variances.astype(np.float32)[h]
    weights = (
        prior.weight_means.astype(np.float32)[h] + np.sqrt(variances) * normal[:, 1 : 1 + basis.shape[1]]
    )
    misfit = y - weights @ basis.T - heights[:, None] * shapes[s]
    misfit -= np.sqrt(prior.noise_variances)[h] * normal[:, -len(y) :]
    for each in np.unique(h):
        misfit[h == each] @= inverse[each]
    weights += variances * (misfit @ basis).astype(np.float32)
    return Sample(hypotheses=h, shapes=s, heights=heights.astype(np.float32), weights=weights)


def _quadratic_forms(matrices: NDArray, vectors: Array) -> Array:
    """Return [matrix, vector]: v' M v, in the order that needs less memory."""
    if len(matrices) < vectors.shape[1]:
        return np.array([np.einsum("si,si->s", vectors @ matrix, vectors) for matrix in matrices])
    products = vectors[:, :, None] * vectors[:, None]
    return matrices.reshape(len(matrices), -1) @ products.reshape(len(vectors), -1).T


def pick(odds: Array) -> NDArray[np.intp]:
    """Return `DRAWS` ascending indices into `odds`, each as often as its odds say (systematic sampling)."""
    cumulative = np.cumsum(odds)
    return np.searchsorted(cumulative, (np.arange(DRAWS) + 0.5) / DRAWS * cumulative[-1])


@cache
def _normal(columns: int) -> NDArray[np.float32]:
    """The same random numbers at every fit, so that the confidence changes only when the data do."""
    return np.random.default_rng(0).standard_normal((DRAWS, columns), np.float32)
