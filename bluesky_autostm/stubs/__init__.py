"""The steps that plans are made of. None of them opens a run; `stm_run_wrapper` does."""

from bluesky_autostm.analysis.tip import TipVerdict

from .area_history import AreaHistory
from .area_search import AreaSearch, prepare_area_search, seek_area
from .area_tip import check_tip_on_arrival
from .budget import Budget
from .conditioning import Conditioning
from .drift import Drift
from .following import follow_drift
from .frames import Measurement, take_frame, take_trial
from .lifting import lift_tip, lower_tip
from .pulses import allow_conditioning, mend_tip, pulse
from .run import Ending, Run, prepare_run
from .search_options import SearchOptions
from .searching import search
from .tip_check import check_tip
from .tip_history import TipHistory

__all__ = [
    "AreaHistory",
    "AreaSearch",
    "Budget",
    "Conditioning",
    "Drift",
    "Ending",
    "Measurement",
    "Run",
    "SearchOptions",
    "TipHistory",
    "TipVerdict",
    "allow_conditioning",
    "check_tip",
    "check_tip_on_arrival",
    "follow_drift",
    "lift_tip",
    "lower_tip",
    "mend_tip",
    "prepare_area_search",
    "prepare_run",
    "pulse",
    "search",
    "seek_area",
    "take_frame",
    "take_trial",
]
