"""The lattice finder on real scans from public repositories. Their labels are model-labelled."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bluesky_autostm.analysis import assess
from bluesky_autostm.files import ScanFileError
from harness.images import same_peaks
from harness.real_scans import MORE_SCANS, SCANS, arrays, manifest

Edit = Callable[[NDArray], NDArray]
_SAME = np.eye(2)


def _tilted(image: NDArray) -> NDArray:
    y, x = np.indices(image.shape) / np.reshape(image.shape, (2, 1, 1))
    return image + np.nanstd(image) * (30 * x - 50 * y + 1000)


# Each edit of an image, with what it does to a peak's cycles per frame and to the frame's size.
VARIANTS: dict[str, tuple[Edit, NDArray]] = {
    "as they are": (lambda image: image, _SAME),
    "flipped left to right": (np.fliplr, np.diag([-1, 1])),
    "flipped top to bottom": (np.flipud, np.diag([1, -1])),
    "heights x -1e-12": (lambda image: image * -1e-12, _SAME),
    "with a plane": (_tilted, _SAME),
    "transposed": (np.transpose, _SAME[::-1]),
    "without the retrace": (lambda image: image, _SAME),
    "top half": (lambda image: image[: len(image) // 2], np.diag([1, 0.5])),
}


HALVES = {"developed on": SCANS, "unseen": MORE_SCANS}
# These show rows of a crystal whose other direction is barely resolved, so no answer is labelled.
_UNLABELLED = ("rect-aarhus-3", "rect-aarhus-4", "rect-aarhus-5")


def _peaks(entry: dict[str, Any]) -> NDArray | None:
    labels = (entry.get(key) for key in ("bragg_cycles", "superlattice_cycles", "cell_cycles"))
    return next((np.array(label) for label in labels if label), None)


def verdict(entry: dict[str, Any], variant: str) -> str:
    """Return "right", "larger cell", "missed", "other peaks", "invented" or "unreadable".

    Right is no lattice in a negative; else all the labelled peaks and no others, to a bin or 5%. A
    superlattice may be reported as the lattice or as its superstructure. A larger cell is that of a
    superstructure, with the labelled peaks among its higher orders.
    """
    edit, change = VARIANTS[variant]
    try:
        trace, size_nm, retrace = arrays(entry["id"])
    except ScanFileError:
        return "unreadable"
    size_nm = abs(change) @ size_nm
    retrace = None if retrace is None or variant == "without the retrace" else edit(retrace.astype(float))
    quality = assess(edit(trace.astype(float)), size_nm, retrace, accept_superstructure=True)
    if (labelled := _peaks(entry)) is None:
        return "invented" if quality.has_lattice else "right"
    labelled = labelled @ change
    found = [quality.lattice, quality.superstructure if entry["kind"] == "superlattice" else None]
    tolerance = np.maximum(1, 0.05 * np.hypot(*labelled.T))
    if any(same_peaks(one.peaks_per_nm * size_nm, labelled, tolerance) for one in found if one):
        return "right"
    if quality.lattice:
        orders = labelled @ np.linalg.inv(quality.peaks_per_nm[:2] * size_nm)
        if abs(orders - orders.round()).max() < 0.1 and abs(np.linalg.det(orders[:2])) > 1.5:
            return "larger cell"
    return "other peaks" if quality.has_lattice else "missed"


def groups(half: str = "developed on") -> dict[str, list[dict[str, Any]]]:
    entries = [
        entry
        for name, entry in manifest(HALVES[half]).items()
        if entry["kind"] != "format" and name not in _UNLABELLED
    ]
    return {
        "no lattice": [entry for entry in entries if _peaks(entry) is None],
        "atomic": [entry for entry in entries if entry["kind"] == "lattice"],
        "superlattice": [entry for entry in entries if entry["kind"] == "superlattice"],
    }
