"""Spectra at scattered places in sidpy's HDF5 (`.hf5`), as the runs of Narasimha et al. save them."""

from pathlib import Path

import numpy as np

from bluesky_autostm.files.channel import Settings
from bluesky_autostm.files.limits import check_inflated, check_spectra
from bluesky_autostm.files.recording import Recording, Signal
from bluesky_autostm.files.scan import ScanFileError

_NM_TO_PM = 1e3


def read(path: Path) -> Recording:
    """One array of `[spectrum, signal, point]`, whose second axis lists the signals' names and units."""
    import h5py

    datasets = {}

    def note(name: str, item: object) -> None:
        if (
            isinstance(item, h5py.Dataset)
            and item.dtype.kind == "f"
            and not (item.external or item.is_virtual)
        ):
            datasets[name] = item

    try:
        with h5py.File(path) as file:
            file.visititems(note)
            check_inflated(sum(8 * (item.size or 0) for item in datasets.values()))
            for sweeps in (item for item in datasets.values() if item.ndim == 3):
                for axis in (item for item in datasets.values() if item.parent == sweeps.parent):
                    names, units = (str(axis.attrs.get(key, "")).split("_") for key in ("quantity", "units"))
                    if len(names) == len(units) == sweeps.shape[1] > 1 and names[0].lower() == "bias":
                        others = {
                            name.rpartition("/")[2]: item[()]
                            for name, item in datasets.items()
                            if item.ndim == 2
                        }
                        return _recording(sweeps[()], names, units, others)
    except (OSError, RuntimeError) as error:
        raise ValueError(error) from error
    raise ScanFileError("is an HDF5 file, but holds no spectra as sidpy saves them.")


def _recording(
    sweeps: np.ndarray, names: list[str], units: list[str], others: dict[str, np.ndarray]
) -> Recording:
    check_spectra(len(sweeps), sweeps.shape[2])
    if not np.allclose(sweeps[:, 0], sweeps[0, 0], rtol=0, atol=1e-3 * np.ptp(sweeps[0, 0])):
        raise ScanFileError("holds sweeps whose range differs from place to place, so they share no axis.")
    places, image = others.get("Position"), others.get("Image")
    return Recording(
        axis=sweeps[0, 0].astype(np.float64),
        axis_unit=units[0],
        signals=[
            # The lock-in's signals are in amperes, and have their own name where the unit should be.
            Signal(name=names[n], unit="A" if units[n] == names[n] else units[n], raw=sweeps[:, n])
            for n in range(1, len(names))
        ],
        settings=Settings(),
        xy_nm=places if places is not None and places.shape == (len(sweeps), 2) else None,
        topography_pm=None if image is None else image * _NM_TO_PM,
        notes=("The file states no units for places and heights. They are taken as nm.",),
    )
