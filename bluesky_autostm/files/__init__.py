"""Vendor files to `Scan`; results to Gwyddion and CSV."""

from bluesky_autostm.files.export import write_csv, write_gwy
from bluesky_autostm.files.limits import MAX_SIDE_PX
from bluesky_autostm.files.reading import find_scans, frame_size, read_scan, value_unit
from bluesky_autostm.files.scan import Scan, ScanFileError, TruncatedFileWarning

__all__ = [
    "MAX_SIDE_PX",
    "Scan",
    "ScanFileError",
    "TruncatedFileWarning",
    "find_scans",
    "frame_size",
    "read_scan",
    "value_unit",
    "write_csv",
    "write_gwy",
]
