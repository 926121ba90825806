"""The edges of a gap, and the onset of a band."""

from dataclasses import dataclass

import numpy as np
import scipy  # which loads `signal`, half a second's work, on first use
from scipy.ndimage import uniform_filter1d

from .conductance import Conductance
from .curves import RESOLVING_POINTS, Array, runs_of
from .fitting import fit_shape, step
from .peaks import SIGMAS, find_peaks

_DEEPEST_FLOOR = 0.25  # of the lower shoulder; a shallower dip is no gap
_LEAST_RISE = 0.01  # of the lower shoulder; in a quiet spectrum, the edges are where dI/dV reaches this
_WIDEST_STEP = 0.2  # of the sweep; a wider one cannot be told from a slope
_LEAST_STEP = 0.1  # of dI/dV on the step's upper side
_WIDEST_SUPERCONDUCTOR_MV = 100.0  # the cuprates stay under this


@dataclass(frozen=True, kw_only=True)
class Gap:
    """A range of bias without states.

    Attributes
    ----------
    edges_mV, errors_mV
        Where dI/dV rises out of the floor, below and above, and the standard errors.
    coherence_peaks_mV
        For a superconductor, the peaks on either side; otherwise None. Half their distance is the gap
        parameter, or the sum of the tip's and the sample's.
    """

    edges_mV: tuple[float, float]
    errors_mV: tuple[float, float]
    coherence_peaks_mV: tuple[float, float] | None = None

    @property
    def width_mV(self) -> float:
        """The distance of the coherence peaks where there are any, and otherwise that of the edges."""
        lower, upper = self.coherence_peaks_mV or self.edges_mV
        return upper - lower


@dataclass(frozen=True, kw_only=True)
class Onset:
    """A step in dI/dV: its middle with an error, its full width, and its height toward positive bias."""

    bias_mV: float
    error_mV: float
    width_mV: float
    height_nS: float


def find_gap(conductance: Conductance) -> Gap | None:
    """Find the gap of one spectrum: the widest range in which dI/dV stays on its floor.

    Each edge is where a line fitted to the logarithm of the rise meets the floor plus three errors, or 1% of
    the lower shoulder if that is more. So the gap of a noisy spectrum comes out wider.

    Parameters
    ----------
    conductance
        From `differentiate`, `calibrate_lockin` or `mean_didv`.

    Returns
    -------
    Gap or None
        None unless both edges lie within the sweep.

    Examples
    --------
    >>> from bluesky_autostm.analysis.spectra import differentiate
    >>> bias = np.linspace(-1000, 1000, 401)
    >>> gap = find_gap(differentiate(bias, bias - np.clip(bias, -300, 500), width_mV=10))
    >>> np.round(gap.edges_mV, -2).tolist()
    [-300.0, 500.0]
    """
    bias, didv, error = conductance.ascending()
    if len(bias) < RESOLVING_POINTS:
        return None
    smooth = uniform_filter1d(didv, max(3, len(bias) // 50))
    shoulders = np.minimum(np.maximum.accumulate(smooth), np.maximum.accumulate(smooth[::-1])[::-1])
    # Negative dI/dV beside a peak is no floor.
    lowest = int(np.argmax(shoulders - abs(smooth) - 2 * error))
    shoulder = shoulders[lowest]
    if shoulder <= 0:
        return None
    is_low = abs(smooth) < abs(smooth[lowest]) + 0.05 * shoulder
    floor, noise = float(np.median(didv[is_low])), float(np.median(error[is_low]))
    if floor > _DEEPEST_FLOOR * shoulder or shoulder - floor < 2 * SIGMAS * noise:
        return None
    rise = max(3 * noise, _LEAST_RISE * shoulder)
    # One noisy point does not end the gap: it ends where dI/dV goes on to twice the threshold.
    runs = runs_of(didv - floor < 2 * rise)
    runs = runs[(runs[:, 0] > 0) & (runs[:, 1] < len(bias))]
    if not len(runs):
        return None
    first, end = max(runs, key=lambda run: bias[run[1] - 1] - bias[run[0]])
    middle = (first + end) // 2
    outward = (slice(middle, None, -1), slice(middle, None))
    (lower, lower_error), (upper, upper_error) = (
        _edge(bias[side], didv[side] - floor, rise) for side in outward
    )
    peaks = _coherence_peaks(conductance, lower, upper)
    # The bottom of a V is narrow beside the distance in which dI/dV goes on to rise as much again, and again.
    higher = min(4 * rise, shoulder / 3)
    wider = np.ptp([_edge(bias[side], didv[side] - floor, higher)[0] for side in outward])
    if peaks is None and upper - lower < max((rise / higher + 0.3) * wider, 2 * conductance.width_mV):
        return None
    blur = conductance.width_mV / 2
    return Gap(
        edges_mV=(lower, upper),
        errors_mV=(float(np.hypot(lower_error, blur)), float(np.hypot(upper_error, blur))),
        coherence_peaks_mV=peaks,
    )


def _edge(bias: Array, above_floor: Array, rise: float) -> tuple[float, float]:
    """Going outward, where dI/dV passes `rise` for good, and the error if `rise` is off by a third."""
    clear = int(np.argmax(above_floor >= min(2 * rise, above_floor.max())))
    below = np.flatnonzero(above_floor[:clear] < rise)
    first = below[-1] if len(below) else 0
    last = max(int(np.argmax(above_floor >= min(3 * rise, above_floor.max()))), first + 1)
    logs = np.log(np.maximum(above_floor[first : last + 1] / rise, 1 / 3))
    flank = bias[first : last + 1]
    if len(flank) < 2 or np.ptp(logs) == 0:
        return float(bias[first]), 0.0
    per_e_fold, crossing = np.polyfit(logs, flank, 1)
    return float(np.clip(crossing, flank.min(), flank.max())), abs(per_e_fold) / 3


def _coherence_peaks(conductance: Conductance, lower: float, upper: float) -> tuple[float, float] | None:
    """The outermost strong peaks that lie opposite each other around zero. Impurity states lie inside."""
    if not -_WIDEST_SUPERCONDUCTOR_MV < lower < 0 < upper:
        return None
    peaks = find_peaks(conductance)
    strong = sorted(peak.bias_mV for peak in peaks if peak.height_nS > 0.1 * peaks[0].height_nS)
    for below in (bias for bias in strong if -_WIDEST_SUPERCONDUCTOR_MV < bias < lower):
        for above in (bias for bias in reversed(strong) if bias > upper):
            if abs(above + below) < 0.1 * (above - below):
                return below, above
    return None


def find_onset(conductance: Conductance, *, between_mV: tuple[float, float] | None = None) -> Onset | None:
    """Find the clearest step in dI/dV, such as the onset of a surface state.

    Parameters
    ----------
    conductance
        From `differentiate`, `calibrate_lockin` or `mean_didv`.
    between_mV
        Where to look; by default everywhere.

    Returns
    -------
    Onset or None
        None if no step stands out of the noise, other than the flanks of peaks.

    Examples
    --------
    >>> from bluesky_autostm.analysis.spectra import differentiate
    >>> bias = np.linspace(-200, 200, 401)
    >>> round(find_onset(differentiate(bias, bias + np.maximum(bias + 67, 0))).bias_mV)
    -67
    """
    bias, didv, error = conductance.ascending()
    if len(bias) < RESOLVING_POINTS:
        return None
    lowest, highest = sorted(between_mV or (-np.inf, np.inf))
    reach = max(3, len(bias) // 30)
    slope = np.gradient(uniform_filter1d(uniform_filter1d(didv, reach), reach), bias)
    found = []
    for signed in (slope, -slope):
        tops, shapes = scipy.signal.find_peaks(signed, height=0, width=0)
        allowed = np.flatnonzero((bias[tops] >= lowest) & (bias[tops] <= highest))
        for at in allowed[np.argsort(-(shapes["prominences"] * shapes["widths"])[allowed])][:3]:
            width_mV = shapes["widths"][at] * np.gradient(bias)[tops[at]]
            found.append(_fit_step(bias, didv, error, bias[tops[at]], width_mV, conductance.width_mV))
    return max(filter(None, found), key=lambda one: one[0], default=(0, None))[1]


def _fit_step(
    bias: Array, didv: Array, error: Array, center_mV: float, width_mV: float, smoothed_mV: float
) -> tuple[float, Onset] | None:
    """A step near `center_mV` and its height as a share of dI/dV, if it is one."""
    distance = (bias - center_mV) / width_mV
    below, above = (distance > -4) & (distance < -0.7), (distance > 0.7) & (distance < 4)
    if distance[0] > -1.5 or distance[-1] < 1.5 or min(below.sum(), above.sum()) < 3:
        return None
    narrow, wide = (
        fit_shape(
            step,
            bias[near],
            didv[near],
            np.full(near.sum(), error[near].mean()),
            center_mV=center_mV,
            width_mV=width_mV,
            smoothed_mV=smoothed_mV,
            sloped=False,
        )
        for near in (abs(distance) < max(reach, np.sort(abs(distance))[7]) for reach in (1.2, 2.0))
    )
    height, level = narrow.height_nS, max(abs(np.median(didv[below])), abs(np.median(didv[above])))
    if abs(height) <= max(SIGMAS * narrow.height_error_nS, _LEAST_STEP * level):
        return None
    # Beyond a step dI/dV stays where it got to. Beyond a peak's flank it falls back, and on a slope it goes
    # on.
    lasting = (np.median(didv[above]) - np.median(didv[below])) / height
    if not 0.4 < lasting < 1.5 or abs(narrow.center_mV - center_mV) > width_mV / 2:
        return None
    error_mV = np.linalg.norm([narrow.center_error_mV, wide.center_mV - narrow.center_mV, 0.03 * width_mV])
    if error_mV > width_mV / 5 or narrow.width_mV > _WIDEST_STEP * np.ptp(bias):
        return None
    onset = Onset(
        bias_mV=narrow.center_mV, error_mV=float(error_mV), width_mV=narrow.width_mV, height_nS=height
    )
    return min(lasting, 1) * abs(height) / level, onset
