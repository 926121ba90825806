"""A run's frames, a file for each."""

from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.files import Scan, nexus
from bluesky_autostm.files.export import gwyddion_file
from bluesky_autostm.files.gwyddion_file import GwyddionFile
from bluesky_autostm.files.names import safe_name
from bluesky_autostm.files.units import split_unit
from bluesky_autostm.model import CHANNELS, Frame

from .folder import RunFolder
from .labels import gwyddion_metadata, nexus_heading, stated

_OF_TRIAL = ("role", "score", "diagnosis", "hazard", "tip_epoch")
_WITH_UNITS = {"gain": "gain_nm_per_s", "scan_speed": "scan_speed_nm_per_s", "time_s": "microscope_clock_s"}
# Each format has places of its own for these read-backs.
_PLACED = {"time", "seq_num", "bias", "setpoint", "feedback", "line_time_s"} | {
    f"scan_{name}" for name in ("width", "height", "center_x", "center_y", "angle", "pixels", "lines")
}


def write_frames(run: StoredRun, folder: RunFolder, stream: str) -> None:
    if not (folder.wants("gwy") or folder.wants("nexus")):
        return
    for index, frame in enumerate(run.frames(stream)):
        stem = f"{safe_name(stream)}_{index:04d}"
        if folder.wants("gwy"):
            frame_for_gwyddion(run, stream, index, frame).save(folder.new_file("gwy", stem))
        if folder.wants("nexus"):
            details = _details(run, stream, index) | {"line_time_s": frame.line_time_s}
            # A simulated clock may run faster than the computer's, and no frame began before its run.
            ended_s = run.rows(stream)[index]["time"]
            began_s = max(run.start["time"], ended_s - frame.duration_s)
            heading = nexus_heading(run, f"Frame {index} of {stream}", began_s, ended_s, details)
            with h5py.File(folder.new_file("nexus", stem), "x") as file:
                nexus.add_frame(file, heading, _as_scanned(frame, details))


def frame_for_gwyddion(run: StoredRun, stream: str, index: int, frame: Frame) -> GwyddionFile:
    """Return the file of the frame at `index`, from 0, of `stream`, with every channel."""
    details = _details(run, stream, index)
    frame = _as_scanned(frame, details)
    names = (
        *CHANNELS,
        "size_nm",
        "center_nm",
        "angle_deg",
        "bias_mV",
        "setpoint_pA",
        "line_time_s",
        "feedback",
    )
    scan = Scan(**{name: getattr(frame, name) for name in names})
    file = gwyddion_file(scan, gwyddion_metadata(run, run.rows(stream)[index]["time"], details))
    for key, image in frame.channels.items():
        if key not in CHANNELS:
            name, unit = split_unit(key)
            file.add_image(signal_title(name), image, unit)
    return file


def signal_title(name: str) -> str:
    """Name a signal for Gwyddion: "lockin_retrace" is "Lock-in (Backward)"."""
    plain = name.removesuffix("_retrace").removesuffix("_back")
    title = {"lockin": "Lock-in", "current": "Current"}.get(plain, plain)
    return f"{title} ({'Forward' if plain == name else 'Backward'})"


def _details(run: StoredRun, stream: str, index: int) -> dict[str, Any]:
    """Return the frame's further read-backs, those of other detectors, and what its trial says of it."""
    read_backs = run.read_backs(stream, index)
    details = {_WITH_UNITS.get(key, key): value for key, value in read_backs.items() if key not in _PLACED}
    details |= {"stream": stream, "index": index}
    if trial := next((t for t in run.trials if t.index == index and t.stream == stream), None):
        details |= {"trial": trial.number} | {name: getattr(trial, name) for name in _OF_TRIAL}
    return stated(details)


def _as_scanned(frame: Frame, details: dict[str, Any]) -> Frame:
    """A lock-in that was off leaves NaN. After a frame at a held height, feedback reads as on again."""
    channels = {key: v for key, v in frame.channels.items() if key in CHANNELS or not np.isnan(v).all()}
    return replace(frame, channels=channels, feedback=frame.feedback and "height_pm" not in details)
