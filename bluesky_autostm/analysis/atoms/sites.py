"""Where a lattice suggests looking for atoms. The fit then moves, drops and adds as the data demand.

The local phases of two Bragg peaks give each pixel its place in the unit cell, however drift bends the
rows (Hytch, Snoeck and Kilaas, Ultramicroscopy 74, 131 (1998)). Folding the image by them shows how many
atoms a cell holds, and where.
"""

from itertools import combinations, product

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from ..lattice import reduced_basis
from .geometry import Spacing, inside, pixel_at
from .waves import Detail, Wave

BEYOND_EDGE = 1.5  # spacings past the frame from which an atom still shows in it
_FAINTEST = 0.25  # share of the usual Bragg amplitude below which a region has no lattice
_CELL_BINS = 64
_HIGHEST_ORDER = 9  # Si(111)-7x7 needs 7
# A second maximum in the cell is an atom if it is this high, and the way to it dips this much, as shares of
# the cell's range. A honeycomb of first harmonics alone has 1 and 0.11.
_LEAST_HEIGHT, _LEAST_DIP = 0.4, 0.07


def lattice_sites(detail: Detail) -> tuple[NDArray, Spacing]:
    """Return the sites where the lattice shows, some past the frame's edge, and their spacing."""
    period, shape = detail.period, detail.images[0].shape
    peaks = _clearest_pair(detail, detail.lattice.vectors_nm)
    waves = [detail.wave(peak) for peak in peaks]
    cell_px = np.linalg.inv(peaks).T

    amplitudes, turns = zip(*(wave.maps() for wave in waves), strict=True)
    ordered = np.hypot(*amplitudes) > _FAINTEST * 2**0.5
    basis = _atoms_of(_mean_cell(detail, ordered, turns, peaks), cell_px, period)

    gaps = _images_of(basis[:, None] - basis, cell_px)
    lengths = period.length(gaps)
    spacing = Spacing(period.axes_px * np.median(np.where(lengths > 0, lengths, np.inf).min((1, 2))))
    xy_px = np.concatenate([_solve_phases(waves, place, period, shape) for place in basis])
    return xy_px[pixel_at(ordered, xy_px) & inside(xy_px, shape, BEYOND_EDGE * spacing.xy_px)], spacing


def _clearest_pair(detail: Detail, cell_px: NDArray) -> NDArray:
    """The two peaks that span the reciprocal lattice and whose weaker one stands highest."""
    first_order = reduced_basis(*np.linalg.inv(cell_px).T)
    orders = np.array([[1, 0], [0, 1], [1, -1], [1, 1]])
    clarity = [detail.signal_to_noise(k) * (abs(k).max() < 0.5) for k in orders @ first_order]
    pairs = [pair for pair in combinations(range(4), 2) if pair != (2, 3)]
    best = max(pairs, key=lambda pair: sorted(clarity[i] for i in pair))
    return orders[list(best)] @ first_order


def _mean_cell(detail: Detail, ordered: NDArray, turns: tuple[NDArray, ...], peaks: NDArray) -> NDArray:
    """The image folded into one cell, from those harmonics that stand clear of the noise."""
    first, second = (np.rint(turn[ordered] * _CELL_BINS).astype(np.int64) % _CELL_BINS for turn in turns)
    bins = first * _CELL_BINS + second
    folded = [np.bincount(bins, image[ordered], _CELL_BINS**2) for image in detail.images]
    harmonics = fft.fft2(np.reshape(folded, (-1, _CELL_BINS, _CELL_BINS)))
    kept = np.zeros_like(harmonics[0])
    for order in product(range(_HIGHEST_ORDER + 1), range(-_HIGHEST_ORDER, _HIGHEST_ORDER + 1)):
        k = order @ peaks
        if order > (0, 0) and abs(k).max() < 0.5:
            harmonic = harmonics[detail.version(k)][order]
            if order in ((1, 0), (0, 1)) or abs(harmonic) ** 2 > 6 * len(bins) * detail.noise(k):
                kept[order] = harmonic
    return fft.ifft2(kept).real


def _images_of(fractions: NDArray, cell_px: NDArray) -> NDArray:
    """Each vector's equivalents in the cells around, in pixels, along a new axis before the last."""
    shifts = np.array(list(product(range(-2, 3), repeat=2)))
    return (fractions[..., None, :] + shifts) @ cell_px


def _atoms_of(cell: NDArray, cell_px: NDArray, period: Spacing) -> NDArray:
    """The distinct maxima of the mean cell, highest first."""
    cell = (cell - cell.min()) / (np.ptp(cell) or 1)
    tops = np.argwhere(
        (cell == ndimage.maximum_filter(cell, 3, mode="wrap")) & (cell >= _LEAST_HEIGHT * cell.max())
    )
    highest, *others = tops[np.argsort(-cell[tuple(tops.T)])] / _CELL_BINS
    atoms = [highest]
    for top in others:
        ways = _images_of(np.array(atoms) - top, cell_px).reshape(-1, 2)
        lengths = period.length(ways)
        way = ways[lengths.argmin()] @ np.linalg.inv(cell_px)
        path = (top + np.linspace(0, 1, 16)[:, None] * way) * _CELL_BINS
        profile = ndimage.map_coordinates(cell, path.T, order=1, mode="grid-wrap")
        nearest, _, third = np.sort(lengths)[:3]
        # A bump on a ridge lies between two atoms. One amid three, and nearly as high, is beyond doubt.
        honeycomb = third < 1.3 * nearest and profile[0] > 0.75
        if profile[0] - profile.min() >= _LEAST_DIP / (5 if honeycomb else 1):
            atoms.append(top)
    return np.array(atoms)


def _solve_phases(waves: list[Wave], place: NDArray, period: Spacing, shape: tuple[int, ...]) -> NDArray:
    """Every point at `place` in its cell, by iterating from several starts a cell. Nothing is unwrapped."""
    cell_px = np.linalg.inv([wave.k for wave in waves]).T
    margin, step = 2 * period.xy_px, 0.55 * period.chords_px
    x, y = (np.arange(-m, side + m, s) for side, m, s in zip(shape[::-1], margin, step, strict=True))
    xy_px = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
    for _ in range(5):
        error = np.column_stack([wave.turns(xy_px) for wave in waves]) - place
        error -= np.rint(error)
        xy_px = xy_px - error @ cell_px
        miss = period.length(error @ cell_px)
    xy_px, miss = xy_px[miss < 0.1], miss[miss < 0.1]
    return xy_px[period.strongest(xy_px, -miss, 0.55)]
