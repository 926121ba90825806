"""Read-only checks of an IOC against the PV contract."""

from ..backend import Finding, ScanSettings
from .link import Link
from .pvs import IMAGE_PVS, PULSE_PVS, WRITTEN
from .units import UNITS, wrong_units

_WRITE_ACCESS = 2  # a bit of Channel Access's rights


def image_room(link: Link) -> int:
    """Return how many values the shortest of the image waveforms holds."""
    return min(each.native_data_count for each in link.channels(IMAGE_PVS.values()).values())


def inspect_ioc(link: Link, scan: ScanSettings) -> list[Finding]:
    """Check units, write access, alarms on outputs, the size of the images, and the optional PVs."""
    served = link.served()
    outputs = link.channels([role for role in WRITTEN if role in served])
    records = link.read([role for role in link.names if role in served], with_limits=True)
    findings = [Finding("ok", "PVs", f"All required PVs answer, {len(served)} with the optional.")]
    findings += [Finding("error", "units", message) for message in wrong_units(records)]
    if unstated := [record.name for role, record in records.items() if role in UNITS and not record.units]:
        message = f"The units of {', '.join(unstated)} cannot be checked. Set their EGU."
        findings.append(Finding("warning", "units", message))
    if locked := [each.name for each in outputs.values() if not each.access_rights & _WRITE_ACCESS]:
        message = f"This account may not write {', '.join(locked)}. Ask for access."
        findings.append(Finding("error", "access", message))
    if faults := [records[role].fault for role in outputs if records[role].fault]:
        message = f"{', '.join(faults)}. An earlier write may have failed; a successful one clears that."
        findings.append(Finding("warning", "alarms", message))
    if scan.pixels * scan.lines > (room := image_room(link)):
        message = f"The image PVs hold {room} values, too few for this frame. Enlarge them."
        findings.append(Finding("error", "images", message))
    if absent := [role for role in ("Gain", *PULSE_PVS) if role not in served]:
        message = f"Without {', '.join(absent)}, the device cannot offer what needs them."
        findings.append(Finding("warning", "PVs", message))
    return findings
