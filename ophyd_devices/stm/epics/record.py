"""What one read of a PV says: its value, its alarm, and perhaps its units and drive limits."""

import math
from dataclasses import dataclass
from typing import Any

import caproto as ca
import numpy as np

from ..errors import LinkLost, WriteRefused


@dataclass(frozen=True)
class Record:
    """A PV as it was read. `units` and `drive_limits` need a read `with_limits`."""

    name: str
    reply: Any  # caproto's

    @property
    def data(self) -> np.ndarray:
        return self.reply.data

    @property
    def value(self) -> float:
        return float(self.data[0]) if len(self.data) else math.nan

    @property
    def text(self) -> str:
        return bytes(self.data).partition(b"\0")[0].decode(errors="replace")

    @property
    def units(self) -> str:
        raw = bytes(getattr(self.reply.metadata, "units", b"")).partition(b"\0")[0]
        return raw.replace("°".encode(), "°".encode("latin-1")).decode("latin-1").strip()

    @property
    def drive_limits(self) -> tuple[float, float]:
        """The record's DRVL and DRVH, which it ignores unless DRVH is the greater."""
        low, high = (getattr(self.reply.metadata, f"{end}_ctrl_limit", 0) for end in ("lower", "upper"))
        return (float(low), float(high)) if low < high else (-math.inf, math.inf)

    @property
    def undefined(self) -> bool:
        """Whether the record was never processed. A database may give that any severity, or none."""
        return self.reply.metadata.status == ca.AlarmStatus.UDF

    @property
    def fault(self) -> str:
        """Say why the record is out of touch with its hardware, or return an empty string."""
        if self.reply.metadata.status == ca.AlarmStatus.DISABLE:
            return f"{self.name} is disabled"
        if self.reply.metadata.severity == ca.AlarmSeverity.INVALID_ALARM and not self.undefined:
            return f"{self.name} is INVALID"
        return ""

    def require_reading(self, *, allow_undefined: bool = False) -> None:
        """Raise unless the value came from the instrument."""
        if self.fault:
            raise LinkLost(f"{self.fault}. Check the IOC's link to the controller.")
        if self.undefined and not allow_undefined:
            raise LinkLost(
                f"{self.name} has never been processed (UDF), so its value is not a reading. "
                "Connect the record to the controller, and give it a SCAN or PINI."
            )

    def require_within_limits(self, value: float) -> None:
        """Raise for a value that the record would clip: EPICS reports such a write as a success."""
        low, high = self.drive_limits
        if not low <= value <= high:
            raise WriteRefused(
                f"{self.name} would clip {value:g} to its drive limits, {low:g} to {high:g}, so it was not "
                "written. Ask for a value within them, or widen DRVL and DRVH in the IOC."
            )

    def require_written(self) -> None:
        """Raise if the write just made did not reach the hardware, which EPICS reports only by an alarm."""
        if self.fault:
            raise WriteRefused(f"{self.fault} after a write. Check the IOC's link to the controller.")
