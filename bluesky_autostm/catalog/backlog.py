"""The documents of one run that wait for Tiled, which takes a page of events as quickly as a single one."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

import httpx2
import numpy as np

from bluesky_autostm.catalog.background import queue_of
from bluesky_autostm.catalog.clients import Catalog
from bluesky_autostm.catalog.folder import folder_of
from bluesky_autostm.catalog.layout import Document
from bluesky_autostm.catalog.streams import StoredStream, store_stop, tiled_writer
from bluesky_autostm.model import ATOMS, RESULT

logger = logging.getLogger(__name__)

_GATHER_S = 2.0  # how long an event waits for others to join it
_MOST_EVENTS = 1000  # these two bound memory, and what a kill leaves for the next open_catalog to store
_MOST_BYTES = 32_000_000


@dataclass(frozen=True)
class Waiting:
    """A document on its way to Tiled."""

    name: str
    doc: Document
    stream: str = ""
    entry: Path | None = None  # its file in the journal; only such an event can be part of a page

    @property
    def size_bytes(self) -> int:
        return sum(
            value.nbytes for value in self.doc.get("data", {}).values() if isinstance(value, np.ndarray)
        )


class Backlog:
    """Stores documents in the background. After a failure it stores no more, and tells `on_failure`."""

    def __init__(self, catalog: Catalog, uid: str, on_failure: Callable[[str, BaseException], None]) -> None:
        self._catalog, self._uid, self._on_failure = catalog, uid, on_failure
        self._tiled = tiled_writer(catalog)
        self._streams: dict[str, StoredStream | None] = {}  # those with an event; opened for their second
        # TiledWriter's own stop spends a request a node on subscribers, which a folder does not have.
        self._needs_closing = not folder_of(catalog)
        self._lock = threading.Lock()
        self._waiting: list[Waiting] = []
        self._job: Future[None] | None = None
        self.size_bytes = 0  # of what is waiting
        self.is_halted = False

    def add(self, item: Waiting) -> None:
        """Queue a document. Return at once if the journal has it, and there is room."""
        with self._lock:
            self._waiting.append(item)
            self.size_bytes += item.size_bytes
            if len(self._waiting) == 1:
                self._job = queue_of(self._catalog.context).submit(self._store_all, delay_s=_GATHER_S)
                self._job.add_done_callback(self._note_failure)  # at once, so no event overtakes a lost one
            is_full = len(self._waiting) >= _MOST_EVENTS or self.size_bytes >= _MOST_BYTES
        if is_full or not (item.entry or item.name == "descriptor"):
            self.wait()

    def wait(self) -> None:
        """Return once everything is stored, or storage has failed."""
        if self._job:
            queue_of(self._catalog.context).hurry()
            self._note_failure(self._job)

    def _note_failure(self, job: Future[None]) -> None:
        if error := job.exception():  # the folder's lock could not be had
            self._take_all()
            self._halt("a document", error)

    def _halt(self, what: str, error: BaseException) -> None:
        if not self.is_halted:
            self.is_halted = True
            self._on_failure(what, error)

    def _take_all(self) -> list[Waiting]:
        with self._lock:
            taken, self._waiting, self.size_bytes = self._waiting, [], 0
        return taken

    def _store_all(self) -> None:
        by_stream: dict[str, list[Waiting]] = {}
        for item in self._take_all():
            by_stream.setdefault(item.stream, []).append(item)
        # Images and spectra go before the rows that refer to them, and what a plan waits for goes last.
        for items in sorted(
            by_stream.values(), key=lambda items: (not items[-1].entry, not items[-1].size_bytes)
        ):
            if self.is_halted:
                return
            stream = items[-1].stream
            try:
                self._store(stream, items)
            except Exception as error:
                if not stream.startswith(ATOMS):
                    self._halt(f"the {items[-1].name} document{stream and f' of {stream!r}'}", error)
                    return
                logger.info("Did not store %s: %s", stream, error)  # an AtomsCallback may have come first
            for item in items:
                if item.entry:
                    item.entry.unlink(missing_ok=True)

    def _store(self, stream: str, items: list[Waiting]) -> None:
        page = []
        for item in items:
            if item.entry and stream in self._streams:
                page.append(item.doc)
            elif item.name == "stop" and not self._needs_closing:
                store_stop(self._catalog[self._uid], item.doc)
            else:
                self._tiled(item.name, item.doc)
                if item.entry:
                    self._streams[stream] = None
                elif item.name not in ("start", "descriptor") and stream != RESULT:
                    self._needs_closing = True
        if not page:
            return
        try:
            self._open(stream).append(page)
        except (httpx2.TransportError, httpx2.HTTPStatusError):
            self._streams[stream] = None  # see how much of the page arrived, and send the rest
            self._open(stream).append(page)

    def _open(self, stream: str) -> StoredStream:
        if (opened := self._streams[stream]) is None:
            opened = self._streams[stream] = StoredStream(self._catalog[self._uid], stream)
        return opened
