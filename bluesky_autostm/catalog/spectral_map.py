"""A run's map of spectra as one labelled array."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bluesky_autostm.analysis.spectra.quantities import TwoWayConductance, conductance_of
from bluesky_autostm.model import MAP_PREVIEWS, SPECTRAL_MAP, UNKNOWN_TIP, MapPreview, SpectralMap, Verdict

from .map_builder import MapBuilder, MapGoal, MapGrid
from .run import StoredRun
from .surveys import read_surveys, read_verdicts

if TYPE_CHECKING:
    import xarray as xr


def read_spectral_map(run: StoredRun) -> SpectralMap | None:
    """Return the stored map. If `map_spectra` was cut short, predict it from the run's own spectra."""
    if run.rows(SPECTRAL_MAP):
        return SpectralMap.from_data(run.event(SPECTRAL_MAP, -1))
    if run.start.get("plan_name") != "map_spectra" or not (spectra := list(mapped_spectra(run))):
        return None
    asked, epochs = run.start["plan_args"], [verdict.tip_epoch for verdict, _ in spectra]
    grid, epoch = grid_of(run), max(set(epochs), key=epochs.count)
    assert grid
    if run.rows(MAP_PREVIEWS):  # a resumed run's places lie on an earlier run's image
        grid = replace(grid, topography_pm=MapPreview.from_data(run.event(MAP_PREVIEWS, -1)).topography_pm)
    builder = MapBuilder(grid, MapGoal(target_error=asked["target_error"]), epoch)
    for verdict, conductance in spectra:
        if verdict.tip_epoch == epoch:
            builder.add(grid.place_of(verdict.target), conductance)
    return replace(builder.final(), outcome="unfinished")


def grid_of(run: StoredRun) -> MapGrid | None:
    """Return the grid over the first survey of a run of `map_spectra`; None if it got none."""
    for survey in read_surveys(run):
        return MapGrid.over(run.frame(survey.stream, survey.index), tuple(run.start["plan_args"]["pixels"]))
    return None


def mapped_spectra(run: StoredRun) -> Iterator[tuple[Verdict, TwoWayConductance]]:
    """Yield the good spectra of the grid's places whose tip is known, in order."""
    verdicts = [
        v for v in read_verdicts(run) if v.is_good and v.role == "point" and v.tip_epoch != UNKNOWN_TIP
    ]
    if verdicts:
        spectra = run.spectra(verdicts[0].stream)
        for verdict in verdicts:
            yield verdict, conductance_of(spectra.isel(spectrum=verdict.index))


def spectral_map_dataset(stored: SpectralMap) -> "xr.Dataset":
    """See `StoredRun.spectral_map`."""
    import xarray as xr

    image, cube = ("y_nm", "x_nm"), ("y_nm", "x_nm", "bias_mV")
    names = ["predicted_didv_nS", "predicted_sd_nS", "measured_didv_nS"]
    data: dict[str, tuple] = {name: (cube, getattr(stored, name), {"units": "nS"}) for name in names}
    data |= {
        "measured": (image, stored.measured),
        "topography_pm": (image, stored.topography_pm, {"units": "pm"}),
    }
    if stored.quantity:
        for name in ("predicted_quantity", "predicted_quantity_sd", "measured_quantity"):
            data[name] = (image, getattr(stored, name), {"quantity": stored.quantity})
    coords = {
        name: (np.arange(count) + 0.5) * size_nm / count
        for name, count, size_nm in zip(image, stored.measured.shape, stored.size_nm[::-1], strict=True)
    }
    attrs = ("spectra", "tip_epoch", "expected_error", "target_error", "outcome", "quantity")
    return xr.Dataset(
        data, coords | {"bias_mV": stored.bias_mV}, {key: getattr(stored, key) for key in attrs}
    )
