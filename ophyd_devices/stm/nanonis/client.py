"""Sends commands to a controller, and chooses the port for each."""

import math
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any

from ..errors import LinkLost
from .commands import BIAS_GET, Command
from .link import Link, Recorder, Unreachable
from .protocol import MalformedReply, Refused, decode_reply, encode_request

DEFAULT_PORTS = (6501, 6502)
TIMEOUT_S = 5.0
_PROBE_S = 2.0

_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[\w.-]+))(?::(?P<ports>\d+(?:\s*,\s*\d+)*))?")


def parse_address(address: str, ports: int | Sequence[int] | None = None) -> tuple[str, tuple[int, ...]]:
    """Split "HOST", "HOST:PORT" or "HOST:PORT,PORT". No port is ever guessed from another."""
    if not (match := _ADDRESS.fullmatch(address.strip())):
        raise ValueError(f"{address!r} is not an address. Give HOST:PORT or HOST:PORT,PORT.")
    if match["ports"]:
        if ports is not None:
            raise ValueError(f"{address!r} already names its ports. Leave them out there, or drop `ports`.")
        ports = [int(port) for port in match["ports"].split(",")]
    chosen = DEFAULT_PORTS if ports is None else tuple(ports) if isinstance(ports, Sequence) else (ports,)
    if not chosen or not all(isinstance(port, Integral) and 0 < port < 65536 for port in chosen):
        raise ValueError(f"Ports are numbers from 1 to 65535, such as {DEFAULT_PORTS}, not {ports!r}.")
    return match["ipv6"] or match["name"], tuple(dict.fromkeys(map(int, chosen)))


class Client:
    """Thread-safe calls with deadlines. Only a read, a stop or a withdrawal is ever sent twice.

    Ordinary calls use the first port that works, and urgent ones another, where nothing queues.
    """

    def __init__(
        self,
        host: str,
        ports: int | Sequence[int] | None = None,
        *,
        timeout_s: float = TIMEOUT_S,
        record: Recorder | None = None,
    ) -> None:
        if not 0 < timeout_s < math.inf:
            raise ValueError(f"timeout_s must be a number of seconds above 0, not {timeout_s!r}.")
        self.host, self.ports = parse_address(host, ports)
        self.timeout_s = timeout_s
        self.deadline = math.inf  # on time.monotonic(), for all calls together
        self.links = [Link(self.host, port, record) for port in self.ports]  # the main one first
        self.faults: dict[int, str] = {}  # the ports whose last call failed, and why
        self._reserved: Link | None = None  # for a call that blocks it for long

    def call(self, command: Command, *arguments: Any, takes_s: float = 0.0) -> list[Any]:
        """Return the values of the reply. `takes_s` is how long the controller may block on purpose."""
        links = self._free_links
        # A read gets a second try even on a lone port, which a new connection may cure.
        route = links * 2 if command.read_only and len(links) == 1 else links
        return self._send(route, command, arguments, takes_s, repeatable=command.read_only)

    def numbers(self, command: Command, *arguments: Any) -> list[float]:
        """Return the values of a reply that must consist of finite numbers."""
        values = self.call(command, *arguments)
        if not all(map(math.isfinite, values)):
            raise LinkLost(f"{command.name} gives {values}, which makes no sense. Check the controller.")
        return values

    def call_urgently(self, command: Command, *arguments: Any) -> list[Any]:
        """Send a command that is safe to repeat, over a spare port if one works."""
        main, *spares = self._free_links
        route = sorted([*(spares or [main]), main], key=lambda link: link.port in self.faults)
        return self._send(route, command, arguments, 0.0, repeatable=True)

    def call_optional(self, command: Command, *arguments: Any, takes_s: float = 0.0) -> list[Any] | None:
        """Like `call`, but return None if this release, or its loaded modules, do not offer the command."""
        try:
            return self.call(command, *arguments, takes_s=takes_s)
        except (Refused, MalformedReply):
            return None

    def reserve_spare(self) -> Link | None:
        """Keep all other calls off a spare port, until `call_reserved` has ended. None if none works."""
        working = [link for link in self.links if link.port not in self.faults]
        if self._reserved or len(working) < 2:
            return None
        self._reserved = working[-1]
        return self._reserved

    def call_reserved(self, link: Link, command: Command, *arguments: Any, takes_s: float) -> list[Any]:
        try:
            return self._send([link], command, arguments, takes_s, repeatable=False)
        finally:
            self._reserved = None

    def probe(self) -> dict[int, float]:
        """Return the seconds that each working port takes to answer. The others are then in `faults`."""
        delays_s = {}
        for link in self._free_links:
            began_s = time.monotonic()
            with suppress(LinkLost):
                self.exchange(link, BIAS_GET, (), min(self.timeout_s, _PROBE_S))
                delays_s[link.port] = time.monotonic() - began_s
        if not delays_s:
            raise self._lost(self.faults)
        return delays_s

    def exchange(self, link: Link, command: Command, arguments: Sequence[Any], timeout_s: float) -> bytes:
        """Send once, on one port, and return the reply's body. A port that fails becomes the last choice."""
        timeout_s = min(timeout_s, self.deadline - time.monotonic())
        try:
            if timeout_s <= 0:
                raise Unreachable(f"it answers so slowly that time ran out before {command.name}")
            body = link.exchange(command, encode_request(command, arguments), timeout_s)
        except LinkLost as error:
            self.faults[link.port] = str(error)
            self.links = sorted(self.links, key=lambda other: other is link)
            raise
        self.faults.pop(link.port, None)
        return body

    def close(self) -> None:
        for link in self.links:
            link.close()

    @property
    def _free_links(self) -> list[Link]:
        return [link for link in self.links if link is not self._reserved]

    def _send(
        self, route: list[Link], command: Command, arguments: Sequence[Any], takes_s: float, repeatable: bool
    ) -> list[Any]:
        causes: dict[int, str] = {}
        for link in route:
            try:
                body = self.exchange(link, command, arguments, self.timeout_s + takes_s)
            except LinkLost as error:
                causes.setdefault(link.port, str(error))
                if not repeatable and not isinstance(error, Unreachable):
                    causes[link.port] = f"{error}; that may have been carried out, and was not sent again"
                    break
            else:
                return decode_reply(command, body)
        raise self._lost(causes)

    def _lost(self, causes: dict[int, str]) -> LinkLost:
        ports = "; ".join(f"port {port}: {cause}" for port, cause in causes.items())
        return LinkLost(
            f"No link to a Nanonis at {self.host} ({ports}). Check that its software runs, that its TCP "
            "Programming Interface lists the port, and that no other program is connected to it."
        )
