"""All that can be said at once of a set of bias sweeps: their verdicts, and the features of their mean."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from .comparison import mean_didv, mean_of
from .conductance import Conductance, calibrate_lockin
from .curves import MIN_POINTS, Array, both_ways, split_passes
from .edges import Gap, Onset, find_gap, find_onset
from .peaks import Peak, find_peaks
from .verdict import SpectrumQuality, assess_spectrum


@dataclass(frozen=True, kw_only=True)
class Survey:
    """The verdicts, and the mean dI/dV of the sound spectra. Features are sought only in sound spectra."""

    quality: SpectrumQuality
    derivative: Conductance | None = None
    lockin: Conductance | None = None
    """Calibrated; None if there was no lock-in, or if it does not follow the derivative."""
    peaks: tuple[Peak, ...] = ()
    gap: Gap | None = None
    onset: Onset | None = None


def survey_spectra(bias_mV: Array, current_pA: Array, back_pA: Array | None, lockin: Array | None) -> Survey:
    """Judge spectra, given as `[spectrum, point]`. If none is sound, dI/dV is that of the finished ones."""
    quality = assess_spectrum(bias_mV, current_pA, back_pA)
    is_sound = np.array([one.is_good for one in quality.each])
    current = both_ways(current_pA, back_pA)
    used = is_sound if is_sound.any() else np.isfinite(current).all(axis=1)
    passes = split_passes(bias_mV)
    if not used.any() or len(passes) > 1 or len(passes[0]) < MIN_POINTS:
        return Survey(quality=quality)
    derivative, calibrated = mean_didv(bias_mV, current[used]), None
    if lockin is not None:
        with suppress(ValueError):  # it was off, or measured something else
            calibrated = mean_of(calibrate_lockin(bias_mV, current[used], lockin[used]))
    if not is_sound.any():
        return Survey(quality=quality, derivative=derivative, lockin=calibrated)
    quieter = min(filter(None, (derivative, calibrated)), key=lambda one: np.nanmedian(one.error_nS))
    gap = find_gap(quieter)
    return Survey(
        quality=quality,
        derivative=derivative,
        lockin=calibrated,
        peaks=find_peaks(quieter),
        gap=gap,
        onset=None if gap and gap.coherence_peaks_mV else find_onset(quieter),
    )
