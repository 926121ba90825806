"""A run's spectra. Good and bad ones, and those of different tips, never share a name, a set or an entry."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import groupby

import h5py
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.catalog.spectra import read_curves, spectra_table
from bluesky_autostm.catalog.surveys import read_surveys
from bluesky_autostm.files import nexus
from bluesky_autostm.files.export import write_columns
from bluesky_autostm.files.gwyddion_file import GwyddionFile
from bluesky_autostm.files.names import DistinctNames, safe_name
from bluesky_autostm.files.units import split_unit
from bluesky_autostm.model import PRIMARY, UNKNOWN_TIP

from .folder import RunFolder
from .frames import frame_for_gwyddion, signal_title
from .labels import gwyddion_metadata, local_time, nexus_heading
from .single import export_table

_BATCH_POINTS = 200_000  # of each signal, in memory and in one Gwyddion file
_MARGIN_NM = 1.0  # around places that have no image

FrameKey = tuple[str, int]  # a stream and an index


@dataclass(frozen=True, kw_only=True)
class _Batch:
    """Consecutive spectra that belong on one frame. Curves are `[spectrum, point]`."""

    rows: pd.DataFrame
    frame: FrameKey | None
    axis_name: str
    axis: NDArray
    signals: dict[str, NDArray]


def write_spectra(run: StoredRun, folder: RunFolder, stream: str) -> None:
    table, stem = _marked(spectra_table(run, stream)), safe_name(stream)
    detectors = pd.DataFrame(run.rows(stream)).filter(regex="^(?!time$|seq_num$|.*_sweep_)")
    names = DistinctNames("spectrum", "file", *table)
    table = table.assign(**{names.take(key): column for key, column in detectors.items()})
    files: list[str] = []
    with ExitStack() as stack:
        entries = None
        for batch in _batches(run, stream, table):
            if folder.wants("csv"):
                files += _write_csv(batch, folder, stem)
            if folder.wants("gwy"):
                first, last = batch.rows.index[[0, -1]]
                _for_gwyddion(run, batch).save(folder.new_file("gwy", f"{stem}_{first:05d}-{last:05d}"))
            if folder.wants("nexus"):
                if entries is None:
                    file = stack.enter_context(h5py.File(folder.new_file("nexus", stem), "x"))
                    entries = _NexusEntries(run, file)
                entries.add(batch)
    if folder.wants("csv"):
        listed = table.assign(time=table["time"].map(local_time))
        listed.insert(0, "file", files)
        export_table(listed, folder.new_file("csv", stem))


def _marked(table: pd.DataFrame) -> pd.DataFrame:
    """Add each spectrum's `mark`, such as "good_tip0" or "bad_tip_unknown"."""
    judged = np.select([table["is_good"], table["faults"] == "unjudged"], ["good", "unjudged"], "bad")
    tips = ["_unknown" if epoch == UNKNOWN_TIP else epoch for epoch in table["tip_epoch"]]
    table.insert(0, "mark", [f"{word}_tip{tip}" for word, tip in zip(judged, tips, strict=True)])
    return table


def _batches(run: StoredRun, stream: str, table: pd.DataFrame) -> Iterator[_Batch]:
    points = max(key["shape"][0] for key in run.data_keys(stream).values() if key["shape"])
    most, frames = max(_BATCH_POINTS // points, 1), _frames_of(run, table)
    for frame, group in groupby(range(len(table)), frames.__getitem__):
        indices = list(group)
        for start in range(0, len(indices), most):
            chosen = indices[start : start + most]
            (axis_name, axis), *signals = read_curves(run, stream, chosen).items()
            yield _Batch(
                rows=table.iloc[chosen], frame=frame, axis_name=axis_name, axis=axis, signals=dict(signals)
            )


def _frames_of(run: StoredRun, table: pd.DataFrame) -> list[FrameKey | None]:
    """Return the frame in which each spectrum was aimed, or else the last full one before it."""
    surveys = {number: (survey.stream, survey.index) for number, survey in enumerate(read_surveys(run))}
    ended_s = [row["time"] for row in run.rows(PRIMARY)] if PRIMARY in run.frame_streams else []
    latest = np.searchsorted(ended_s, table["time"], side="right") - 1
    return [
        surveys.get(survey, (PRIMARY, int(index)) if index >= 0 else None)
        for survey, index in zip(table["survey"], latest, strict=True)
    ]


def _write_csv(batch: _Batch, folder: RunFolder, stem: str) -> Iterator[str]:
    """Write a file for each spectrum, and yield its path from the folder of tables."""
    for n, (index, mark) in enumerate(batch.rows["mark"].items()):
        path = folder.new_file("csv", f"{stem}/{index:05d}_{mark}")
        curves = {name: values[n] for name, values in batch.signals.items()}
        write_columns(path, {batch.axis_name: batch.axis[n], **_recorded(curves)})
        yield f"{stem}/{path.name}"


def _for_gwyddion(run: StoredRun, batch: _Batch) -> GwyddionFile:
    rows = batch.rows
    xy_nm = rows[["x_nm", "y_nm"]].to_numpy(float)
    if batch.frame:
        frame = run.frame(*batch.frame)
        file = frame_for_gwyddion(run, *batch.frame, frame)
        # The tip followed the drift, so it is the target and not the tip that has a place in this image.
        is_aimed = rows[["survey"]].to_numpy() >= 0
        xy_nm = np.where(is_aimed, rows[["target_x_nm", "target_y_nm"]].to_numpy(float), xy_nm)
        from_corner_nm = (frame.to_pixels(xy_nm) + 0.5) * frame.pixel_nm
    else:
        xy_nm = np.nan_to_num(xy_nm)
        corner_nm, size_nm = xy_nm.min(axis=0) - _MARGIN_NM, np.ptp(xy_nm, axis=0) + 2 * _MARGIN_NM
        metadata = gwyddion_metadata(run, rows["time"].iloc[0], {})
        file = GwyddionFile(tuple(size_nm), tuple(corner_nm + size_nm / 2), metadata)
        file.add_image("No image was taken", np.full((8, 8), np.nan), "")  # Gwyddion shows spectra on one
        from_corner_nm = xy_nm - corner_nm
    axis, axis_unit = split_unit(batch.axis_name)
    for (mark, role, kind), own in _good_first(rows.groupby(["mark", "role", "kind"]).indices):
        target = f"kind {kind}" if role == "defect" else role
        for key, values in batch.signals.items():
            name, unit = split_unit(key)
            file.add_spectra(
                f"{mark}, {target}: {signal_title(name)}",
                from_corner_nm[own],
                batch.axis[own],
                values[own],
                labels=(axis.capitalize(), signal_title(name)),
                units=(axis_unit, unit),
            )
    return file


class _NexusEntries:
    """A file with an entry for each mark and sweep, which grows batch by batch."""

    def __init__(self, run: StoredRun, file: h5py.File) -> None:
        self._run, self._file, self._names = run, file, DistinctNames()
        self._entries: dict[tuple, tuple[str, list[str]]] = {}  # an entry's name, and those of its signals

    def add(self, batch: _Batch) -> None:
        rows = batch.rows
        ends = [[f"{value:.3g}" for value in batch.axis[:, end]] for end in (0, -1)]
        lockin_mV = np.nan_to_num(rows.get("lockin_mV", np.zeros(len(rows))))
        for key, own in _good_first(rows.groupby([rows["mark"].to_numpy(), lockin_mV, *ends]).indices):
            table = rows.iloc[own].drop(columns="mark").rename(columns={"time": "unix_time_s"})
            numbers = {"spectrum": table.index.to_numpy()}
            each = {name: column.to_numpy() for name, column in table.items()}
            signals = {name: values[own] for name, values in batch.signals.items()}
            signals[f"swept_{batch.axis_name}"] = batch.axis[own]  # the entry's axis is its first spectrum's
            if key in self._entries:
                name, kept = self._entries[key]
                nexus.extend(self._file[name]["data"], numbers | {k: signals[k] for k in kept})
                nexus.extend(self._file[name]["each_spectrum"], each)
                continue
            name, axis = self._names.take(key[0]), batch.axis[own[0]]
            signals = signals if key[1] else _recorded(signals)
            entry = self._new_entry(name, batch.axis_name, axis, rows.iloc[own[0]], key[1])
            nexus.add_data(entry, "data", signals, numbers | {batch.axis_name: axis})
            nexus.add_table(entry, "each_spectrum", each)
            self._entries[key] = name, list(signals)

    def _new_entry(
        self, name: str, axis_name: str, axis: NDArray, first: pd.Series, lockin_mV: float
    ) -> h5py.Group:
        details = {"is_good": bool(first["is_good"]), "tip_epoch": int(first["tip_epoch"])}
        began_s = max(self._run.start["time"], first["time"] - first["duration_s"])
        heading = nexus_heading(self._run, f"Spectra, {first['mark']}", began_s, None, details)
        if axis_name == "bias_mV":
            entry = nexus.add_bias_sweeps(self._file, name, heading, axis, lockin_mV)
        else:
            entry = nexus.add_height_sweeps(self._file, name, heading)
        if first["is_good"] and not self._file.attrs["default"].startswith("good"):
            self._file.attrs["default"] = name
        return entry


def _recorded(signals: dict[str, NDArray]) -> dict[str, NDArray]:
    """Leave out the signals of a lock-in that was off."""
    return {name: v for name, v in signals.items() if not (name.startswith("lockin") and np.isnan(v).all())}


def _good_first(groups: dict[tuple, NDArray]) -> list[tuple[tuple, NDArray]]:
    """Order groups whose keys begin with a mark. Programs show the first when they open a file."""
    return sorted(groups.items(), key=lambda item: not item[0][0].startswith("good"))
