"""Turns one tip's spectra into the records of a map: during a run, or afterwards if it was cut short."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from bluesky_autostm.analysis.spectra.quantities import Quantity, TwoWayConductance
from bluesky_autostm.model import Frame, MapPreview, SpectralMap
from bluesky_autostm.optimization import Prediction, SpectrumMapper

Place = tuple[int, int]

_PREVIEW_BIASES = 3


@dataclass(frozen=True, kw_only=True, eq=False)
class MapGrid:
    """The centers of equal cells that cover a frame, and the height that its trace shows at each.

    Examples
    --------
    >>> grid = MapGrid.over(site.frame, (64, 48))  # columns, rows  # doctest: +SKIP
    """

    frame: Frame
    xy_px: NDArray[np.floating]  # [row, column, (x, y)] in the frame
    topography_pm: NDArray[np.floating]

    @classmethod
    def over(cls, frame: Frame, pixels: tuple[int, int]) -> "MapGrid":
        cell_px = np.divide(frame.z_pm.shape, pixels[::-1])
        centers_px = (np.indices(pixels[::-1]) + 0.5) * cell_px[:, None, None] - 0.5
        # A spectrum is of a point, not of its cell, so the height is smoothed only enough to calm the noise.
        smooth_pm = ndimage.gaussian_filter(frame.z_pm.astype(float), cell_px / 4)
        topography_pm = ndimage.map_coordinates(smooth_pm, centers_px, order=1, mode="nearest")
        return cls(frame=frame, xy_px=np.moveaxis(centers_px[::-1], 0, -1), topography_pm=topography_pm)

    def number_of(self, place: Place) -> int:
        """Return what a `Verdict` has as its target."""
        return place[0] * self.topography_pm.shape[1] + place[1]

    def place_of(self, number: int) -> Place:
        return divmod(number, self.topography_pm.shape[1])


@dataclass(frozen=True, kw_only=True)
class MapGoal:
    """What a map is for. The fields are those of `SpectrumMapper`, but `quantity` takes a `Conductance`.

    Examples
    --------
    >>> goal = MapGoal(quantity=lambda each: each.didv_nS.max(), quantity_name="top", goal="maximum")
    """

    target_error: float = 0.25
    quantity: Quantity | None = None
    quantity_name: str = ""
    goal: Literal["map", "maximum"] = "map"
    travel_cost: float = 0.0
    seed: int = 0


class MapBuilder:
    """A `SpectrumMapper`, and the spectra that it has been given."""

    def __init__(self, grid: MapGrid, goal: MapGoal, tip_epoch: int) -> None:
        self.grid, self.goal, self.tip_epoch = grid, goal, tip_epoch
        self.spectra: dict[Place, TwoWayConductance] = {}
        self._quantities = np.full(grid.topography_pm.shape, np.nan, np.float32)
        self._newest_quantity: float | None = None
        self.mapper = self._new_mapper()

    @property
    def bias_mV(self) -> NDArray[np.floating]:
        return next(iter(self.spectra.values())).bias_mV

    def add(self, place: Place, conductance: TwoWayConductance) -> None:
        """Learn a spectrum. If the sweep has been narrowed, the whole map is."""
        if self.spectra and np.ptp(conductance.bias_mV) < 0.999 * np.ptp(self.bias_mV):
            earlier, self.spectra, self.mapper = self.spectra, {}, self._new_mapper()
            for old_place, old in earlier.items():
                self.add(old_place, old.on_axis(conductance.bias_mV))
        elif self.spectra:
            conductance = conductance.on_axis(self.bias_mV)
        self._newest_quantity = self.goal.quantity(conductance) if self.goal.quantity else None
        self.mapper.ingest(place, conductance.didv_nS, noise=conductance.noise_nS)
        self.spectra[place] = conductance
        self._quantities[place] = np.nan if self._newest_quantity is None else self._newest_quantity

    def without(self, places: set[Place]) -> "MapBuilder":
        builder = MapBuilder(self.grid, self.goal, self.tip_epoch)
        for place, conductance in self.spectra.items():
            if place not in places:
                builder.add(place, conductance)
        return builder

    def preview(self) -> MapPreview:
        """Return the map at the bias where it varies most, in each third of the sweep."""
        prediction = self.mapper.predict()
        spread = prediction.mean.std(axis=(0, 1))
        chosen = [part[spread[part].argmax()] for part in np.array_split(range(len(spread)), _PREVIEW_BIASES)]
        return MapPreview(**self._shared(prediction, chosen))

    def final(self) -> SpectralMap:
        prediction = self.mapper.predict()
        measured_nS = np.full(prediction.mean.shape, np.nan, np.float32)
        for place, conductance in self.spectra.items():
            measured_nS[place] = conductance.didv_nS
        quantity = replace(prediction, mean=self._quantities * np.nan, sd=self._quantities * np.nan)
        if self.mapper.best:
            quantity = self.mapper.predict_quantity()
        return SpectralMap(
            **self._shared(prediction, slice(None)),
            measured_didv_nS=measured_nS,
            quantity=self.goal.quantity_name,
            predicted_quantity=quantity.mean.astype(np.float32),
            predicted_quantity_sd=quantity.sd.astype(np.float32),
            measured_quantity=self._quantities,
        )

    def _shared(self, prediction: Prediction, biases: Any) -> dict[str, Any]:
        return {
            "bias_mV": self.bias_mV[biases],
            "predicted_didv_nS": prediction.mean[..., biases].astype(np.float32),
            "predicted_sd_nS": prediction.sd[..., biases].astype(np.float32),
            "measured": prediction.measured,
            "topography_pm": self.grid.topography_pm.astype(np.float32),
            "size_nm": np.array(self.grid.frame.size_nm, float),
            "spectra": len(self.spectra),
            "tip_epoch": self.tip_epoch,
            "expected_error": self.mapper.progress.expected_error,
            "target_error": float(self.goal.target_error),
            "outcome": self.mapper.progress.outcome,
        }

    def _new_mapper(self) -> SpectrumMapper:
        goal = self.goal
        return SpectrumMapper(
            self.grid.topography_pm,
            goal.seed,
            target_error=goal.target_error,
            # The quantity needs the biases and the errors too, so `add` has computed it already.
            quantity=(lambda _: self._newest_quantity) if goal.quantity else None,
            goal=goal.goal,
            travel_cost=goal.travel_cost,
        )
