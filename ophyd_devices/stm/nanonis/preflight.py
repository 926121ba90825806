"""The read-only checks that every run on a Nanonis makes before it moves."""

import re

from ..backend import Finding
from ..errors import LinkLost, STMError
from . import commands
from .acquisition import saturated_axes
from .client import Client
from .controller import Controller
from .options import require_single_frames_possible
from .protocol import printable

_NAMES_CURRENT = re.compile(r"curr|tunnel|\bstm\b|\b(log|abs)\W*it?\b", re.IGNORECASE)
_NAMES_MAGNITUDE = re.compile("log|abs", re.IGNORECASE)
_MOST_SETPOINT_A = 1e-5  # far above any tunneling current, and far below a frequency shift in Hz


def preflight_findings(controller: Controller) -> list[Finding]:
    """Check the Z controller, safe tip, drift compensation and the scan module."""
    client = controller.client
    findings = [regulated_signal(client), _safe_tip(client)]
    if axes := saturated_axes(client.call_optional(commands.DRIFT_GET)):
        message = f"It has saturated in {axes} and stopped there. Switch it off and on again."
        findings.append(Finding("warning", "drift compensation", message))
    try:
        require_single_frames_possible(controller)
        channels = controller.channels
    except LinkLost:
        raise
    except STMError as error:
        return [*findings, Finding("error", "scan", str(error))]
    numbers = (
        f"{channels.z.name} is {channels.z.number} and {channels.current.name} is {channels.current.number}"
    )
    kind = "slots" if channels.in_slots else "signal indexes"
    return [*findings, Finding("ok", "channels", f"The scan buffer counts {kind}: {numbers}.")]


def ports_finding(client: Client) -> Finding:
    """Try every port, and raise `LinkLost` if none answers."""
    delays_s = client.probe()
    answers = [f"Port {port} answers in {1e3 * delay_s:.1f} ms." for port, delay_s in delays_s.items()]
    message = " ".join([*answers, *(f"Port {port}: {cause}." for port, cause in client.faults.items())])
    if len(delays_s) > 1:
        return Finding("ok", "ports", message)
    cure = (
        "With only one port, a stop or a withdrawal waits for the call in progress. Add one: HOST:PORT,PORT."
    )
    return Finding("warning", "ports", f"{message} {cure}")


def regulated_signal(client: Client) -> Finding:
    """Check that the setpoint is a current. The protocol tells only the active Z controller's name."""
    name, (setpoint,) = _controller_name(client), client.call(commands.SETPOINT_GET)
    if name and not _NAMES_CURRENT.search(name):
        message = (
            f"The active Z controller is {name!r}, which does not regulate the current. Select one that "
            "does; if this one does after all, put 'current' in its name."
        )
        return Finding("error", "Z controller", message)
    if not abs(setpoint) <= _MOST_SETPOINT_A:
        message = (
            f"The Z controller's setpoint is {setpoint:g}, which is no tunneling current in A. "
            "Select a Z controller that regulates the current."
        )
        return Finding("error", "Z controller", message)
    if not name:
        return Finding("warning", "Z controller", "It gives no name. Confirm that it regulates the current.")
    if message := why_one_polarity(client):
        return Finding("warning", "Z controller", message)
    return Finding("ok", "Z controller", f"{name!r} regulates the current.")


def why_one_polarity(client: Client) -> str:
    """Say why the feedback must keep to its polarity; empty if nothing suggests so."""
    if not (name := _controller_name(client)) or _NAMES_MAGNITUDE.search(name):
        return ""
    return (
        f"{name!r} may regulate the signed current, and then the other polarity would crash the tip. "
        "To change polarity, select a log or abs controller; if this is one, put 'abs' in its name."
    )


def _controller_name(client: Client) -> str:
    names, active = client.call_optional(commands.CONTROLLERS_GET) or ([], 0)
    return printable(names[active]) if 0 <= active < len(names) else ""


def _safe_tip(client: Client) -> Finding:
    armed, props = (
        client.call_optional(commands.SAFE_TIP_GET),
        client.call_optional(commands.SAFE_TIP_PROPS_GET),
    )
    if not armed or not armed[0]:
        state = "It is off" if armed else "Its module does not answer"
        return Finding(
            "warning", "safe tip", f"{state}. Arm it: nothing else guards the tip if this program dies."
        )
    if props and props[0]:
        message = "It recovers by itself, so a trip between two polls goes unseen. Switch auto recovery off."
        return Finding("warning", "safe tip", message)
    return Finding("ok", "safe tip", f"Armed, with a threshold of {props[2]:g}." if props else "Armed.")
