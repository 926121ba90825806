"""The steps that plans are made of. None of them opens a run; `stm_run_wrapper` does."""

from bluesky_autostm.analysis.tip import TipVerdict

from .aiming import aim_at
from .area_history import AreaHistory
from .area_search import AreaSearch, prepare_area_search, seek_area
from .area_tip import check_tip_on_arrival
from .budget import Budget
from .conditioning import Conditioning
from .drift import Drift
from .following import follow_drift
from .frames import Measurement, take_frame, take_trial
from .lifting import lift_tip, lower_tip
from .mapping import MapGoal, MapGrid, measure_map
from .measuring import measure_defects, measure_targets
from .night import Night
from .night_steps import prepare_night, take_step
from .pulses import allow_conditioning, mend_tip, pulse
from .run import Ending, Run, prepare_run
from .search_options import SearchOptions
from .searching import search
from .site import Site, Target
from .spectra import JudgedSpectrum, measure_at, take_spectrum
from .spectra_history import SpectraHistory
from .spectra_run import SpectraRun, prepare_spectra
from .surveying import survey_area
from .tip_check import check_tip
from .tip_history import TipHistory
from .tip_watch import watch_tip

__all__ = [
    "AreaHistory",
    "AreaSearch",
    "Budget",
    "Conditioning",
    "Drift",
    "Ending",
    "JudgedSpectrum",
    "MapGoal",
    "MapGrid",
    "Measurement",
    "Night",
    "Run",
    "SearchOptions",
    "Site",
    "SpectraHistory",
    "SpectraRun",
    "Target",
    "TipHistory",
    "TipVerdict",
    "aim_at",
    "allow_conditioning",
    "check_tip",
    "check_tip_on_arrival",
    "follow_drift",
    "lift_tip",
    "lower_tip",
    "measure_at",
    "measure_defects",
    "measure_map",
    "measure_targets",
    "mend_tip",
    "prepare_area_search",
    "prepare_night",
    "prepare_run",
    "prepare_spectra",
    "pulse",
    "search",
    "seek_area",
    "survey_area",
    "take_frame",
    "take_spectrum",
    "take_step",
    "take_trial",
    "watch_tip",
]
