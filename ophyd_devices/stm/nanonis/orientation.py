"""Checks the orientation of the frame in the scan buffer, by itself or against its saved file."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from ..backend import Finding
from . import commands
from .backend import NanonisBackend
from .conventions import unscanned_lines
from .mirroring import MirrorDetector
from .protocol import Refused

SavedFrame = tuple[NDArray, NDArray | None]  # Z trace and retrace of a file, row 0 at the top

_SAME_DATA = 0.999  # correlation of a grab with its own file
_TURNS = {
    (1, 1): "unmirrored",
    (-1, 1): "upside down",
    (1, -1): "mirrored",
    (-1, -1): "upside down and mirrored",
}


def orientation_findings(backend: NanonisBackend, saved: SavedFrame | None) -> Iterator[Finding]:
    """Describe the frame in the buffer, and compare it with the file that the controller saved of it."""
    channel = backend.controller.channels.z
    reply = backend.client.call_optional(commands.GRAB, channel.number, 1)
    if reply is None or unscanned_lines(reply[1]).all():
        message = "The scan buffer holds no Z frame. Record Z, scan something asymmetric, and check again."
        yield Finding("error" if saved else "warning", "orientation", message)
        return
    _, data, upward = reply
    missing = unscanned_lines(data)
    fill = "NaN" if np.isnan(data).any() else "zeros"
    extent = f"{missing.sum()} unscanned lines of {fill}" if missing.any() else "no unscanned lines"
    yield Finding("ok", "buffer", f"It holds {'an upward' if upward else 'a downward'} frame with {extent}.")
    trace, retrace = (_scanned(backend.acquisition.grab(channel, forward=way)) for way in (True, False))
    stated, measured = backend.conventions.backward_mirrored, _measure_mirroring(backend)
    if saved is None:
        yield _mirroring_finding(stated, measured)
        return
    yield _compare_with_file("forward", trace, saved[0], mirrored=False)
    if saved[1] is not None:
        yield _compare_with_file("backward", retrace, saved[1], measured if stated is None else stated)


def _measure_mirroring(backend: NanonisBackend) -> bool | None:
    detector = MirrorDetector()
    with suppress(Refused):  # the operator's scan may not record the current
        detector.is_mirrored(backend.acquisition.buffer_images())
    return detector.measured


def _mirroring_finding(stated: bool | None, measured: bool | None) -> Finding:
    if measured is None:
        message = "This frame does not show whether backward lines are mirrored."
        return Finding("ok", "orientation", f"{message} A run examines its own frames; --sxm settles it now.")
    message = f"Backward lines arrive {'mirrored' if measured else 'unmirrored'}."
    if stated in (None, measured):
        return Finding("ok", "orientation", message)
    return Finding("warning", "orientation", f"{message} Leave `backward_mirrored` out.")


def _compare_with_file(name: str, grabbed: NDArray, stored: NDArray, mirrored: bool | None) -> Finding:
    """Compare a grab with its file. `mirrored` is what a run would take it to be; None if undecided."""
    scores = {turn: _correlation(grabbed[:: turn[0], :: turn[1]], stored) for turn in _TURNS}
    row_step, column_step = best = max(scores, key=lambda turn: scores[turn])
    if scores[best] < _SAME_DATA:
        message = (
            f"The file's {name} image is not the one in the scan buffer. Give the file of the last scan."
        )
        return Finding("error", "orientation", message)
    message = f"The {name} image arrives {_TURNS[best]}"
    cures = ["Change `row_order`."] if row_step < 0 else []
    if mirrored not in (None, column_step < 0):
        cures += ["Report this." if name == "forward" else f"Set `backward_mirrored` to {column_step < 0}."]
    if cures:
        return Finding("error", "orientation", " ".join([f"{message}.", *cures]))
    return Finding("ok", "orientation", f"{message}, and matches the file.")


def _scanned(z_m: NDArray) -> NDArray:
    return np.where(unscanned_lines(z_m)[:, None], np.nan, z_m.astype(float))


def _correlation(first: NDArray, second: NDArray) -> float:
    """Correlate the lines that both have, less their offsets. Tilt stays: it is evidence of direction."""
    if first.shape != second.shape:
        return 0.0
    rows = np.isfinite(first + second).all(axis=1)
    first, second = (
        image[rows] - image[rows].mean(axis=1, keepdims=True, dtype=float) for image in (first, second)
    )
    scale = np.linalg.norm(first) * np.linalg.norm(second)
    return float(np.vdot(first, second) / scale) if scale else 0.0
