"""The steps that plans are made of. None of them opens a run; `stm_run_wrapper` does."""

from bluesky_autostm.analysis.tip import TipVerdict

from .budget import Budget
from .conditioning import Conditioning
from .drift import Drift
from .following import follow_drift
from .frames import Measurement, take_frame, take_trial
from .pulses import allow_conditioning, mend_tip, pulse
from .run import Ending, Run, prepare_run
from .search_options import SearchOptions
from .searching import search
from .tip_check import check_tip
from .tip_history import TipHistory

__all__ = [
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
    "follow_drift",
    "mend_tip",
    "prepare_run",
    "pulse",
    "search",
    "take_frame",
    "take_trial",
]
