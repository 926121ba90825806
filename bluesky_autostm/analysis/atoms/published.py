"""Miyama and Hukushima's own procedure: cross-validation for lam and sigma, then weighted k-means.

It assumes independent noise and no background. On real scans it finds many sources an atom, because it is
rewarded for fitting noise that neighboring pixels share: use `find_atoms` there.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.ndimage import maximum_filter

from .inputs import Progress, checked_image, require_positive
from .solver import MAX_SIDE, GaussianModel, solve

_TOLERANCE = 1e-3  # of the cost; the errors compared differ by percents


@dataclass(frozen=True)
class ErrorCurve:
    """The prediction error at one sigma, by falling lam."""

    sigma_px: float
    lam: NDArray[np.float64]
    error: NDArray[np.float64]
    standard_error: NDArray[np.float64]

    @property
    def chosen(self) -> int:
        """The index of the largest lam whose error is within one standard error of the least."""
        least = self.error.argmin()
        return int(np.argmax(self.error <= self.error[least] + self.standard_error[least]))


@dataclass(frozen=True)
class Selection:
    """The width and penalty that `cross_validate` chose, and the error curve of each width."""

    sigma_px: float
    lam: float
    curves: tuple[ErrorCurve, ...]


def cross_validate(
    image: ArrayLike,
    sigmas_px: Sequence[float] | NDArray,
    lams: Sequence[float] | NDArray,
    *,
    folds: int | None = None,
    grid_px: float = 1.0,
    seed: int = 0,
    progress: Progress | None = None,
) -> Selection:
    """Choose the width and penalty for `l1vm`: lam by the one-standard-error rule, sigma by least error.

    Parameters
    ----------
    image
        `[row, column]`, with independent noise and no background.
    sigmas_px, lams
        The widths and penalties to choose from.
    folds, seed
        K-fold over random pixels. Without `folds`, Obuchi and Kabashima's approximation to leave-one-out,
        which takes one solve instead of K.
    grid_px
        The pitch of the source grid.
    progress
        Called with (done, total) after each width.

    Returns
    -------
    Selection

    Examples
    --------
    >>> choice = cross_validate(image, [2.2, 2.25], [1e-4, 2e-5], folds=10)  # doctest: +SKIP
    """
    y = checked_image(image, MAX_SIDE)
    falling = np.sort(lams)[::-1].astype(float)
    if not len(sigmas_px) or not len(falling):
        raise ValueError("There is nothing to choose from. Give at least one sigma and one lam.")
    if folds is not None and not 2 <= folds <= np.isfinite(y).sum():
        raise ValueError(
            f"folds={folds} cannot divide the pixels. Give 2 or more (the paper has 10), or None."
        )
    curves = []
    for sigma_px in sigmas_px:
        model = GaussianModel(y.shape, sigma_px, grid_px)
        errors = (
            _leave_one_out(model, y, falling) if folds is None else _k_fold(model, y, falling, folds, seed)
        )
        curves.append(ErrorCurve(float(sigma_px), falling, *errors))
        if progress:
            progress(len(curves), len(sigmas_px))
    best = min(curves, key=lambda curve: curve.error[curve.chosen])
    return Selection(best.sigma_px, float(best.lam[best.chosen]), tuple(curves))


def _path(model: GaussianModel, y: NDArray, lams: NDArray) -> list[NDArray]:
    solutions: list[NDArray] = []
    for lam in lams:
        solutions.append(
            solve(model, y, lam, start=solutions[-1] if solutions else None, tolerance=_TOLERANCE)
        )
    return solutions


def _mean_and_error(samples: NDArray) -> tuple[NDArray, NDArray]:
    return samples.mean(1), samples.std(1, ddof=1) / np.sqrt(samples.shape[1])


def _leave_one_out(model: GaussianModel, y: NDArray, lams: NDArray) -> tuple[NDArray, NDArray]:
    known = np.isfinite(y)
    terms = []
    for lam, x in zip(lams, _path(model, y, lams), strict=True):
        free = max(known.sum() - (abs(x) > lam / model.lipschitz).sum(), 1) / known.sum()
        terms.append(((y - model.forward(x))[known] / free) ** 2 / 2)
    return _mean_and_error(np.array(terms))


def _k_fold(
    model: GaussianModel, y: NDArray, lams: NDArray, folds: int, seed: int
) -> tuple[NDArray, NDArray]:
    pixels = np.random.default_rng(seed).permutation(np.flatnonzero(np.isfinite(y)))
    errors = []
    for held in np.array_split(pixels, folds):
        training = y.copy()
        training.flat[held] = np.nan
        errors.append(
            [np.mean((y - model.forward(x)).flat[held] ** 2) / 2 for x in _path(model, training, lams)]
        )
    return _mean_and_error(np.transpose(errors))


def cluster_sources(
    x: NDArray, radius_px: float, *, shape: tuple[int, int] | None = None, grid_px: float = 1.0
) -> tuple[NDArray, NDArray]:
    """Group the positive sources that `l1vm` found into atoms.

    Parameters
    ----------
    x
        The source strengths.
    radius_px
        A cluster starts at each source that is the largest within this radius, if it reaches a quarter of the
        typical one.
    shape, grid_px
        For a grid other than the image's: the image's shape, and the grid's pitch.

    Returns
    -------
    xy_px, strength
        Each cluster's center (x, y) in pixels, and its summed strength.

    Examples
    --------
    >>> xy_px, strength = cluster_sources(l1vm(image, 2.25, 2e-5), radius_px=2.5)  # doctest: +SKIP
    """
    from sklearn.cluster import KMeans  # slow to import

    require_positive(radius_px=radius_px, grid_px=grid_px)
    reach = np.arange(-int(radius_px / grid_px), int(radius_px / grid_px) + 1) * grid_px
    peaks = (x > 0) & (x == maximum_filter(x, footprint=np.hypot(reach, reach[:, None]) <= radius_px))
    if not peaks.any():
        return np.empty((0, 2)), np.empty(0)
    peaks &= x > 0.25 * np.average(x[peaks], weights=x[peaks])
    origin_px = (np.subtract(shape or x.shape, 1) - np.subtract(x.shape, 1) * grid_px)[::-1] / 2
    centers, points = (np.argwhere(mask)[:, ::-1] * grid_px + origin_px for mask in (peaks, x > 0))
    weight = x[x > 0]
    clusters = KMeans(len(centers), init=centers, n_init=1, tol=0).fit(points, sample_weight=weight)
    return clusters.cluster_centers_, np.bincount(clusters.labels_, weight)
