"""The apparent barrier, from the decay of the current with height."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import least_squares

from .curves import Array, as_axis, as_both_directions, both_ways, fold, rms
from .noise import noise_of
from .verdict import judge_sweeps

DECAY_PER_PM = 0.010246  # 2 sqrt(2 m) / hbar, for a barrier of 1 eV
_CLEAN_EV = 3.0  # clean metals give 4 to 5 eV; dirt in the junction yields to the tip, and gives much less
_TOLERANCE = 0.1  # between the directions: 5 pm, which the piezo's hysteresis alone can give
_MOST_MISFIT = 0.1
_SIGMAS = 5.0


@dataclass(frozen=True, kw_only=True)
class Barrier:
    """The apparent barrier of a junction, and the verdict on the curves that gave it.

    Attributes
    ----------
    barrier_eV, error_eV
        The barrier and its standard error; NaN if the current does not decay.
    faults, diagnosis
        As in `SpectrumQuality`, with "not_decaying" and "not_exponential" besides.
    """

    barrier_eV: float
    error_eV: float
    faults: tuple[str, ...]
    diagnosis: str

    @property
    def is_good(self) -> bool:
        """Whether the curves can be trusted."""
        return not self.faults

    @property
    def is_clean(self) -> bool:
        """Whether they also show a clean vacuum junction, of 3 eV or more."""
        return self.is_good and self.barrier_eV >= _CLEAN_EV


def fit_barrier(
    height_pm: ArrayLike, current_pA: ArrayLike, current_back_pA: ArrayLike | None = None
) -> Barrier:
    """Fit an exponential and the amplifier's offset to I-z curves, and judge them.

    Parameters
    ----------
    height_pm
        The tip's height at each point. Positive is further away.
    current_pA, current_back_pA
        The current in each direction, of either sign. A stack of repeats gives their mean barrier.

    Returns
    -------
    Barrier

    Examples
    --------
    >>> height = np.linspace(0, 300, 61)
    >>> barrier = fit_barrier(height, 100 * np.exp(-0.0205 * height))
    >>> round(barrier.barrier_eV, 1), barrier.is_clean
    (4.0, True)
    """
    axis = as_axis(height_pm, "height_pm")
    forward, backward = as_both_directions(axis, current_pA, current_back_pA)
    quality = judge_sweeps(axis, forward, backward, "pm", tolerance=_TOLERANCE)
    faults = dict.fromkeys(quality.faults, "")
    axis, curves, returned = fold(axis, both_ways(forward, backward))
    curves = both_ways(curves, returned).reshape(-1, len(axis))
    # Each curve is fitted alone, since those of a grid differ in size, and may have stopped at different
    # heights.
    known = np.isfinite(curves) & np.isfinite(axis) & ("not_swept" not in faults)
    tried = [_fit(axis[at], curve[at]) for curve, at in zip(curves, known, strict=True) if at.sum() >= 5]
    fits = [fit for fit in tried if fit]

    barrier_eV = error_eV = np.nan
    if len(fits) < len(tried) or not fits:
        faults["not_decaying"] = (
            "The current does not fall as the tip retracts. The tip is in contact or out of range, "
            "or the heights have the wrong sign."
        )
    if fits:
        decays, errors, biases, misfits = np.transpose(fits)
        scatter = max(decays.std() / np.sqrt(max(len(fits) - 1, 1)), rms(errors) / np.sqrt(len(fits)))
        barrier_eV = float(decays.mean() / DECAY_PER_PM) ** 2
        error_eV = float(2 * barrier_eV * np.hypot(scatter, biases.mean()) / decays.mean())
        if (misfit := np.median(misfits)) > _MOST_MISFIT:
            faults["not_exponential"] = (
                f"The current departs from an exponential by {misfit:.0%}. "
                "Something soft is in the junction, or the tip touches; condition the tip."
            )
    sentences = [quality.diagnosis] * bool(quality.faults) + [text for text in faults.values() if text]
    if not faults:
        state = (
            "a clean junction"
            if barrier_eV >= _CLEAN_EV
            else f"under the {_CLEAN_EV:g} eV of a clean junction"
        )
        sentences = [f"The apparent barrier is {barrier_eV:.2f} ± {error_eV:.2f} eV: {state}."]
    return Barrier(
        barrier_eV=barrier_eV, error_eV=error_eV, faults=tuple(faults), diagnosis=" ".join(sentences)
    )


def _fit(height: Array, current: Array) -> tuple[float, float, float, float] | None:
    """The decay per pm, its errors from noise and from the weighting, and the misfit beyond noise."""
    sign = np.sign(current[abs(current).argmax()])
    size, height = sign * current, height - height.min()
    noise = noise_of(height, size)
    strong = size > max(_SIGMAS * noise.min(), 0.05 * size.max())
    if strong.sum() < 3:
        return None
    slope, intercept = np.polyfit(height[strong], np.log(size[strong]), 1)
    if -slope * height.max() < 0.1:
        return None
    # The first decade, in which the tip works, counts most: further out the current depends on the offset.
    weights = 1 / np.hypot(noise, 0.03 * abs(size) + 5e-3 * size.max())
    # The offset can be told from the decay only where the current has died away.
    has_tail = size.min() < 0.02 * size.max()

    def model(terms: Array) -> Array:
        return np.exp(terms[0] - terms[1] * height / height.max()) + has_tail * terms[2] * size.max()

    with np.errstate(over="ignore"):
        start = [intercept, -slope * height.max(), 0]
        found = least_squares(lambda terms: (model(terms) - size) * weights, start, method="lm")
    response = np.linalg.pinv(found.jac)[1] * weights / height.max()
    decay, residuals = found.x[1] / height.max(), found.fun / weights
    error = float(np.linalg.norm(response * np.maximum(noise, abs(residuals))))
    # No decay is a perfect exponential. The error includes how much it changes if all decades count alike.
    even = 1 / np.hypot(noise, 0.03 * abs(size) + 3e-4 * size.max())
    change = np.linalg.lstsq(found.jac * (even / weights)[:, None], residuals * even)[0][1] / height.max()
    if not decay > 3 * error:
        return None
    clear = size > max(_SIGMAS * noise.min(), 0.01 * size.max())
    misfit = np.sqrt(
        max(rms(residuals[clear] / size[clear]) ** 2 - 2 * rms(noise[clear] / size[clear]) ** 2, 0)
    )
    # With a large offset, an exponential can be bent to fit a straight line.
    return float(decay), error, float(change), float(max(misfit, has_tail * abs(found.x[2])))
