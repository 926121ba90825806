"""The one thread that writes to a catalog, so that a plan need not wait for it."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from weakref import WeakKeyDictionary

from httpx2 import Request
from tiled.client import Context

_THREAD_NAME = "autostm-catalog"
_QUEUES: WeakKeyDictionary[Context, "WriteQueue"] = WeakKeyDictionary()


class WriteQueue:
    """Runs writes in the order given. Each holds `lock`, which keeps other processes out of a folder."""

    def __init__(self, context: Context) -> None:
        self.lock: AbstractContextManager[Any] = nullcontext()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix=_THREAD_NAME)
        self._latest: Future[None] = self._thread.submit(lambda: None)
        self._go_ahead = threading.Event()  # ends the delay of the latest write
        self._submitting = threading.Lock()
        context.http_client.event_hooks["request"].append(self._wait_before_lookup)

    def submit(self, write: Callable[..., object], *args: Any, delay_s: float = 0.0) -> Future[None]:
        """Queue a write. Its delay ends early if another write, or a reader, is waiting."""
        go_ahead = threading.Event()

        def locked() -> None:
            go_ahead.wait(delay_s)
            with self.lock:
                write(*args)

        with self._submitting:
            self._go_ahead.set()
            self._go_ahead, self._latest = go_ahead, self._thread.submit(locked)
            return self._latest

    def hurry(self) -> Future[None]:
        """End any delay, and return the latest write."""
        with self._submitting:
            self._go_ahead.set()
            return self._latest

    def _wait_before_lookup(self, request: Request) -> None:
        """Let a reader in this process find every event that was emitted before it asked."""
        is_lookup = request.method == "GET" and any(
            route in request.url.path for route in ("/api/v1/metadata/", "/api/v1/search/")
        )
        if is_lookup and not threading.current_thread().name.startswith(_THREAD_NAME):
            wait([self.hurry()])


def queue_of(context: Context) -> WriteQueue:
    """Return the queue that all writers of one open catalog share."""
    if context not in _QUEUES:
        _QUEUES[context] = WriteQueue(context)
    return _QUEUES[context]
