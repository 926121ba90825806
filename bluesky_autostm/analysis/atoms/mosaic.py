"""Fitting a whole image in overlapping tiles, so that time grows with its area and memory hardly at all."""

from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from numpy.typing import NDArray

from .geometry import Spacing, inside
from .inputs import Progress
from .pixels import MIN_SIDE, binned, binned_px, unbinned_px
from .proposals import Proposals
from .sites import BEYOND_EDGE
from .sources import Sources
from .tile import Tile

_FIT_PIXELS = 4.9  # binning leaves at least this many a spacing; more add time and no precision
_TILE_PIXELS = 272
_OVERLAP = 2.0  # spacings
_FIRST_WIDTH = 1 / 3  # spacings
_NARROWEST_PX = 0.75  # without a lattice to vouch for them, narrower bumps are glitches


@dataclass(frozen=True)
class Fit:
    """Every source, also those past the frame's edge, in the image's own pixels."""

    xy_px: NDArray
    uncertainty_px: NDArray
    strength: NDArray
    usual: NDArray
    real: NDArray  # an atom, and not just needed to draw the image
    covariance_px2: NDArray
    lam: float


def fit_atoms(image: NDArray, start: Proposals, progress: Progress) -> Fit:
    """Fit from `start`. The fullest tile goes first, and gives the atoms' shape to the rest."""
    xy_px, spacing = start.xy_px, start.spacing
    most = np.array(image.shape[::-1]) // MIN_SIDE
    factor = np.clip(spacing.chords_px // _FIT_PIXELS, 1, most).astype(int)
    image, xy_px, spacing = binned(image, factor), binned_px(xy_px, factor), Spacing(spacing.axes_px / factor)
    covariance = _FIRST_WIDTH**2 * spacing.metric_px2
    overlap = np.ceil(_OVERLAP * spacing.xy_px)
    cores = sorted(_cores(image.shape), key=lambda core: -_within(xy_px, core).sum())
    cores = [core for core in cores if _within(xy_px, core).any()]
    parts = [np.empty((0, 7))]
    lams: list[float] = []
    for done, core in enumerate(cores):
        progress(done, len(cores))
        low, high = np.clip(core + np.outer([-1, 1], overlap), 0, image.shape[::-1]).astype(int)
        piece = image[low[1] : high[1], low[0] : high[0]]
        if np.isnan(piece).all():
            continue
        near = inside(xy_px - low, piece.shape, BEYOND_EDGE * spacing.xy_px)
        sources = Sources.at(xy_px[near] - low, np.ones(near.sum()), start.on_site[near], start.visible[near])
        tile = Tile(piece, sources, covariance, spacing, reshape=not lams)
        errors, real = tile.fit()
        covariance, sources = tile.covariance_px2, tile.sources
        lams.append(tile.lam)
        rows = np.column_stack([sources.xy_px + low, errors, sources.strength, sources.usual, real])
        parts.append(rows[_within(rows[:, :2], core + np.outer([-1, 1], 0.2 * spacing.chords_px))])
    progress(len(cores) or 1, len(cores) or 1)
    rows = np.concatenate(parts)
    rows = rows[spacing.strongest(rows[:, :2], -rows[:, 2], 0.4)]  # an atom on a seam is fitted twice
    resolved = np.linalg.eigvalsh(covariance)[0] > _NARROWEST_PX**2
    return Fit(
        xy_px=unbinned_px(rows[:, :2], factor),
        uncertainty_px=rows[:, 2:4] * factor,
        strength=rows[:, 4] * factor.prod(),
        usual=rows[:, 5] * factor.prod(),
        real=(rows[:, 6] > 0) & (resolved or start.on_site.any()),
        covariance_px2=covariance * np.outer(factor, factor) - np.diag(factor**2 - 1) / 12,
        lam=float(np.median(lams or [0])),
    )


def _cores(shape: tuple[int, ...]) -> list[NDArray]:
    """Boxes [[left, top], [right, bottom]] that divide the whole plane, cutting the frame evenly."""
    cuts = (np.linspace(0, side, -(-side // _TILE_PIXELS) + 1).round() for side in shape[::-1])
    spans = (pairwise([-np.inf, *cut[1:-1], np.inf]) for cut in cuts)
    return [np.transpose(box) for box in product(*spans)]


def _within(xy_px: NDArray, box: NDArray) -> NDArray:
    return ((xy_px >= box[0]) & (xy_px < box[1])).all(1)
