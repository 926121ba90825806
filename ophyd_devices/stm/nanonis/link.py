"""One TCP port of the controller: one request at a time, each under one deadline."""

import selectors
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from ..errors import LinkLost
from ._deadline import remaining_s
from .commands import Command
from .protocol import HEADER_BYTES, body_size

Recorder = Callable[[int, str, bytes], None]  # port, "sent" or "received", the bytes

_CHUNK_BYTES = 1 << 16
_DRAIN_S = 0.1


class Unreachable(LinkLost):
    """No connection could be made, so the request was certainly not sent."""


class Link:
    """A connection that opens when needed, and is dropped after any fault.

    It must be dropped: a reply that came late would otherwise answer the next request.
    """

    def __init__(self, host: str, port: int, record: Recorder | None = None) -> None:
        self.host, self.port = host, port
        self._record = record
        self._socket: socket.socket | None = None
        # Non-blocking with a selector: socket time-outs would take three times as many system calls.
        self._selector: selectors.BaseSelector
        self._lock = threading.Lock()

    def exchange(self, command: Command, request: bytes, timeout_s: float) -> bytes:
        """Send a request once, and return the body of its reply."""
        deadline = time.monotonic() + timeout_s
        if not self._lock.acquire(timeout=timeout_s):
            raise Unreachable(f"it was busy with another request for {timeout_s:.2g} s")
        try:
            connection = self._connect(deadline)
            self._record_bytes("sent", request)
            connection.sendall(request)
            return self._receive(connection, command, deadline)
        except BaseException as error:  # Ctrl-C, too, leaves a reply on its way
            self._drop()
            if isinstance(error, TimeoutError):
                raise LinkLost(f"it gave no whole answer to {command.name} in {timeout_s:.2g} s") from None
            if isinstance(error, OSError):
                raise LinkLost(f"it hung up during {command.name}") from None
            raise
        finally:
            self._lock.release()

    def close(self) -> None:
        with self._lock:
            self._drop()

    def _connect(self, deadline: float) -> socket.socket:
        # An idle connection that is readable has been closed, or holds stray bytes.
        if self._socket is not None and self._selector.select(0):
            self._drop()
        if self._socket is None:
            try:
                connection = socket.create_connection((self.host, self.port), remaining_s(deadline))
            except OSError as error:
                raise Unreachable(f"cannot connect ({error.strerror or error})") from None
            self._socket, self._selector = connection, selectors.DefaultSelector()
            self._selector.register(connection, selectors.EVENT_READ)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setblocking(False)
        return self._socket

    def _receive(self, connection: socket.socket, command: Command, deadline: float) -> bytes:
        received = bytearray()  # grows with what arrives, not with what the header claims
        size = HEADER_BYTES
        try:
            while len(received) < size:
                if not self._selector.select(remaining_s(deadline)):
                    raise TimeoutError
                if not (chunk := connection.recv(_CHUNK_BYTES)):
                    raise ConnectionError
                received += chunk
                if len(received) >= HEADER_BYTES:
                    size = HEADER_BYTES + body_size(command, bytes(received[:HEADER_BYTES]))
        finally:
            self._record_bytes("received", received)
        if len(received) > size:
            self._drop()
        return bytes(received[HEADER_BYTES:size])

    def _record_bytes(self, direction: str, data: bytes | bytearray) -> None:
        if self._record and data:
            self._record(self.port, direction, bytes(data))

    def _drop(self) -> None:
        """Drain and close: unread bytes would make the close a reset, which can block a Nanonis port."""
        connection, self._socket = self._socket, None
        if connection is None:
            return
        self._selector.close()
        deadline = time.monotonic() + _DRAIN_S
        with connection, suppress(OSError):
            connection.shutdown(socket.SHUT_WR)
            while True:
                connection.settimeout(remaining_s(deadline))
                if not connection.recv(_CHUNK_BYTES):
                    return
