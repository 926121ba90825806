"""What `map_spectra` stores beside its spectra. Whatever is not a measurement has "predicted" in its name."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.floating]


@dataclass(frozen=True, kw_only=True, eq=False)
class MapPreview:
    """A map as it stood, at three biases. Images are [row, column], and cover the run's first survey."""

    bias_mV: Values
    predicted_didv_nS: Values  # [row, column, bias]
    predicted_sd_nS: Values  # how far a measurement would lie from it
    measured: NDArray[np.bool_]
    topography_pm: Values
    size_nm: Values  # (x, y)
    spectra: int  # that it rests on, all taken by one tip
    tip_epoch: int
    expected_error: float  # as in `optimization.Progress`
    target_error: float
    outcome: str

    def to_data(self) -> dict[str, Any]:
        return vars(self) | {"measured": self.measured.astype(np.uint8)}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        own = {item.name: data[item.name] for item in fields(cls)}
        own = {key: np.asarray(value) if np.ndim(value) else value for key, value in own.items()}
        return cls(**own | {"measured": own["measured"].astype(bool)})


@dataclass(frozen=True, kw_only=True, eq=False)
class SpectralMap(MapPreview):
    """The final map, at every bias."""

    measured_didv_nS: Values  # NaN where no spectrum was taken
    quantity: str  # its name; without one, the next three are NaN
    predicted_quantity: Values
    predicted_quantity_sd: Values
    measured_quantity: Values
