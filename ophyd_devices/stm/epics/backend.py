"""Moving values over Channel Access."""

import math
import re
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from ..backend import Finding, Images, Ranges, ScanSettings, State, WallClock
from ..errors import FrameLost, LinkLost, STMError
from ..limits import number
from .link import Link
from .pvs import IMAGE_PVS, OPTIONAL, PACKED, SCAN_PVS, TIP_STATES, UNITS, WRITTEN, pv_names

_ADDRESSED = re.compile(r"(?P<host>[\w.-]+):(?P<port>\d+)/(?P<prefix>.*)")
_COMPUTING_S = 30.0
_WRITE_ACCESS = 2  # a bit of Channel Access's rights


def _scalars(link: Link, *roles: str) -> dict[str, float]:
    """Read those of the roles that are served."""
    served = [role for role in roles if role in link.channels()]
    return {
        role: float(reply.data[0]) for role, reply in zip(served, link.read(served, count=1), strict=True)
    }


def _nonsense(values: Mapping[str, float]) -> LinkLost:
    return LinkLost(f"The IOC reports {values}, which makes no sense. Check its link to the controller.")


def _text(raw: Any) -> str:
    return bytes(raw).partition(b"\0")[0].decode(errors="replace")


class IocClock:
    """A simulated IOC's own clock, or else the wall clock."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._wall = WallClock()
        self._speedup: float | None = None
        self._simulated = False

    @property
    def speedup(self) -> float:
        if self._speedup is None:
            self._simulated = {"Sim:Time", "Sim:Speedup", "Sim:Dwell"} <= self._link.channels().keys()
            self._speedup = _scalars(self._link, "Sim:Speedup")["Sim:Speedup"] if self._simulated else 1.0
        return self._speedup

    def now_s(self) -> float:
        if self.speedup and self._simulated:
            return _scalars(self._link, "Sim:Time")["Sim:Time"]
        return self._wall.now_s()

    def sleep(self, duration_s: float) -> None:
        if math.isinf(self.speedup):
            self._link.write({"Sim:Dwell": float(duration_s)})
        else:
            self._wall.sleep(duration_s / self.speedup)


class EpicsBackend:
    """An IOC that meets the PV contract."""

    def __init__(
        self, prefix: str, pvs: Mapping[str, str | None] | None = None, timeout_s: float = 5.0
    ) -> None:
        addressed = _ADDRESSED.fullmatch(prefix)
        address = (addressed["host"], int(addressed["port"])) if addressed else None
        if address and not 0 < address[1] < 65536:
            raise ValueError(f"The port in {prefix} must be from 1 to 65535.")
        if number(timeout_s, "timeout_s") <= 0:
            raise ValueError(f"timeout_s must be above 0, not {timeout_s:g}.")
        names = pv_names(addressed["prefix"] if addressed else prefix, pvs or {})
        self.source = f"ca://{prefix}"
        self._link = Link(names, set(OPTIONAL) - set(pvs or {}), address, timeout_s)
        self.clock = IocClock(self._link)
        self._count_before: float | None = None
        self._units_are_right = False

    def state(self) -> State:
        if not self._units_are_right:  # nothing moves without a look at the state first
            if wrong := self._wrong_units():
                raise STMError(" ".join(finding.message for finding in wrong))
            self._units_are_right = True
        values = self._group("State")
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

    def _group(self, waveform: str) -> dict[str, float]:
        roles = PACKED[waveform]
        if waveform in self._link.channels():
            (reply,) = self._link.read([waveform], count=len(roles))
            values = dict(zip(roles, reply.data.tolist(), strict=False))
        else:
            values = _scalars(self._link, *roles)
        if not all(math.isfinite(values.get(role, math.nan)) for role in roles if role not in OPTIONAL):
            raise _nonsense(values)
        return values

    def current_pA(self) -> float:
        return _scalars(self._link, "Current")["Current"]

    def ranges(self) -> Ranges:
        fields = {
            "Z:Low": "z_low_pm",
            "Z:High": "z_high_pm",
            "Current:Range": "current_pA",
            "Scan:Reach": "xy_nm",
        }
        return Ranges(**{fields[role]: value for role, value in _scalars(self._link, *fields).items()})

    def inspect(self) -> list[Finding]:
        channels, names = self._link.channels(), self._link.names
        findings = self._wrong_units()
        locked = [
            role for role in WRITTEN if role in channels and not channels[role].access_rights & _WRITE_ACCESS
        ]
        if locked:
            message = (
                f"This account may not write {', '.join(names[role] for role in locked)}. Ask for access."
            )
            findings.append(Finding("error", "access", message))
        scan, room = (
            self.scan_settings(),
            min(channels[role].native_data_count for role in IMAGE_PVS.values()),
        )
        if scan.pixels * scan.lines > room:
            message = f"The image PVs hold {room} values, too few for this frame. Enlarge them."
            findings.append(Finding("error", "images", message))
        if absent := [role for role in ("Gain", "Pulse:Fire") if role not in channels]:
            message = f"Without {' and '.join(absent)}, the device cannot offer what needs them."
            findings.append(Finding("warning", "PVs", message))
        return [
            Finding("ok", "PVs", f"All required PVs answer, {len(channels)} with the optional."),
            *findings,
        ]

    def _wrong_units(self) -> list[Finding]:
        roles = [role for role in UNITS if role in self._link.channels()]
        findings = []
        for role, reply in zip(roles, self._link.read(roles, count=1, kind="control"), strict=True):
            units = _text(getattr(reply.metadata, "units", b"")).strip()
            if units not in ("", UNITS[role]):
                message = f"{self._link.names[role]} is in {units}, not {UNITS[role]}. Convert it in the IOC."
                findings.append(Finding("error", "units", message))
        return findings

    def set_bias(self, bias_mV: float) -> None:
        self._link.write({"Bias": float(bias_mV)})

    def set_setpoint(self, setpoint_pA: float) -> None:
        self._link.write({"Setpoint": float(setpoint_pA)})

    def set_feedback(self, on: bool) -> None:
        self._link.write({"Feedback": int(on)})

    def gain(self) -> float:
        return _scalars(self._link, "Gain").get("Gain", math.nan)

    def set_gain(self, gain: float) -> None:
        self._link.write({"Gain": float(gain)})

    def scan_settings(self) -> ScanSettings:
        values = self._group("Scan:State")
        settings: dict[str, Any] = {field: values[role] for field, role in SCAN_PVS.items()}
        return ScanSettings(**settings | {name: int(settings[name]) for name in ("pixels", "lines")})

    def set_scan(self, settings: ScanSettings) -> None:
        # One at a time, speed last: a controller may keep the line time when the width changes.
        old = asdict(self.scan_settings())
        for field, value in asdict(settings).items():
            if value != old[field] or field == "speed_nm_per_s":
                self._link.write({SCAN_PVS[field]: value})

    def start_scan(self) -> None:
        self._count_before = _scalars(self._link, "Image:Count")["Image:Count"]
        unpaced = math.isinf(self.clock.speedup)  # such a simulator computes the frame before it answers
        self._link.write({"Scan:Start": 1}, extra_s=_COMPUTING_S if unpaced else 0.0)
        for _ in range(60):  # the status may lag the start
            values = _scalars(self._link, "Scan:Running", "Image:Count")
            if values["Scan:Running"] or values["Image:Count"] != self._count_before:
                return
            self.clock.sleep(0.05)
        raise FrameLost("No scan and no new frame showed within 3 s of the start. Check the controller.")

    def wait_for_scan(self, duration_s: float) -> None:
        self.clock.sleep(duration_s)

    def stop_scan(self) -> None:
        self._link.write({"Scan:Stop": 1})

    def images(self) -> Images:
        values = _scalars(self._link, "Image:Count", "Image:LineTime", "Scan:Lines", "Scan:Pixels")
        if values["Image:Count"] == self._count_before:
            raise FrameLost("The scan ended without a new frame: Image:Count has not risen. Scan again.")
        shape = int(values["Scan:Lines"]), int(values["Scan:Pixels"])
        images = {}
        for field, role in IMAGE_PVS.items():
            data = self._link.read([role], count=0)[0].data[: math.prod(shape)]
            if data.size < math.prod(shape):
                raise FrameLost(f"{role} holds {data.size} values, too few for {shape}. Scan again.")
            images[field] = data.astype(np.float32).reshape(shape)
        has_file = "Image:File" in self._link.channels()
        file = _text(self._link.read(["Image:File"], count=0)[0].data) if has_file else ""
        return Images(**images, line_time_s=values["Image:LineTime"], file=file)

    def pulse(self, bias_mV: float, duration_s: float) -> None:
        self._link.write({"Pulse:Bias": float(bias_mV), "Pulse:Duration": float(duration_s)})
        self._link.write({"Pulse:Fire": 1}, extra_s=duration_s)

    def withdraw(self) -> None:
        self._link.write({"Withdraw": 1})

    def take_over(self) -> None:
        """The contract leaves an IOC no options to change."""

    def hand_back(self) -> None:
        """There is nothing to restore."""

    def close(self) -> None:
        self._link.close()
