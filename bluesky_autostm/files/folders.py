"""Finding the files to read in a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from bluesky_autostm.files.formats import omicron, omicron_scala, omicron_spectra
from bluesky_autostm.files.registry import SCAN_SUFFIXES, SUFFIXES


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
    return (path for path in list_files(folder) if path.is_dir() or path.suffix.lower() in SCAN_SUFFIXES)


def list_files(folder: Path) -> Iterator[Path]:
    """Every file in and below a folder but the hidden ones and companions, and each folder that is locked."""
    if not os.access(folder, os.R_OK | os.X_OK):
        yield folder
        return
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            yield from () if entry.is_symlink() else list_files(entry)
        elif not _is_companion(entry):
            yield entry


def has_known_suffix(path: Path) -> bool:
    """Whether a file's name says that it holds images or spectra."""
    return path.suffix.lower() in SUFFIXES or omicron_spectra.sweep_of(path) is not None


def _is_companion(path: Path) -> bool:
    """Whether a file is read along with another."""
    return (
        path.suffix.lower() == ".mtrx"
        or omicron.is_read_with_height(path)
        or omicron_spectra.is_read_with_current(path)
        or omicron_scala.is_companion(path)
    )
