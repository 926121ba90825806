"""One TCP connection to a Channel Access server. caproto encodes the messages and tracks their state."""

import getpass
import socket
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import caproto as ca

Address = tuple[str, int]

_WAIT_S = 0.05  # the longest single wait on a socket
_IDLE_S = 30.0  # after this much silence a connection is tested before use; the default EPICS_CA_CONN_TMO
_ECHO_S = 1.0


class Timeout:
    """A time limit over many waits, which does not run while this process is suspended."""

    def __init__(self, duration_s: float) -> None:
        self.left_s = duration_s
        self._checked_s = time.monotonic()

    def next_wait_s(self) -> float:
        """Return how long to wait next, or raise `TimeoutError`."""
        now_s = time.monotonic()
        # A gap much longer than one wait is our own absence (Ctrl-Z, a paused VM), not the server's silence.
        self.left_s -= min(now_s - self._checked_s, 2 * _WAIT_S)
        self._checked_s = now_s
        if self.left_s <= 0:
            raise TimeoutError("timed out")
        return min(self.left_s, _WAIT_S)


class Circuit:
    """A connection to an IOC, a gateway or a name server."""

    def __init__(self, address: Address, timeout_s: float) -> None:
        self.socket = socket.create_connection(address, timeout_s)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._timeout_s = timeout_s
        self._protocol = ca.VirtualCircuit(ca.CLIENT, address, priority=0)
        self._heard_s = time.time()  # unlike the monotonic clock, this counts a computer's sleep

    def greet(self, timeout: Timeout) -> None:
        """Say who we are, and wait until the server has answered."""
        version = ca.VersionRequest(priority=0, version=ca.DEFAULT_PROTOCOL_VERSION)
        self.send(
            [version, ca.HostNameRequest(socket.gethostname()), ca.ClientNameRequest(getpass.getuser())]
        )
        while self._protocol.states[ca.CLIENT] is not ca.CONNECTED:
            self.receive(timeout)

    def send(self, messages: Sequence[Any]) -> None:
        self.socket.settimeout(self._timeout_s)
        self.socket.sendall(b"".join(self._protocol.send(*messages)))

    def receive(self, timeout: Timeout) -> Sequence[Any]:
        """Wait briefly, and return the messages that have arrived, if any."""
        self.socket.settimeout(timeout.next_wait_s())
        with suppress(TimeoutError):
            return self._parse(self.socket.recv(1 << 20))
        return []

    def check(self) -> None:
        """Raise if the server has hung up since the last call, or a firewall has dropped the connection."""
        self.socket.setblocking(False)
        with suppress(BlockingIOError):
            self._parse(self.socket.recv(1 << 12))
        if time.time() - self._heard_s > _IDLE_S:
            self.send([ca.EchoRequest()])
            timeout = Timeout(min(self._timeout_s, _ECHO_S))
            while not self.receive(timeout):
                pass

    def open_channels(self, names: Mapping[str, str], timeout: Timeout) -> dict[str, Any]:
        """Return caproto's channel for each role whose PV this server has."""
        channels = {role: ca.ClientChannel(name, self._protocol) for role, name in names.items()}
        self.send([channel.create() for channel in channels.values()])
        while any(each.states[ca.CLIENT] is ca.AWAIT_CREATE_CHAN_RESPONSE for each in channels.values()):
            self.receive(timeout)
        return {role: each for role, each in channels.items() if each.states[ca.CLIENT] is ca.CONNECTED}

    def _parse(self, data: bytes) -> Sequence[Any]:
        if not data:
            raise ConnectionError("the server closed the connection")
        self._heard_s = time.time()
        messages, _ = self._protocol.recv(data)
        for message in messages:
            if isinstance(message, ca.ServerDisconnResponse):
                raise ConnectionError("the server dropped a PV")  # a gateway has lost the IOC behind it
            self._protocol.process_command(message)
        return messages
