"""The minimizer of E(x) = |y - A x|^2 / 2 + lam |x|_1, the cost function of Miyama and Hukushima."""

from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import Literal

import numpy as np
from numpy.linalg import norm
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import LinAlgError, cho_factor, cho_solve
from scipy.ndimage import maximum_filter

from .errors import DecompositionError
from .inputs import Progress, checked_image, require_positive

MAX_SIDE = 2048  # the factors of A are dense, so a step's cost grows as the side cubed
_STEPS_BETWEEN_CHECKS = 25
_NEARLY_SOLVED = 2e-3  # the duality gap from which an exact finish is tried
_MOST_EXACT_SOURCES = 1500  # past this, its dense solve costs more than the steps that it saves
_SIGN_CHANGES = 8
_RELAXATION = 1.8  # Eckstein and Bertsekas's over-relaxation; any value below 2 converges
_BALANCE = 0.1  # dual over primal residual, which certified soonest over lam from 1e-7 to 1e-2
_PENALTY_PER_LAM = 0.2  # ADMM's first rho, in units of lam / max|y|; tuned on the paper's test


class GaussianModel:
    """The paper's matrix A, kept as its two factors: A x is `down @ x @ along.T`.

    Sources lie on a square grid of pitch `grid_px`, centered on the image.
    """

    def __init__(self, shape: tuple[int, ...], sigma_px: float, grid_px: float = 1.0) -> None:
        require_positive(sigma_px=sigma_px, grid_px=grid_px)
        if max(shape) / grid_px > MAX_SIDE:
            raise ValueError(f"grid_px={grid_px} gives over {MAX_SIDE} sources a side. Use a coarser grid.")
        self.y_px, self.x_px = (_grid(side, grid_px) for side in shape)
        self.down = _factor(shape[0], self.y_px, sigma_px)
        self.along = _factor(shape[1], self.x_px, sigma_px)
        self._left_y, gain_y, self._right_y = _significant_svd(self.down)
        self._left_x, gain_x, self._right_x = _significant_svd(self.along)
        self.gain = np.outer(gain_y, gain_x)  # the singular values of A
        self.lipschitz = float(self.gain.max() ** 2)

    def forward(self, x: NDArray) -> NDArray:
        return self.down @ x @ self.along.T

    def adjoint(self, image: NDArray) -> NDArray:
        return self.down.T @ image @ self.along

    def image_modes(self, image: NDArray) -> NDArray:
        return self._left_y.T @ image @ self._left_x

    def source_modes(self, x: NDArray) -> NDArray:
        return self._right_y @ x @ self._right_x.T

    def sources(self, modes: NDArray) -> NDArray:
        return self._right_y.T @ modes @ self._right_x


def _grid(pixels: int, pitch_px: float) -> NDArray:
    count = max(round(pixels / pitch_px), 1)
    return (pixels - 1) / 2 + (np.arange(count) - (count - 1) / 2) * pitch_px


def _factor(pixels: int, sources_px: NDArray, sigma_px: float) -> NDArray:
    distance = np.subtract.outer(np.arange(pixels), sources_px) / sigma_px
    # Cut far below rounding: the tail would be subnormal numbers, which slow every product.
    return np.exp(-0.5 * distance**2) * (abs(distance) < 12) / (np.sqrt(2 * np.pi) * sigma_px)


def _significant_svd(factor: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    left, gain, right = np.linalg.svd(factor, full_matrices=False)
    keep = gain >= 1e-13 * gain[0]
    return left[:, keep], gain[keep], right[keep]


def l1vm(
    image: ArrayLike,
    sigma_px: float = 2.25,
    lam: float = 2e-5,
    *,
    grid_px: float = 1.0,
    method: Literal["admm", "fista"] = "admm",
    tolerance: float = 1e-6,
    max_steps: int = 100_000,
    progress: Progress | None = None,
) -> NDArray[np.float64]:
    """Return the signed source strengths x that minimize E(x) = |y - A x|^2 / 2 + lam |x|_1.

    Parameters
    ----------
    image : (rows, columns) array_like
        y. NaN pixels are left out of E.
    sigma_px, lam : float
        The width of the Gaussians in A, and the penalty. The defaults are the paper's.
    grid_px : float
        The pitch of the sources' grid, which has the image's center.
    method : "admm" or "fista"
        "fista" is the paper's solver, and much the slower.
    tolerance : float
        The duality gap proves that E(x) is within this share of the least.
    max_steps : int
        Without that proof by then, this raises `DecompositionError`.
    progress : callable, optional
        Called with the digits of that proof so far, and their total.

    Returns
    -------
    ndarray
        x, [row, column] on the sources' grid.

    Examples
    --------
    >>> y, x = np.indices((24, 24))
    >>> atom = np.exp(-((x - 9) ** 2 + (y - 12) ** 2) / 8) / (8 * np.pi)
    >>> np.argwhere(l1vm(atom, sigma_px=2) > 0.5).tolist()
    [[12, 9]]
    """
    y = checked_image(image, MAX_SIDE)
    if method not in _METHODS:
        raise ValueError(f"There is no method {method!r}. Choose from {', '.join(_METHODS)}.")
    model = GaussianModel(y.shape, sigma_px, grid_px)
    return solve(model, y, lam, method=method, tolerance=tolerance, max_steps=max_steps, progress=progress)


def solve(
    model: GaussianModel,
    y: NDArray,
    lam: float,
    *,
    start: NDArray | None = None,
    method: str = "admm",
    tolerance: float = 1e-6,
    max_steps: int = 100_000,
    progress: Progress | None = None,
) -> NDArray[np.float64]:
    """`l1vm` on a prepared model, from `start`."""
    require_positive(tolerance=tolerance, max_steps=max_steps)
    if lam == 0:
        return _least_squares(model, y)
    require_positive(lam=lam)
    zero = np.zeros((len(model.y_px), len(model.x_px)))
    if abs(model.adjoint(np.nan_to_num(y))).max() <= lam:
        return zero
    steps = _METHODS[method](model, y, lam, zero if start is None else start)
    digits = max(round(-np.log10(tolerance)), 1)
    gap, bound, finish_below = 1.0, 0.0, _NEARLY_SOLVED
    for x, smooth_x in islice(steps, _STEPS_BETWEEN_CHECKS, max_steps, _STEPS_BETWEEN_CHECKS):
        bound = max(bound, _lower_bound(model, y, smooth_x, lam))
        gap = 1 - bound / cost(model, y, x, lam)
        if tolerance < gap < finish_below:
            finish_below = gap / 4
            if (exact := _solve_on_support(model, y, x, lam)) is not None:
                x, bound = exact, max(bound, _lower_bound(model, y, exact, lam))
                gap = 1 - bound / cost(model, y, x, lam)
        if progress:
            progress(digits if gap <= tolerance else min(int(-np.log10(gap)), digits - 1), digits)
        if gap <= tolerance:
            return x
    raise DecompositionError(
        f"L1VM did not converge in {max_steps} steps: its cost may be {gap:.1e} above the least, not "
        f"{tolerance:g}. Raise lam (it is {lam:g}, in the unit of an image that reaches "
        f"{np.nanmax(abs(y)):.3g}), max_steps or tolerance."
    )


def cost(model: GaussianModel, y: NDArray, x: NDArray, lam: float) -> float:
    """E(x)."""
    return float(np.nansum((y - model.forward(x)) ** 2) / 2 + lam * abs(x).sum())


def _lower_bound(model: GaussianModel, y: NDArray, x: NDArray, lam: float) -> float:
    """No E is less than this: the dual objective at the residual of `x`, scaled until it is feasible."""
    dual = np.nan_to_num(y - model.forward(x))
    dual *= lam / max(lam, abs(model.adjoint(dual)).max())
    return float(np.nansum(dual * (y - dual / 2)))


def _solve_on_support(model: GaussianModel, y: NDArray, x: NDArray, lam: float) -> NDArray | None:
    """The exact minimizer, if a few changes to the signs of `x` lead to it; else None.

    Given the signs, E is quadratic. The iterations find nearly all signs long before they find the values.
    """
    if np.isnan(y).any() or np.count_nonzero(x) > _MOST_EXACT_SOURCES:
        return None
    down, along, overlap = model.down.T @ model.down, model.along.T @ model.along, model.adjoint(y)
    sign = np.sign(x)
    for _ in range(_SIGN_CHANGES):
        support = row, column = np.nonzero(sign)
        gram = down[row].take(row, 1) * along[column].take(column, 1)
        try:
            factor = cho_factor(gram.T, overwrite_a=True, check_finite=False)
        except LinAlgError:
            return None
        x = np.zeros_like(x)
        x[support] = cho_solve(factor, (overlap - lam * sign)[support], check_finite=False)
        pull = overlap - down @ x @ along
        flipped, excess = x * sign < 0, (abs(pull) - lam) * (sign == 0)
        wanted = (excess > 1e-8 * lam) & (excess == maximum_filter(excess, 5))  # neighbors would overshoot
        if not (flipped.any() or wanted.any()):
            return x
        sign[flipped] = 0
        wanted &= ~maximum_filter(flipped, 5)
        sign[wanted] = np.sign(pull[wanted])
    return None


def _least_squares(model: GaussianModel, y: NDArray) -> NDArray:
    if np.isnan(y).any():
        raise ValueError("lam=0 leaves the sources under NaN pixels undefined. Give lam above 0.")
    resolved = model.gain > 1e-10 * model.gain.max()  # past this, rounding would spoil A x
    return model.sources(model.image_modes(y) * resolved / model.gain)


def _admm(model: GaussianModel, y: NDArray, lam: float, z: NDArray) -> Iterator[tuple[NDArray, NDArray]]:
    """Boyd et al., Found. Trends Mach. Learn. 3, 1 (2011), section 6.4. Yields the sparse and the smooth x.

    In the singular vectors of A the ridge step is a division, however ill-conditioned A is.
    """
    missing = np.isnan(y)
    has_gaps = missing.any()
    rho = _PENALTY_PER_LAM * lam / np.nanmax(abs(y))
    ridge = model.gain / (model.gain**2 + rho)
    data = model.image_modes(np.nan_to_num(y))
    x = z
    u = np.clip(model.adjoint(np.nan_to_num(y - model.forward(z))), -lam, lam) / rho * z.any()
    for step in count(1):
        if has_gaps:
            # Filling a pixel with its prediction majorizes leaving it out.
            data = model.image_modes(np.where(missing, model.forward(x), y))
        x = z - u
        x += model.sources(ridge * (data - model.gain * model.source_modes(x)))
        relaxed = z + u + _RELAXATION * (x - z)
        u = np.clip(relaxed, -lam / rho, lam / rho)
        previous, z = z, relaxed - u
        if step >= 64 and step.bit_count() <= 2 and z.any():
            # Balance the two residuals (their section 3.4.1), ever more rarely, so that it still converges.
            primal, dual = norm(x - z) / norm(z), norm(z - previous) / norm(u)
            change = np.clip(np.sqrt(_BALANCE * primal / (dual or 1)), 0.3, 3)
            rho, u = rho * change, u / change
            ridge = model.gain / (model.gain**2 + rho)
        yield z, x


def _fista(model: GaussianModel, y: NDArray, lam: float, x: NDArray) -> Iterator[tuple[NDArray, NDArray]]:
    known, data = ~np.isnan(y), np.nan_to_num(y)

    def step(x: NDArray) -> NDArray:
        moved = x + model.adjoint((data - model.forward(x)) * known) / model.lipschitz
        return moved - np.clip(moved, -lam / model.lipschitz, lam / model.lipschitz)

    return ((x, x) for x in accelerate(step, x))


def accelerate(step: Callable[[NDArray], NDArray], x: NDArray) -> Iterator[NDArray]:
    """FISTA's iterates for a proximal gradient `step` (Beck and Teboulle, SIAM J. Imaging Sci. 2, 183)."""
    ahead, t = x, 1.0
    while True:
        previous, x = x, step(ahead)
        if np.vdot(ahead - x, x - previous) > 0:  # O'Donoghue and Candes's restart, when it turns uphill
            t = 1.0
        previous_t, t = t, (1 + (1 + 4 * t * t) ** 0.5) / 2
        ahead = x + (previous_t - 1) / t * (x - previous)
        yield x


_METHODS = {"admm": _admm, "fista": _fista}
