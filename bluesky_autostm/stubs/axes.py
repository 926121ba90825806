"""Settings that are tuned besides bias and setpoint."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np
from bluesky import plan_stubs as bps
from bluesky.protocols import Checkable, Movable
from bluesky.utils import MsgGenerator

from ophyd_devices.stm import STM, ScanSettings

from .messages import read_value

_OWN = {"speed": "scan.speed", "gain": "gain"}


class Axes:
    """Further axes, each given as "speed", "gain" or any movable device, with its (lowest, highest)."""

    def __init__(self, stm: STM, axes: Mapping[Any, Sequence[float]] | None = None) -> None:
        self._speed = stm.scan.speed
        self._movables: dict[str, Any] = {}
        self.bounds: dict[str, list[float]] = {}
        own_names: dict[str, str] = {attrgetter(path)(stm).name: name for name, path in _OWN.items()}
        for axis, bounds in (axes or {}).items():
            movable: Any = attrgetter(_OWN[axis])(stm) if axis in _OWN else axis
            if not isinstance(movable, Movable) or (
                getattr(movable, "root", None) is stm and movable.name not in own_names  # type: ignore[attr-defined]
            ):
                raise ValueError(
                    f'{getattr(axis, "name", axis)!r} cannot be an axis. Use "speed", "gain", '
                    "or another movable device itself, rather than its name."
                )
            if np.shape(bounds) != (2,):
                raise ValueError(f"An axis needs its range as (lowest, highest), not {bounds!r}.")
            if isinstance(movable, Checkable):
                for end in bounds:
                    movable.check_value(end)
            name = str(own_names.get(movable.name, movable.name))  # type: ignore[attr-defined]
            self._movables[name], self.bounds[name] = movable, list(bounds)

    def read(self) -> MsgGenerator[dict[str, float]]:
        positions = {}
        for name, movable in self._movables.items():
            positions[name] = float((yield from read_value(movable)))
        return positions

    def applied_to(self, scan: ScanSettings, setting: Mapping[str, float]) -> ScanSettings:
        """Return `scan` at the setting's speed, so that its duration is known before it starts."""
        return replace(scan, speed_nm_per_s=setting["speed"]) if "speed" in self._movables else scan

    def move(self, setting: Mapping[str, float]) -> MsgGenerator[None]:
        """Move every axis but the speed, which is set with the scan."""
        for name, movable in self._movables.items():
            if movable is not self._speed:
                yield from bps.mv(movable, setting[name])
