"""A run's spectra as one labelled array."""

from dataclasses import fields

import numpy as np
import pandas as pd
import xarray as xr

from bluesky_autostm.model import Verdict
from bluesky_autostm.model.verdicts import UNJUDGED

from .run import StoredRun
from .surveys import read_verdicts

_RENAMED = {"x_nm": "target_x_nm", "y_nm": "target_y_nm"}  # a spectrum's own are where the tip was sent
_LEFT_OUT = ("stream", "index")


def spectra_dataset(run: StoredRun, stream: str) -> xr.Dataset:
    """Join the sweeps of `stream` with their verdicts. See `StoredRun.spectra`."""
    keys = run.data_keys(stream)
    axis = next(key for key in keys if key.endswith(("_sweep_bias_mV", "_sweep_height_pm")))
    prefix, rows = axis.rpartition("_sweep_")[0] + "_sweep_", pd.DataFrame(run.rows(stream))
    own = {key.removeprefix(prefix): key for key in keys if key.startswith(prefix)}
    curves = {
        name: (
            ("spectrum", "point"),
            np.stack(list(run.arrays(stream, key, range(len(rows))))),
            {"units": name.rpartition("_")[2]},
        )
        for name, key in own.items()
        if keys[key]["shape"]
    }
    scalars = {name: rows[key].to_numpy() for name, key in own.items() if name not in curves}
    scalars["time"] = pd.to_datetime(rows["time"], unit="s").to_numpy()

    judged = {verdict.index: verdict for verdict in read_verdicts(run) if verdict.stream == stream}
    verdicts = [judged.get(index, UNJUDGED) for index in range(len(rows))]
    for name in (item.name for item in fields(Verdict) if item.name not in _LEFT_OUT):
        scalars[_RENAMED.get(name, name)] = np.array([getattr(verdict, name) for verdict in verdicts])

    coords = {name: ("spectrum", values) for name, values in scalars.items()}
    return xr.Dataset(curves, coords | {"spectrum": np.arange(len(rows))}).set_coords(
        axis.removeprefix(prefix)
    )
