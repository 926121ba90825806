"""Reads and writes PVs by their role in the contract, over Channel Access.

No stock client can keep what the device promises: pyepics reports a refused write as done, and caproto's
clients know no name servers. docs/reference/pvs.md lists the reasons in full.
"""

import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import caproto as ca

from ..errors import LinkLost, WriteRefused
from .circuit import Address, Circuit, Timeout
from .pvs import NOT_AWAITED
from .record import Record
from .search import search

_LINK_ERRORS = (OSError, ca.CaprotoError, KeyError, ValueError)  # caproto raises the last two on nonsense


class Link:
    """Connects when first used, and again after any failure. Never sends a write twice. Thread-safe.

    Given an `address`, it connects there without searching, and sends nothing anywhere else.
    """

    def __init__(
        self, names: Mapping[str, str], optional: Collection[str], address: Address | None, timeout_s: float
    ) -> None:
        self.names = names
        self._required = [role for role in names if role not in optional]
        self._address = address
        self._timeout_s = timeout_s
        self._lock = threading.RLock()
        self._circuits: dict[Address, Circuit] = {}
        self._channels: dict[str, Any] = {}
        self._served: frozenset[str] = frozenset()

    def served(self) -> frozenset[str]:
        """Return the roles whose PVs were ever found, so that one that vanishes is an error when used."""
        if not self._served:
            with self._connected(()):
                pass
        return self._served

    def channels(self, roles: Collection[str]) -> dict[str, Any]:
        """Return caproto's channel for each role, which knows its access rights and size."""
        with self._connected(roles):
            return {role: self._channels[role] for role in roles}

    def read(self, roles: Sequence[str], *, count: int = 1, with_limits: bool = False) -> dict[str, Record]:
        """Read `count` values (0 for all) of each role, in one round trip."""
        if not roles:
            return {}

        def ask() -> list[Any]:
            kind = "control" if with_limits else "status"
            with self._connected(roles):
                requests = {role: self._channels[role].read(kind, data_count=count) for role in roles}
                return self._exchange(requests, self._timeout_s)

        try:
            replies = ask()
        except LinkLost as error:
            if not isinstance(error.__cause__, ConnectionError):
                raise
            replies = ask()  # the IOC has just restarted, and a read is safe to repeat
        records = {}
        for role, reply in zip(roles, replies, strict=True):
            if failure := _failure(reply):
                raise LinkLost(f"{self.names[role]} cannot be read: {failure}")
            records[role] = Record(self.names[role], reply)
        return records

    def write(self, role: str, value: float, *, extra_s: float = 0.0) -> None:
        """Write, and wait until the IOC has processed the value, allowing `extra_s` more for that."""
        wire_type = ca.ChannelType.LONG if isinstance(value, int) else ca.ChannelType.DOUBLE
        with self._connected([role]):
            request = self._channels[role].write([value], notify=True, data_type=wire_type)
            (reply,) = self._exchange({role: request}, self._timeout_s + extra_s)
        if failure := _failure(reply):
            raise WriteRefused(f"{self.names[role]} refused {value:g}: {failure}")

    def require_served(self, roles: Iterable[str]) -> None:
        if absent := [self.names.get(role, role) for role in roles if role not in self.served()]:
            raise WriteRefused(f"The IOC does not serve {', '.join(absent)}. Map or add the PVs.")

    def write_settings(self, values: Mapping[str, float], *, extra_s: float = 0.0) -> dict[str, Record]:
        """Write all in order, or none if one would be clipped. Return the records as they then read."""
        self.require_served(values)
        for role, record in self.read(list(values), with_limits=True).items():
            record.require_within_limits(values[role])
        for role, value in values.items():
            self.write(role, value, extra_s=extra_s)
        records = self.read(list(values))
        for record in records.values():
            record.require_written()
        return records

    def close(self) -> None:
        with self._lock:
            for circuit in self._circuits.values():
                circuit.socket.close()
            self._circuits, self._channels = {}, {}

    @contextmanager
    def _connected(self, roles: Collection[str]) -> Iterator[None]:
        with self._lock:
            try:
                self._close_if_dead()
                if not self._channels or not self._channels.keys() >= set(roles):
                    self._connect(roles)
                if not (missing := self._missing(roles)):
                    yield
                    return
            except BaseException as error:
                self.close()  # a late reply must not answer the next request
                if not isinstance(error, _LINK_ERRORS):
                    raise
                where = " at {}:{}".format(*self._address) if self._address else ""
                raise LinkLost(
                    f"No link to the IOC of {self.names['Bias']}{where} ({error}). Check that it is running."
                ) from error
        # The link stays open: the PVs that are left may be all that withdrawing the tip needs.
        raise LinkLost(f"No IOC serves {missing} any longer. Check the IOC, and any gateway before it.")

    def _missing(self, roles: Collection[str]) -> str:
        return ", ".join(self.names[role] for role in roles if role not in self._channels)

    def _close_if_dead(self) -> None:
        """Notice a dead connection before sending: once a write is sent, it cannot be repeated."""
        try:
            for circuit in self._circuits.values():
                circuit.check()
        except _LINK_ERRORS:
            self.close()

    def _connect(self, needed: Collection[str]) -> None:
        """Open the channels that are not open. The first connection must find all the required ones."""
        names = {role: name for role, name in self.names.items() if role not in self._channels}
        if self._address:
            servers = dict.fromkeys(names.values(), self._address)
        else:
            awaited = (
                needed
                if self._served
                else [role for role in names if role in self._required or role not in NOT_AWAITED]
            )
            awaited_names = [names[role] for role in awaited if role in names]
            servers = search(list(dict.fromkeys(names.values())), awaited_names, self._timeout_s)
        if not servers and not self._channels:
            raise LinkLost(
                f"No IOC answers for {self.names['Bias']} within {self._timeout_s:g} s. Check that it is "
                "running, and check the prefix, EPICS_CA_ADDR_LIST and EPICS_CA_NAME_SERVERS."
            )
        timeout = Timeout(self._timeout_s)
        for address in set(servers.values()):
            if address not in self._circuits:
                self._circuits[address] = Circuit(address, timeout.left_s)
                self._circuits[address].greet(timeout)
            here = {role: name for role, name in names.items() if servers.get(name) == address}
            self._channels |= self._circuits[address].open_channels(here, timeout)
        if not self._served and (missing := self._missing(self._required)):
            raise LinkLost(f"No IOC serves {missing}. Check the prefix, or map them with pvs=.")
        self._served = self._served.union(self._channels)

    def _exchange(self, requests: Mapping[str, Any], timeout_s: float) -> list[Any]:
        """Send each server its requests in one packet, and return the replies in the requests' order."""
        timeout = Timeout(timeout_s)
        keys = {(self._channels[role].circuit.address, each.ioid): each for role, each in requests.items()}
        replies: dict[tuple[Address, int], Any] = {}
        for address in {address for address, _ in keys}:
            circuit = self._circuits[address]
            batch = {key: request for key, request in keys.items() if key[0] == address}
            circuit.send(list(batch.values()))
            while not replies.keys() >= batch.keys():
                for reply in circuit.receive(timeout):
                    if isinstance(reply, ca.ErrorResponse):
                        replies[address, reply.original_request.parameter2] = reply
                    elif isinstance(reply, ca.ReadNotifyResponse | ca.WriteNotifyResponse):
                        replies[address, reply.ioid] = reply
        return [replies[key] for key in keys]


def _failure(reply: Any) -> str:
    if isinstance(reply, ca.ErrorResponse):
        return bytes(reply.error_message).rstrip(b"\0").decode(errors="replace")
    return "" if reply.status.success else reply.status.description
