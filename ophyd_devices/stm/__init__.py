"""A scanning tunneling microscope as an ophyd device."""

from ._safe_state import SafeState
from ._signals import Channel
from ._survey import Survey
from .backend import Backend, Finding, ScanSettings
from .device import STM
from .epics import EpicsSTM, check_epics
from .errors import (
    FeedbackTimeout,
    FrameLost,
    Interrupted,
    InUse,
    LimitError,
    LinkLost,
    ManualChange,
    STMError,
    TipCrash,
    WriteRefused,
    ZDive,
)
from .limits import Limits
from .nanonis import NanonisSTM, check_nanonis

__all__ = [
    "STM",
    "Backend",
    "Channel",
    "EpicsSTM",
    "FeedbackTimeout",
    "Finding",
    "FrameLost",
    "InUse",
    "Interrupted",
    "LimitError",
    "Limits",
    "LinkLost",
    "ManualChange",
    "NanonisSTM",
    "STMError",
    "SafeState",
    "ScanSettings",
    "Survey",
    "TipCrash",
    "WriteRefused",
    "ZDive",
    "check_epics",
    "check_nanonis",
]
