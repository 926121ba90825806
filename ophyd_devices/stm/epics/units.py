"""The unit of each PV, and the ways in which IOCs spell it."""

from collections.abc import Mapping

from .record import Record

UNITS = {
    **dict.fromkeys(("Bias", "Bias_RBV", "Pulse:Bias"), "mV"),
    **dict.fromkeys(("Setpoint", "Setpoint_RBV", "Current", "Current:Range"), "pA"),
    **dict.fromkeys(("Image:Current", "Image:CurrentRetrace"), "pA"),
    **dict.fromkeys(("Z", "Z:Low", "Z:High", "Image:Z", "Image:ZRetrace"), "pm"),
    **dict.fromkeys(("Scan:Width", "Scan:Height", "Scan:CenterX", "Scan:CenterY", "Scan:Reach"), "nm"),
    **dict.fromkeys(("Scan:Speed", "Gain"), "nm/s"),
    **dict.fromkeys(("Pulse:Duration", "Image:LineTime"), "s"),
    "Scan:Angle": "deg",
    **dict.fromkeys(("Position:X", "Position:Y"), "nm"),
    "Position:Speed": "nm/s",
    **dict.fromkeys(("Sweep:From", "Sweep:To", "Sweep:Bias", "Lockin:Amplitude"), "mV"),
    **dict.fromkeys(("ZSweep:From", "ZSweep:To", "ZSweep:Height", "Z:Hold"), "pm"),
    **dict.fromkeys(("Sweep:PointTime", "ZSweep:PointTime"), "s"),
    **dict.fromkeys(("Sweep:Current", "Sweep:CurrentBack", "ZSweep:Current", "ZSweep:CurrentBack"), "pA"),
    **dict.fromkeys(("Sweep:Lockin", "Sweep:LockinBack", "Image:Lockin", "Image:LockinRetrace"), "pA"),
}
_OTHER_SPELLINGS = {
    "mV": ("mvolt", "mvolts", "millivolt"),
    "pA": ("pamp", "pamps", "picoamp"),
    "pm": ("picometer",),
    "nm": ("nanometer",),
    "nm/s": ("nm/sec", "nm/second", "nms-1", "nms^-1", "nanometer/s"),
    "s": ("sec", "secs", "second", "seconds"),
    "deg": ("degs", "degree", "degrees", "°"),
}
_MOST_CHARACTERS = 7  # Channel Access cuts off the rest


def _means(units: str, unit: str) -> bool:
    stated = units.lower().replace(" ", "").rstrip(".")
    spellings = (unit.lower(), *_OTHER_SPELLINGS[unit])
    if len(units) >= _MOST_CHARACTERS:
        return any(spelling.startswith(stated) for spelling in spellings)
    return stated in spellings


def wrong_units(records: Mapping[str, Record]) -> list[str]:
    """Return a message for each record, by role, that states another unit than the contract's."""
    return [
        f"{record.name} is in {record.units}, not {UNITS[role]}. Convert it in the IOC."
        for role, record in records.items()
        if role in UNITS and record.units and not _means(record.units, UNITS[role])
    ]
