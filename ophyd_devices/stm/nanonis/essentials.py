"""The read-only checks that every run on a Nanonis makes before it moves."""

import re
import time

import numpy as np

from ..backend import Finding
from ..errors import LinkLost, STMError
from . import commands
from .client import Client
from .controller import Controller
from .frames import Frames, saturated_axes
from .protocol import printable

_NAMES_CURRENT = re.compile(r"curr|tunnel|\bstm\b|\b(log|abs)\W*it?\b", re.IGNORECASE)
_NAMES_MAGNITUDE = re.compile("log|abs", re.IGNORECASE)
_MOST_SETPOINT_A = 1e-5  # far above any tunneling current, and far below a frequency shift in Hz
_WATCH_BUFFER_S = 2.0


def essential_findings(controller: Controller, frames: Frames) -> list[Finding]:
    """Check what only a Nanonis can get wrong."""
    client = controller.client
    findings = [regulated_signal(client), _safe_tip(client)]
    if axes := saturated_axes(client.ask(commands.DRIFT_GET)):
        message = f"It has saturated in {axes} and stopped there. Switch it off and on again."
        findings.append(Finding("warning", "drift compensation", message))
    try:
        client.call(commands.PROPS_GET)
        channels = controller.channels
        if client.ask(commands.SCAN_STATUS_GET) is None:
            findings.append(_watch_buffer(frames))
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
    names, active = client.ask(commands.CONTROLLERS_GET) or ([], 0)
    (setpoint,) = client.call(commands.SETPOINT_GET)
    name = printable(names[active]) if 0 <= active < len(names) else ""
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
    if not _NAMES_MAGNITUDE.search(name):
        message = f"{name!r} may regulate the signed current. If so, the other polarity would crash the tip."
        return Finding("warning", "Z controller", message)
    return Finding("ok", "Z controller", f"{name!r} regulates the current.")


def _safe_tip(client: Client) -> Finding:
    armed, props = client.ask(commands.SAFE_TIP_GET), client.ask(commands.SAFE_TIP_PROPS_GET)
    if not armed or not armed[0]:
        state = "It is off" if armed else "Its module does not answer"
        return Finding(
            "warning", "safe tip", f"{state}. Arm it: nothing else guards the tip if this program dies."
        )
    if props and props[0]:
        message = "It recovers by itself, so a trip between two polls goes unseen. Switch auto recovery off."
        return Finding("warning", "safe tip", message)
    return Finding("ok", "safe tip", f"Armed, with a threshold of {props[2]:g}." if props else "Armed.")


def _watch_buffer(frames: Frames) -> Finding:
    """Look for someone else's scan on a release that has no `Scan.StatusGet`."""
    before = frames.peek()
    time.sleep(min(max(1.2 * frames.line_time_s(), 0.0), _WATCH_BUFFER_S))
    if not np.array_equal(before, frames.peek(), equal_nan=True):
        return Finding("error", "scan", "Someone is scanning. Stop that scan, or wait for its end.")
    if frames.running():
        message = "This release cannot always tell a stopped frame from a running one: let one frame finish."
        return Finding("error", "scan", message)
    message = "This release does not tell whether a scan runs. Confirm that none does."
    return Finding("warning", "scan", message)
