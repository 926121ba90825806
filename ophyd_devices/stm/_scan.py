"""The device's `scan` component: where and how fast the tip scans."""

from dataclasses import asdict
from typing import Any

from ophyd import Component, Device

from ._frames import scan_of
from ._jobs import Status
from ._signals import Count, Pair, Part, Setting
from .backend import ScanSettings
from .errors import LimitError


class Scan(Part, Device):
    """The frame and the raster. Set one value, a pair, or all as `ScanSettings`."""

    width = Component(Setting, field="width_nm", units="nm")
    height = Component(Setting, field="height_nm", units="nm")
    center_x = Component(Setting, field="center_x_nm", units="nm")
    center_y = Component(Setting, field="center_y_nm", units="nm")
    angle = Component(Setting, field="angle_deg", units="deg")
    pixels = Component(Count, field="pixels", cast=int)
    lines = Component(Count, field="lines", cast=int)
    speed = Component(Setting, field="speed_nm_per_s", units="nm/s")
    size = Component(Pair, fields=("width_nm", "height_nm"), units="nm", kind="omitted")
    center = Component(Pair, fields=("center_x_nm", "center_y_nm"), units="nm", kind="omitted")

    @property
    def hints(self) -> dict[str, list[str]]:
        return {"fields": []}

    def settings(self) -> ScanSettings:
        """Read all the settings afresh."""
        return self.root.backend.scan_settings()

    def locate(self) -> dict[str, ScanSettings]:
        """Return the present settings as "readback", and the operator's as "setpoint".

        They differ during a run, and after one that could not put the operator's back.
        """
        present = self.settings()
        return {"setpoint": scan_of(self.root._gate.operators_settings(asdict(present))), "readback": present}

    def check_value(self, settings: ScanSettings) -> None:
        if not isinstance(settings, ScanSettings):
            raise LimitError(f"scan takes a ScanSettings, not {settings!r}. Start from scan.settings().")
        self.root.limits.check_scan(settings)

    def set(self, settings: ScanSettings) -> Status:
        """Change all the settings. Frames of another shape must then go to another stream."""
        if not isinstance(settings, ScanSettings):
            self.check_value(settings)
        return self.root._gate.change(self, asdict(settings), gather=False)

    def put(self, settings: ScanSettings, **kwargs: Any) -> None:
        self._wait(self.set(settings))
