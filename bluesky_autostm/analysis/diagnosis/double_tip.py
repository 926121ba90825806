"""A double tip shows every defect twice, at one offset. On a perfect lattice it cannot be proved."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from ..frame import Frame
from ..spectrum import MEDIAN_MAGNITUDE, quantile
from .finding import Finding

_MAP_PIXELS = 96
_MAX_DEFECTS = 60
_LEAST_PAIRS = 3
_CHANCE = 2e-3


def double_tip(frame: Frame, bins: NDArray | None) -> list[Finding]:
    """`bins` are the lattice's peaks, if known."""
    finest_nm = 6 * (frame.size_nm / np.minimum(frame.shape[::-1], _MAP_PIXELS * 2)).max()
    rows_nm = 1 / np.hypot(*(bins / frame.size_nm).T).min() if bins is not None else 0.25
    blur_nm = max(1.5 * rows_nm, finest_nm)
    defects_nm = _defects(frame, blur_nm)
    count = len(defects_nm)
    if count < 2 * _LEAST_PAIRS:
        return []
    first, second = np.nonzero(~np.eye(count, dtype=bool))
    offsets = defects_nm[second] - defects_nm[first]
    tolerance_nm = 0.25 * blur_nm
    proposed = offsets[np.argsort(abs(offsets))[: 6 * count]]
    shared = abs(proposed[:, None] - offsets) < tolerance_nm
    pairs = shared[shared.sum(axis=1).argmax()]
    # A defect that is both an original and a copy is part of a chain, as in a superstructure.
    chained = len(np.intersect1d(first[pairs], second[pairs]))
    matched = int(pairs.sum()) - chained
    by_chance = count**2 * max(np.pi * tolerance_nm**2, rows_nm**2) / np.prod(frame.size_nm)
    if matched < max(_LEAST_PAIRS, 0.25 * count):
        return []
    if 3 * count * by_chance ** (matched - 1) / math.factorial(matched - 1) > _CHANCE:
        return []
    offset = offsets[pairs].mean()
    where = f"{abs(offset):.2f} nm away at {np.degrees(np.angle(offset)) % 180:.0f} degrees"
    return [Finding("double_tip", f"double tip: {matched} defects each have a copy {where}")]


def _defects(frame: Frame, blur_nm: float) -> NDArray[np.complex128]:
    """x + iy in nm of the bumps, or else the pits, in the image less all waves shorter than `blur_nm`."""
    kept = np.minimum(np.rint(6 * frame.size_nm / blur_nm).astype(int) + 4, frame.shape[::-1])
    if kept.min() < 24:
        return np.empty(0, complex)
    lines = fft.dct(frame.trace.lines)[:, : kept[0]]
    kx, ky = (np.arange(n) * blur_nm / (2 * side) for n, side in zip(kept, frame.size_nm, strict=True))
    squared = kx**2 + ky[:, None] ** 2
    # Flat up to the lattice, and blind to slow topography.
    passed = np.exp(-(squared**2)) * squared / (squared + 0.02)
    relief = fft.idctn(fft.dct(lines, axis=0)[: kept[1]] * passed)
    relief -= quantile(relief)[:, None]
    relief *= np.sign(np.sum(relief**3))
    inner = relief[1:-1, 1:-1]
    around = [relief[y : y + len(inner), x : x + inner.shape[1]] for y in range(3) for x in range(3)]
    least = max(3 * quantile(abs(relief).ravel()) / MEDIAN_MAGNITUDE, 0.15 * inner.max())
    # A defect curves in every direction, the edge of a step in one.
    curvatures = np.array([2 * inner - around[i] - around[8 - i] for i in range(4)]) / np.reshape(
        [2, 1, 2, 1], (4, 1, 1)
    )
    is_round = curvatures.min(axis=0) > 0.4 * curvatures.max(axis=0)
    y, x = np.nonzero((inner >= np.max(around, axis=0)) & (inner > least) & is_round)
    tallest = np.argsort(-inner[y, x])[:_MAX_DEFECTS]
    y, x = y[tallest] + 1, x[tallest] + 1

    def vertex(before: NDArray, after: NDArray) -> NDArray:
        return (after - before) / (2 * (2 * relief[y, x] - before - after) + 1e-30)

    pixel_nm = frame.size_nm / kept
    x_nm = (x + vertex(relief[y, x - 1], relief[y, x + 1])) * pixel_nm[0]
    return x_nm + 1j * (y + vertex(relief[y - 1, x], relief[y + 1, x])) * pixel_nm[1]
