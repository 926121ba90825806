"""The map of `map_spectra`. What was measured and what was predicted never share a table or a group."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np
from numpy.typing import NDArray

from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.catalog.surveys import read_surveys
from bluesky_autostm.files import Scan, nexus, write_csv
from bluesky_autostm.files.export import gwyddion_file
from bluesky_autostm.files.gwyddion_file import GwyddionFile
from bluesky_autostm.model import Frame

from .folder import RunFolder
from .labels import gwyddion_metadata, nexus_heading, stated

if TYPE_CHECKING:
    import xarray as xr

_PREDICTED = (
    "Predicted by a Gaussian process from the measured spectra and the topography. No value here is a "
    "measurement, not even at the measured places."
)
# Each table's cube, and the image of the map's quantity that goes with it.
_TABLES = {
    "map_measured": ("measured_didv_nS", "measured_quantity"),
    "map_predicted": ("predicted_didv_nS", "predicted_quantity"),
    "map_predicted_sd": ("predicted_sd_nS", "predicted_quantity_sd"),
}


def write_map(run: StoredRun, folder: RunFolder) -> None:
    if (data := run.spectral_map()) is None:
        return
    survey = read_surveys(run)[0]
    grid = _Map(run, data, run.frame(survey.stream, survey.index))
    if folder.wants("csv"):
        for stem, (cube, quantity) in _TABLES.items():
            grid.write_table(folder.new_file("csv", stem), cube, quantity)
    if folder.wants("gwy"):
        grid.measured_for_gwyddion().save(folder.new_file("gwy", "map_measured"))
        grid.predicted_for_gwyddion().save(folder.new_file("gwy", "map_predicted"))
    if folder.wants("nexus"):
        with h5py.File(folder.new_file("nexus", "map"), "x") as file:
            grid.add_to_nexus(file)


class _Map:
    """A map, with the frame that it covers."""

    def __init__(self, run: StoredRun, data: "xr.Dataset", frame: Frame) -> None:
        self._run, self._frame = run, frame
        self._arrays: dict[str, NDArray] = {str(name): array.values for name, array in data.variables.items()}
        self._details = stated({f"map_{name}": value for name, value in data.attrs.items()})
        self._quantity = data.attrs["quantity"]
        self._measured, self._bias_mV = self._arrays["measured"], self._arrays["bias_mV"]
        self._from_corner_nm = np.stack(np.meshgrid(data.x_nm, data.y_nm), axis=-1)

    def write_table(self, path: Path, cube: str, quantity: str) -> None:
        """Write a row for each place that has values, and a column for each bias."""
        chosen = self._measured if cube.startswith("measured") else np.ones_like(self._measured)
        places = self._places(chosen, quantity)
        names = [*places, *(f"{cube} at {bias_mV:.7g} mV" for bias_mV in self._bias_mV)]
        rows = (
            dict(zip(names, [*place, *spectrum.tolist()], strict=True))
            for *place, spectrum in zip(*places.values(), self._arrays[cube][chosen], strict=True)
        )
        write_csv(path, rows, columns=names)

    def measured_for_gwyddion(self) -> GwyddionFile:
        file, spectra = self._gwyddion_file({}), self._arrays["measured_didv_nS"][self._measured]
        file.add_spectra(
            "Measured dI/dV",
            self._from_corner_nm[self._measured],
            np.broadcast_to(self._bias_mV, spectra.shape),
            spectra,
            labels=("Bias", "Measured dI/dV"),
            units=("mV", "nS"),
        )
        if self._quantity:
            file.add_image(f"Measured {self._quantity}", self._arrays["measured_quantity"], "")
        return file

    def predicted_for_gwyddion(self) -> GwyddionFile:
        file = self._gwyddion_file({"note": f"Volumes and images titled Predicted: {_PREDICTED}"})
        file.add_image("Measured places", self._measured, "")
        for suffix, stem in (("", "map_predicted"), (", standard deviation", "map_predicted_sd")):
            cube, quantity = _TABLES[stem]
            file.add_volume(f"Predicted dI/dV{suffix}", self._bias_mV, self._arrays[cube], "nS")
            if self._quantity:
                file.add_image(f"Predicted {self._quantity}{suffix}", self._arrays[quantity], "")
        return file

    def add_to_nexus(self, file: h5py.File) -> None:
        run, frame, arrays = self._run, self._frame, self._arrays
        details = self._details | {"angle_deg": frame.angle_deg}
        details |= {"center_x_nm": frame.center_nm[0], "center_y_nm": frame.center_nm[1]}
        heading = nexus_heading(run, "Map of dI/dV", run.start["time"], (run.stop or {}).get("time"), details)
        entry = nexus.add_bias_sweeps(file, "entry", heading, self._bias_mV, None)
        measured = arrays["measured_didv_nS"][self._measured]
        axes = {"place": np.arange(len(measured)), "bias_mV": self._bias_mV}
        nexus.add_data(entry, "measured", {"measured_didv_nS": measured}, axes)
        nexus.add_table(entry, "measured_places", self._places(self._measured, "measured_quantity"))

        def pick(*names: str) -> dict[str, NDArray]:
            return {name: arrays[name] for name in names}

        nexus.add_data(entry, "topography", pick("topography_pm"), pick("y_nm", "x_nm"))
        process = nexus.add_process(entry, "prediction", _PREDICTED)
        cubes = pick("predicted_didv_nS", "predicted_sd_nS")
        nexus.add_data(process, "predicted", cubes, pick("y_nm", "x_nm", "bias_mV"))
        if self._quantity:
            images = pick("predicted_quantity", "predicted_quantity_sd")
            nexus.add_data(process, "predicted_quantity", images, pick("y_nm", "x_nm"))

    def _places(self, chosen: NDArray, quantity: str) -> dict[str, NDArray]:
        """Describe the chosen cells, in scanner coordinates."""
        row, column = np.nonzero(chosen)
        x_nm, y_nm = self._frame.to_scanner_nm(self._from_corner_nm[chosen] / self._frame.pixel_nm - 0.5).T
        places = {"row": row, "column": column, "x_nm": x_nm, "y_nm": y_nm}
        places |= {"topography_pm": self._arrays["topography_pm"][chosen]}
        places["place_was_measured"] = self._measured[chosen]
        if self._quantity:
            places[quantity.replace("quantity", self._quantity)] = self._arrays[quantity][chosen]
        return places

    def _gwyddion_file(self, details: dict[str, Any]) -> GwyddionFile:
        names = ("size_nm", "center_nm", "angle_deg", "bias_mV", "setpoint_pA")
        scan = Scan(
            z_pm=self._arrays["topography_pm"], **{name: getattr(self._frame, name) for name in names}
        )
        return gwyddion_file(
            scan, gwyddion_metadata(self._run, self._run.start["time"], self._details | details)
        )
