"""Peaks in dI/dV, with errors on their energies."""

from dataclasses import dataclass

import numpy as np
import scipy  # which loads `signal`, half a second's work, on first use

from .conductance import Conductance
from .curves import Array
from .fitting import fit_shape, gaussian, lorentzian

SIGMAS = 5.0
_LEAST_PROMINENCE = 0.03  # of the largest dI/dV
_MOST_PEAKS = 12


@dataclass(frozen=True, kw_only=True)
class Peak:
    """A peak in dI/dV.

    Attributes
    ----------
    bias_mV, error_mV
        Its center, and the standard error from noise and from the choice of line shape and background.
    width_mV
        Its full width at half height, with all broadening.
    height_nS
        Its height over the background.
    significance
        Its prominence, in errors.
    """

    bias_mV: float
    error_mV: float
    width_mV: float
    height_nS: float
    significance: float


def find_peaks(conductance: Conductance, *, sigmas: float = SIGMAS) -> tuple[Peak, ...]:
    """Find the peaks of one spectrum, and fit each on a sloping background.

    Parameters
    ----------
    conductance
        From `differentiate`, `calibrate_lockin` or `mean_didv`.
    sigmas
        By how many errors a peak must stand over the valleys on both sides.

    Returns
    -------
    tuple of Peak
        The most prominent first, twelve at most.

    Examples
    --------
    >>> from bluesky_autostm.analysis.spectra import differentiate
    >>> bias = np.linspace(-500, 500, 201)
    >>> current = 0.2 * bias + 20 * np.arctan((bias - 120) / 30)
    >>> [round(peak.bias_mV) for peak in find_peaks(differentiate(bias, current))]
    [120]
    """
    bias, didv, error = conductance.ascending()
    return fit_peaks(bias, didv, error, conductance.width_mV, sigmas=sigmas)


def fit_peaks(
    bias: Array,
    didv: Array,
    error: Array,
    smoothed_mV: float,
    *,
    sigmas: float = SIGMAS,
    background: Array | None = None,
    members: Array | None = None,
) -> tuple[Peak, ...]:
    """The peaks over `background`. If `didv` is the mean of `members`, their scatter enters each error."""
    if len(bias) < 7:
        return ()
    excess = didv if background is None else didv - background
    tops, found = scipy.signal.find_peaks(excess, prominence=_LEAST_PROMINENCE * abs(didv).max(), width=0)
    # The more independent points there are, the further the extreme ones stray by chance.
    chance = max(np.sqrt(2 * np.log(1 + np.ptp(bias) / smoothed_mV)) - 0.75, 2)
    # At the ends the current has not settled, and the filter has only one side. A dip there is no valley.
    doubt = np.where(np.minimum(bias - bias[0], bias[-1] - bias) < smoothed_mV, np.inf, chance) * error
    # The valleys are the lowest of many noisy points, so they are raised by their own error first.
    valleys = np.array(
        [
            max((excess + doubt)[left : top + 1].min(), (excess + doubt)[top : right + 1].min())
            for top, left, right in zip(tops, found["left_bases"], found["right_bases"], strict=True)
        ]
    )
    significance = (excess[tops] - valleys) / error[tops]
    chosen = [at for at in np.argsort(-found["prominences"]) if significance[at] >= sigmas][:_MOST_PEAKS]
    peaks = []
    for at in chosen:
        left, right = np.interp([found["left_ips"][at], found["right_ips"][at]], np.arange(len(bias)), bias)
        top, width = tops[at], max(right - left, smoothed_mV)
        # Each fit stops at the valley before the next peak.
        others = np.sort(tops[chosen])
        before, after = others[others < top], others[others > top]
        first = before[-1] + excess[before[-1] : top].argmin() if len(before) else 0
        last = top + excess[top : after[0]].argmin() if len(after) else len(bias) - 1
        fits = []
        for shape, reach in ((lorentzian, 2.0), (gaussian, 1.5), (lorentzian, 1.0)):
            ends = np.searchsorted(bias, [bias[top] - reach * width, bias[top] + reach * width])
            start, stop = min(max(ends[0], first), top - 3), max(min(ends[1], last), top + 3)
            near = slice(max(start, 0), stop + 1)
            fit = fit_shape(
                shape,
                bias[near],
                excess[near],
                error[near],
                center_mV=bias[top],
                width_mV=width,
                smoothed_mV=smoothed_mV,
            )
            if fit.height_nS > 0 and left <= fit.center_mV <= right:
                fits.append((fit, near))
        if not fits:  # too lopsided for any line shape: the top itself is the best that can be said
            center, spread, height = bias[top], width / 2, found["prominences"][at]
        else:
            best, near = min(fits, key=lambda one: one[0].center_error_mV)
            center, width, height = best.center_mV, best.width_mV, best.height_nS
            spread = best.center_error_mV
            if members is not None and len(members) > 1:
                shifts = members[:, near] @ best.center_response
                spread = max(spread, shifts.std(ddof=1) / np.sqrt(len(shifts)))
            # Tunneling favors the higher energies, which skews any peak by a few percent of its width.
            spread = np.linalg.norm([spread, np.ptp([fit.center_mV for fit, _ in fits]) / 2, 0.03 * width])
        peaks.append(
            Peak(
                bias_mV=float(center),
                error_mV=float(spread),
                width_mV=float(width),
                height_nS=float(height),
                significance=float(significance[at]),
            )
        )
    return tuple(peaks)
