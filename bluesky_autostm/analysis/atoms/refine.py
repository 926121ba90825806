"""Positions, strengths and the atoms' shape, off the grid: Gauss-Newton on the noise-weighted misfit."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, cg

from .geometry import Spacing
from .kernel import Patches
from .noise import Noise
from .sources import Sources

_TETHER = 0.25  # spacings; a prior this loose only holds atoms that the data do not
_LONGEST_STEP = 0.2  # spacings; the model is linear in a position no further
_SHAPE_STEP = 0.03  # spacings^2; damps the covariance where the data hardly fix it
_WIDTHS = (0.1, 0.62)  # spacings; wider Gaussians add up to a flat sheet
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
        atoms = patches.value * sources.strength[:, None].astype(np.float32)
        self._model = patches.image(atoms)

        pull = atoms if move else np.zeros_like(atoms)
        columns = np.stack([patches.value, pull * patches.slope_x, pull * patches.slope_y], axis=1)
        rows = np.repeat(patches.pixel, 3, axis=0)
        starts = np.arange(0, columns.size + 1, size, dtype=np.int32)
        self._local = csr_array((columns.ravel(), rows.ravel(), starts), shape=(3 * count, missing.size))
        self._local_t = self._local.T
        shared = [patches.image(patches.value * sources.usual[:, None])]
        if reshape:
            (xx, xy), (_, yy) = np.linalg.inv(covariance_px2).tolist()
            sx, sy = patches.slope_x, patches.slope_y
            shared += [patches.image(atoms * d) for d in ((sx**2 - xx) / 2, (sy**2 - yy) / 2, sx * sy - xy)]
        self._shared = np.reshape(shared, (len(shared), -1))

        deviation = sources.strength - sources.usual
        core = np.where(sources.ordinary(missing.shape), spread, 1) * sources.usual
        tether = np.broadcast_to((_TETHER * spacing.xy_px) ** -2, (count, 2))
        self._prior = np.column_stack([1 / (core**2 + deviation**2), tether])
        self._offset = np.column_stack([deviation, (sources.xy_px - sources.start_px) * move])
        sx2, sy2 = spacing.xy_px**2
        damping = np.append(1, _SHAPE_STEP**-2 / np.array([sx2**2, sy2**2, sx2 * sy2]))
        self._damping = damping[: len(shared)]

        # What the data say of each unknown if all the others were known.
        seen = ~missing.ravel()[patches.pixel]
        energy = np.einsum("nkp,nkp,np->nk", columns, columns, seen.astype(np.float32))
        self.information = energy * self._mean_weights()
        weighed = np.array([noise.weigh(image).ravel() for image in shared], dtype=float)
        self._shared_root = np.linalg.cholesky(
            np.linalg.inv(weighed @ self._shared.T + np.diag(self._damping))
        )

    def _mean_weights(self) -> NDArray:
        """The noise weight that a whole atom's strength, x and y each meet on average."""
        atom = Patches(np.array([self._shape[::-1]]) / 2, self._covariance, self._shape)
        images = [atom.image(atom.value * slope) for slope in (1, atom.slope_x, atom.slope_y)]
        return np.array(
            [np.vdot(image, self._noise.weigh(image)) / np.vdot(image, image) for image in images]
        )

    def _split(self, unknowns: NDArray) -> list[NDArray]:
        return np.split(unknowns, [self._prior.size, self._prior.size + len(self._holes)])

    def _gradient(self, image: NDArray) -> NDArray:
        weighed = self._noise.weigh(image).ravel()
        return np.concatenate(
            [self._local @ weighed, weighed[self._holes], self._shared @ weighed], dtype=float
        )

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
            image = self._local_t @ local + shared @ self._shared
            image[self._holes] += holes
            return expand(self._gradient(image.reshape(self._shape)) + stiffness * unknowns, root.T)

        pull = self._gradient(residual)
        pull[: offset.size] -= (self._prior * offset).ravel()
        operator = LinearOperator((len(pull), len(pull)), normal, dtype=float)
        # An inexact step is still downhill; the caller judges convergence by the steps' size.
        solution, _ = cg(operator, expand(pull, root.T), rtol=tolerance, maxiter=_CG_STEPS)
        return self._split(expand(solution, root))

    def step(self, image: NDArray) -> tuple[Sources, NDArray, NDArray]:
        """Return better sources, a better covariance, and what to take from the missing pixels' values."""
        local, holes, shared = self._solve(image - self._model, self._offset, 0.05)
        change, sources = local.reshape(-1, 3), self._sources
        shift = change[:, 1:]
        # Where the model fits badly Gauss-Newton overshoots: an atom that turns back may go half the way.
        turned = (self._spacing.scaled(shift) * self._spacing.scaled(sources.stride_px)).sum(1) < 0
        longest = np.where(turned, self._spacing.length(sources.stride_px) / 2 + 0.002, _LONGEST_STEP)
        shift = shift / np.maximum(self._spacing.length(shift) / longest, 1)[:, None]
        covariance, gain = self._covariance, shared[0]
        if len(shared) > 1:
            xx, yy, xy = shared[1:]
            wanted = np.array([[xx, xy], [xy, yy]])
            covariance = _bounded(self._covariance + wanted, self._spacing)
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
            local, _, shared = self._solve(self._noise.sample(rng), offset, 0.01)
            ratios.append((local.reshape(-1, 3) + np.outer(self._sources.usual, [shared[0], 0, 0])) / alone)
        inflation = np.sqrt(
            (np.mean(np.square(ratios), axis=0) * measured).sum(0) / np.maximum(measured.sum(0), 1)
        )
        return np.minimum(alone * inflation, self._prior**-0.5)


def _bounded(covariance_px2: NDArray, spacing: Spacing) -> NDArray:
    variances, axes = np.linalg.eigh(spacing.scaled(spacing.scaled(covariance_px2).T))
    least = max(_WIDTHS[0], 0.6 / spacing.chords_px.min())  # a narrower Gaussian falls between the pixels
    root = (axes * np.sqrt(np.clip(variances, least**2, _WIDTHS[1] ** 2))).T @ spacing.axes_px
    return root.T @ root
