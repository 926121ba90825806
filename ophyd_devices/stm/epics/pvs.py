"""The PVs that an IOC must serve; docs/pvs.md gives the meaning of each."""

from collections.abc import Mapping
from difflib import get_close_matches

from ..backend import Tip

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

WRITTEN = (
    *("Bias", "Setpoint", "Feedback", "Gain", "Withdraw", "Scan:Start", "Scan:Stop", *SCAN_PVS.values()),
    *("Pulse:Bias", "Pulse:Duration", "Pulse:Fire", "Sim:Dwell"),
)
OPTIONAL = (
    *("Gain", "Pulse:Bias", "Pulse:Duration", "Pulse:Fire", "Scan:Line", "Image:File", *PACKED),
    *("Z:Low", "Z:High", "Current:Range", "Scan:Reach", "Sim:Time", "Sim:Speedup", "Sim:Dwell"),
)
ALL = tuple(
    dict.fromkeys(
        (*WRITTEN, *STATE_PVS, "Current", *IMAGE_PVS.values(), "Image:Count", "Image:LineTime", *OPTIONAL)
    )
)
UNITS = {
    **dict.fromkeys(("Bias", "Bias_RBV", "Pulse:Bias"), "mV"),
    **dict.fromkeys(("Setpoint", "Setpoint_RBV", "Current", "Current:Range"), "pA"),
    **dict.fromkeys(("Image:Current", "Image:CurrentRetrace"), "pA"),
    **dict.fromkeys(("Z", "Z:Low", "Z:High", "Image:Z", "Image:ZRetrace"), "pm"),
    **dict.fromkeys(("Scan:Width", "Scan:Height", "Scan:CenterX", "Scan:CenterY", "Scan:Reach"), "nm"),
    **dict.fromkeys(("Scan:Speed", "Gain"), "nm/s"),
    **dict.fromkeys(("Pulse:Duration", "Image:LineTime"), "s"),
}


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
