"""A whole grid of spectra from a few of its places, guided by the topography."""

from .mapper import SpectrumMapper
from .prediction import Prediction, Progress

__all__ = ["Prediction", "Progress", "SpectrumMapper"]
