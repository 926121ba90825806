"""Vendor files to `Scan` and `Spectra`; results to Gwyddion and CSV."""

from bluesky_autostm.files.export import write_csv, write_gwy
from bluesky_autostm.files.folders import find_scans
from bluesky_autostm.files.limits import MAX_SIDE_PX
from bluesky_autostm.files.reading import frame_size, read_scan, read_spectra, value_unit
from bluesky_autostm.files.scan import Scan, ScanFileError, TruncatedFileWarning
from bluesky_autostm.files.spectra import Spectra

__all__ = [
    "MAX_SIDE_PX",
    "Scan",
    "ScanFileError",
    "Spectra",
    "TruncatedFileWarning",
    "find_scans",
    "frame_size",
    "read_scan",
    "read_spectra",
    "value_unit",
    "write_csv",
    "write_gwy",
]
