"""caproto's server in a thread of its own, on one interface and one port, whatever the environment says."""

import asyncio
import logging
import socket
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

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


class _Context(Context):
    """Unlike the stock `run`, this sends no beacons, which would be broadcast by default."""

    CircuitClass = _Circuit

    async def serve(self, listener: socket.socket, ready: Callable[[], None], stop: asyncio.Event) -> None:
        self.log = logger
        interface, self.port = listener.getsockname()
        self.ca_server_port = self.port
        await self._create_broadcaster_transport(interface)
        await self.server_accept_loop(listener)
        for loop in (
            self.broadcaster_receive_loop,
            self.broadcaster_queue_loop,
            self.subscription_queue_loop,
            self._monitor_loop,
        ):
            self.server_tasks.create(loop())
        ready()
        await stop.wait()
        asyncio.get_running_loop().remove_reader(listener)
        listener.close()
        self.udp_socks[interface].close()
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
