"""A run's spectra as one labelled array."""

from collections.abc import Sequence
from dataclasses import fields

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from bluesky_autostm.model import Verdict
from bluesky_autostm.model.verdicts import UNJUDGED

from .run import SWEEP_AXES, StoredRun
from .surveys import read_verdicts

_RENAMED = {"x_nm": "target_x_nm", "y_nm": "target_y_nm"}  # a spectrum's own are where the tip was sent
_LEFT_OUT = ("stream", "index")


def spectra_dataset(run: StoredRun, stream: str) -> xr.Dataset:
    """Join the sweeps of `stream` with their verdicts. See `StoredRun.spectra`."""
    table = spectra_table(run, stream)
    table["time"] = pd.to_datetime(table["time"], unit="s")
    curves = {
        name: (("spectrum", "point"), values, {"units": name.rpartition("_")[2]})
        for name, values in read_curves(run, stream, range(len(table))).items()
    }
    coords = {name: ("spectrum", column.to_numpy()) for name, column in table.items()}
    return xr.Dataset(curves, coords | {"spectrum": np.arange(len(table))}).set_coords(next(iter(curves)))


def spectra_table(run: StoredRun, stream: str) -> pd.DataFrame:
    """Return each spectrum's read-backs, Unix `time` and verdict, without loading its curves."""
    rows = pd.DataFrame(run.rows(stream))
    scalars = {name: rows[key] for name, key in _sweep_keys(run, stream).items() if key in rows}
    scalars["time"] = rows["time"]
    judged = {verdict.index: verdict for verdict in read_verdicts(run) if verdict.stream == stream}
    verdicts = [judged.get(index, UNJUDGED) for index in range(len(rows))]
    for name in (item.name for item in fields(Verdict) if item.name not in _LEFT_OUT):
        scalars[_RENAMED.get(name, name)] = [getattr(verdict, name) for verdict in verdicts]
    return pd.DataFrame(scalars).rename_axis("spectrum")


def read_curves(run: StoredRun, stream: str, indices: Sequence[int]) -> dict[str, NDArray]:
    """Return the swept quantity and then each signal, as `[spectrum, point]`, at the rising `indices`."""
    declared = run.data_keys(stream)
    return {
        name: np.stack(list(run.arrays(stream, key, indices)))
        for name, key in _sweep_keys(run, stream).items()
        if declared[key]["shape"]
    }


def _sweep_keys(run: StoredRun, stream: str) -> dict[str, str]:
    """Return the sweep's keys by their names without the device's: the axis, the current, then the rest."""
    keys = run.data_keys(stream)
    axis = next(key for key in keys if key.endswith(SWEEP_AXES))
    prefix = axis.rpartition("_sweep_")[0] + "_sweep_"
    ordered = (axis, f"{prefix}current_pA", *keys)
    return {key.removeprefix(prefix): key for key in ordered if key.startswith(prefix)}
