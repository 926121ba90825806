"""The PVs that an IOC must serve; docs/reference/pvs.md gives the meaning of each."""

from collections.abc import Mapping
from difflib import get_close_matches

from ..backend import Tip
from ..options import Option

SCAN_PVS = {
    "width_nm": "Scan:Width",
    "height_nm": "Scan:Height",
    "center_x_nm": "Scan:CenterX",
    "center_y_nm": "Scan:CenterY",
    "angle_deg": "Scan:Angle",
    "pixels": "Scan:Pixels",
    "lines": "Scan:Lines",
    "speed_nm_per_s": "Scan:Speed",
}
IMAGE_PVS = {
    "z_pm": "Image:Z",
    "retrace_pm": "Image:ZRetrace",
    "current_pA": "Image:Current",
    "current_retrace_pA": "Image:CurrentRetrace",
}
STATE_PVS = ("Bias_RBV", "Setpoint_RBV", "Feedback_RBV", "Z", "Tip", "Scan:Running", "Scan:Line")
# Optional waveforms that repeat several PVs, in this order, so that one read does for all.
PACKED = {"State": STATE_PVS, "Scan:State": tuple(SCAN_PVS.values())}
TIP_STATES: tuple[Tip, ...] = ("ok", "crashed", "withdrawn")

RANGE_PVS = {"z_low_pm": "Z:Low", "z_high_pm": "Z:High", "current_pA": "Current:Range", "xy_nm": "Scan:Reach"}
PULSE_PVS = ("Pulse:Bias", "Pulse:Duration", "Pulse:Fire")
CLOCK_PVS = ("Sim:Time", "Sim:Speedup")
SIMULATOR_PVS = (*CLOCK_PVS, "Sim:Dwell")

POSITION_PVS = ("Position:X", "Position:Y")
CURVE_PVS = {  # the axis, and the current out and back
    "Sweep": ("Sweep:Bias", "Sweep:Current", "Sweep:CurrentBack"),
    "ZSweep": ("ZSweep:Height", "ZSweep:Current", "ZSweep:CurrentBack"),
}
LOCKIN_CURVE_PVS = ("Sweep:Lockin", "Sweep:LockinBack")
LOCKIN_IMAGE_PVS = {"lockin_pA": "Image:Lockin", "lockin_retrace_pA": "Image:LockinRetrace"}
_SWEEP_OUTPUTS, _SWEEP_STATUS = ("From", "To", "Points", "PointTime", "Start", "Stop"), ("Running", "Count")
_SWEEP_PVS = {
    group: (*(f"{group}:{name}" for name in (*_SWEEP_OUTPUTS, *_SWEEP_STATUS)), *curves)
    for group, curves in CURVE_PVS.items()
}
SPECTRA_PVS = (*POSITION_PVS, *_SWEEP_PVS["Sweep"])  # all that spectra need
OPTION_PVS: dict[Option, tuple[str, ...]] = {
    "position": POSITION_PVS,
    "sweep": SPECTRA_PVS,
    "z_sweep": (*POSITION_PVS, *_SWEEP_PVS["ZSweep"]),
    "lockin": ("Lockin:Amplitude", *LOCKIN_CURVE_PVS),
    "lockin_frames": ("Lockin:Amplitude", *LOCKIN_IMAGE_PVS.values()),
    "z": ("Z:Hold",),
}
_OPTION_OUTPUTS = (
    *(*POSITION_PVS, "Position:Speed", "Lockin:Amplitude", "Z:Hold"),
    *(f"{group}:{name}" for group in CURVE_PVS for name in (*_SWEEP_OUTPUTS, "Repeats")),
)
_OPTIONS = tuple(
    dict.fromkeys((*_OPTION_OUTPUTS, *(role for roles in OPTION_PVS.values() for role in roles)))
)

WRITTEN = (
    *("Bias", "Setpoint", "Feedback", "Gain", "Withdraw", "Scan:Start", "Scan:Stop"),
    *(*SCAN_PVS.values(), *PULSE_PVS, "Sim:Dwell", *_OPTION_OUTPUTS),
)
# Many instruments lack these, so the first search does not wait for them.
NOT_AWAITED = (*PACKED, *SIMULATOR_PVS, *_OPTIONS)
OPTIONAL = ("Gain", "Scan:Line", "Image:File", *PULSE_PVS, *RANGE_PVS.values(), *NOT_AWAITED)
# These may never have been processed: the status before the first scan, and constants.
MAY_BE_UNDEFINED = ("Scan:Running", "Scan:Line", "Image:Count", *RANGE_PVS.values())
ALL = tuple(
    dict.fromkeys(
        (*WRITTEN, *STATE_PVS, "Current", *IMAGE_PVS.values(), "Image:Count", "Image:LineTime", *OPTIONAL)
    )
)


def pv_names(prefix: str, pvs: Mapping[str, str | None]) -> dict[str, str]:
    """Give each role in the contract its PV: the name in `pvs`, else the prefix and the role."""
    for role, name in pvs.items():
        if role not in ALL:
            nearest = get_close_matches(role.title(), ALL, n=3) or ALL
            raise ValueError(f"pvs has {role!r}, which is not in the PV contract. Use {', '.join(nearest)}.")
        if name is None and role not in OPTIONAL:
            raise ValueError(f"The device cannot do without {role}. Give the name of a PV that serves it.")
    names = {role: pvs.get(role, prefix + role) for role in ALL}
    for waveform, roles in PACKED.items():
        if waveform not in pvs and pvs.keys() & roles:
            names[waveform] = None  # it would not follow the PVs that were mapped
    return {role: name for role, name in names.items() if name is not None}
