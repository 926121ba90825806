"""Doubt about a lattice that is not the main thing at its own wavelength, as evidence to subtract.

A staircase of wavy steps is periodic in two directions too, and its peaks add up as a lattice's do. But
they are spots on streaks that outdo them. The sizes of both penalties were tuned on simulated staircases.
"""

import numpy as np
from numpy.typing import NDArray

from ..spectrum import WINDOW_BINS
from .peaks import PeakMap, are_sidebands, on_lattice

_PER_RIVAL = 2.5
_STAIRCASE = 8.0
# Rings of samples, in multiples of the lattice's wave vector: two inside it, and three about it.
_RADII = np.array([0.4, 0.6, 0.8, 0.95, 1.1])[:, None]
_DIRECTIONS = np.exp(1j * np.pi * (np.arange(32) + 0.5) / 32)
_LOBE_RADIUS = 1.7  # of the window's main lobe, in bins


def doubt(peak_map: PeakMap, basis: NDArray, power: NDArray) -> NDArray:
    """For n lattices, with peaks of typical `power`."""
    return _PER_RIVAL * _rivals(peak_map, basis, power) + _STAIRCASE * _staircase(peak_map, basis, power)


def _rivals(peak_map: PeakMap, basis: NDArray, power: NDArray) -> NDArray:
    """How many other features, at about the same wavelength, are as strong."""
    bins, rival_power = peak_map.features
    size_nm = peak_map.frame.size_nm
    distance, radii = np.hypot(*(bins / size_nm).T), np.linalg.norm(basis / size_nm, axis=2)
    in_ring = (distance > 0.7 * radii.min(axis=1)[:, None]) & (distance < 1.2 * radii.max(axis=1)[:, None])
    explained = on_lattice(bins, basis) | are_sidebands(bins, basis)
    weight = np.clip(np.log(rival_power / power[:, None]) / 2 + 0.5, 0, 2)
    return np.sum(weight * (in_ring & ~explained), axis=1)


def _staircase(peak_map: PeakMap, basis: NDArray, power: NDArray) -> NDArray:
    """From 0 to 1: whether relief in one direction outweighs the lattice, at its wavelength and beyond."""
    size_nm = peak_map.frame.size_nm
    radius = np.linalg.norm(basis / size_nm, axis=2).mean(axis=1)
    waves = (radius[:, None, None] * _RADII * _DIRECTIONS).reshape(len(basis), -1)
    bins = np.rint(np.stack([waves.real, waves.imag], axis=-1) * size_nm)
    fraction = bins @ np.linalg.inv(basis)
    between = np.linalg.norm((fraction - np.rint(fraction)) @ basis, axis=-1) > _LOBE_RADIUS
    relief = (peak_map.above_noise(bins) * between).reshape(len(basis), len(_RADII), -1) * _RADII
    # Each sample stands for a patch of its ring, and is set against two peaks.
    weight = 0.17 * np.pi / len(_DIRECTIONS) * radius**2 * size_nm.prod() / (2 * WINDOW_BINS * power)
    relief *= weight[:, None, None]
    inside, about = (
        np.log(np.maximum(rings.sum(axis=(1, 2)), 1e-9)) for rings in (relief[:, :2], relief[:, 2:])
    )
    by_direction = np.maximum(relief.sum(axis=1), 0)
    one_sided = abs(by_direction @ _DIRECTIONS**2) / (by_direction.sum(axis=1) + 1e-30)
    # With many periods in the frame, steps have to be very regular to pass for a lattice.
    few_periods = np.minimum(1, 25 / np.linalg.norm(basis, axis=2).mean(axis=1))
    return _ramp(about, -1.8, -0.5) * _ramp(inside, -1, 0.5) * _ramp(one_sided, 0.15, 0.45) * few_periods


def _ramp(values: NDArray, low: float, high: float) -> NDArray:
    return np.clip((values - low) / (high - low), 0, 1)
