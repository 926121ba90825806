"""Positions, strengths and the atoms' shape, off the grid: Gauss-Newton on the noise-weighted misfit."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import ndtr, ndtri

from .geometry import Spacing
from .kernel import Patches, transfer
from .noise import Noise
from .sources import Sources

_TETHER = 0.25  # spacings; a prior this loose only holds atoms that the data do not
_LONGEST_STEP = 0.2  # spacings; the model is linear in a position no further
_SHAPE_STEP = 0.03  # spacings^2; damps the covariance where the data hardly fix it
_LEASH = 0.2  # spacings from its bump
_LARGEST_STRETCH = 0.4  # of the covariance in one step; strength and width trade off far from linearly
_WIDTHS = (0.1, 0.62)  # spacings; wider Gaussians add up to a flat sheet
_LEAST_GAIN = 1e-3  # of an atom's spectrum, at the highest mode that is fitted
_CG_STEPS = 60


class Linearized:
    """The normal equations about one state, solved by conjugate gradients without being formed.

    The unknowns: each atom's strength, x and y; the value of each missing pixel, which takes it out of
    the fit; the log of a factor on all usual strengths; and the covariance's xx, yy and xy.

    The prior on a strength has heavy tails, and a core of `spread` times the usual strength.
    """

    def __init__(
        self,
        sources: Sources,
        covariance_px2: NDArray,
        spacing: Spacing,
        noise: Noise,
        missing: NDArray,
        *,
        spread: float,
        move: bool = True,
        reshape: bool = False,
    ) -> None:
        self._sources, self._covariance, self._spacing = sources, covariance_px2, spacing
        self._noise, self._shape, self._holes = noise, missing.shape, np.flatnonzero(missing)
        patches = Patches(sources.xy_px, covariance_px2, missing.shape)
        count, size = patches.value.shape
        # The atoms reach only the noise's lower modes, and the blur that widens them is folded into those.
        gain2 = np.mean([transfer(covariance_px2, kx, noise.ky) ** 2 for kx in (noise.kx, -noise.kx)], axis=0)
        heard = (gain2 > _LEAST_GAIN**2) | (len(self._holes) > 0)
        self._band = np.s_[: heard.any(1).sum(), : heard.any(0).sum()]
        self._weight = noise.weight[self._band]
        self._down = patches.on_grid(noise.down[:, self._band[0]], 0)
        self._along = patches.on_grid(noise.along[:, self._band[1]], 1)

        atoms = patches.value * sources.strength[:, None].astype(np.float32)
        self._model = self._modes(patches.grid(atoms))
        columns = [patches.value, atoms * patches.slope_x, atoms * patches.slope_y][: 3 if move else 1]
        rows = np.tile(patches.point, len(columns)).ravel()
        starts = np.cumsum(np.append(0, np.tile([size, size * move, size * move], count)), dtype=np.int32)
        points = len(self._down) * len(self._along)
        self._local = csr_array((np.hstack(columns).ravel(), rows, starts), shape=(3 * count, points))
        self._local_t = self._local.T
        shared = [patches.value * sources.usual[:, None]]
        if reshape:
            (xx, xy), (_, yy) = patches.precision.tolist()
            sx, sy = patches.slope_x, patches.slope_y
            shared += [atoms * d for d in ((sx**2 - xx) / 2, (sy**2 - yy) / 2, sx * sy - xy)]
        self._shared = np.array([self._modes(patches.grid(values)).ravel() for values in shared])

        deviation = sources.strength - sources.usual
        core = np.where(sources.ordinary(missing.shape), spread, 1) * sources.usual
        tether = np.broadcast_to((_TETHER * spacing.xy_px) ** -2, (count, 2))
        self._prior = np.column_stack([1 / (core**2 + deviation**2), tether])
        self._offset = np.column_stack([deviation, (sources.xy_px - sources.start_px) * move])
        sx2, sy2 = spacing.xy_px**2
        damping = np.append(1, _SHAPE_STEP**-2 / np.array([sx2**2, sy2**2, sx2 * sy2]))
        self._damping = damping[: len(shared)]

        # What the data say of each unknown if all the others were known.
        power = noise.weight * gain2
        whole = [np.mean(power * factor**2) for factor in (1, 2 * np.pi * noise.kx, 2 * np.pi * noise.ky)]
        pull = (sources.strength * move) ** 2
        seen = _seen_share(patches, missing)
        self.information = np.column_stack([seen, seen * pull, seen * pull]) * whole
        weighed = (self._shared * self._weight.ravel()).astype(float)
        self._shared_root = np.linalg.cholesky(
            np.linalg.inv(weighed @ self._shared.T + np.diag(self._damping))
        )

    def _modes(self, grid: NDArray) -> NDArray:
        return self._down.T @ grid @ self._along

    def _split(self, unknowns: NDArray) -> list[NDArray]:
        return np.split(unknowns, [self._prior.size, self._prior.size + len(self._holes)])

    def _gradient(self, modes: NDArray) -> NDArray:
        weighed = modes * self._weight
        local = self._local @ (self._down @ (weighed @ self._along.T)).ravel()
        holes = self._noise.image(weighed).ravel()[self._holes] if len(self._holes) else np.empty(0)
        return np.concatenate([local, holes, self._shared @ weighed.ravel()], dtype=float)

    def _solve(self, residual: NDArray, offset: NDArray, tolerance: float) -> list[NDArray]:
        stiffness = np.concatenate([self._prior.ravel(), np.zeros(len(self._holes)), self._damping])
        # Scaled to unit diagonal, so that the tolerance counts every unknown in its own standard errors.
        scale = np.append(
            (self.information + self._prior) ** -0.5,
            np.full(len(self._holes), self._noise.weight.mean() ** -0.5),
        )
        root = self._shared_root

        def expand(v: NDArray, root: NDArray) -> NDArray:
            return np.concatenate([v[: len(scale)] * scale, root @ v[len(scale) :]])

        def normal(v: NDArray) -> NDArray:
            unknowns = expand(v, root)
            local, holes, shared = self._split(unknowns.astype(np.float32))
            modes = self._modes((self._local_t @ local).reshape(len(self._down), -1))
            modes += (shared @ self._shared).reshape(modes.shape)
            if len(holes):
                image = np.zeros(self._shape, np.float32)
                image.flat[self._holes] = holes
                modes += self._noise.transform(image)
            return expand(self._gradient(modes) + stiffness * unknowns, root.T)

        pull = self._gradient(residual)
        pull[: offset.size] -= (self._prior * offset).ravel()
        operator = LinearOperator((len(pull), len(pull)), normal, dtype=float)
        # An inexact step is still downhill; the caller judges convergence by the steps' size.
        solution, _ = cg(operator, expand(pull, root.T), rtol=tolerance, maxiter=_CG_STEPS)
        return self._split(expand(solution, root))

    def step(self, image: NDArray) -> tuple[Sources, NDArray, NDArray]:
        """Return better sources, a better covariance, and what to take from the missing pixels' values."""
        residual = self._noise.transform(image)[self._band] - self._model
        local, holes, shared = self._solve(residual, self._offset, 0.05)
        change, sources = local.reshape(-1, 3), self._sources
        shift = change[:, 1:]
        # Where the model fits badly Gauss-Newton overshoots: an atom that turns back may go half the way.
        turned = (self._spacing.scaled(shift) * self._spacing.scaled(sources.stride_px)).sum(1) < 0
        longest = np.where(turned, self._spacing.length(sources.stride_px) / 2 + 0.002, _LONGEST_STEP)
        shift = shift / np.maximum(self._spacing.length(shift) / longest, 1)[:, None]
        # Where atoms are no Gaussians, the best fit can lie well off the bump that anyone would point at.
        away = sources.xy_px + shift - sources.start_px
        slack = np.maximum(self._spacing.length(away) / _LEASH, 1)
        shift -= away * ((1 - 1 / slack) * (sources.visible & ~sources.on_site))[:, None]
        covariance, gain = self._covariance, shared[0]
        if len(shared) > 1:
            xx, yy, xy = shared[1:]
            wanted = np.array([[xx, xy], [xy, yy]])
            stretch = abs(np.linalg.eigvals(np.linalg.solve(self._covariance, wanted))).max()
            covariance = _bounded(
                self._covariance + wanted / max(stretch / _LARGEST_STRETCH, 1), self._spacing
            )
            # Strength and width trade off, so the gain follows only as far as the width was let go.
            gain *= np.vdot(covariance - self._covariance, wanted) / (np.vdot(wanted, wanted) or 1)
        usual = sources.usual * np.exp(np.clip(gain, -1.5, 1.5))
        strength = np.maximum(sources.strength + change[:, 0] + usual - sources.usual, 0)
        return (
            replace(sources, xy_px=sources.xy_px + shift, stride_px=shift, strength=strength, usual=usual),
            covariance,
            holes,
        )

    def standard_errors(self) -> NDArray:
        """Of each atom's strength, x and y.

        An atom's own information leaves out that its neighbors are unknown too. That factor is measured
        by fitting simulated noise (Papandreou and Yuille, NIPS 2010), and pooled over the atoms.
        """
        alone = (self.information + self._prior) ** -0.5
        measured = self.information > np.median(self.information, axis=0) / 2
        rng = np.random.default_rng(0)
        ratios = []
        for _ in range(int(np.clip(200 / len(alone), 1, 6))):
            offset = rng.standard_normal(alone.shape) / np.sqrt(self._prior)
            local, _, shared = self._solve(self._noise.sample(rng)[self._band], offset, 0.05)
            ratios.append((local.reshape(-1, 3) + np.outer(self._sources.usual, [shared[0], 0, 0])) / alone)
        inflation = np.sqrt(
            (np.mean(np.square(ratios), axis=0) * measured).sum(0) / np.maximum(measured.sum(0), 1)
        )
        return np.minimum(alone * inflation, self._prior**-0.5)


def _seen_share(patches: Patches, missing: NDArray) -> NDArray:
    """The share of each atom's squared height that lies on pixels with data."""
    if missing.any():
        known = patches.on_grid(patches.on_grid((~missing).astype(np.float32), 0).T, 1).T
    else:
        known = np.outer(
            *(patches.on_grid(np.ones((side, 1)), axis) for axis, side in enumerate(missing.shape))
        )
    share = np.clip((known.ravel()[patches.point] * patches.value).sum(1), 0, 1)
    return ndtr(2**0.5 * ndtri(share))  # a Gaussian's square is narrower by this root


def _bounded(covariance_px2: NDArray, spacing: Spacing) -> NDArray:
    variances, axes = np.linalg.eigh(spacing.scaled(spacing.scaled(covariance_px2).T))
    least = max(_WIDTHS[0], 0.6 / spacing.chords_px.min())  # a narrower Gaussian falls between the pixels
    root = (axes * np.sqrt(np.clip(variances, least**2, _WIDTHS[1] ** 2))).T @ spacing.axes_px
    return root.T @ root
