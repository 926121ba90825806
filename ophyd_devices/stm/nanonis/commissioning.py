"""The read-only check of a controller that `autostm check --nanonis` makes."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from ..backend import Finding
from ..checks import inspect_instrument, option_findings
from ..errors import LinkLost, STMError
from ..limits import Limits
from . import commands
from .backend import NanonisBackend
from .client import Client
from .commands import Command
from .conventions import Conventions
from .link import Link, Recorder
from .orientation import SavedFrame, orientation_findings
from .preflight import ports_finding
from .protocol import MalformedReply, Refused, decode_reply, printable

_CALL_S = 2.0
_NEEDED = (
    commands.BIAS_GET,
    commands.CURRENT_GET,
    commands.SETPOINT_GET,
    commands.FEEDBACK_GET,
    commands.Z_GET,
    commands.FRAME_GET,
    commands.BUFFER_GET,
    commands.SPEED_GET,
    commands.PROPS_GET,
    commands.SCAN_STATUS_GET,
    commands.SIGNALS_GET,
)
_CHANGING = (  # replies that are not remembered
    commands.BIAS_GET,
    commands.CURRENT_GET,
    commands.FEEDBACK_GET,
    commands.Z_GET,
    commands.Z_STATUS_GET,
    commands.GRAB,
    commands.SIM_CLOCK_GET,
    commands.SIM_DWELL,
)
_OPTIONAL = {  # and what a run does without it
    commands.VERSION_GET: "Layouts are found by trial.",
    commands.Z_STATUS_GET: "A trip of safe tip goes unseen.",
    commands.Z_LIMITS_GET: "The piezo range stands in.",
    commands.CONTROLLERS_GET: "What the Z controller regulates is unknown.",
    commands.GAIN_GET: "The gain can be neither recorded nor set.",
    commands.Z_LIMITS_ENABLED_GET: "The Z limits count if Z lies between them.",
    commands.TIP_LIFT_GET: "Z may be lifted when feedback goes off.",
    commands.SAMPLE_PERIOD_GET: "Signals are taken to be published every 20 ms.",
    commands.PIEZO_RANGE_GET: "Only the limits bound the frame.",
    commands.DRIFT_GET: "Drift compensation is not watched.",
}


class _ReadOnlyClient(Client):
    """A client that cannot write, and asks each question once, so that a slow link still finishes in time."""

    def __init__(self, address: str, timeout_s: float, record: Recorder | None) -> None:
        super().__init__(address, timeout_s=_CALL_S, record=record)
        self.deadline = time.monotonic() + timeout_s
        self._bodies: dict[tuple, bytes] = {}

    def exchange(self, link: Link, command: Command, arguments: Sequence[Any], timeout_s: float) -> bytes:
        if not command.read_only and command != commands.SIM_DWELL:  # which only lets simulated time pass
            raise PermissionError(f"The check changes nothing, so it may not send {command.name}.")
        key = (link.port, command, *arguments)
        if key not in self._bodies or command in _CHANGING:
            self._bodies[key] = super().exchange(link, command, arguments, timeout_s)
        return self._bodies[key]


def check_nanonis(
    address: str,
    limits: Limits | None = None,
    *,
    conventions: Conventions | None = None,
    saved: SavedFrame | None = None,
    record: Recorder | None = None,
    timeout_s: float = 7.0,
) -> list[Finding]:
    """Inspect the controller at "HOST:PORT[,PORT]", sending only `Get` calls and `Scan.FrameDataGrab`.

    Parameters
    ----------
    address : str
        The controller, as for `NanonisSTM`.
    limits : Limits, optional
        The limits to check the instrument against.
    conventions : Conventions, optional
        How the instrument is set up.
    saved : (array, array or None), optional
        Z trace and retrace from the file of the frame that is in the scan buffer, to check orientation.
    record : callable, optional
        Called with the port, "sent" or "received", and the bytes of every exchange.
    timeout_s : float
        For the whole check.

    Returns
    -------
    list of Finding
        A finding of level "error" means that no run will start.

    Raises
    ------
    LinkLost
        If no Nanonis answers, or time runs out.

    Examples
    --------
    >>> for finding in check_nanonis("nanonis-pc:6501,6502"):  # doctest: +SKIP
    ...     print(finding.level, finding.topic, finding.message)
    """
    with closing(_ReadOnlyClient(address, timeout_s, record)) as client:
        backend, limits = NanonisBackend(client, conventions), limits or Limits()
        backend.may_open_modules = False
        findings = [ports_finding(client), _release(backend), *_layouts(client)]
        if any(finding.level == "error" for finding in findings):
            return findings
        try:
            findings += inspect_instrument(backend, limits)
            findings += [_signs(backend), _travel(backend, limits), _options(client), *_data_folder(client)]
            findings += [_refusal(client), *orientation_findings(backend, saved), *option_findings(backend)]
        except STMError as error:
            if isinstance(error, LinkLost) and not isinstance(error, MalformedReply):
                raise
            findings.append(Finding("error", "scan", str(error)))
        return list(dict.fromkeys([*findings, _reconnection(client)]))


def _release(backend: NanonisBackend) -> Finding:
    controller = backend.controller
    known = f"{controller.product}, release {controller.release}."
    return Finding("ok", "release", known if controller.release else "The controller does not say.")


def _layouts(client: Client) -> Iterator[Finding]:
    unusable, fitting = [], 0
    for command in (*_NEEDED, *_OPTIONAL):
        try:
            client.call(command)
            fitting += 1
        except (Refused, MalformedReply) as error:
            if command in _NEEDED:
                unusable.append(error)
            else:
                yield Finding("warning", command.name, f"{error} {_OPTIONAL[command]}")
    if len(unusable) == len(_NEEDED):
        raise LinkLost(f"None of the commands that a run needs works at {client.host}. {unusable[0]}")
    yield from (Finding("error", "replies", f"{error} No run can do without it.") for error in unusable)
    yield Finding("ok", "replies", f"{fitting} of {len(_NEEDED) + len(_OPTIONAL)} fit their layouts.")


def _signs(backend: NanonisBackend) -> Finding:
    (bias_V,), (setpoint_A,) = map(backend.client.call, (commands.BIAS_GET, commands.SETPOINT_GET))
    current_pA, setpoint_pA = backend.current_pA(), 1e12 * setpoint_A
    message = (
        f"The controller shows {1e3 * bias_V:+.4g} mV, taken to be on the {backend.conventions.bias_on}, a "
        f"setpoint of {setpoint_pA:+.4g} pA and a current of {current_pA:+.4g} pA."
    )
    feedback = backend.client.call(commands.FEEDBACK_GET)[0]
    if feedback and not abs(setpoint_pA) / 2 <= abs(current_pA) <= 2 * abs(setpoint_pA):
        return Finding("warning", "signs", f"{message} The feedback is not holding the setpoint.")
    return Finding("ok", "signs", message)


def _travel(backend: NanonisBackend, limits: Limits) -> Finding:
    ranges = backend.ranges()
    message = (
        f"Z runs from {ranges.z_low_pm / 1e3:g} to {ranges.z_high_pm / 1e3:g} nm. Frames must stay within "
        f"{min(ranges.xy_nm, limits.max_offset_nm):g} nm of the center, "
        f"as {'the piezo range' if ranges.xy_nm < limits.max_offset_nm else 'max_offset_nm'} demands."
    )
    return Finding("ok", "travel", message)


def _options(client: Client) -> Finding:
    continuous, bouncy, autosave = client.call(commands.PROPS_GET)[:3]
    drift = client.call_optional(commands.DRIFT_GET) or [False]
    flags = {"Continuous scan": continuous, "bouncy scan": bouncy, "drift compensation": drift[0]}
    message = ", ".join(f"{name} is {'on' if flag else 'off'}" for name, flag in flags.items())
    message += ". A run switches the first two off, and back on." if continuous or bouncy else "."
    if autosave:  # 0 stands for all frames
        return Finding("warning", "options", f"{message} Set autosave to All for a file of each frame.")
    return Finding("ok", "options", f"{message} Every frame is saved.")


def _data_folder(client: Client) -> Iterator[Finding]:
    if (reply := client.call_optional(commands.SESSION_PATH_GET)) and (folder := printable(reply[0])):
        try:
            visible = Path(folder).is_dir()
        except OSError:
            visible = False
        seen = "is visible from here" if visible else "is not visible from here, which a run does not need"
        yield Finding("ok", "data folder", f"{folder} {seen}.")


def _refusal(client: Client) -> Finding:
    """Provoke a harmless refusal: a grab of a channel that the scan does not record."""
    recorded = client.call(commands.BUFFER_GET)[0]
    absent = min(set(range(len(recorded) + 1)) - set(recorded))
    try:
        client.call(commands.GRAB, absent, 1)
    except Refused as refusal:
        return Finding("ok", "refusals", f"They are understood, as this one provoked on purpose: {refusal}")
    except MalformedReply as error:
        return Finding("warning", "refusals", f"They will be taken for link faults. {error}")
    return Finding("warning", "refusals", f"A grab of channel {absent}, which is not recorded, was accepted.")


def _reconnection(client: Client) -> Finding:
    link = client.links[0]
    link.close()
    try:
        decode_reply(commands.BIAS_GET, client.exchange(link, commands.BIAS_GET, (), _CALL_S))
    except STMError as error:
        message = f"Port {link.port} failed after a close ({error}), so a run may not survive a link fault."
        return Finding("warning", "reconnection", message)
    return Finding("ok", "reconnection", f"Port {link.port} answers again after a close.")
