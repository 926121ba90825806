"""A scanning tunneling microscope as an ophyd device."""

from ._safe_state import SafeState
from .backend import Backend, Finding, ScanSettings
from .device import STM
from .epics import EpicsSTM, check_epics
from .errors import (
    FrameLost,
    Interrupted,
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
    "EpicsSTM",
    "Finding",
    "FrameLost",
    "Interrupted",
    "LimitError",
    "Limits",
    "LinkLost",
    "ManualChange",
    "NanonisSTM",
    "STMError",
    "SafeState",
    "ScanSettings",
    "TipCrash",
    "WriteRefused",
    "ZDive",
    "check_epics",
    "check_nanonis",
]
