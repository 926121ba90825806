"""A blunt tip with a long flank: every adsorbate is smeared into a tail, all in one direction.

An evenly blunt tip only widens what it sees, which an image of unknown features cannot prove.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from .finding import Finding
from .spots import Features, Spots

_ANGLES = np.radians(np.arange(0, 360, 5))
# The distances that a tail must reach, in blurs. Without a tail the relief is a trough there.
_RADII = np.arange(3, 7)
# A tail's height there, as a share of its feature's and in standard deviations of the background.
_LEAST_TAIL, _SIGMAS = 0.04, 4.0


def blunt_tip(features: Features) -> list[Finding]:
    """Report two or more features that all trail off the same way, in every pass."""
    if len(features.heights) < 2:
        return []
    rays = np.concatenate([_rays(one, features.blur_px) for one in features.passes])
    least = np.maximum(
        _LEAST_TAIL, _SIGMAS * features.noise / np.tile(features.heights, len(features.passes))
    )
    # A tail fades, unlike a chain or a step that ends at the feature.
    is_tail = (
        (rays.min(axis=2) > least[:, None]) & (rays[..., -1] < 0.6 * rays[..., 0]) & (rays[..., 0] < 0.8)
    )
    shared = np.exp(1j * _ANGLES[is_tail.all(axis=0)])
    if not len(shared):
        return []
    direction = shared.mean()
    elsewhere = abs(np.angle(np.exp(1j * _ANGLES) / direction)) > np.radians(30)
    # Slow feedback draws a tail along the line.
    if abs(direction.imag) < 0.2 or is_tail[:, elsewhere].any():
        return []
    angle_deg = np.angle(direction, deg=True) % 360
    return [Finding("blunt_tip", f"blunt tip: features are smeared toward {angle_deg:.0f} degrees")]


def _rays(spots: Spots, blur_px: NDArray) -> NDArray:
    """Return [spot, angle, radius]: the relief over the spot's height."""
    steps = np.multiply.outer([np.sin(_ANGLES), np.cos(_ANGLES)] * blur_px[:, None], _RADII)
    index = spots.places_px[:, :, None, None] + steps[:, None]
    return ndimage.map_coordinates(spots.relief, index, order=1, cval=np.nan) / spots.heights[:, None, None]
