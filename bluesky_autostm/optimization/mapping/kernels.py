"""The covariance between places: a sum of fixed terms, whose weights are learned.

A weight near zero switches a term off. That is how the mapper learns the length scales, and how much the
topography tells.
"""

import copy
from collections.abc import Sequence

import numpy as np
from scipy.signal import fftconvolve

from .domains import MOST_DOMAINS, WALL_WIDTHS_PX, Domains
from .grid import Array, Grid, Places
from .topography import Topography

_LIKENESS_TERMS = 5  # the first of the terms in `Pairs`, which depend on the topography alone
_VARYING_TERMS = 10
_LEVEL_VARIANCE = 2.0  # of the unknown mean
_JITTER = 3e-5  # kernels are computed in single precision


def matern(distance: Array) -> Array:
    """Return the Matern 3/2 correlation at distances in units of the length scale."""
    scaled = np.float32(3**0.5) * distance
    return (1 + scaled) * np.exp(-scaled)


class Kernels:
    """The terms. Weights are in the order: by offset, linear in patterns, varying, and scatter."""

    def __init__(self, topography: Topography) -> None:
        self.topography, self.grid = topography, topography.grid
        self.tables = _offset_tables(topography)
        self.distances_px = np.hypot(*self.grid.all_offsets())
        self._patterns = topography.patterns
        sizes = topography.pattern_counts + [MOST_DOMAINS] * len(WALL_WIDTHS_PX)
        self.pattern_groups = np.repeat(np.arange(len(sizes)), sizes)
        self.topography_patterns = slice(self._patterns.shape[1])
        self.domain_patterns = slice(self._patterns.shape[1], None)
        self.domains = Domains.none(self.grid)

        ends = np.cumsum([0, len(self.tables), len(sizes), _VARYING_TERMS, 2])
        self.by_offset, self.linear, self.varying, self.scatter = map(slice, ends, ends[1:])
        self.prior_weights = np.full(ends[-1], 0.02)
        self.prior_weights[self.scatter.start] = 0.3
        self.prior_weights[self.linear.stop - len(WALL_WIDTHS_PX) : self.linear.stop] = 0.3

    def with_domains(self, domains: Domains) -> "Kernels":
        kernels = copy.copy(self)
        kernels.domains = domains
        return kernels

    def patterns(self, places: Places) -> Array:
        return np.hstack([self._patterns[places], self.domains.patterns[places]])

    def pattern_weights(self, weights: Array) -> Array:
        return weights[self.linear][self.pattern_groups].astype(np.float32)

    def scatter_shapes(self, places: Places) -> Array:
        """Return [term, place]: variance that no two places share, everywhere and on what stands out."""
        return np.array([np.ones(len(places)), self.topography.prominence[places] ** 2])

    def scatter_variance(self, weights: Array, places: Places) -> Array:
        return weights[..., self.scatter] @ self.scatter_shapes(places)

    def variance(self, weights: Array, places: Places) -> Array:
        """Return the prior variance, without the scatter."""
        topography, varying = self.topography, weights[self.varying]
        return (
            _LEVEL_VARIANCE
            + weights[self.by_offset] @ self.tables[:, self.tables.shape[1] // 2]
            + self.patterns(places) ** 2 @ self.pattern_weights(weights)
            + varying[: _LIKENESS_TERMS + 1].sum()
            + varying[6] * topography.fine[places, 0] ** 2
            + varying[7:9].sum() * topography.prominence[places] ** 2
            + varying[9] * self.domains.near_wall[places] ** 2
        )


class Pairs:
    """The terms between two lists of places, ready to be weighed."""

    def __init__(self, kernels: Kernels, first: Places, second: Places) -> None:
        self.kernels, self.first, self.second = kernels, first, second
        topography = kernels.topography
        self.offsets = kernels.grid.offsets(first, second)
        self.first_patterns, self.second_patterns = kernels.patterns(first), kernels.patterns(second)

        def apart(features: Array) -> Array:
            one, other = features[first], features[second]
            if features.shape[1] == 1:
                return np.abs(one - other.T)
            one, other = one.astype(float), other.astype(float)
            squares = (one**2).sum(axis=1)[:, None] + (other**2).sum(axis=1) - 2 * one @ other.T
            return np.sqrt(np.abs(squares, dtype=np.float32))

        def both(values: Array) -> Array:
            return np.outer(values[first], values[second])

        fine, coarse, distance_px = (
            apart(topography.fine),
            apart(topography.coarse),
            kernels.distances_px[self.offsets],
        )
        alike, region = matern(fine / 3), matern(distance_px * (4 / kernels.grid.side_px))
        close, near, prominent = matern(distance_px / 2), matern(distance_px / 5), both(topography.prominence)
        self.terms = np.stack(
            [
                alike,
                matern(fine / 10),
                matern(coarse / 2.5),
                matern(coarse / 8),
                matern(apart(topography.level)),
                alike * region,
                both(topography.fine[:, 0]) * region,
                prominent * close,
                prominent * near,
                both(kernels.domains.near_wall) * near,
            ]
        )

    def covariance(self, weights: Array) -> Array:
        kernels, single = self.kernels, weights.astype(np.float32)
        total = np.tensordot(single[kernels.varying], self.terms, 1)
        total += (single[kernels.by_offset] @ kernels.tables + np.float32(_LEVEL_VARIANCE))[self.offsets]
        total += (self.first_patterns * kernels.pattern_weights(weights)) @ self.second_patterns.T
        return total

    def noisy_covariance(self, weights: Array) -> Array:
        """Return the covariance of measurements, for a list of places paired with itself."""
        total = self.covariance(weights).astype(float)
        scatter = self.kernels.scatter_variance(weights, self.first)
        np.fill_diagonal(total, total.diagonal() * (1 + _JITTER) + scatter)
        return total

    def topographic_covariance(self, weights: Array) -> Array:
        """Return the part of the covariance that depends on the topography and not on the position."""
        kernels, own = self.kernels, self.kernels.topography_patterns
        likeness = weights[kernels.varying][:_LIKENESS_TERMS].astype(np.float32)
        scaled = self.first_patterns[:, own] * kernels.pattern_weights(weights)[own]
        return (
            np.tensordot(likeness, self.terms[:_LIKENESS_TERMS], 1) + scaled @ self.second_patterns[:, own].T
        )

    def traces(self, matrix: Array) -> Array:
        """Return the sum of `matrix` times each term, for a list of places paired with itself."""
        kernels, patterns = self.kernels, self.first_patterns.astype(float)
        by_offset = np.bincount(self.offsets.ravel(), matrix.ravel(), kernels.tables.shape[1])
        return np.concatenate(
            [
                kernels.tables @ by_offset.astype(np.float32),
                np.bincount(kernels.pattern_groups, np.sum((matrix @ patterns) * patterns, axis=0)),
                self.terms.reshape(len(self.terms), -1) @ matrix.astype(np.float32).ravel(),
                kernels.scatter_shapes(self.first) @ matrix.diagonal(),
            ]
        )


def _offset_tables(topography: Topography) -> Array:
    """Return [term, offset]: correlations that depend on the offset between two places alone."""
    grid = topography.grid
    down, across = grid.all_offsets()
    distance_px, side_px = np.hypot(down, across), grid.side_px
    scales_px = 1.5 * 2.0 ** np.arange(max(2, int(np.log2(side_px))))
    tables: Sequence[Array] = [
        *(matern(distance_px / scale) for scale in scales_px[::2] * 1.3),
        *(np.exp(-0.5 * (distance_px / scale) ** 2) for scale in scales_px[:-1]),
        # Grids are often taken row by row, with a tip that changes.
        np.exp(-np.abs(down) / 2 - np.abs(across) / (2 * side_px)),
        _autocorrelation(grid, topography.detail),
    ]
    return np.array(tables, np.float32)


def _autocorrelation(grid: Grid, image: Array) -> Array:
    """Spectra may repeat like the topography's lattice or stripes, in whatever phase."""
    table = fftconvolve(image, image[::-1, ::-1]).ravel()
    return table / max(table.max(), 1e-9)
