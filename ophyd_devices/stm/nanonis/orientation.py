"""Which way round the scan buffer arrives, judged from the frame that is in it."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ..backend import Finding
from . import commands
from .backend import NanonisBackend
from .conventions import unscanned_lines

SavedFrame = tuple[NDArray, NDArray | None]  # Z trace and retrace of a file, row 0 at the top

_SAME_DATA = 0.999  # correlation of a grab with its own file
_CLEARLY_BETTER = 0.3  # by which the mirrored retrace must correlate better, to count as evidence
_TURNS = {(1, 1): "", (-1, 1): "upside down", (1, -1): "mirrored", (-1, -1): "upside down and mirrored"}


def orientation_findings(backend: NanonisBackend, saved: SavedFrame | None) -> Iterator[Finding]:
    """Describe the frame in the buffer, and compare it with the file that the controller saved of it."""
    channel = backend.controller.channels.z
    reply = backend.client.ask(commands.GRAB, channel.number, 1)
    if reply is None or unscanned_lines(reply[1]).all():
        message = "The scan buffer holds no Z frame. Record Z, scan something asymmetric, and check again."
        yield Finding("error" if saved else "warning", "orientation", message)
        return
    _, data, upward = reply
    missing = unscanned_lines(data)
    fill = "NaN" if np.isnan(data).any() else "zeros"
    extent = f"{missing.sum()} unscanned lines of {fill}" if missing.any() else "no unscanned lines"
    yield Finding("ok", "buffer", f"It holds {'an upward' if upward else 'a downward'} frame with {extent}.")
    trace, retrace = (_scanned(backend.frames.grab(channel, forward=forward)) for forward in (True, False))
    if saved is None:
        yield _compare_directions(trace, retrace)
        return
    for name, grabbed, stored in zip(("forward", "backward"), (trace, retrace), saved, strict=True):
        if stored is not None:
            yield _compare_with_file(name, grabbed, stored)


def _compare_directions(trace: NDArray, retrace: NDArray) -> Finding:
    straight, mirrored = _correlation(trace, retrace), _correlation(trace, retrace[:, ::-1])
    message = f"Trace and retrace correlate by {straight:.2f}, and by {mirrored:.2f} with one mirrored."
    if mirrored > max(straight, 0) + _CLEARLY_BETTER:
        return Finding("warning", "orientation", f"{message} Check `backward_mirrored` against a saved file.")
    return Finding("ok", "orientation", f"{message} A saved file settles it: use --sxm.")


def _compare_with_file(name: str, grabbed: NDArray, stored: NDArray) -> Finding:
    scores = {turn: _correlation(grabbed[:: turn[0], :: turn[1]], stored) for turn in _TURNS}
    best = max(scores, key=lambda turn: scores[turn])
    if scores[best] < _SAME_DATA:
        message = (
            f"The file's {name} image is not the one in the scan buffer. Give the file of the last scan."
        )
        return Finding("error", "orientation", message)
    if not _TURNS[best]:
        return Finding("ok", "orientation", f"The {name} image matches the file.")
    options = " and ".join(["`row_order`"] * (best[0] < 0) + ["`backward_mirrored`"] * (best[1] < 0))
    cure = "Report this." if name == "forward" and best[1] < 0 else f"Change {options}."
    return Finding("error", "orientation", f"The {name} image arrives {_TURNS[best]}. {cure}")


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
