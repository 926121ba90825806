"""Finds the server of each PV, where the EPICS_CA_* environment variables say to look."""

import logging
import os
import selectors
import socket
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import caproto as ca

from .circuit import Address, Circuit, Timeout

logger = logging.getLogger(__package__)

_REPEAT_S = 0.25  # a gateway ignores searches for a PV until it has connected to that PV itself
_NAMES_PER_DATAGRAM = 10  # keeps each under the network's MTU
_ASK_THE_SENDER = "255.255.255.255"


def search(names: Sequence[str], awaited: Collection[str], timeout_s: float) -> dict[str, Address]:
    """Return the server of each name that is found.

    No server ever says that a PV does not exist, so a search for an absent one lasts `timeout_s`.
    Names that are not `awaited` get only the round of searches in which the last awaited one is found.
    """
    found: dict[str, Address] = {}
    with ExitStack() as stack, suppress(TimeoutError):
        searcher = _Searcher(stack, timeout_s)
        timeout = Timeout(timeout_s)
        while True:
            searcher.ask({number: name for number, name in enumerate(names) if name not in found})
            repeat_at_s = timeout.left_s - _REPEAT_S
            while timeout.left_s > repeat_at_s and len(found) < len(names):
                for number, address in searcher.answers(timeout):
                    if number < len(names) and (first := found.setdefault(names[number], address)) != address:
                        logger.warning(
                            "Both %s and %s serve %s; using the first.", first, address, names[number]
                        )
            if found.keys() >= set(awaited):
                break
    return found


class _Searcher:
    """Asks the address list over UDP, and the name servers over TCP."""

    def __init__(self, stack: ExitStack, timeout_s: float) -> None:
        self._protocol = ca.Broadcaster(ca.CLIENT)
        self._destinations = _address_list()
        self._udp = stack.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
        self._udp.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        self._selector = stack.enter_context(selectors.DefaultSelector())
        self._selector.register(self._udp, selectors.EVENT_READ)
        self._name_servers: dict[Address, Circuit] = {}
        addresses = _name_servers()
        for address in addresses:
            with suppress(OSError, ca.CaprotoError):  # one that is down must not hide the others
                share_s = timeout_s / (len(addresses) + 1)
                circuit = Circuit(address, share_s)
                stack.enter_context(circuit.socket)
                circuit.greet(Timeout(share_s))
                self._selector.register(circuit.socket, selectors.EVENT_READ, address)
                self._name_servers[address] = circuit

    def ask(self, names: dict[int, str]) -> None:
        version = ca.DEFAULT_PROTOCOL_VERSION
        requests = [ca.SearchRequest(name, number, version) for number, name in names.items()]
        for circuit in self._name_servers.values():
            with suppress(OSError):
                circuit.send(requests)
        for first in range(0, len(requests), _NAMES_PER_DATAGRAM):
            batch = requests[first : first + _NAMES_PER_DATAGRAM]
            datagram = self._protocol.send(ca.VersionRequest(0, version), *batch)
            for destination in self._destinations:
                with suppress(OSError):  # nor must one unreachable network
                    self._udp.sendto(datagram, destination)

    def answers(self, timeout: Timeout) -> Iterator[tuple[int, Address]]:
        """Wait briefly, and yield the number and the server of each name that was answered."""
        for key, _ in self._selector.select(timeout.next_wait_s()):
            name_server = key.data
            for reply in self._from_name_server(name_server) if name_server else self._from_udp():
                if isinstance(reply, ca.SearchResponse):
                    is_sender = name_server and reply.ip == _ASK_THE_SENDER
                    yield reply.cid, name_server if is_sender else ca.extract_address(reply)

    def _from_udp(self) -> Sequence[Any]:
        with suppress(ConnectionError, ca.CaprotoError):  # a closed port, on Windows; or a stray datagram
            return self._protocol.recv(*self._udp.recvfrom(ca.MAX_UDP_RECV))
        return []

    def _from_name_server(self, address: Address) -> Sequence[Any]:
        with suppress(OSError, ca.CaprotoError):
            return self._name_servers[address].receive(Timeout(_REPEAT_S))
        self._selector.unregister(self._name_servers.pop(address).socket)
        return []


def _address_list() -> list[Address]:
    automatic = os.environ.get("EPICS_CA_AUTO_ADDR_LIST", "YES").strip().upper() != "NO"
    if automatic or os.environ.get("EPICS_CA_ADDR_LIST", "").strip():
        return ca.get_client_address_list()
    return []  # here caproto would broadcast, and EPICS base does not


def _name_servers() -> list[Address]:
    default_port = ca.get_environment_variables()["EPICS_CA_SERVER_PORT"]
    addresses = []
    for entry in os.environ.get("EPICS_CA_NAME_SERVERS", "").split():
        host, _, port = entry.partition(":")
        if port and not (port.isdecimal() and 0 < int(port) < 65536):
            raise ValueError(
                f"EPICS_CA_NAME_SERVERS has {entry!r}; give host or host:port, with spaces between"
            )
        with suppress(socket.gaierror):  # by number, as a reply over UDP names the same server
            addresses.append((socket.gethostbyname(host), int(port or default_port)))
    return addresses
