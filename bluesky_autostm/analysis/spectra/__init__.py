"""Tunneling spectra: their verdict, dI/dV, peaks, gaps, barriers, and comparisons among them."""

from .barrier import Barrier, fit_barrier
from .comparison import KindSpectrum, SpectrumChange, compare_spectra, compare_with_clean, mean_didv
from .conductance import Conductance, calibrate_lockin, differentiate, normalize_didv
from .edges import Gap, Onset, find_gap, find_onset
from .peaks import Peak, find_peaks
from .verdict import SpectrumQuality, assess_spectrum

__all__ = [
    "Barrier",
    "Conductance",
    "Gap",
    "KindSpectrum",
    "Onset",
    "Peak",
    "SpectrumChange",
    "SpectrumQuality",
    "assess_spectrum",
    "calibrate_lockin",
    "compare_spectra",
    "compare_with_clean",
    "differentiate",
    "find_gap",
    "find_onset",
    "find_peaks",
    "fit_barrier",
    "mean_didv",
    "normalize_didv",
]
