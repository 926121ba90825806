"""What the mapper says about the map."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from .grid import Array

Outcome = Literal["mapping", "reached", "uniform", "scatter", "complete"]


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """Predicted values at every place of the grid. None of them is a measurement.

    Attributes
    ----------
    mean
        [row, column, point] for spectra, and [row, column] for a quantity. At a measured place it is the
        measurement with its noise reduced.
    sd
        How far a measurement would lie from `mean`, its noise included: 90% lie within 1.645 `sd`.
    measured
        [row, column], True where a spectrum was ingested.
    """

    mean: Array
    sd: Array
    measured: NDArray[np.bool_]


@dataclass(frozen=True, kw_only=True)
class Progress:
    """How good the map is, as last estimated.

    Attributes
    ----------
    outcome
        "mapping": more spectra are worth taking. "reached": the target is met. "uniform": the spectra differ
        by little but noise. "scatter": what is left varies from pixel to pixel, and only measuring every
        place would map it. "complete": no place is left.
    expected_error
        The rms error of the predicted spectra, over their rms deviation from the mean spectrum, both without
        noise. Predicting the mean everywhere scores 1. When a maximum is sought, it is how much higher
        the maximum may still be, in standard deviations of the map.
    noise_share
        The share of the spectra's variance that is noise, or scatter from pixel to pixel.
    spectra
        How many places the estimate rests on.
    """

    outcome: Outcome = "mapping"
    expected_error: float = 1.0
    noise_share: float = 0.0
    spectra: int = 0
