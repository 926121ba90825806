"""What a run holds, as plain data: plans write it, and every reader follows it."""

from .frame import CHANNELS, Frame, device_name
from .records import Hazard, Notice, NoticeKind, Outcome, Result, Role, Setting, Trial, is_clean, setting_of
from .streams import (
    ATOMS,
    FORMAT_VERSION,
    NOTICES,
    PRIMARY,
    RESULT,
    ROWS,
    SURROGATE,
    TRIALS,
    atoms_stream,
    check_format,
    scan_stream,
)

__all__ = [
    "ATOMS",
    "CHANNELS",
    "FORMAT_VERSION",
    "NOTICES",
    "PRIMARY",
    "RESULT",
    "ROWS",
    "SURROGATE",
    "TRIALS",
    "Frame",
    "Hazard",
    "Notice",
    "NoticeKind",
    "Outcome",
    "Result",
    "Role",
    "Setting",
    "Trial",
    "atoms_stream",
    "check_format",
    "device_name",
    "is_clean",
    "scan_stream",
    "setting_of",
]
