"""The optional PVs: the tip's position, sweeps, the lock-in and Z."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from bluesky_autostm.model import Sweep, ZSweep

from ..backend import Clock
from ..borrowed import Borrowed, Values
from ..errors import LimitError, LinkLost, SpectrumLost
from ..options import Curves, Option
from .clock import IocClock
from .link import Link
from .pvs import CURVE_PVS, LOCKIN_CURVE_PVS, OPTION_PVS, POSITION_PVS, SPECTRA_PVS

_LAG_S, _LAG_POLL_S = 3.0, 0.02  # for a status or a read-back to show
_END_POLL_S = 0.01  # of wall-clock time: how soon the end of a sweep is noticed
_STARTING_S = 30.0  # for a controller's ramp to the first point, or an unpaced simulator's whole sweep
_ROUNDING = {"From": 2.5, "To": 2.5, "Points": 0.0, "Repeats": 0.0}  # in their units; the rest, by a share:
_ROUNDING_SHARE = 0.1


class EpicsOptions:
    """The part of `EpicsBackend` that meets the protocols in `options.py`. It assumes only the contract."""

    def __init__(self, link: Link, clock: Clock, source: str) -> None:
        self._link, self._clock = link, clock
        self._borrowed = Borrowed(source, clock, self._read_settings, link.write_settings, _is_near)
        self._group, self._points, self._with_lockin = "Sweep", 0, False
        self._count_before: float | None = None
        self._began_s = self._sweep_s = (
            math.nan
        )  # the last scan or sweep, by the wall clock; a sweep's length
        self._position_before_scan: tuple[float, float] | None = None
        self._scan_center_nm = (0.0, 0.0)
        self._searched_twice = False
        self.records_lockin = False  # in frames

    def lacks(self, option: Option) -> str:
        roles, link = OPTION_PVS[option], self._link
        if set(roles) & set(SPECTRA_PVS) and not link.served().issuperset(roles) and not self._searched_twice:
            with suppress(LinkLost):  # the first search did not wait for these, and a gateway can be slow
                link.channels([role for role in SPECTRA_PVS if role in link.names])
            link.read(["Tip"])
            self._searched_twice = True
        if absent := [link.names.get(role, role) for role in roles if role not in link.served()]:
            return f"The IOC does not serve {', '.join(absent)}. Add them, or map them with pvs=."
        return ""

    def hand_back_options(self) -> None:
        self.records_lockin = False
        self._borrowed.hand_back()

    def position_nm(self) -> tuple[float, float]:
        x_nm, y_nm = self._read(POSITION_PVS)
        if not math.isfinite(x_nm + y_nm):
            raise LinkLost(f"The IOC has the tip at ({x_nm}, {y_nm}). Check its link to the controller.")
        return x_nm, y_nm

    def position_is_stale(self) -> bool:
        return self._position_before_scan is not None and self._position_before_scan == self.position_nm()

    def note_scan(self, center_nm: tuple[float, float] | None = None) -> None:
        """Call this before a scan, or a change of frame, may take the tip away from where it reads."""
        self._scan_center_nm = center_nm or self._scan_center_nm
        if self._link.served().issuperset(POSITION_PVS):
            x_nm, y_nm = (record.value for record in self._link.read(POSITION_PVS).values())
            self._position_before_scan = x_nm, y_nm

    def move_to(self, x_nm: float, y_nm: float, speed_nm_per_s: float) -> None:
        if "Position:Speed" in self._link.served():
            self._borrowed.set({"Position:Speed": float(speed_nm_per_s)})
        origins = self.position_nm(), self._scan_center_nm
        trip_s = max(math.dist(origin, (x_nm, y_nm)) for origin in origins) / speed_nm_per_s
        # Both, even if one reads so already: the reading may be from before a scan.
        target = dict(zip(POSITION_PVS, (float(x_nm), float(y_nm)), strict=True))
        self._link.write_settings(target, extra_s=_STARTING_S + 2 * trip_s)
        self._position_before_scan = None

    def stop_move(self) -> None:
        """A write completes on arrival, so there is no move to stop."""

    def check_sweep(self, sweep: Sweep | ZSweep) -> None:
        waveforms = self._link.channels(CURVE_PVS[_group_of(sweep)]).values()
        if sweep.points > (room := min(each.native_data_count for each in waveforms)):
            raise LimitError(f"The IOC's waveforms hold {room} points, not {sweep.points}. Take fewer.")

    def set_sweep(self, sweep: Sweep | ZSweep, slew_mV_per_s: float, most_pA: float) -> None:
        group = _group_of(sweep)
        first, last = sweep.bias_mV if isinstance(sweep, Sweep) else sweep.height_pm
        wanted = {"From": first, "To": last, "Points": sweep.points, "PointTime": sweep.point_time_s}
        if f"{group}:Repeats" in self._link.served():
            wanted["Repeats"] = 1
        self._borrowed.set({f"{group}:{name}": value for name, value in wanted.items()})
        self._group, self._points, self._sweep_s = group, sweep.points, sweep.duration_s
        self._with_lockin = isinstance(sweep, Sweep) and sweep.lockin_mV > 0

    def start_sweep(self) -> None:
        status = f"{self._group}:Running", f"{self._group}:Count"
        self._count_before = self._read(status)[1]
        self._began_s = time.monotonic()
        self._link.write(f"{self._group}:Start", 1, extra_s=_STARTING_S)
        for _ in range(round(_LAG_S / _LAG_POLL_S)):  # the status may lag the start
            running, count = self._read(status)
            if running or count != self._count_before:
                return
            self._clock.sleep(_LAG_POLL_S)
        raise SpectrumLost(
            f"No sweep and no new spectrum showed within {_LAG_S:g} s of the start. Sweep again."
        )

    def wait_for_sweep(self, duration_s: float) -> bool:
        roles = [role for group in CURVE_PVS if (role := f"{group}:Running") in self._link.served()]
        while (running := any(self._read(roles))) and duration_s > 0:
            self._clock.sleep(poll_s := min(duration_s, _END_POLL_S * self._clock.speedup))
            duration_s -= poll_s
        return running

    def stop_sweep(self) -> None:
        self._link.write(f"{self._group}:Stop", 1, extra_s=_LAG_S)

    def curves(self) -> Curves:
        count = f"{self._group}:Count"
        for _ in range(round(_LAG_S / _LAG_POLL_S)):
            if self._read([count])[0] != self._count_before:
                roles = (*CURVE_PVS[self._group], *(LOCKIN_CURVE_PVS if self._with_lockin else ()))
                names = ("axis", "current_pA", "current_back_pA", "lockin_pA", "lockin_back_pA")
                curves = Curves(**dict(zip(names, self._waveforms(roles), strict=False)))
                self._catch_up(curves.current_back_pA, self._sweep_s)
                return curves
            self._clock.sleep(_LAG_POLL_S)
        raise SpectrumLost(f"The sweep ended without a new spectrum: {count} has not changed. Sweep again.")

    def set_lockin(self, amplitude_mV: float, point_time_s: float, *, in_frames: bool = False) -> None:
        self._borrowed.set({"Lockin:Amplitude": float(amplitude_mV)})
        self.records_lockin = in_frames

    def set_z(self, z_pm: float) -> None:
        self._link.write_settings({"Z:Hold": float(z_pm)})

    def _catch_up(self, data: NDArray[np.floating], duration_s: float) -> float:
        """Put the clock forward for data that came too soon, unless they were cut short."""
        began_s, self._began_s = self._began_s, math.nan
        is_whole = np.isfinite(data).all()
        return (
            self._clock.catch_up(began_s, duration_s)
            if is_whole and isinstance(self._clock, IocClock)
            else 0.0
        )

    def _waveforms(self, roles: Sequence[str]) -> list[NDArray[np.float64]]:
        """A waveform may be longer than the sweep, and end in zeros or in an earlier sweep's points."""
        records = self._link.read(roles, count=0).values()
        for record in records:
            record.require_reading()
        return [record.data[: self._points].astype(float) for record in records]

    def _read(self, roles: Sequence[str]) -> list[float]:
        """Read values that may never have been processed, as before the first sweep."""
        records = self._link.read(roles).values()
        for record in records:
            if record.name not in map(self._link.names.get, POSITION_PVS):  # a failed output can be set again
                record.require_reading(allow_undefined=True)
        return [record.value for record in records]

    def _read_settings(self, roles: Sequence[str]) -> Values:
        """An output that failed or was never set does not hold the controller's value."""
        records = self._link.read([role for role in roles if role in self._link.served()])
        known = {
            role: record.value
            for role, record in records.items()
            if not (record.fault or (record.undefined and record.value == 0 and role != "Lockin:Amplitude"))
        }
        return dict.fromkeys(roles) | known


def _group_of(sweep: Sweep | ZSweep) -> str:
    return "Sweep" if isinstance(sweep, Sweep) else "ZSweep"


def _is_near(role: str, actual: float | None, wanted: float) -> bool:
    rounding = _ROUNDING.get(role.rpartition(":")[2], _ROUNDING_SHARE * abs(wanted))
    return abs((actual or 0.0) - wanted) <= rounding
