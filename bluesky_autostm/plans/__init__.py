"""Bluesky plans. Each opens one run, and is made of the stubs in `bluesky_autostm.stubs`."""

from ._bias_series import bias_series
from ._condition_tip import condition_tip
from ._explore import explore
from ._find_area import find_area
from ._map_spectra import map_spectra
from ._measure_spectra import measure_spectra
from ._track import track
from ._tune import tune
from ._wrapper import stm_run_wrapper

__all__ = [
    "bias_series",
    "condition_tip",
    "explore",
    "find_area",
    "map_spectra",
    "measure_spectra",
    "stm_run_wrapper",
    "track",
    "tune",
]
