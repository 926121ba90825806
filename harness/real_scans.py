"""Real scans from public repositories. They stay outside the project; their labels are model-labelled."""

import json
import os
import warnings
from pathlib import Path

import numpy as np

from bluesky_autostm.files import TruncatedFileWarning, read_scan

SCANS = Path(os.environ.get("AUTOSTM_SCANS", Path(__file__).parents[2] / "shared" / "scans"))
MORE_SCANS = SCANS.parent / "more-scans"


def manifest(folder=SCANS):
    """Each scan's entry, by id."""
    return {entry["id"]: entry for entry in json.loads((folder / "manifest.json").read_text())}


def arrays(scan_id):
    """Trace, size in nm, and retrace or None, from either folder. ScanFileError if it has no reader."""
    if scan_id in manifest():
        with np.load(SCANS / "arrays" / f"{scan_id}.npz") as data:
            return data["trace"], tuple(data["size_nm"]), data.get("retrace")
    entry = manifest(MORE_SCANS)[scan_id]
    with warnings.catch_warnings(action="ignore", category=TruncatedFileWarning):
        scan = read_scan(MORE_SCANS / entry["file"], index=entry["index"], size_nm=entry["size_nm"])
    return scan.z_pm, scan.size_nm, scan.retrace_pm
