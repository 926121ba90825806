"""The back end for an IOC that meets the PV contract."""

import logging
import math
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from ..backend import Clock, Finding, Images, Ranges, ScanSettings, State
from ..errors import FrameLost, LimitError, LinkLost, STMError, WriteRefused
from ..limits import number
from .clock import IocClock
from .inspection import image_room, inspect_ioc
from .link import Link
from .options import EpicsOptions
from .pvs import (
    IMAGE_PVS,
    LOCKIN_IMAGE_PVS,
    MAY_BE_UNDEFINED,
    OPTIONAL,
    PACKED,
    PULSE_PVS,
    RANGE_PVS,
    SCAN_PVS,
    STATE_PVS,
    TIP_STATES,
    pv_names,
)
from .record import Record
from .units import UNITS, wrong_units

logger = logging.getLogger(__package__)

_ADDRESSED = re.compile(r"(?P<host>[\w.-]+):(?P<port>\d+)/(?P<prefix>.*)")
_COMPUTING_S = 30.0  # an unpaced simulator computes the whole frame before it answers Scan:Start
_RECHECK_S = 1.0  # of wall-clock time
_PULSE_ROUNDING = 0.02  # the share by which a controller may round a pulse's bias or duration


class EpicsBackend(EpicsOptions):
    """Moves values to and from an IOC. The parameters are those of `EpicsSTM`."""

    def __init__(
        self,
        prefix: str,
        pvs: Mapping[str, str | None] | None = None,
        timeout_s: float = 5.0,
        clock: Clock | None = None,
    ) -> None:
        addressed = _ADDRESSED.fullmatch(prefix)
        address = (addressed["host"], int(addressed["port"])) if addressed else None
        if address and not 0 < address[1] < 65536:
            raise ValueError(f"The port in {prefix} must be from 1 to 65535.")
        if number(timeout_s, "timeout_s") <= 0:
            raise ValueError(f"timeout_s must be above 0, not {timeout_s:g}.")
        names = pv_names(addressed["prefix"] if addressed else prefix, pvs or {})
        self.source = f"ca://{prefix}"
        link = Link(names, set(OPTIONAL) - set(pvs or {}), address, timeout_s)
        self.clock = clock or IocClock(link)
        super().__init__(link, self.clock, self.source)
        self._frames_before: float | None = None
        self._checked: dict[str, Record] = {}  # as `_check_records` last read them
        self._recheck_at_s = -math.inf
        self._warned = False

    def state(self) -> State:
        if time.monotonic() >= self._recheck_at_s:
            self._check_records()
        values = self._read_group("State")
        if values["Tip"] not in range(len(TIP_STATES)):
            raise _nonsense(values)
        return State(
            bias_mV=values["Bias_RBV"],
            setpoint_pA=abs(values["Setpoint_RBV"]),
            feedback=bool(values["Feedback_RBV"]),
            z_pm=values["Z"],
            tip=TIP_STATES[int(values["Tip"])],
            scanning=bool(values["Scan:Running"]),
            lines_done=int(line) if math.isfinite(line := values.get("Scan:Line", math.nan)) else None,
        )

    def current_pA(self) -> float:
        return self._read_values("Current")["Current"]

    def ranges(self) -> Ranges:
        self._check_records()
        values = self._read_values(*RANGE_PVS.values())
        served: dict[str, Any] = {field: values[role] for field, role in RANGE_PVS.items() if role in values}
        ranges = Ranges(
            bias_mV=self._checked["Bias"].drive_limits,
            setpoint_pA=self._checked["Setpoint"].drive_limits,
            image_pixels=image_room(self._link),
            **served,
        )
        if not (ranges.z_low_pm < ranges.z_high_pm and ranges.current_pA > 0 and ranges.xy_nm > 0):
            raise STMError(
                f"The IOC gives the hardware's ranges as {values}, which cannot be. Set those records, or "
                "do without one by mapping it to None in pvs=."
            )
        names = self._link.names
        guards = ("Z:Low", "Z:High", "Current:Range")
        if not self._warned and (absent := [names[each] for each in guards if each in names.keys() - values]):
            self._warned = True
            logger.warning(
                "%s not found, so the ends of Z or the preamplifier's range are not guarded. Behind a slow "
                "gateway, raise timeout_s. If the IOC lacks them, map them to None in pvs=.",
                ", ".join(absent),
            )
        return ranges

    def inspect(self) -> list[Finding]:
        return inspect_ioc(self._link, self.scan_settings())

    def set_bias(self, bias_mV: float) -> None:
        self._write_step("Bias", float(bias_mV))

    def set_setpoint(self, setpoint_pA: float) -> None:
        self._write_step("Setpoint", float(setpoint_pA))

    def set_feedback(self, on: bool) -> None:
        self._link.write("Feedback", int(on))

    def gain(self) -> float:
        # An output that failed or was never set does not hold the controller's gain: it must not be restored.
        record = self._link.read(self._served(["Gain"])).get("Gain")
        if record is None or record.fault or (record.undefined and record.value == 0):
            return math.nan
        return record.value

    def set_gain(self, gain: float) -> None:
        self._link.write_settings({"Gain": float(gain)})

    def scan_settings(self) -> ScanSettings:
        values = self._read_group("Scan:State")
        settings: dict[str, Any] = {field: values[role] for field, role in SCAN_PVS.items()}
        return ScanSettings(**settings | {name: int(settings[name]) for name in ("pixels", "lines")})

    def set_scan(self, settings: ScanSettings) -> None:
        if settings.pixels * settings.lines > (room := image_room(self._link)):
            raise LimitError(
                f"The image PVs hold {room} values, too few for {settings.pixels} x {settings.lines}. "
                f"Enlarge them, or set max_pixels={math.isqrt(room)} in the limits."
            )
        # Speed always, and last: a controller may keep the line time when the width changes.
        old, failed = asdict(self.scan_settings()), self._failed_scan_settings()
        self.note_scan((settings.center_x_nm, settings.center_y_nm))
        self._link.write_settings(
            {
                SCAN_PVS[field]: value
                for field, value in asdict(settings).items()
                if value != old[field] or SCAN_PVS[field] in failed or field == "speed_nm_per_s"
            }
        )

    def start_scan(self) -> None:
        if failed := self._failed_scan_settings():
            raise WriteRefused(
                f"{', '.join(failed.values())}, so the controller may hold another frame than the IOC shows. "
                "Set the scan settings again."
            )
        self.note_scan()
        self._frames_before = self._read_values("Image:Count")["Image:Count"]
        self._began_s = time.monotonic()
        self._link.write("Scan:Start", 1, extra_s=_COMPUTING_S if math.isinf(self.clock.speedup) else 0.0)
        for _ in range(60):  # the status may lag the start
            values = self._read_values("Scan:Running", "Image:Count")
            if values["Scan:Running"] or values["Image:Count"] != self._frames_before:
                return
            self.clock.sleep(0.05)
        raise FrameLost("No scan and no new frame showed within 3 s of the start. Check the controller.")

    def wait_for_scan(self, duration_s: float) -> None:
        self.clock.sleep(duration_s)

    def stop_scan(self) -> None:
        self._link.write("Scan:Stop", 1)

    def images(self) -> Images:
        if self._read_values("Image:Count")["Image:Count"] == self._frames_before:
            raise FrameLost("The scan ended without a new frame: Image:Count has not risen. Scan again.")
        values = self._read_values("Image:LineTime", "Scan:Lines", "Scan:Pixels")
        shape = int(values["Scan:Lines"]), int(values["Scan:Pixels"])
        images: dict[str, Any] = {}
        roles = IMAGE_PVS | (LOCKIN_IMAGE_PVS if self.records_lockin else {})
        for field, role in roles.items():  # one at a time, so that each has the whole time-out
            record = self._link.read([role], count=0)[role]
            record.require_reading()
            if record.data.size < math.prod(shape):
                raise FrameLost(f"{role} holds {record.data.size} values, too few for {shape}. Scan again.")
            images[field] = record.data[: math.prod(shape)].astype(np.float32).reshape(shape)
        file = self._link.read(self._served(["Image:File"]), count=0).get("Image:File")
        name = file.text if file and not file.fault else ""
        extra = {field: images.pop(field) for field in LOCKIN_IMAGE_PVS.keys() & images}
        line_time_s = values["Image:LineTime"]
        skipped_s = self._catch_up(images["z_pm"], shape[0] * line_time_s)
        return Images(**images, extra=extra, line_time_s=line_time_s, file=name, skipped_s=skipped_s)

    def pulse(self, bias_mV: float, duration_s: float) -> None:
        self._link.require_served(PULSE_PVS)
        wanted = {"Pulse:Bias": float(bias_mV), "Pulse:Duration": float(duration_s)}
        # Read back as well: a driver may have limits of its own, which the record does not show.
        for role, record in self._link.write_settings(wanted).items():
            if not math.isclose(record.value, wanted[role], rel_tol=_PULSE_ROUNDING):
                raise WriteRefused(
                    f"{record.name} reads {record.value:g} after it was set to {wanted[role]:g}, so the "
                    "pulse was not fired. Check the controller's own limits."
                )
        self._link.write("Pulse:Fire", 1, extra_s=duration_s)
        self._link.read(["Pulse:Fire"])["Pulse:Fire"].require_written()

    def withdraw(self) -> None:
        self._link.write("Withdraw", 1)

    def take_over(self) -> None:
        """The contract leaves an IOC no options to change."""

    def hand_back(self) -> None:
        """There is nothing to restore."""

    def close(self) -> None:
        self._link.close()

    def _check_records(self) -> None:
        """Check all units once, and at each run and every second what a step of a ramp is too short to check.

        That is the drive limits, which can follow a range switch, and the alarms that `State` would hide.
        """
        unchecked = [role for role in UNITS if role not in self._checked]
        roles = dict.fromkeys(("Bias", "Setpoint", *STATE_PVS, *unchecked))
        records = self._link.read(self._served(roles), with_limits=True)
        if wrong := wrong_units(records):
            raise STMError(" ".join(wrong))
        _readings({role: record for role, record in records.items() if role in STATE_PVS})
        self._checked |= records
        # Each read draws noise, so an unpaced simulation repeats only if the wall clock causes none.
        self._recheck_at_s = math.inf if math.isinf(self.clock.speedup) else time.monotonic() + _RECHECK_S

    def _served(self, roles: Iterable[str]) -> list[str]:
        served = self._link.served()
        return [role for role in roles if role in served]

    def _read_values(self, *roles: str) -> dict[str, float]:
        """Read those of the roles that are served."""
        return _readings(self._link.read(self._served(roles)))

    def _read_group(self, waveform: str) -> dict[str, float]:
        roles = PACKED[waveform]
        if waveform in self._link.served():
            record = self._link.read([waveform], count=len(roles))[waveform]
            record.require_reading()
            values = dict(zip(roles, record.data.tolist(), strict=False))
        else:
            values = self._read_values(*roles)
        if not all(math.isfinite(values.get(role, math.nan)) for role in roles if role not in OPTIONAL):
            raise _nonsense(values)
        return values

    def _failed_scan_settings(self) -> dict[str, str]:
        """Return the fault of each scan setting whose last write did not reach the controller."""
        if "Scan:State" in self._link.served():
            return {}  # the settings are then read from the controller, not from the outputs
        records = self._link.read(list(SCAN_PVS.values()))
        return {role: record.fault for role, record in records.items() if record.fault}

    def _write_step(self, role: str, value: float) -> None:
        """Write with no read before it, as a rule: the device has just looked for changes made by hand."""
        if not self._checked:
            self._check_records()
        self._checked[role].require_within_limits(value)
        self._link.write(role, value)


def _readings(records: Mapping[str, Record]) -> dict[str, float]:
    for role, record in records.items():
        if role not in SCAN_PVS.values():  # a failed output can be written again; `start_scan` insists on it
            record.require_reading(allow_undefined=role in MAY_BE_UNDEFINED)
    if "Scan:Line" in records and records["Scan:Line"].undefined:  # not connected, so progress goes by time
        records = {role: record for role, record in records.items() if role != "Scan:Line"}
    return {role: record.value for role, record in records.items()}


def _nonsense(values: Mapping[str, float]) -> LinkLost:
    return LinkLost(f"The IOC reports {values}, which makes no sense. Check its link to the controller.")
