"""A stored run's images and tables as files for other programs."""

from os import PathLike
from typing import TYPE_CHECKING

from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.catalog.opening import BlueskyRun
from bluesky_autostm.catalog.run import CHANNELS
from bluesky_autostm.files import Scan, write_csv, write_gwy
from bluesky_autostm.model import PRIMARY

if TYPE_CHECKING:
    import pandas as pd


def export_frame(
    run: BlueskyRun | StoredRun, path: str | PathLike[str], stream: str = PRIMARY, index: int = -1
) -> None:
    """Write one frame's four raw images as a Gwyddion file.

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
    frame = StoredRun(run).frame(stream, index)
    names = (*CHANNELS, "size_nm", "bias_mV", "setpoint_pA", "feedback")
    write_gwy(path, Scan(**{name: getattr(frame, name) for name in names}))


def export_table(source: "BlueskyRun | StoredRun | pd.DataFrame", path: str | PathLike[str]) -> None:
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
    import pandas as pd

    table = source if isinstance(source, pd.DataFrame) else StoredRun(source).table()
    table = table.reset_index(drop=table.index.name is None)
    write_csv(path, table.to_dict("records"), columns=list(table.columns))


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
    import pandas as pd

    atoms = StoredRun(run).atoms(stream, index)
    if atoms is None:
        raise ValueError(
            f"No atoms are stored for frame {index} of {stream!r}. "
            "Replay the run through AtomsCallback(catalog)."
        )
    export_table(pd.DataFrame(atoms.table()), path)
