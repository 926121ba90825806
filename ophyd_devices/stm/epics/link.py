"""A blocking Channel Access link on caproto's socket-free core.

The stock clients will not do: they read the network settings once for the whole process, keep threads
that outlive a script, and take a round trip for each PV. This one sends each batch in one packet, has
a deadline on every call, and given an address sends nothing anywhere else.
"""

import getpass
import socket
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import caproto as ca

from .._deadline import remaining_s
from ..errors import LinkLost, WriteRefused

Address = tuple[str, int]

_SEARCH_EVERY_S = 0.25
_SEARCHES_PER_DATAGRAM = 10  # keeps each under the network's MTU


class _Circuit:
    """The connection to one IOC."""

    def __init__(self, address: Address, deadline_s: float) -> None:
        self.socket = socket.create_connection(address, remaining_s(deadline_s))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.core = ca.VirtualCircuit(ca.CLIENT, address, priority=0)

    def send(self, commands: Sequence[Any], deadline_s: float) -> None:
        self.socket.settimeout(remaining_s(deadline_s))
        self.socket.sendall(b"".join(self.core.send(*commands)))

    def receive(self, deadline_s: float) -> Sequence[Any]:
        self.socket.settimeout(remaining_s(deadline_s))
        data = self.socket.recv(1 << 20)
        if not data:
            raise ConnectionError("the IOC closed the connection")
        commands, _ = self.core.recv(data)
        for command in commands:
            self.core.process_command(command)
        return commands

    def greet(self, deadline_s: float) -> None:
        version = ca.VersionRequest(priority=0, version=ca.DEFAULT_PROTOCOL_VERSION)
        names = ca.HostNameRequest(socket.gethostname()), ca.ClientNameRequest(getpass.getuser())
        self.send([version, *names], deadline_s)

    def create(self, names: Mapping[str, str], deadline_s: float) -> dict[str, Any]:
        """Return a channel for each role whose PV this IOC has."""
        channels = {role: ca.ClientChannel(name, self.core) for role, name in names.items()}
        self.send([channel.create() for channel in channels.values()], deadline_s)
        while any(each.states[ca.CLIENT] is ca.AWAIT_CREATE_CHAN_RESPONSE for each in channels.values()):
            self.receive(deadline_s)
        return {role: each for role, each in channels.items() if each.states[ca.CLIENT] is ca.CONNECTED}


def _search(names: Mapping[str, str], deadline_s: float) -> dict[str, Address]:
    """Find the IOC of each PV where the EPICS environment variables say to look."""
    roles, version = list(names), ca.DEFAULT_PROTOCOL_VERSION
    core = ca.Broadcaster(ca.CLIENT)
    found: dict[str, Address] = {}
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
        udp.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        while len(found) < len(roles) and time.monotonic() < deadline_s:
            requests = [
                ca.SearchRequest(names[role], cid, version)
                for cid, role in enumerate(roles)
                if role not in found
            ]
            for first in range(0, len(requests), _SEARCHES_PER_DATAGRAM):
                datagram = core.send(
                    ca.VersionRequest(0, version), *requests[first:][:_SEARCHES_PER_DATAGRAM]
                )
                for destination in ca.get_client_address_list():
                    with suppress(OSError):  # one unreachable network must not hide the others
                        udp.sendto(datagram, destination)
            resend_s = min(time.monotonic() + _SEARCH_EVERY_S, deadline_s)
            with suppress(TimeoutError):
                while len(found) < len(roles):
                    udp.settimeout(remaining_s(resend_s))
                    for reply in core.recv(*udp.recvfrom(ca.MAX_UDP_RECV)):
                        if isinstance(reply, ca.SearchResponse) and reply.cid < len(roles):
                            found[roles[reply.cid]] = ca.extract_address(reply)
    return found


class Link:
    """Reads and writes PVs by their role. It connects when first used, and again after any failure."""

    def __init__(
        self, names: Mapping[str, str], optional: Collection[str], address: Address | None, timeout_s: float
    ) -> None:
        self.names = names
        self._optional = optional
        self._address = address
        self._timeout_s = timeout_s
        self._lock = threading.RLock()
        self._circuits: dict[Address, _Circuit] = {}
        self._channels: dict[str, Any] = {}

    def channels(self) -> Mapping[str, Any]:
        """Return caproto's channel for each role that is served."""
        with self._connected():
            return self._channels

    def read(self, roles: Sequence[str], *, count: int | None = None, kind: str = "status") -> list[Any]:
        """Return caproto's response for each role. An INVALID alarm means the IOC has lost its hardware."""

        def ask() -> list[Any]:
            with self._connected() as deadline_s:
                requests = [self._channels[role].read(data_type=kind, data_count=count) for role in roles]
                return self._exchange(roles, requests, deadline_s)

        try:
            replies = ask()
        except LinkLost as error:
            if not isinstance(error.__cause__, ConnectionError):
                raise
            replies = ask()  # the IOC may have restarted since the last call
        for role, reply in zip(roles, replies, strict=True):
            if failure := _failure(reply):
                raise LinkLost(f"{self.names[role]} cannot be read: {failure}")
            invalid = reply.metadata.severity == ca.AlarmSeverity.INVALID_ALARM
            if invalid and reply.metadata.status != ca.AlarmStatus.UDF:
                raise LinkLost(f"{self.names[role]} is INVALID. Check the IOC's link to the controller.")
        return replies

    def write(self, values: Mapping[str, float], *, extra_s: float = 0.0) -> None:
        """Write, and wait until the IOC has processed each value, allowing `extra_s` for that."""
        with self._connected() as deadline_s:
            if absent := [self.names.get(role, role) for role in values if role not in self._channels]:
                raise WriteRefused(f"The IOC does not serve {', '.join(absent)}. Map or add the PVs.")
            requests = [
                self._channels[role].write([value], notify=True, data_type=_wire_type(value))
                for role, value in values.items()
            ]
            replies = self._exchange(list(values), requests, deadline_s + extra_s)
        for (role, value), reply in zip(values.items(), replies, strict=True):
            if failure := _failure(reply):
                raise WriteRefused(f"{self.names[role]} refused {value:g}: {failure}")

    def close(self) -> None:
        with self._lock:
            for circuit in self._circuits.values():
                circuit.socket.close()
            self._circuits, self._channels = {}, {}

    @contextmanager
    def _connected(self) -> Iterator[float]:
        with self._lock:
            try:
                if not self._channels:
                    self._connect(time.monotonic() + self._timeout_s)
                yield time.monotonic() + self._timeout_s
            except WriteRefused:
                raise
            except BaseException as error:
                self.close()  # a late reply must not answer the next request
                if not isinstance(error, OSError | ca.CaprotoError | KeyError | ValueError):
                    raise
                where = " at {}:{}".format(*self._address) if self._address else ""
                raise LinkLost(
                    f"No link to the IOC of {self.names['Bias']}{where} ({error}). Check that it is running."
                ) from error

    def _connect(self, deadline_s: float) -> None:
        required = {role: name for role, name in self.names.items() if role not in self._optional}
        found = dict.fromkeys(required, self._address) if self._address else _search(required, deadline_s)
        if not found:
            raise LinkLost(
                f"No IOC answers for {self.names['Bias']} within {self._timeout_s:g} s. Check that it is "
                "running, and check the prefix and EPICS_CA_ADDR_LIST."
            )
        deadline_s = time.monotonic() + self._timeout_s
        # A search for an absent PV only ends by timing out, so optional ones are asked of the main IOC.
        main = found.get("Bias") or next(iter(found.values()))
        channels: dict[str, Any] = {}
        for address in set(found.values()):
            circuit = self._circuits[address] = _Circuit(address, deadline_s)
            circuit.greet(deadline_s)
            here = {role: name for role, name in self.names.items() if found.get(role, main) == address}
            channels |= circuit.create(here, deadline_s)
        if missing := [name for role, name in required.items() if role not in channels]:
            raise LinkLost(f"No IOC serves {', '.join(missing)}. Check the prefix, or map them with pvs=.")
        self._channels = channels

    def _exchange(self, roles: Sequence[str], requests: Sequence[Any], deadline_s: float) -> list[Any]:
        addresses = [self._channels[role].circuit.address for role in roles]
        replies: dict[tuple[Address, int], Any] = {}
        for address in set(addresses):
            circuit = self._circuits[address]
            batch = [request for request, to in zip(requests, addresses, strict=True) if to == address]
            circuit.send(batch, deadline_s)
            while any((address, request.ioid) not in replies for request in batch):
                for reply in circuit.receive(deadline_s):
                    if isinstance(reply, ca.ErrorResponse):
                        replies[address, reply.original_request.parameter2] = reply
                    elif isinstance(reply, ca.ReadNotifyResponse | ca.WriteNotifyResponse):
                        replies[address, reply.ioid] = reply
        return [replies[address, request.ioid] for address, request in zip(addresses, requests, strict=True)]


def _wire_type(value: float) -> Any:
    return ca.ChannelType.LONG if isinstance(value, int) else ca.ChannelType.DOUBLE


def _failure(reply: Any) -> str:
    if isinstance(reply, ca.ErrorResponse):
        return bytes(reply.error_message).rstrip(b"\0").decode(errors="replace")
    return "" if reply.status.success else reply.status.description
