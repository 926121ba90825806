"""The TCP ports. Each takes one client at a time and runs its commands in turn, as a Nanonis does."""

import socket
import struct
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from ..instrument import Instrument, Refused
from . import wire
from .description import Description
from .junction import Junction
from .lockin import LockInModule
from .module import Handler
from .position import Position
from .quirks import known_quirks
from .scan import Scan
from .sweeps import BiasSpectroscopy, ZSpectroscopy

_MAX_REQUEST_BYTES = 1 << 20
_STOP_TIMEOUT_S = 1.0
_CLOSED_MODULES = ("SafeTip.", "Piezo.", "Util.SessionPath")
_ERROR_CODE = 7


class Server:
    """A simulated controller. It can be stopped as if killed, and started again on the same ports."""

    def __init__(self, instrument: Instrument, port: int, quirks: Iterable[str], interface: str) -> None:
        self.host, self.quirks = interface, known_quirks(quirks)
        if not 0 <= port < 65535:
            raise ValueError(f"The port must be from 1 to 65534, or 0 for any free one, not {port}.")
        self.ports: tuple[int, ...] = (port,) if "one_port" in self.quirks else (port, port and port + 1)
        both = instrument, self.quirks
        junction, self.lockin, self.position = Junction(*both), LockInModule(*both), Position(*both)
        self.scan = Scan(*both, self.lockin)
        self.bias_spectroscopy = BiasSpectroscopy(*both, junction, self.lockin, self.position)
        self.z_spectroscopy = ZSpectroscopy(*both, junction, self.lockin, self.position)
        self._modules = [junction, Description(*both), self.scan, self.lockin, self.position]
        self._modules += [self.bias_spectroscopy, self.z_spectroscopy]
        self._handlers = {name: item for module in self._modules for name, item in module.handlers().items()}
        self._sockets: set[socket.socket] = set()
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()

    @property
    def address(self) -> str:
        """HOST:PORT,PORT, as `NanonisSTM` and the commands take it."""
        return f"{self.host}:{','.join(map(str, self.ports))}"

    def start(self) -> None:
        if self._threads:
            return
        with ExitStack() as opened:
            listeners = [opened.enter_context(socket.create_server((self.host, port))) for port in self.ports]
            opened.pop_all()
        self.ports = tuple(listener.getsockname()[1] for listener in listeners)
        self._sockets = set(listeners)
        self._threads = [threading.Thread(target=self._listen, args=[one], daemon=True) for one in listeners]
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Close the ports and drop their clients. The instrument carries on."""
        with self._lock:
            sockets, self._sockets = self._sockets, set()
        for one in sockets:
            with suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)  # closing alone would not wake its thread
            one.close()
        threads, self._threads = self._threads, []
        for thread in threads:
            thread.join(_STOP_TIMEOUT_S)

    def answer(self, name: str, body: bytes) -> bytes:
        """Carry out one command, and return the body of its reply."""
        for module in self._modules:
            module.tick()
        handler = self._handlers.get(name)
        try:
            return self._run(name, handler, body) + self._trailer("")
        except (Refused, ValueError, OverflowError) as error:
            values = wire.blank(handler.returns) if handler and "bare_errors" not in self.quirks else b""
            return values + self._trailer(str(error))

    def _run(self, name: str, handler: Handler | None, body: bytes) -> bytes:
        if handler is None:
            raise ValueError(f"Command {name} not found.")
        if "missing_modules" in self.quirks and name.startswith(_CLOSED_MODULES):
            raise ValueError(f"Cannot access the {name.partition('.')[0]} module.")
        return wire.pack(handler.returns, handler.run(*wire.unpack(handler.arguments, body)) or ())

    def _trailer(self, error: str) -> bytes:
        if "error_codes" in self.quirks:
            return wire.pack("Iis", [bool(error), _ERROR_CODE if error else 0, error])
        return wire.pack("Is", [bool(error), error])

    def _listen(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                with listener.accept()[0] as connection:
                    with self._lock:
                        if listener not in self._sockets:
                            return
                        self._sockets.add(connection)
                    with suppress(OSError, struct.error):  # the client left, perhaps in mid-request
                        self._serve_client(connection)
                    with self._lock:
                        self._sockets.discard(connection)

    def _serve_client(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with connection.makefile("rb") as stream:
            while True:
                name, size, wanted, _ = wire.HEADER.unpack(stream.read(wire.HEADER.size))
                if not 0 <= size <= _MAX_REQUEST_BYTES or len(body := stream.read(size)) < size:
                    return
                reply = self.answer(name.rstrip(b"\0").decode("latin-1"), body)
                if wanted:
                    self._send(connection, wire.HEADER.pack(name, len(reply), 0, 0) + reply)

    def _send(self, connection: socket.socket, data: bytes) -> None:
        cuts = (7, 34, 42, len(data) - 3) if "split_replies" in self.quirks else ()
        for start, end in zip((0, *cuts), (*cuts, len(data)), strict=True):
            if start:
                time.sleep(1e-5)  # long enough for the client to wake for each piece
            connection.sendall(data[start:end])


@contextmanager
def serve(
    instrument: Instrument, port: int = 0, quirks: Iterable[str] = (), interface: str = "127.0.0.1"
) -> Iterator[Server]:
    """Serve an instrument over the Nanonis protocol, while the context is open.

    Parameters
    ----------
    instrument : Instrument
        As from `make_instrument`. Its laboratory's latency, read-backs and converters show through.
    port : int
        The first of two consecutive ports; 0 takes any two free ones.
    quirks : iterable of str
        Names in `QUIRKS`, or the result of `random_quirks`.
    interface : str
        The address to listen on.

    Yields
    ------
    Server
        Its `address` is what `NanonisSTM` takes.

    Examples
    --------
    >>> from sim_ioc import make_instrument
    >>> with serve(make_instrument(), quirks=["one_port"]) as server:
    ...     len(server.ports)
    1
    """
    server = Server(instrument, port, quirks, interface)
    server.start()
    try:
        yield server
    finally:
        server.stop()
