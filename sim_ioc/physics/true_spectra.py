"""Where the defects are, and what a perfect spectrum shows. For tests and benchmarks only.

Places are on the sample: the coordinates of `Microscope.position_nm` and of a spectrum's `true_place_nm`.
They are the scanner's until drift and creep move one against the other.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .crystal import Crystal
from .microscope import Microscope
from .raster import Raster
from .states import DefectState
from .surface import Box, Points

_PATCH_NM = 16.0  # places are computed in squares of this size, over which spots are drawn finely
_MOST_VALUES = 1 << 21  # computed at once
_HALF_STEP = 0.5  # of the table of energies, for a derivative


@dataclass(frozen=True, kw_only=True)
class TrueDefects:
    """The defects in a square of the sample, nearest to its center first.

    Parameters
    ----------
    xy_nm, kind, peak_meV
        For each: its place, (n, 2); the name of its kind; the energy of its tallest resonance, or NaN.
    per_nm2
        For each kind, its density over the whole sample.

    Examples
    --------
    >>> true_defects(scope).per_nm2["vacancy"]  # doctest: +SKIP
    """

    xy_nm: NDArray
    kind: NDArray
    peak_meV: NDArray
    per_nm2: dict[str, float]


def true_defects(scope: Microscope, center_nm: ArrayLike | None = None, size_nm: float = 40.0) -> TrueDefects:
    """Return the defects in a square of the sample, with those that dirt or debris hides.

    Parameters
    ----------
    scope
        The microscope.
    center_nm, size_nm
        The square. By default it lies around the tip.

    Returns
    -------
    TrueDefects

    Examples
    --------
    >>> from sim_ioc.physics import make_sample
    >>> sorted(true_defects(Microscope(make_sample("dopants"))).per_nm2)
    ['dumbbell', 'trefoil', 'vacancy']
    """
    crystal = scope.sample.surface
    if not isinstance(crystal, Crystal):
        raise ValueError(f"The sample {scope.sample.name!r} has no known defects.")
    center = scope.position_nm if center_nm is None else np.asarray(center_nm, float)
    xy_nm, kinds, _ = crystal.defects.inside(Box(*center - size_nm / 2, *center + size_nm / 2))
    order = np.argsort(np.hypot(*(xy_nm - center).T))
    share = scope.sample.sublattices[0].paired(scope.environment.temperature_K) or math.nan
    peaks = {one.kind: share * one.peak_meV for one in scope.sample.states if isinstance(one, DefectState)}
    densities = crystal.defects.per_nm2(len(crystal.kind_names)).tolist()
    return TrueDefects(
        xy_nm=xy_nm[order],
        kind=np.array(crystal.kind_names)[kinds[order]],
        peak_meV=np.array([peaks.get(name, math.nan) for name in crystal.kind_names])[kinds[order]],
        per_nm2=dict(zip(crystal.kind_names, densities, strict=True)),
    )


def true_spectra(
    scope: Microscope, places_nm: ArrayLike, bias_mV: ArrayLike, *, didv: bool = False
) -> NDArray:
    """Return spectra without noise, drift or clipping, for the present tip, bias, setpoint and lock-in.

    Parameters
    ----------
    scope
        The microscope, which stays as it is.
    places_nm
        On the sample, with x and y in a last axis.
    bias_mV
        The sweep's points.
    didv
        Give dI/dV in pA/mV, as broadened by the lock-in if it is on, instead of the current in pA.

    Returns
    -------
    numpy.ndarray
        The shape of the places, with the sweep as the last axis.

    Examples
    --------
    >>> from sim_ioc.physics import make_sample
    >>> true_spectra(Microscope(make_sample("dopants")), [(0, 0), (1, 2)], [0, 500]).round().tolist()
    [[0.0, 200.0], [0.0, 200.0]]
    """
    places, lockin = np.asarray(places_nm, float), scope.lockin
    if didv and not lockin.amplitude_mV:
        step_mV = _HALF_STEP * scope.sample.energy_step_meV
        swings_mV = np.array([-step_mV, step_mV])
    else:
        swings_mV = lockin.swings_mV
    weights = swings_mV / (swings_mV @ swings_mV) if didv else np.full(len(swings_mV), 1 / len(swings_mV))
    swung_mV = np.reshape(bias_mV, (-1, 1)) + swings_mV + scope.environment.bias_offset_mV
    flat = places.reshape(-1, 2)
    spectra = np.empty((len(flat), len(swung_mV)))
    for chosen, points in _patches(flat, max(_MOST_VALUES // swung_mV.size, 1)):
        currents_pA = scope.setpoint_pA * scope.spectra(points, swung_mV.ravel())
        spectra[chosen] = currents_pA.reshape(-1, *swung_mV.shape) @ weights
    return spectra.reshape(*places.shape[:-1], -1)


def true_grid(
    scope: Microscope, raster: Raster, bias_mV: ArrayLike, *, didv: bool = False
) -> tuple[NDArray, NDArray]:
    """Return the noiseless topography and `true_spectra` at the pixel centers of a frame on the sample.

    Parameters
    ----------
    scope, bias_mV, didv
        As for `true_spectra`.
    raster
        The frame, with one place for each pixel.

    Returns
    -------
    z_pm, spectra
        `[row, column]`, and `[row, column, point]`.

    Examples
    --------
    >>> from sim_ioc.physics import make_sample
    >>> grid = Raster(20, 20, pixels=16, lines=8)
    >>> true_grid(Microscope(make_sample("domains")), grid, [-50, 0, 50], didv=True)[1].shape
    (8, 16, 3)
    """
    along_nm = np.outer(raster.sweep_nm(0)[: raster.pixels], raster.axes[0])
    places_nm = raster.line_centers_nm(np.arange(raster.lines))[:, None] + along_nm
    z_pm, gap_nm = np.empty(places_nm.shape[:2]), scope.junction.gap_nm(scope.setpoint_pA)
    for chosen, points in _patches(places_nm.reshape(-1, 2), _MOST_VALUES):
        z_pm.flat[chosen] = scope.ground.contour_pm(points, scope.tip, scope.junction, gap_nm)
    return z_pm, true_spectra(scope, places_nm, bias_mV, didv=didv)


def _patches(places_nm: NDArray, most: int) -> list[tuple[NDArray, Points]]:
    """Group places that lie close together: their indices, and themselves."""
    if not len(places_nm):
        return []
    squares = np.unique((places_nm - places_nm.min(0)) // _PATCH_NM, axis=0, return_inverse=True)[1].ravel()
    groups = np.split(np.argsort(squares, kind="stable"), np.cumsum(np.bincount(squares))[:-1])
    parts = [group[first : first + most] for group in groups for first in range(0, len(group), most)]
    return [(part, Points(places_nm[part[0]], *(places_nm[part] - places_nm[part[0]]).T)) for part in parts]
