"""One frame or one table, as a file of the caller's naming."""

from os import PathLike

import pandas as pd

from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.catalog.opening import BlueskyRun
from bluesky_autostm.files import write_csv
from bluesky_autostm.model import PRIMARY

from .frames import frame_for_gwyddion


def export_frame(
    run: BlueskyRun | StoredRun, path: str | PathLike[str], stream: str = PRIMARY, index: int = -1
) -> None:
    """Write one frame's raw channels, with its date, names, settings and place, as a Gwyddion file.

    Parameters
    ----------
    run
        A run of a catalog, or a `StoredRun`.
    path
        The file to write.
    stream, index
        Which frame; by default, the last full one.

    Examples
    --------
    >>> export_frame(catalog[-1], "best.gwy")  # doctest: +SKIP
    """
    stored = StoredRun(run)
    frame = stored.frame(stream, index)
    frame_for_gwyddion(stored, stream, index % len(stored.rows(stream)), frame).save(path)


def export_table(source: BlueskyRun | StoredRun | pd.DataFrame, path: str | PathLike[str]) -> None:
    """Write a table as a CSV file, in which no text can run as a formula.

    Parameters
    ----------
    source
        A run, for its trials; or any DataFrame, such as that of `runs_table`.
    path
        The file to write.

    Examples
    --------
    >>> export_table(catalog[-1], "trials.csv")  # doctest: +SKIP
    """
    table = source if isinstance(source, pd.DataFrame) else StoredRun(source).table()
    table = table.reset_index(drop=table.index.name is None)
    rows = (dict(zip(table.columns, row, strict=True)) for row in table.itertuples(index=False, name=None))
    write_csv(path, rows, columns=list(table.columns))


def export_defects(run: BlueskyRun | StoredRun, path: str | PathLike[str], stream: str = PRIMARY) -> None:
    """Write the vacancies, adsorbates and other defects of every frame as a CSV file, a row a sighting.

    Parameters
    ----------
    run
        A run of a catalog, or a `StoredRun`.
    path
        The file to write.
    stream
        Whose frames to search; by default, the full ones.

    Examples
    --------
    >>> export_defects(catalog[-1], "defects.csv")  # doctest: +SKIP
    """
    export_table(StoredRun(run).defects(stream), path)


def export_atoms(
    run: BlueskyRun | StoredRun, path: str | PathLike[str], stream: str = PRIMARY, index: int = -1
) -> None:
    """Write the atoms stored for one frame as a CSV file, a row an atom.

    Parameters
    ----------
    run
        A run of a catalog, or a `StoredRun`.
    path
        The file to write.
    stream, index
        Which frame; by default, the last full one.

    Examples
    --------
    >>> export_atoms(catalog[-1], "atoms.csv")  # doctest: +SKIP
    """
    export_table(atoms_table(StoredRun(run), stream, index), path)


def atoms_table(run: StoredRun, stream: str, index: int) -> pd.DataFrame:
    atoms = run.atoms(stream, index)
    if atoms is None:
        raise ValueError(
            f"No atoms are stored for frame {index} of {stream!r}. "
            "Replay the run through AtomsCallback(catalog)."
        )
    return pd.DataFrame(atoms.table())
