"""A run's records as CSV files."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bluesky_autostm.catalog import StoredRun, read_night
from bluesky_autostm.catalog.run import once_each
from bluesky_autostm.catalog.surveys import read_surveys, read_verdicts
from bluesky_autostm.files.names import safe_name
from bluesky_autostm.model import (
    ATOMS,
    MAP_PREVIEWS,
    PRIMARY,
    SPECTRAL_MAP,
    SURROGATE,
    SURVEY,
    TRIALS,
    VERDICTS,
)
from bluesky_autostm.model.night import KINDS

from .folder import RunFolder
from .labels import local_time
from .single import atoms_table, export_table

# Their scalars mean nothing without their arrays, or they have a better table below.
_NOT_AS_STORED = (TRIALS, VERDICTS, KINDS, SURROGATE, MAP_PREVIEWS, SPECTRAL_MAP)


def table_writers(run: StoredRun, folder: RunFolder) -> Iterator[tuple[str, Callable[[], None]]]:
    """Yield each table's name, and the function that writes it if it has any rows."""

    def write(stem: str, table_of: Callable[[], pd.DataFrame]) -> None:
        if len(table := table_of()):
            export_table(table, folder.new_file("csv", stem))

    for stem, table_of in _tables(run):
        yield stem, partial(write, stem, table_of)


def _tables(run: StoredRun) -> Iterator[tuple[str, Callable[[], pd.DataFrame]]]:
    yield "trials", run.table
    yield "verdicts", lambda: pd.DataFrame(verdict.to_data() for verdict in read_verdicts(run))
    yield "defects", partial(_defects, run)
    if KINDS in run.streams:
        yield "kinds", partial(_kinds, run, dimensions=0)
        yield "kind_spectra", partial(_kinds, run, dimensions=1)
    frame_streams, own_table = run.frame_streams, {*_NOT_AS_STORED, *run.spectra_streams}
    for stream in run.streams:
        if stream in frame_streams:
            yield safe_name(stream), partial(_scalars, run, stream, are_frames=True)
            for index in range(len(run.rows(stream))):
                if run.has_atoms(stream, index):
                    yield f"atoms/{safe_name(stream)}_{index:04d}", partial(atoms_table, run, stream, index)
        elif stream not in own_table and not stream.startswith((ATOMS, SURVEY)):
            yield safe_name(stream), partial(_scalars, run, stream, are_frames=False)


def _scalars(run: StoredRun, stream: str, *, are_frames: bool) -> pd.DataFrame:
    """Frames keep the `index` that their files and their trials have, even one that a pause repeated."""
    rows = run.rows(stream) if are_frames else once_each(run.rows(stream))
    table = pd.DataFrame(row | {"time": local_time(row["time"])} for row in rows)
    return table.rename_axis("index" if are_frames and "index" not in table else None)


def _defects(run: StoredRun) -> pd.DataFrame:
    """The defects that the run's verdicts refer to. A run without surveys has its frames searched now."""
    if not (surveys := read_surveys(run)):
        return run.defects() if PRIMARY in run.frame_streams else pd.DataFrame()
    tables = []
    for number, survey in enumerate(surveys):
        columns: dict[str, Any] = {"survey": number, "stream": survey.stream, "frame": survey.index}
        columns |= {"target": np.arange(len(survey.kind)), "kind": survey.kind}
        columns |= {"x_nm": survey.xy_nm[:, 0], "y_nm": survey.xy_nm[:, 1]}
        tables.append(pd.DataFrame(columns | {"extent_nm": survey.extent_nm, "height_pm": survey.height_pm}))
    return pd.concat(tables, ignore_index=True)


def _kinds(run: StoredRun, *, dimensions: int) -> pd.DataFrame:
    """What a night knows of each kind: with 0 `dimensions` its numbers, and with 1 its mean spectrum."""
    tables = [
        pd.DataFrame(
            {"kind": kind.kind, "tip_epoch": kind.tip_epoch}
            | {key: np.atleast_1d(value) for key, value in vars(kind).items() if np.ndim(value) == dimensions}
        )
        for kind in read_night(run).kinds
        if dimensions == 0 or kind.averaged
    ]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
