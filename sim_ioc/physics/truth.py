"""Where the atoms of a frame really are. For tests and benchmarks: nothing that tunes may read this."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from .crystal import Crystal
from .defects import DefectiveCrystal
from .microscope import Microscope
from .raster import SimulatedFrame


def true_atoms_px(scope: Microscope, frame: SimulatedFrame) -> NDArray:
    """Return where the atoms lie in a frame's trace, with drift, creep and hysteresis, and without lag.

    Parameters
    ----------
    scope, frame
        The microscope, and a whole frame that it scanned.

    Returns
    -------
    numpy.ndarray
        (n, 2): x and y in pixels.

    Examples
    --------
    >>> true_atoms_px(scope, scope.scan())  # doctest: +SKIP
    """
    return _in_pixels(scope, frame, _crystal(scope).atoms_nm)


def true_vacancies_px(scope: Microscope, frame: SimulatedFrame) -> NDArray:
    """Return where the vacancies lie in a frame's trace, as `true_atoms_px` does for atoms.

    Parameters
    ----------
    scope, frame
        The microscope, and a whole frame that it scanned.

    Returns
    -------
    numpy.ndarray
        (n, 2): x and y in pixels.

    Examples
    --------
    >>> true_vacancies_px(scope, scope.scan())  # doctest: +SKIP
    """
    return _in_pixels(scope, frame, _crystal(scope).vacancies_nm)


def true_defects_px(scope: Microscope, frame: SimulatedFrame) -> dict[str, NDArray]:
    """Return where the defects lie in a frame's trace, as `true_atoms_px` does for atoms.

    Parameters
    ----------
    scope, frame
        The microscope, and a whole frame that it scanned.

    Returns
    -------
    dict
        For the name of each kind, an (n, 2) array of x and y in pixels.

    Examples
    --------
    >>> true_defects_px(scope, scope.scan())["vacancy"]  # doctest: +SKIP
    """
    surface = scope.sample.surface
    if not isinstance(surface, DefectiveCrystal):
        return {"vacancy": true_vacancies_px(scope, frame)}
    return {
        kind.name: _in_pixels(scope, frame, partial(surface.defects_nm, kind=number))
        for number, kind in enumerate(surface.kinds)
    }


def true_peaks_per_nm(scope: Microscope, frame: SimulatedFrame) -> NDArray:
    """Return the undistorted first-order peaks in the frame's axes, one of each pair.

    Parameters
    ----------
    scope, frame
        The microscope, and a whole frame that it scanned.

    Returns
    -------
    numpy.ndarray
        (n, 2): kx and ky in cycles/nm.

    Examples
    --------
    >>> true_peaks_per_nm(scope, scope.scan())  # doctest: +SKIP
    """
    return _crystal(scope).peaks_per_nm @ frame.raster.axes.T


def _crystal(scope: Microscope) -> Crystal:
    if not isinstance(scope.sample.surface, Crystal):
        raise ValueError(f"The sample {scope.sample.name!r} has no known atoms.")
    return scope.sample.surface


def _in_pixels(
    scope: Microscope, frame: SimulatedFrame, find: Callable[[NDArray, NDArray], NDArray]
) -> NDArray:
    raster, centers_nm = frame.raster, frame.true_centers_nm
    places_nm = find(centers_nm.min(0) - raster.width_nm, centers_nm.max(0) + raster.width_nm)
    fast_nm, slow_nm = raster.axes @ places_nm.T
    line_fast_nm, line_slow_nm = raster.axes @ centers_nm.T
    rows = _index(slow_nm, line_slow_nm)
    from_middle_nm = fast_nm - np.interp(rows, np.arange(raster.lines), line_fast_nm)
    columns = _index(from_middle_nm, raster.sweep_nm(scope.environment.hysteresis)[: raster.pixels])
    return np.column_stack([columns, rows])[np.isfinite(columns + rows)]


def _index(values: NDArray, pixel_centers: NDArray) -> NDArray:
    """Return fractional indices, NaN beyond the outer pixels' edges."""
    edged = np.pad(pixel_centers, 1, mode="reflect", reflect_type="odd")
    index = np.interp(values, edged, np.arange(-1, len(pixel_centers) + 1))
    return np.where((index >= -0.5) & (index <= len(pixel_centers) - 0.5), index, np.nan)
