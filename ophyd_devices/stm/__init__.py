"""A scanning tunneling microscope as an ophyd device."""

from ._frame_modes import FrameMode
from ._safe_state import SafeState
from ._signals import Channel
from ._survey import Survey
from .backend import Backend, Finding, ScanSettings
from .device import STM
from .epics import EpicsSTM, check_epics
from .errors import (
    CurrentTooHigh,
    FeedbackTimeout,
    FrameLost,
    Interrupted,
    InUse,
    LimitError,
    LinkLost,
    ManualChange,
    NotOffered,
    SpectrumLost,
    STMError,
    TipCrash,
    WriteRefused,
    ZDive,
)
from .limits import Limits
from .nanonis import NanonisSTM, check_nanonis
from .options import Abilities

__all__ = [
    "STM",
    "Abilities",
    "Backend",
    "Channel",
    "CurrentTooHigh",
    "EpicsSTM",
    "FeedbackTimeout",
    "Finding",
    "FrameLost",
    "FrameMode",
    "InUse",
    "Interrupted",
    "LimitError",
    "Limits",
    "LinkLost",
    "ManualChange",
    "NanonisSTM",
    "NotOffered",
    "STMError",
    "SafeState",
    "ScanSettings",
    "SpectrumLost",
    "Survey",
    "TipCrash",
    "WriteRefused",
    "ZDive",
    "check_epics",
    "check_nanonis",
]
