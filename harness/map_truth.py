"""Runs `map_spectra` on the simulator, and compares its map with the truth."""

from dataclasses import dataclass

import numpy as np

from bluesky_autostm import map_spectra
from bluesky_autostm.analysis.spectra import differentiate
from bluesky_autostm.model import SpectralMap
from harness.spectral_surfaces import Surface
from sim_ioc.physics import true_spectra


@dataclass
class MapWatcher:
    """Keeps the first image that it sees, as the simulator knows it, and the latest map."""

    rig: object
    frame: object = None
    stored: SpectralMap | None = None

    def run(self, *arguments, **options):
        self.rig.engine(
            map_spectra(self.rig.stm, *arguments, verbose=False, **options), {"event": [self._watch]}
        )
        return self.rig.run.result

    def _watch(self, name, doc):
        if doc["data"].get("role") == "track" and self.frame is None:
            self.frame = self.rig.scope.frame
        if "measured_didv_nS" in doc["data"]:
            self.stored = SpectralMap.from_data(doc["data"])

    def error(self, sweep):
        """Against a grid without noise or drift, by the present tip, at the places that the image shows."""
        scope, raster, stored = self.rig.scope, self.frame.raster, self.stored
        rows, columns = stored.measured.shape

        def at_cells(values, count):
            return np.interp((np.arange(count) + 0.5) * len(values) / count - 0.5, range(len(values)), values)

        along_nm = at_cells(raster.sweep_nm(scope.environment.hysteresis)[: raster.pixels], columns)
        middles_nm = np.column_stack([at_cells(axis, rows) for axis in self.frame.true_centers_nm.T])
        places_nm = middles_nm[:, None] + np.outer(along_nm, raster.axes[0])
        bias_mV = np.linspace(*sweep.bias_mV, sweep.points)
        truth = differentiate(bias_mV, true_spectra(scope, places_nm, bias_mV)).didv_nS
        truth = truth[..., np.abs(bias_mV[:, None] - stored.bias_mV).argmin(axis=0)]
        return Surface(stored.topography_pm, truth, truth).error(stored.predicted_didv_nS)
