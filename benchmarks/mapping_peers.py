"""The mapper's peers. Each returns its error after each of `counts` spectra.

The Gaussian processes get more than their authors gave them: the spectra are denoised by principal
components, and each component takes the settings that do best against the truth.
"""

import warnings
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import griddata
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import cdist

from harness.spectral_surfaces import Surface

FIRST_PLACES = 10  # at random
NOISES = (1e-4, 3e-3, 5e-2, 1.0)  # as shares of the kernel's variance


def random_places(grid: Surface, seed: int, counts: Sequence[int]) -> list[float]:
    """Random places with linear interpolation, and the nearest spectrum outside their hull."""
    points, values = _points(grid), _flat(grid.measured)
    order, errors = np.random.default_rng(seed).permutation(len(points)), []
    for count in counts:
        linear, nearest = (
            griddata(points[order[:count]], values[order[:count]], points, way)
            for way in ("linear", "nearest")
        )
        errors.append(grid.error(np.where(np.isnan(linear), nearest, linear).reshape(grid.truth.shape)))
    return errors


def position_gp(grid: Surface, seed: int, counts: Sequence[int]) -> list[float]:
    """As gpSTS: gpCAM's Matern kernel on position, trained on a summed window, and the most variance next."""
    from gpcam import GPOptimizer

    points, window = _points(grid), _most_varied_window(grid)
    chosen = np.random.default_rng(seed).permutation(len(points))[:FIRST_PLACES].tolist()
    side_px = float(points.max())
    bounds = np.array([[0.01, 100], [1, side_px], [1, side_px]])
    settings = np.array([1, side_px / 8, side_px / 8])
    while len(chosen) < max(counts):
        if len(chosen) <= 80:  # later training would hardly move the places
            with warnings.catch_warnings(action="ignore"):
                gp = GPOptimizer(points[chosen], window[chosen], settings, np.full(len(chosen), 0.01))
                settings = np.array(
                    gp.train(bounds, init_hyperparameters=settings, method="local", max_iter=20)
                )
        # The same places as from gp.ask("variance") over the grid, without solving anew for each.
        chosen = _most_variance(points / settings[1:], chosen, min(2 * len(chosen), max(counts)), "matern")

    errors = []
    for count in counts:
        distances_px = cdist(points, points[chosen[:count]]).astype(np.float32)
        spacing_px = (len(points) / count) ** 0.5
        shapes = [("matern", 0.5), ("matern", 1.5), ("matern", 6), ("rbf", 1), ("rbf", 1.5), ("rbf", 2.3)]
        kernels = (_kernel(distances_px / (size * spacing_px), kind) for kind, size in shapes)
        errors.append(_least_error(grid, chosen[:count], kernels))
    return errors


def deep_kernel(grid: Surface, seed: int, counts: Sequence[int]) -> list[float]:
    """Narasimha's network and kernel, in GPyTorch, with the better of two patch sizes."""
    return np.min([_deep_kernel(grid, seed, counts, side) for side in (5, 11)], axis=0).tolist()


def _deep_kernel(grid: Surface, seed: int, counts: Sequence[int], side_px: int) -> list[float]:
    """A 64-64-2 network on height patches, and an RBF process on one number. The most variance is next."""
    import gpytorch
    import torch
    from torch import nn

    points, window = _points(grid), torch.tensor(_most_varied_window(grid))
    plane = np.column_stack([points, np.ones(len(points))])
    height = grid.z_pm - (plane @ np.linalg.lstsq(plane, grid.z_pm.ravel())[0]).reshape(grid.z_pm.shape)
    padded = np.pad(height / (height.std() or 1), side_px // 2, mode="reflect")
    patches = np.lib.stride_tricks.sliding_window_view(padded, (side_px, side_px))
    patches = torch.tensor(patches.reshape(len(points), -1))

    torch.manual_seed(seed)
    network = nn.Sequential(
        nn.Linear(side_px**2, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2)
    )
    kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel(ard_num_dims=2))
    likelihood = gpytorch.likelihoods.GaussianLikelihood()
    parts = nn.ModuleList([network, kernel, likelihood]).double()
    optimizer = torch.optim.Adam(parts.parameters(), lr=0.005)

    chosen, errors = np.random.default_rng(seed).permutation(len(points))[:FIRST_PLACES].tolist(), []
    while True:
        for _ in range(40):
            optimizer.zero_grad()
            prior = gpytorch.distributions.MultivariateNormal(
                0 * window[chosen], kernel(network(patches[chosen]))
            )
            (-likelihood(prior).log_prob(window[chosen])).backward()
            optimizer.step()
        latent = (network(patches) / kernel.base_kernel.lengthscale).detach().numpy()
        if len(chosen) in counts:
            distances = cdist(latent, latent[chosen])
            errors.append(_least_error(grid, chosen, (_kernel(distances / s, "rbf") for s in (0.3, 1, 3))))
        if len(chosen) == max(counts):
            return errors
        wanted = min(round(1.4 * len(chosen)), *(count for count in counts if count > len(chosen)))
        chosen = _most_variance(latent, chosen, wanted, "rbf")


def _points(grid: Surface) -> NDArray:
    return np.indices(grid.z_pm.shape, float).reshape(2, -1).T


def _flat(spectra: NDArray) -> NDArray:
    return spectra.reshape(-1, spectra.shape[-1])


def _most_varied_window(grid: Surface) -> NDArray:
    parts = np.array_split(_flat(grid.measured), min(8, grid.measured.shape[-1]), axis=1)
    window = max((part.mean(axis=1) for part in parts), key=np.var)
    return (window - window.mean()) / window.std()


def _kernel(distances: NDArray, kind: str) -> NDArray:
    if kind == "rbf":
        return np.exp(-0.5 * np.minimum(distances, 9) ** 2)
    return (1 + 3**0.5 * distances) * np.exp(-(3**0.5) * np.minimum(distances, 25))


def _most_variance(features: NDArray, chosen: list[int], count: int, kind: str) -> list[int]:
    """Extend `chosen` to `count` places, by a pivoted Cholesky factorization."""
    chosen, rows, variances = (
        list(chosen),
        np.zeros((count, len(features)), np.float32),
        np.ones(len(features)),
    )
    for step in range(count):
        if step == len(chosen):
            variances[chosen] = -1
            chosen.append(int(variances.argmax()))
        place = chosen[step]
        left = _kernel(cdist(features[[place]], features)[0], kind) - rows[:step, place] @ rows[:step]
        rows[step] = left / np.sqrt(max(left[place], 0) + 0.01)
        variances -= rows[step] ** 2
    return chosen


def _least_error(grid: Surface, chosen: list[int], kernels: Iterable[NDArray]) -> float:
    """Each kernel is [place, chosen place]. The 12 leading components choose alone, and the rest together."""
    values = _flat(grid.measured)[chosen]
    mean = values.mean(axis=0)
    axes = np.linalg.eigh((values - mean).T @ (values - mean))[1][:, ::-1]
    scores, truth = (values - mean) @ axes, (_flat(grid.truth) - mean) @ axes
    starts = np.arange(min(13, len(axes)))
    least = np.add.reduceat(np.sum(truth**2, axis=0), starts)
    for kernel in kernels:
        for noise in NOISES:
            factor = cho_factor(kernel[chosen].astype(float) + noise * np.eye(len(chosen)))
            predicted = kernel @ cho_solve(factor, scores).astype(kernel.dtype)
            if grid.truth is grid.measured:  # a real grid is judged against its own measurements
                predicted[chosen] = scores
            least = np.minimum(least, np.add.reduceat(np.sum((predicted - truth) ** 2, axis=0), starts))
    return float(np.sqrt(least.sum() / len(truth) / truth.var(axis=0).sum()))
