"""caproto's server in a thread of its own, on one interface and one port, whatever the environment says.

caproto's own `run` takes its port and beacon addresses from the environment, broadcasts by default, and
cannot drop its clients. So this module starts the server's parts itself. caproto does not document them:
it is the only module that uses them, and the reason for the cap on caproto's version.
"""

import asyncio
import logging
import socket
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import caproto as ca
from caproto.asyncio.server import Context, VirtualCircuit

from .channels import Live

logger = logging.getLogger(__package__)
logger.addHandler(logging.NullHandler())  # caproto logs a traceback for each write that is refused

_MONITOR_EVERY_S = 0.05
_STOP_TIMEOUT_S = 10.0


class _Circuit(VirtualCircuit):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.log = logger


class _SearchResponder(asyncio.DatagramProtocol):
    """Answers searches over UDP for the PVs that a context serves."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._protocol = ca.Broadcaster(ca.SERVER)

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def datagram_received(self, data: bytes, address: tuple[str, int]) -> None:
        version, replies = ca.DEFAULT_PROTOCOL_VERSION, []
        with suppress(ca.CaprotoError):  # not Channel Access
            for request in self._protocol.recv(data, address):
                if (
                    isinstance(request, ca.SearchRequest)
                    and request.name.partition(".")[0] in self._context.pvdb
                ):
                    replies.append(ca.SearchResponse(self._context.port, None, request.cid, version))
        if replies:
            self._transport.sendto(self._protocol.send(ca.VersionResponse(version), *replies), address)


class _Context(Context):
    CircuitClass = _Circuit

    async def serve(self, listener: socket.socket, ready: Callable[[], None], stop: asyncio.Event) -> None:
        self.log = logger
        interface, self.port = listener.getsockname()
        loop, udp = asyncio.get_running_loop(), ca.bcast_socket()
        udp.bind((interface, self.port))
        searches, _ = await loop.create_datagram_endpoint(lambda: _SearchResponder(self), sock=udp)
        await self.server_accept_loop(listener)
        self.server_tasks.create(self.subscription_queue_loop())
        self.server_tasks.create(self._monitor_loop())
        ready()
        await stop.wait()
        loop.remove_reader(listener)
        listener.close()
        searches.close()
        for circuit in self.circuits:
            circuit.client.writer.transport.abort()

    async def _monitor_loop(self) -> None:
        while True:
            await asyncio.sleep(_MONITOR_EVERY_S)
            for channel in {spec.db_entry for spec, monitors in self.subscriptions.items() if monitors}:
                await channel.refresh()


class Server:
    """Serves the channels that `make_channels` builds. It can be stopped, and started on the same port."""

    def __init__(self, make_channels: Callable[[], Mapping[str, Live]], interface: str, port: int) -> None:
        self.interface, self.port = interface, port
        self._make_channels = make_channels
        self._running: tuple[threading.Thread, Callable[[], object]] | None = None

    def start(self) -> None:
        if self._running:
            return
        listener = socket.create_server((self.interface, self.port))
        # Accepted sockets inherit this. Without it, the replies to one batch wait 40 ms for each other.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port = listener.getsockname()[1]
        started: Future[Callable[[], object]] = Future()
        thread = threading.Thread(target=asyncio.run, args=[self._serve(listener, started)], daemon=True)
        thread.start()
        self._running = thread, started.result()

    def stop(self) -> None:
        """Drop every client at once, as a killed process does."""
        running, self._running = self._running, None
        if running:
            thread, stop = running
            stop()
            thread.join(_STOP_TIMEOUT_S)

    async def _serve(self, listener: socket.socket, started: Future[Callable[[], object]]) -> None:
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        loop.set_exception_handler(lambda _, event: logger.debug("%s", event))  # clients that hung up
        try:
            context = _Context(dict(self._make_channels()), [self.interface])
            await context.serve(
                listener, lambda: started.set_result(lambda: loop.call_soon_threadsafe(stop.set)), stop
            )
        except Exception as error:
            listener.close()
            started.set_exception(error)
