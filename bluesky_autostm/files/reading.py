"""Opening a file of any format, for its image or its spectra."""

import math
import os
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from bluesky_autostm.files.channel import Channel
from bluesky_autostm.files.damage import screen
from bluesky_autostm.files.recording import Recording
from bluesky_autostm.files.registry import DAMAGE, Format, parsing
from bluesky_autostm.files.scan import (
    USE_READ_SPECTRA,
    HoldsSpectraError,
    NotAnImageError,
    Scan,
    ScanFileError,
    TruncatedFileWarning,
)
from bluesky_autostm.files.selection import CURRENT, HEIGHT, select, topography_of
from bluesky_autostm.files.spectra import Spectra
from bluesky_autostm.files.spectra_selection import is_lockin, map_recording, select_spectra
from bluesky_autostm.files.units import to_si

_USE_READ_SCAN = "Open it with read_scan."


def read_scan(
    path: str | os.PathLike[str],
    *,
    size_nm: float | Sequence[float] | None = None,
    unit: str | None = None,
    index: int = 0,
) -> Scan:
    """Read a scan file of any supported format.

    Parameters
    ----------
    path
        The file.
    size_nm
        One number, or width and height. It is for bare arrays, and overrides a size that the file states.
    unit
        Such as "nm" or "pA", for values whose unit the file does not state.
    index
        Chooses among several images or passes; `Scan.image_names` lists them.

    Returns
    -------
    Scan
        A file that is cut short or damaged gives its whole channels, with a `TruncatedFileWarning`.

    Raises
    ------
    ScanFileError
        If the file gives no image.

    Examples
    --------
    >>> read_scan("graphite.sxm").z_pm  # doctest: +SKIP
    """
    path = Path(path)
    size = None if size_nm is None else frame_size(size_nm)
    if unit is not None:
        value_unit(unit)
    with parsing(path) as file_format:
        try:
            scan = select(_channels(path, file_format), index, unit)
        except ScanFileError as error:
            if not _holds_spectra(path, file_format, if_unreadable=isinstance(error, NotAnImageError)):
                raise
            what = f"is a {file_format.name}" if file_format.read is None else "holds spectra"
            raise HoldsSpectraError(f"{what}, not an image. {USE_READ_SPECTRA}") from error.__cause__
    _warn_of_loss(path, scan)
    return replace(scan, size_nm=size) if size else scan


def read_spectra(path: str | os.PathLike[str], *, lockin: str | None = None) -> Spectra:
    """Read the bias sweeps or I-z curves in a file: one, several, or a grid.

    Parameters
    ----------
    path
        A Nanonis `.dat` or `.3ds`, Createc `.VERT`, Omicron MATRIX, RHK `.sm4` or sidpy `.hf5` file, or a
        text table whose columns have names and units. A Createc or RHK scan with a lock-in gives a grid of
        one bias.
    lockin
        The signal to take as dI/dV, from `Spectra.signal_names`. By default a lock-in's in-phase output. With
        it, a scan of any format gives a grid of one bias.

    Returns
    -------
    Spectra
        A file that is cut short gives the points that it has, with a `TruncatedFileWarning`.

    Raises
    ------
    ScanFileError
        If the file gives no spectrum.

    Examples
    --------
    >>> spectra = read_spectra("Bias-Spectroscopy001.dat")  # doctest: +SKIP
    >>> assess_spectrum(spectra.bias_mV, spectra.current_pA).is_good  # doctest: +SKIP
    """
    path = Path(path)
    with parsing(path) as file_format:
        recording = file_format.read_sweeps and file_format.read_sweeps(path)
        spectra = select_spectra(recording or _lockin_map(path, file_format, lockin), lockin)
    _warn_of_loss(path, spectra)
    return spectra


def has_spectra_beside_images(path: Path) -> bool:
    """Whether a file that holds an image holds spectra too, as RHK's do."""
    with parsing(path) as file_format:
        return file_format.name == "RHK" and _holds_spectra(path, file_format, if_unreadable=True)


def frame_size(size_nm: float | Sequence[float]) -> tuple[float, float]:
    """Check a size that a user gave, and return width and height."""
    sides = np.ravel(size_nm).astype(float).tolist()
    if len(sides) not in (1, 2) or not all(1e-3 <= side < math.inf for side in sides):
        raise ValueError(f"The size is {size_nm}. Give it in nm, as one positive number or width and height.")
    return sides[0], sides[-1]


def value_unit(unit: str) -> str:
    """Check a unit that a user gave."""
    if to_si(unit)[1] not in (HEIGHT, CURRENT):
        raise ValueError(f"{unit!r} is no unit of height or current. Use m, nm, angstrom, pm, A, nA or pA.")
    return unit


def _channels(path: Path, file_format: Format) -> list[Channel]:
    if file_format.read is None:
        raise NotAnImageError("holds no image.")
    channels = list(file_format.read(path))
    return screen(channels) if file_format.is_raw else channels


def _holds_spectra(path: Path, file_format: Format, *, if_unreadable: bool) -> bool:
    if file_format.read is None:
        return True
    with suppress(*DAMAGE):
        return file_format.read_sweeps is not None and file_format.read_sweeps(path) is not None
    return if_unreadable


def _lockin_map(path: Path, file_format: Format, lockin: str | None) -> Recording:
    """The lock-in's image in a file that holds no sweeps."""
    try:
        channels = _channels(path, file_format)
    except NotAnImageError:
        if file_format.name == "text":
            raise ScanFileError(
                'has no columns named like "Bias (V)" and "Current (A)". '
                "Put a line of such names above its numbers."
            ) from None
        raise ScanFileError(
            f"holds no image, and the spectra of {file_format.name} files are not read."
        ) from None
    names = [channel.name for channel in channels if channel.raw is not None]
    found = next(filter(is_lockin, names), None)
    if names and (lockin or (found and file_format.read_sweeps)):
        return map_recording(channels, topography_of(channels)[0])
    as_map = f" For its lock-in's image as a grid, give lockin={found!r:.40}." if found else ""
    raise ScanFileError(f"holds an image, not spectra. {_USE_READ_SCAN}{as_map}")


def _warn_of_loss(path: Path, read: Scan | Spectra) -> None:
    if read.lost:
        loss = next(note for note in read.notes if "; lost: " in note)
        warnings.warn(f"{path} {loss.removeprefix('The file ')}", TruncatedFileWarning, 3)
