"""Real scans whose tips are model-labelled from their pictures, and altered copies of them."""

from contextlib import suppress

import numpy as np

from bluesky_autostm.analysis import assess
from bluesky_autostm.files import ScanFileError
from harness.real_scans import MORE_SCANS, arrays, manifest

# The finding that each label calls for. Brief spikes and streaks have none: adsorbates make them too.
FINDINGS = {
    "tip change": "tip_change",
    "double": "double_tip",
    "blunt, asymmetric": "blunt_tip",
    "unstable": "unstable",
    "feedback oscillation": "ringing",
    "bursts of oscillation": "ringing",
}


def labelled():
    """Yield the id, label and (trace, size in nm, retrace or None) of each scan that can be read."""
    for name, entry in manifest(MORE_SCANS).items():
        if entry.get("tip"):
            with suppress(ScanFileError):
                yield name, entry["tip"], arrays(name)


def kinds(scan):
    return {finding.kind for finding in assess(*scan).findings}


def altered(scan, rng):
    """Return a random crop, flipped, thinned and given another size, and perhaps with no retrace."""
    trace, size_nm, retrace = scan
    share = rng.uniform(0.25, 1, 2)
    top, left = (rng.random(2) * (1 - share) * trace.shape).astype(int)
    rows, columns = (share * trace.shape).astype(int)
    step, (down, right) = rng.choice([1, 1, 2]), rng.choice([1, -1], 2)

    def cut(image):
        return image[top : top + rows : step, left : left + columns : step][::down, ::right]

    size_nm = np.multiply(size_nm, share[::-1]) * rng.choice([0.5, 1, 1, 2, 3])
    return cut(trace), size_nm, cut(retrace) if retrace is not None and rng.random() < 0.5 else None
