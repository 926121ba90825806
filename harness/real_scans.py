"""Real scans from public repositories. They stay outside the project; their labels are model-labelled."""

import json
import os
from pathlib import Path

import numpy as np

SCANS = Path(os.environ.get("AUTOSTM_SCANS", Path(__file__).parents[2] / "shared" / "scans"))


def manifest():
    """Each scan's entry, by id."""
    return {entry["id"]: entry for entry in json.loads((SCANS / "manifest.json").read_text())}


def arrays(scan_id):
    """Trace, size in nm, and retrace or None."""
    with np.load(SCANS / "arrays" / f"{scan_id}.npz") as data:
        return data["trace"], tuple(data["size_nm"]), data.get("retrace")
