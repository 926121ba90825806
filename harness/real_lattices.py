"""The lattice finder on real scans from public repositories. Their labels are model-labelled."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bluesky_autostm.analysis import assess
from harness.images import same_peaks
from harness.real_scans import arrays, manifest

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


def is_right(entry: dict[str, Any], variant: str) -> bool:
    """No lattice in a negative; else all the labelled peaks and no others, to a bin or 5%."""
    edit, change = VARIANTS[variant]
    trace, size_nm, retrace = arrays(entry["id"])
    size_nm = abs(change) @ size_nm
    retrace = None if retrace is None or variant == "without the retrace" else edit(retrace.astype(float))
    quality = assess(edit(trace.astype(float)), size_nm, retrace)
    if entry["kind"] == "no-lattice":
        return not quality.has_lattice
    labelled = np.array(entry["bragg_cycles"]) @ change
    return same_peaks(quality.peaks_per_nm * size_nm, labelled, np.maximum(1, 0.05 * np.hypot(*labelled.T)))


def groups() -> dict[str, list[dict[str, Any]]]:
    entries = manifest().values()
    lattices = [entry for entry in entries if entry["kind"] == "lattice"]
    return {
        "no lattice": [entry for entry in entries if entry["kind"] == "no-lattice"],
        "easy and medium": [entry for entry in lattices if entry["difficulty"] != "hard"],
        "hard": [entry for entry in lattices if entry["difficulty"] == "hard"],
    }
