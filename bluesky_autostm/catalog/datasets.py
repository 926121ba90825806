"""A run's trials, images and model as a table or labelled arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from bluesky_autostm.model import Trial

if TYPE_CHECKING:
    from .run import StoredRun


def trials_table(trials: Sequence[Trial]) -> pd.DataFrame:
    """Return `trials` as a table, indexed by their numbers."""
    names = [item.name for item in fields(Trial) if item.name != "axes"]
    return pd.DataFrame(
        [trial.to_data() for trial in trials] or None, columns=None if trials else names
    ).set_index("number")


def map_dataset(layers: Any, axes: dict[str, list[float]]) -> xr.Dataset:
    """Label the layers of one event of the surrogate stream."""
    mean, sd, allowed = np.asarray(layers, dtype=float)
    dims = ("setpoint_pA", "bias_mV")
    return xr.Dataset(
        {"mean": (dims, mean), "sd": (dims, sd), "allowed": (dims, allowed > 0)},
        coords={name: list(axes[name]) for name in dims},
    )


def images_dataset(run: "StoredRun", stream: str, frames: slice) -> xr.Dataset:
    """See `StoredRun.images`."""
    channels = run.channels(stream)
    indices = sorted(range(len(run.rows(stream)))[frames])
    scans = [run.read_backs(stream, index) for index in indices]
    sizes = {(scan["scan_width"], scan["scan_height"]) for scan in scans}
    if len(sizes) != 1:
        raise ValueError(
            f"These {len(indices)} frames of {stream!r} have {len(sizes)} sizes, so no one set of "
            "coordinates fits them. Choose frames of one size with frames=slice(first, last)."
        )
    ((width_nm, height_nm),) = sizes
    stacks = {name: _stacked(run.channel(name, stream, indices), len(indices)) for name in channels}
    _, lines, pixels = stacks["z_pm"].shape
    rows = pd.DataFrame(scans)
    return xr.Dataset(
        {
            name: (("frame", "y_nm", "x_nm"), stack, {"units": name.rpartition("_")[2]})
            for name, stack in stacks.items()
        },
        coords={
            "frame": indices,
            "x_nm": (np.arange(pixels) + 0.5) * width_nm / pixels,
            "y_nm": (np.arange(lines) + 0.5) * height_nm / lines,
            "bias_mV": ("frame", rows["bias"].to_numpy()),
            "setpoint_pA": ("frame", rows["setpoint"].to_numpy()),
            "center_x_nm": ("frame", rows["scan_center_x"].to_numpy()),
            "center_y_nm": ("frame", rows["scan_center_y"].to_numpy()),
            "angle_deg": ("frame", rows["scan_angle"].to_numpy()),
            "time": ("frame", pd.to_datetime(rows["time"], unit="s").to_numpy()),
        },
    )


def _stacked(images: Iterator[NDArray], count: int) -> NDArray:
    """Like `np.stack`, which would hold every image twice."""
    first = next(images)
    return np.fromiter(chain([first], images), (first.dtype, first.shape), count)
