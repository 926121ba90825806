"""The formats, and how a file's format is known."""

import re
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from bluesky_autostm.files.channel import Channel
from bluesky_autostm.files.damage import check_line_ends
from bluesky_autostm.files.formats import (
    aarhus,
    arrays,
    createc,
    createc_spectra,
    gwyddion,
    iso28600,
    matlab,
    nanonis,
    nanonis_grid,
    nanosurf,
    omicron,
    omicron_flat,
    omicron_scala,
    omicron_spectra,
    rhk,
    rhk_spectra,
    sidpy,
    spip,
    table,
    text,
    wsxm,
)
from bluesky_autostm.files.limits import MAX_FILE_BYTES
from bluesky_autostm.files.recording import Recording
from bluesky_autostm.files.scan import ScanFileError


class Format(NamedTuple):
    name: str
    signature: bytes | None
    """A pattern for the file's first bytes. A format that has none is known by its suffix."""
    suffixes: tuple[str, ...]
    read: Callable[[Path], Iterable[Channel]] | None
    """The reader of its images, if it can hold any."""
    read_sweeps: Callable[[Path], Recording | None] | None = None
    """The reader of its spectra, which gives None for a file that holds only images."""
    is_raw: bool = True
    """Whether it holds an instrument's binary samples, with no checksum to show damage."""


_BOM = rb"(\xef\xbb\xbf)?"
FORMATS = (
    Format("Nanonis", rb"\s*:NANONIS_VERSION:", (".sxm",), nanonis.read),
    Format("Nanonis grid", b"Grid dim=", (".3ds",), None, nanonis_grid.read),
    Format("Nanonis spectrum", _BOM + b"Experiment\t", (".dat",), None, table.read, is_raw=False),
    Format("Omicron MATRIX", b"ONTMATRX0101", (".z_mtrx", ".i_mtrx"), omicron.read, omicron_spectra.read),
    Format("Omicron Flat", omicron_flat.SIGNATURE, (".z_flat", ".i_flat", ".flat"), omicron_flat.read),
    Format("Omicron SCALA", rb"[;\s]*Omicron SPM Control", (".par",), omicron_scala.read),
    Format("RHK", b".." + "STiMage".encode("utf-16-le"), (".sm4",), rhk.read, rhk_spectra.read),
    Format("Createc", rb"\[Param(eter|et32|co32)\]", (".dat",), createc.read, createc_spectra.read),
    Format("Createc spectrum", _BOM + rb"\s*\[ParVERT", (".vert",), None, createc_spectra.read, is_raw=False),
    Format("Nanosurf", rb"\[DataSet\]", (".nid",), nanosurf.read),
    Format("WSxM", rb"(WSxM.*)?SxM Image file", (".stp", ".top"), wsxm.read),
    Format("SPIP", spip.SIGNATURE, (".bcr", ".bcrf"), spip.read),
    Format("ISO 28600", rb".{0,3}ISO/TC 201 SPM", (".spm",), iso28600.read, is_raw=False),
    Format("Gwyddion", b"GWYP", (".gwy",), gwyddion.read_gwy),
    Format("Gwyddion simple field", b"Gwyddion Simple Field", (".gsf",), gwyddion.read_gsf),
    Format("NumPy", b"\x93NUMPY", (".npy",), arrays.read_npy, is_raw=False),
    Format("NumPy archive", b"PK\x03\x04", (".npz",), arrays.read_npz, is_raw=False),
    Format("MATLAB", b".{124}\0[\1\2]IM|.{124}[\1\2]\0MI", (".mat",), matlab.read, is_raw=False),
    Format("sidpy data set", b"\x89HDF\r\n", (".hf5",), None, sidpy.read, is_raw=False),
    Format("Aarhus", None, (".mul", ".flm"), aarhus.read),
    Format("text", None, (".txt", ".csv", ".tsv", ".asc", ".dat"), text.read, table.read, is_raw=False),
)
SUFFIXES = tuple(dict.fromkeys(suffix for known in FORMATS for suffix in known.suffixes))
SCAN_SUFFIXES = tuple(dict.fromkeys(suffix for known in FORMATS if known.read for suffix in known.suffixes))

_LOOKALIKES = {
    b"\\*File list": "is a Bruker file, which is not supported. Save it as .gwy from Gwyddion.",
    b"GWYO": "is in the format of Gwyddion 1. Save it again from a newer Gwyddion.",
}
# What parsing raises when a header's fields are missing, garbled or cut off.
DAMAGE = (ValueError, LookupError, ArithmeticError, EOFError, struct.error, zlib.error)


def identify(path: Path) -> Format:
    """The format of a file, by its first bytes or else by its suffix."""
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
    if omicron_scala.is_companion(path):
        raise ScanFileError("holds samples of an Omicron SCALA scan. Give the .par file of the same name.")
    by_suffix = [known for known in FORMATS if path.suffix.lower() in known.suffixes]
    if not by_suffix:
        raise ScanFileError("is in no supported format. Save it as .gwy from Gwyddion, or as text.")
    if by_suffix[-1].signature:
        raise ScanFileError(f"does not begin as {by_suffix[-1].name} files do: it is damaged or misnamed.")
    return by_suffix[-1]


@contextmanager
def parsing(path: Path) -> Iterator[Format]:
    """Give a file's format, and turn what parsing it raises into a `ScanFileError` that names the file."""
    try:
        file_format = identify(path)
        if file_format.is_raw:
            check_line_ends(path)
        try:
            yield file_format
        except ScanFileError:
            raise
        except DAMAGE as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
            raise ScanFileError(
                f"is a damaged or cut-short {file_format.name} file ({cause:.100})."
            ) from error
    except ScanFileError as error:
        raise type(error)(f"{path} {error}") from error.__cause__
