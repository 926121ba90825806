"""Which lattice sites are empty, and which atoms have none."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ..leveling import level
from .geometry import inside, pixel_at, robust_sd
from .kernel import render
from .mosaic import Fit
from .pixels import smoothed, without_background
from .sites import Sites

_ON_SITE = 0.5  # spacings
_SURROUNDINGS = 2.2  # spacings
_LEAST_FILLED = 0.62  # of a vacancy's surroundings; an empty site at an island's edge has a half at most


@dataclass(frozen=True)
class Defects:
    site: NDArray  # of each source, or -1
    adatom: NDArray
    vacancies_px: NDArray


def find_defects(image: NDArray, fit: Fit, sites: Sites) -> Defects:
    atoms = np.flatnonzero(fit.real)
    distance, nearest = sites.spacing.nearest(sites.xy_px, fit.xy_px[atoms])
    taken = distance < _ON_SITE
    site = np.full(len(fit.xy_px), -1)
    site[atoms[nearest[taken]]] = np.flatnonzero(taken)
    share = fit.strength / fit.usual
    third = sites.spacing.neighbors(fit.xy_px, fit.xy_px, 4)[:, -1]
    # Packed atoms outside the lattice are another grain. An atom on top of another keeps its site.
    grain = ~pixel_at(sites.ordered, fit.xy_px) & (sites.spacing.length(fit.xy_px[third] - fit.xy_px) < 1.4)
    adatom = ((site < 0) & ~grain) | (share > 1 + max(0.5, 5 * robust_sd(share)))
    empty_px = sites.xy_px[~taken & inside(sites.xy_px, image.shape)]
    enclosed = _filled_share(empty_px, sites, taken, image.shape) > _LEAST_FILLED
    hidden = _covered(empty_px, image, fit, sites) | _along_bad_edge(empty_px, sites, image.shape)
    return Defects(site, adatom, empty_px[enclosed & ~hidden])


def _along_bad_edge(empty_px: NDArray, sites: Sites, shape: tuple[int, ...]) -> NDArray:
    """Mark the empty sites along an edge where many are: the tip sees little as it starts or turns."""
    all_px = sites.xy_px[inside(sites.xy_px, shape)]
    marked = np.zeros(len(empty_px), bool)
    for axis, edge in ((0, 0), (0, shape[1] - 1), (1, 0), (1, shape[0] - 1)):
        near, peers = (abs(xy[:, axis] - edge) < sites.spacing.xy_px[axis] for xy in (empty_px, all_px))
        marked |= near & (near.sum() >= max(4, 0.25 * peers.sum()))
    return marked


def _covered(xy_px: NDArray, image: NDArray, fit: Fit, sites: Sites) -> NDArray:
    """Mark where something other than atoms, such as a molecule or a step, hides whether a site is empty."""
    if not len(xy_px):
        return np.empty(0, bool)
    box_px = sites.spacing.xy_px
    model = render(fit.xy_px, fit.strength, fit.covariance_px2, image.shape)
    misfit = smoothed(without_background(level(image - model), 2 * box_px) ** 2, box_px)
    atom_height = np.median(fit.usual) / (2 * np.pi * np.sqrt(np.linalg.det(fit.covariance_px2)))
    return pixel_at(misfit, xy_px) > max(5 * np.percentile(misfit, 25), (atom_height / 3) ** 2)


def _filled_share(xy_px: NDArray, sites: Sites, taken: NDArray, shape: tuple[int, ...]) -> NDArray:
    """The atoms around each point, over those that a whole lattice would put in that part of the frame."""
    spacing = sites.spacing
    tree = KDTree(spacing.scaled(sites.xy_px[taken & inside(sites.xy_px, shape)]))
    if not tree.n:
        return np.zeros(len(xy_px))
    counts = tree.query_ball_point(tree.data[:: 1 + tree.n // 500], _SURROUNDINGS, return_length=True)
    usual = np.percentile(counts, 75)
    ring_px = (
        0.7
        * _SURROUNDINGS
        * np.exp(2j * np.pi * np.arange(24) / 24).view(float).reshape(-1, 2)
        @ spacing.axes_px
    )
    framed = inside((xy_px[:, None] + ring_px).reshape(-1, 2), shape).reshape(-1, len(ring_px)).mean(1)
    around = tree.query_ball_point(spacing.scaled(xy_px), _SURROUNDINGS, return_length=True)
    return around / np.maximum((usual - 1) * framed, 1)
