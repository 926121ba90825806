"""Whole runs, nights and searches, each run in a folder of its own."""

import json
import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from bluesky_autostm.catalog import CatalogError, StoredRun
from bluesky_autostm.catalog.history import table_of_runs
from bluesky_autostm.catalog.night import night_uid, runs_of_night
from bluesky_autostm.catalog.opening import BlueskyRun, Catalog
from bluesky_autostm.files.names import DistinctNames, safe_name

from .folder import FORMATS, RunFolder
from .frames import write_frames
from .labels import local_time
from .maps import write_map
from .single import export_table
from .spectra import write_spectra
from .tables import table_writers

_INDEX = "runs"
_MISSING = "MISSING.txt"


def export_runs(
    runs: BlueskyRun | StoredRun | Catalog | Iterable[BlueskyRun | StoredRun],
    folder: str | os.PathLike[str],
    *,
    formats: str | Collection[str] = FORMATS,
    skip_existing: bool = False,
) -> list[Path]:
    """Write runs' frames, spectra, maps and tables as Gwyddion, CSV and NeXus files. Nothing is overwritten.

    Parameters
    ----------
    runs
        A run, a list of runs, a catalog, or the result of a search. A night stays whole: its own run brings
        its steps, and all its steps bring its own run.
    folder
        It gets a folder for each run, and a table of the runs.
    formats
        Any of "gwy", "csv" and "nexus".
    skip_existing
        Whether to pass over the runs that `folder` already holds. Otherwise they are refused.

    Returns
    -------
    list of Path
        The new folders, oldest run first.

    Raises
    ------
    FileExistsError
        If `folder` already holds one of the runs. Nothing has been written.
    CatalogError
        If some stored data could not be read. Everything else has been written.

    Examples
    --------
    >>> export_runs(catalog[-1], "for-anna")  # doctest: +SKIP
    >>> export_runs(catalog.search(by_sample("HOPG-3")), "hopg", formats="nexus")  # doctest: +SKIP
    """
    formats, folder = _checked(formats), Path(folder).expanduser()
    named = _named(_with_whole_nights(_listed(runs)))
    there = [name for name in named if os.path.lexists(folder / name)]
    if there and not skip_existing:
        raise FileExistsError(
            f"{folder} already holds {there[0]}{f' and {len(there) - 1} more' if there[1:] else ''}. Nothing "
            "was written. Choose another folder, or add only the other runs with --skip-existing "
            "(in Python, skip_existing=True)."
        )
    if not (named := {name: run for name, run in named.items() if name not in there}):
        return []
    index = _index(named.values())
    folder.mkdir(parents=True, exist_ok=True)
    written, missing = [], []
    for name, run in tqdm(named.items(), desc="Exporting", unit="run", delay=2, leave=False, disable=None):
        path, problems = _export(StoredRun(run), folder, name, formats)
        written.append(path)
        missing += [f"{path.name}: {problem}" for problem in problems]
    index.insert(0, "folder", [path.name for path in written])
    export_table(index, _free_path(folder, _INDEX, ".csv"))
    if missing:
        raise CatalogError(
            f"The export to {folder} lacks {len(missing)} of its parts; each folder's {_MISSING} lists them. "
            f"All the rest is written. The first is {missing[0]}"
        )
    return written


def _checked(formats: str | Collection[str]) -> set[str]:
    words = formats.replace(",", " ").split() if isinstance(formats, str) else formats
    chosen = {str(word).lower() for word in words}
    if not chosen or chosen - set(FORMATS):
        raise ValueError(f"Cannot export as {formats!r}. Choose from {', '.join(FORMATS)}.")
    return chosen


def _listed(runs: Any) -> list[BlueskyRun]:
    if isinstance(runs, StoredRun) or "start" in getattr(runs, "metadata", {}):
        runs = [runs]
    elif hasattr(runs, "search"):
        runs = [entry for entry in runs.values() if "start" in entry.metadata]
    elif isinstance(runs, str) or not isinstance(runs, Iterable):
        raise TypeError("Give a run, such as catalog[uid], or a list of runs, a catalog or a search.")
    if not (listed := [StoredRun(run).run for run in runs]):
        raise ValueError("There is no run to export: the catalog, the search or the list is empty.")
    return listed


def _with_whole_nights(runs: list[BlueskyRun]) -> list[BlueskyRun]:
    """Return each run once, oldest first."""
    by_uid = {run.metadata["start"]["uid"]: run for run in runs}
    nights = {uid: run for run in runs if (uid := night_uid(run.metadata["start"]))}
    for uid, run in nights.items():
        whole = {each.metadata["start"]["uid"]: each for each in runs_of_night(run.parent, uid)}
        steps = {key for key, each in whole.items() if "parent_uid" in each.metadata["start"]}
        if by_uid.keys() & (whole.keys() - steps) or by_uid.keys() >= steps:
            by_uid |= whole
    return sorted(by_uid.values(), key=lambda run: run.metadata["start"]["time"])


def _named(runs: list[BlueskyRun]) -> dict[str, BlueskyRun]:
    """Name each run's folder. One that may still grow gets another name than it will have at its end."""
    names, named = DistinctNames(), {}
    for run in runs:
        start = run.metadata["start"]
        labels = [start[key] for key in ("plan_name", "sample") if start.get(key)]
        parts = [f"{datetime.fromtimestamp(start['time']):%Y-%m-%d_%H%M%S}"]
        parts += map(safe_name, [*labels, start["uid"][:8]])
        named[names.take("_".join(parts), "" if run.metadata.get("stop") else "_unfinished")] = run
    return named


def _index(runs: Collection[BlueskyRun]) -> pd.DataFrame:
    """Return `runs_table` in the order of `runs`."""
    table = table_of_runs((run.metadata["start"], run.metadata.get("stop") or {}) for run in runs)
    times = {run.metadata["start"]["uid"]: local_time(run.metadata["start"]["time"]) for run in runs}
    return table.loc[list(times)].assign(time=list(times.values()))


def _export(run: StoredRun, folder: Path, name: str, formats: set[str]) -> tuple[Path, list[str]]:
    """Write one run, and return its folder and what is missing there. Only a whole export gets `name`."""
    with tempfile.TemporaryDirectory(prefix=".exporting-", dir=folder) as scratch:
        draft = RunFolder(Path(scratch, "run"), formats)
        draft.path.mkdir()
        documents = json.dumps({"start": run.start, "stop": run.stop}, indent=1, default=dict)
        (draft.path / "run.json").write_text(documents, encoding="utf-8")
        problems: list[str] = []
        with _noting_failure("its streams", problems):
            for part, write in _writers(run, draft):
                with _noting_failure(part, problems):
                    write()
        if problems:
            (draft.path / _MISSING).write_text("\n".join(problems) + "\n", encoding="utf-8")
        path = _free_path(folder, f"{name}_incomplete" if problems else name)
        return draft.path.rename(path), problems


@contextmanager
def _noting_failure(part: str, problems: list[str]) -> Iterator[None]:
    """One damaged stream must not cost a night's other data."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise  # the disk is full, or gone
        problems.append(f"{part}: {error}")


def _writers(run: StoredRun, folder: RunFolder) -> Iterator[tuple[str, Callable[[], None]]]:
    if folder.wants("csv"):
        yield from table_writers(run, folder)
    for stream in run.frame_streams:
        yield f"the frames of {stream}", partial(write_frames, run, folder, stream)
    for stream in run.spectra_streams:
        yield f"the spectra of {stream}", partial(write_spectra, run, folder, stream)
    yield "the map", partial(write_map, run, folder)


def _free_path(folder: Path, stem: str, suffix: str = "") -> Path:
    return folder / DistinctNames(*(path.name for path in folder.iterdir())).take(stem, suffix)
