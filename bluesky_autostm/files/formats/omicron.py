"""Omicron MATRIX images (`<experiment>--<run>_<scan>.Z_mtrx`, `.I_mtrx`).

Parsed here because access2theMatrix fails on files cut short, and fills an unfinished downward
pass with uninitialized memory.
"""

import math
import struct
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np

from bluesky_autostm.files.channel import Channel, Raw
from bluesky_autostm.files.formats.omicron_log import Experiment, replay
from bluesky_autostm.files.limits import check_shape
from bluesky_autostm.files.scan import NotAnImageError, ScanFileError

_DESCRIPTION_START = 32  # after the signature and the header of the block that holds all the rest


def read(path: Path) -> Iterator[Channel]:
    """A file's passes; with a height file, also those of the current file beside it."""
    signal = path.suffix[1:-5]
    check_is_data(path)
    if "(" in signal:
        raise NotAnImageError(f"holds {signal} spectra, not an image.")
    experiment = replay(parameter_files(path), path.name)
    yield from _passes(path, signal, experiment)
    if signal.upper() == "Z" and (current := existing(path.with_suffix(".I_mtrx"))):
        try:
            yield from _passes(current, "I", experiment)
        except (ValueError, LookupError, struct.error):  # the heights are good without it
            yield Channel.unreadable(current.name)


def check_is_data(path: Path) -> None:
    if path.suffix.lower() == ".mtrx":
        raise ScanFileError("holds an experiment's parameters. Give one of its .Z_mtrx or .I(V)_mtrx files.")


def is_read_with_height(path: Path) -> bool:
    """Whether this is a current file that comes along when its height file is read."""
    return path.suffix.lower() == ".i_mtrx" and existing(path.with_suffix(".Z_mtrx")) is not None


def existing(path: Path) -> Path | None:
    spellings = (path, path.with_suffix(path.suffix.upper()), path.with_suffix(path.suffix.lower()))
    return next((spelling for spelling in spellings if spelling.is_file()), None)


def parameter_files(path: Path) -> Iterator[Path]:
    """The chain `<experiment>_0001.mtrx`, `_0002.mtrx`, ... over which a long day's log is split."""
    experiment, dashes, _ = path.name.rpartition("--")
    if not dashes:
        raise ScanFileError(
            "has been renamed, so its companion .mtrx file cannot be found. "
            "Restore its name, <experiment>--<run>_<scan>, before the suffix."
        )
    for link in count(1):
        wanted = path.with_name(f"{experiment}_{link:04d}.mtrx")
        if found := existing(wanted):
            yield found
        elif link == 1:
            raise ScanFileError(
                f"needs its companion {wanted.name}, which is missing. Copy it beside this file."
            )
        else:
            return


def read_samples(path: Path) -> tuple[Raw, int, int]:
    """The samples that a file holds, how many were planned, and how many it says were recorded."""
    data = path.read_bytes()
    description_bytes, planned, recorded = struct.unpack_from("<4xI20xII", data, _DESCRIPTION_START)
    start = _DESCRIPTION_START + 8 + description_bytes + 8
    samples = np.frombuffer(data, "<i4", min(planned, recorded, (len(data) - start) // 4), start)
    return samples, planned, recorded


def _passes(path: Path, signal: str, experiment: Experiment) -> Iterator[Channel]:
    samples, planned, recorded = read_samples(path)
    parameters = experiment.parameters
    rows, columns = parameters["XYScanner.Lines"], parameters["XYScanner.Points"]
    check_shape(rows, columns)
    directions = 2 if parameters["XYScanner.X_Retrace"] else 1
    per_pass = rows * directions * columns
    if planned not in (per_pass, 2 * per_pass):
        raise ScanFileError(
            f"has room for {planned} samples, but its companion .mtrx file describes {columns} x {rows} "
            "pixels. Use the companion from the same experiment, with all its numbered parts."
        )
    unit, scale, offset = experiment.calibration(signal)
    whole = Channel(
        name=signal, raw=samples, unit=unit, settings=experiment.settings(), scale=scale, offset=offset
    )
    yield from split_passes(whole, recorded, (rows, directions, columns))


def split_passes(whole: Channel, recorded: int, shape: tuple[int, int, int]) -> Iterator[Channel]:
    """Cut a signal's samples, of which a whole file has `recorded`, into images.

    They are in the order of scanning: each row forth and back, upward and then downward.
    `shape` is that of one pass: (rows, directions, columns).
    """
    if not recorded:
        raise ScanFileError("holds no scanned pixel.")
    assert whole.raw is not None
    per_pass = math.prod(shape)
    for number, name in enumerate(("up", "down")):
        wanted = min(recorded - number * per_pass, per_pass)
        part = whole.raw[number * per_pass :][:per_pass]
        if wanted <= 0:
            return
        frame = None
        if part.size == wanted:
            frame = np.full(per_pass, np.nan)
            frame[:wanted] = part
            frame = frame.reshape(shape)[:: -1 if name == "up" else 1]
        for direction in range(shape[1]):
            yield replace(
                whole,
                name=f"{whole.name} {name}",
                raw=None if frame is None else frame[:, direction, :: -1 if direction else 1],
                backward=bool(direction),
            )
