"""dI/dV of a recorded spectrum, and single numbers from it that can be mapped."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .conductance import Conductance, calibrate_lockin, differentiate
from .edges import find_gap
from .peaks import find_peaks
from .verdict import assess_spectrum

_FEWEST_POINTS = 8
_FLOOR_SHARE = 0.01  # of the highest dI/dV, under which a range has no states

Quantity = Callable[[Conductance], float | None]


@dataclass(frozen=True, kw_only=True, eq=False)
class TwoWayConductance(Conductance):
    """dI/dV as the mean of both directions. Half their difference, `noise_nS`, is a sample of its noise."""

    noise_nS: NDArray[np.floating]

    def on_axis(self, bias_mV: NDArray[np.floating]) -> Self:
        """Interpolate to other biases within the sweep."""
        order = np.argsort(self.bias_mV)
        curves: dict[str, Any] = {
            name: np.interp(bias_mV, self.bias_mV[order], getattr(self, name)[order])
            for name in ("didv_nS", "error_nS", "noise_nS")
        }
        return replace(self, bias_mV=np.asarray(bias_mV, np.float64), **curves)


def conductance_of(spectrum: Any) -> TwoWayConductance:
    """Return dI/dV of a `Spectrum`, or of one row of `StoredRun.spectra()`: by the lock-in, if that worked.

    It is scaled back to the height at which the sweep began.
    """
    bias_mV, out_pA, back_pA = map(
        np.asarray, (spectrum.bias_mV, spectrum.current_pA, spectrum.current_back_pA)
    )
    # At every bias, the mean of both directions has drifted half as far as the end of the sweep.
    undrift = math.exp(np.nan_to_num(assess_spectrum(bias_mV, out_pA, back_pA).drift) / 2)
    out_pA, back_pA = undrift * out_pA, undrift * back_pA
    if spectrum.lockin_mV:
        lockin_pA = np.array([spectrum.lockin_pA, spectrum.lockin_back_pA])
        with suppress(ValueError):  # its signal does not follow the current, whose slope then serves
            mean = calibrate_lockin(bias_mV, (out_pA + back_pA) / 2, lockin_pA.mean(axis=0))
            gain = mean.didv_nS.std() / (lockin_pA.mean(axis=0).std() or 1)
            return TwoWayConductance(**vars(mean), noise_nS=gain * (lockin_pA[0] - lockin_pA[1]) / 2)
    mean, noise = differentiate(bias_mV, out_pA, back_pA), differentiate(bias_mV, (out_pA - back_pA) / 2)
    whole = TwoWayConductance(**vars(mean), noise_nS=noise.didv_nS)
    # At the ends the slope is extrapolated: four times as noisy, and bent by the sweep's turn.
    from_end_mV = np.abs(whole.bias_mV[:, None] - whole.bias_mV[[0, -1]]).min(axis=1)
    inner_mV = whole.bias_mV[from_end_mV > 0.55 * whole.width_mV]
    return whole.on_axis(inner_mV) if len(inner_mV) >= _FEWEST_POINTS else whole


def _didv_at(bias_mV: float, conductance: Conductance) -> float:
    order = np.argsort(conductance.bias_mV)
    return float(np.interp(bias_mV, conductance.bias_mV[order], conductance.didv_nS[order]))


def _gap_mV(conductance: Conductance) -> float:
    """Return 0 without a gap, and NaN for one that runs past an end of the sweep."""
    if gap := find_gap(conductance):
        return float(gap.width_mV)
    _, didv_nS, error_nS = conductance.ascending()
    count = max(len(didv_nS) // 10, 1)
    floor_nS = max(_FLOOR_SHARE * didv_nS.max(), 2 * np.median(error_nS) / math.sqrt(count))
    return math.nan if min(abs(didv_nS[:count].mean()), abs(didv_nS[-count:].mean())) < floor_nS else 0.0


_NAMED: dict[str, Quantity] = {
    "gap_mV": _gap_mV,
    "peak_mV": lambda conductance: next((peak.bias_mV for peak in find_peaks(conductance)), math.nan),
    "peak_nS": lambda conductance: next((peak.height_nS for peak in find_peaks(conductance)), 0.0),
}


def quantity_of(stated: Any, sweep_mV: tuple[float, float]) -> tuple[Quantity | None, str]:
    """Return the function and the name for a plan's `quantity`: a name, a bias, a function, or None."""
    if stated is None:
        return None, ""
    if callable(stated):
        return stated, getattr(stated, "__name__", type(stated).__name__)
    if isinstance(stated, str) and stated in _NAMED:
        return _NAMED[stated], stated
    low_mV, high_mV = sorted(sweep_mV)
    if isinstance(stated, Real) and not isinstance(stated, bool) and low_mV <= float(stated) <= high_mV:
        return partial(_didv_at, float(stated)), f"dI/dV at {stated:g} mV, in nS"
    raise ValueError(
        f"quantity is {stated!r}. Give one of {list(_NAMED)}, a bias from {low_mV:g} to {high_mV:g} mV at "
        "which to take dI/dV, or a function of a Conductance."
    )
