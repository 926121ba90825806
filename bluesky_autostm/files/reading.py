"""Opening a scan file of any format."""

import math
import os
import re
import struct
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bluesky_autostm.files.channel import Channel
from bluesky_autostm.files.formats import (
    aarhus,
    arrays,
    createc,
    gwyddion,
    iso28600,
    matlab,
    nanonis,
    nanosurf,
    omicron,
    omicron_flat,
    rhk,
    text,
    wsxm,
)
from bluesky_autostm.files.limits import MAX_FILE_BYTES
from bluesky_autostm.files.scan import Scan, ScanFileError, TruncatedFileWarning
from bluesky_autostm.files.selection import CURRENT, HEIGHT, select
from bluesky_autostm.files.units import to_si


class Format(NamedTuple):
    name: str
    signature: bytes | None
    """A pattern for the file's first bytes. A format that has none is known by its suffix."""
    suffixes: tuple[str, ...]
    read: Callable[[Path], Iterable[Channel]]


FORMATS = (
    Format("Nanonis", rb"\s*:NANONIS_VERSION:", (".sxm",), nanonis.read),
    Format("Omicron MATRIX", b"ONTMATRX0101", (".z_mtrx", ".i_mtrx"), omicron.read),
    Format("Omicron Flat", omicron_flat.SIGNATURE, (".z_flat", ".i_flat", ".flat"), omicron_flat.read),
    Format("RHK", b".." + "STiMage".encode("utf-16-le"), (".sm4",), rhk.read),
    Format("Createc", rb"\[Param(eter|et32|co32)\]", (".dat",), createc.read),
    Format("Nanosurf", rb"\[DataSet\]", (".nid",), nanosurf.read),
    Format("WSxM", rb"(WSxM.*)?SxM Image file", (".stp", ".top"), wsxm.read),
    Format("ISO 28600", rb".{0,3}ISO/TC 201 SPM", (".spm",), iso28600.read),
    Format("Gwyddion", b"GWYP", (".gwy",), gwyddion.read_gwy),
    Format("Gwyddion simple field", b"Gwyddion Simple Field", (".gsf",), gwyddion.read_gsf),
    Format("NumPy", b"\x93NUMPY", (".npy",), arrays.read_npy),
    Format("NumPy archive", b"PK\x03\x04", (".npz",), arrays.read_npz),
    Format("MATLAB", b".{124}\0[\1\2]IM|.{124}[\1\2]\0MI", (".mat",), matlab.read),
    Format("Aarhus", None, (".mul", ".flm"), aarhus.read),
    Format("text", None, (".txt", ".csv", ".tsv", ".asc", ".dat"), text.read),
)
SUFFIXES = tuple(dict.fromkeys(suffix for known in FORMATS for suffix in known.suffixes))

_LOOKALIKES = {
    b"Experiment\t": "is a Nanonis spectrum, not an image.",
    b"[ParVERT": "is a Createc spectrum, not an image.",
    b"\\*File list": "is a Bruker file, which is not supported. Save it as .gwy from Gwyddion.",
    b"GWYO": "is in the format of Gwyddion 1. Save it again from a newer Gwyddion.",
}
# What parsing raises when a header's fields are missing, garbled or cut off.
_DAMAGE = (ValueError, LookupError, ArithmeticError, EOFError, struct.error, zlib.error)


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
        A file that is cut short gives its whole channels, with a `TruncatedFileWarning`.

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
    try:
        scan = select(_channels(path), index, unit)
    except ScanFileError as error:
        raise ScanFileError(f"{path} {error}") from error.__cause__
    if scan.lost:
        warnings.warn(f"{path} is cut short; lost: {', '.join(scan.lost)}.", TruncatedFileWarning, 2)
    return replace(scan, size_nm=size) if size else scan


def find_scans(folder: Path) -> Iterator[Path]:
    """List the scan files in and below a folder, by name. Hidden and companion files are left out.

    Parameters
    ----------
    folder
        A `pathlib.Path`.

    Returns
    -------
    iterator of pathlib.Path
        A folder that cannot be listed is given itself, so that reading it reports the cause.

    Examples
    --------
    >>> scans = [read_scan(path) for path in find_scans(Path("scans"))]  # doctest: +SKIP
    """
    if not os.access(folder, os.R_OK | os.X_OK):
        yield folder
        return
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            yield from () if entry.is_symlink() else find_scans(entry)
        elif entry.suffix.lower() in SUFFIXES and not omicron.is_read_with_height(entry):
            yield entry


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


def _channels(path: Path) -> list[Channel]:
    file_format = _identify(path)
    try:
        return list(file_format.read(path))
    except ScanFileError:
        raise
    except _DAMAGE as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        raise ScanFileError(f"is a damaged or cut-short {file_format.name} file ({cause:.100}).") from error


def _identify(path: Path) -> Format:
    size_bytes = path.stat().st_size
    if size_bytes == 0:
        raise ScanFileError("is empty.")
    if size_bytes > MAX_FILE_BYTES:
        raise ScanFileError(f"has {size_bytes / 2**30:.1f} GiB; the limit is {MAX_FILE_BYTES >> 30} GiB.")
    with path.open("rb") as file:
        start = file.read(128)
    for known in FORMATS:
        if known.signature and re.match(known.signature, start, re.DOTALL):
            return known
    for signature, cause in _LOOKALIKES.items():
        if start.startswith(signature):
            raise ScanFileError(cause)
    by_suffix = [known for known in FORMATS if path.suffix.lower() in known.suffixes]
    if not by_suffix:
        raise ScanFileError(f"is in no supported format ({' '.join(SUFFIXES)}).")
    if by_suffix[-1].signature:
        raise ScanFileError(f"does not begin as {by_suffix[-1].name} files do: it is damaged or misnamed.")
    return by_suffix[-1]
