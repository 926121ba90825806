"""Storing runs with TiledWriter, in the background, with the guards that an unattended run needs."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar
from uuid import uuid4
from weakref import WeakValueDictionary

import numpy as np
from event_model import unpack_event_page

from bluesky_autostm.catalog.backlog import Backlog, Waiting
from bluesky_autostm.catalog.clients import Catalog
from bluesky_autostm.catalog.errors import CatalogError
from bluesky_autostm.catalog.folder import folder_of
from bluesky_autostm.catalog.journal import Journal, recover
from bluesky_autostm.catalog.layout import Document, Layout
from bluesky_autostm.catalog.metadata import plain
from bluesky_autostm.model import RESULT, SPECTRA, device_name

logger = logging.getLogger(__name__)


class CatalogWriter:
    """The callback that `catalog_writer` returns."""

    # By catalog and uid: a writer subscribed twice, as when a notebook's cell is run again, is harmless.
    _open_runs: ClassVar[WeakValueDictionary[tuple[str, str], "_RunWriter"]] = WeakValueDictionary()

    def __init__(self, catalog: Catalog) -> None:
        if not hasattr(catalog, "context"):
            raise TypeError("catalog_writer takes an open catalog: catalog_writer(open_catalog(location)).")
        self._catalog = catalog
        self._folder = folder_of(catalog)
        self._claim = self._folder and self._folder.run_lock()
        # By the uid of a start, descriptor or resource. None for a run that is left to another writer.
        self._runs: dict[str, _RunWriter | None] = {}
        self._latest_uid = ""
        self._warned = False

    def __call__(self, name: str, doc: Document) -> None:
        if name == "start":
            return self._begin(doc)
        # A killed run's replay ends in an empty stop document, which names no run.
        links = ("descriptor", "resource", "run_start")
        parent = next((doc[link] for link in links if doc.get(link)), self._latest_uid)
        if parent not in self._runs:
            if not self._warned:
                logger.warning("A run was under way when the catalog's writer joined. It is not stored.")
            self._warned = True
            return None
        run = self._runs[parent]
        if name in ("descriptor", "resource"):
            self._runs[doc["uid"]] = run
        elif name == "stop":
            # Entries of None stay: they may belong to any run that is left to another writer.
            self._runs = {uid: other for uid, other in self._runs.items() if other is not run or not run}
        return run(name, doc) if run else None

    def _begin(self, start: Document) -> None:
        self._latest_uid = uid = start["uid"]
        self._runs[uid] = None  # stays so if the run is refused
        key = (str(self._folder.root) if self._folder else self._catalog.uri, uid)
        if key not in self._open_runs:
            self._runs[uid] = self._open_runs[key] = _RunWriter(self._catalog, start, self._claim)


class _RunWriter:
    """Writes one run. An event goes to the journal at once, and to Tiled while the plan carries on.

    A failure is raised at the next document, which ends the plan. The plan's last words then go to the
    journal without raising again, which would cut its clean-up short. A further frame or
    spectrum does raise.
    """

    def __init__(self, catalog: Catalog, start: Document, claim: Any) -> None:
        self._catalog = catalog
        self._uid = start["uid"]
        self._folder = folder_of(catalog)
        self._descriptors: dict[str, Document] = {}  # by uid
        self._layouts: dict[str, Layout] = {}  # by stream, from its first event on
        self._unsent: set[str] = set()  # uids of descriptors that wait for their first event
        self._result: Document | None = None
        self._failure: CatalogError | None = None
        self._has_raised = False
        with ExitStack() as held:
            if self._folder:
                self._folder.begin_run(claim)
                held.callback(claim.release)
            recover(catalog)
            self._journal = Journal(catalog, self._uid)
            held.callback(self._journal.close)
            self._backlog = Backlog(catalog, self._uid, self._fail)
            self._backlog.add(Waiting("start", self._plain(start)))
            self._raise_once()
            self._held = held.pop_all()

    def __call__(self, name: str, doc: Any) -> None:
        if name == "descriptor":
            configuration = self._plain(doc.get("configuration", {}))
            self._descriptors[doc["uid"]] = doc | {"configuration": configuration}
            self._unsent.add(doc["uid"])
        elif name == "event":
            self._event(doc)
        elif name == "event_page":
            for event in unpack_event_page(doc):
                self._event(dict(event))
        elif name == "stop":
            with self._held:
                self._stop(doc)
        else:
            if name == "stream_datum":
                self._send_descriptor(doc["descriptor"])
            self._backlog.add(Waiting(name, doc))
        self._raise_once()

    def _event(self, event: Document) -> None:
        descriptor = self._descriptors[event["descriptor"]]
        stream = descriptor["name"]
        layout = self._layout(descriptor, event["data"])
        try:
            fitted = layout.event(event)
        except ValueError as misfit:
            apart = descriptor | {"uid": str(uuid4()), "name": f"{stream}_misfit_{event['seq_num']}"}
            self("descriptor", apart)
            self._event(event | {"descriptor": apart["uid"], "seq_num": 1})
            raise ValueError(
                f"{misfit}, and the stream {stream!r} holds one shape and type only. This event is kept in "
                f"the stream {apart['name']!r}. Give each number of pixels and lines its own run, or its own "
                "stream with trigger_and_read(..., name=)."
            ) from None
        if stream == RESULT:
            self._backlog.wait()
            self._raise_once()  # the plan reports a fault, so the result that it had in hand is not kept
            self._result = self._plain(event["data"])
        is_measured = device_name(event["data"]) is not None or stream.startswith(SPECTRA)
        stored, entry = layout.descriptor(descriptor), None
        if layout.is_simple and (stream != RESULT or self._failure):
            entry = self._save(fitted, stored, is_measured=is_measured)
        self._send_descriptor(descriptor["uid"])
        self._backlog.add(Waiting("event", fitted, stored["name"], entry))
        if self._failure and is_measured:
            self._has_raised = False  # so that this frame or spectrum raises again

    def _stop(self, doc: Document) -> None:
        stop = self._plain(doc) | ({"result": self._result} if self._result else {})
        has_ended = "uid" in doc  # a killed run's replay has not
        for uid in list(self._unsent):
            self._send_descriptor(uid)
        self._backlog.wait()
        if has_ended:
            self._backlog.add(Waiting("stop", stop))
        if self._failure:
            if not self._has_raised:
                stop |= {"exit_status": "fail", "reason": str(self._failure)}
            if has_ended:
                self._save(stop)
            self._journal.replay()

    def _layout(self, descriptor: Document, data: Document) -> Layout:
        if descriptor["name"] not in self._layouts:
            self._layouts[descriptor["name"]] = Layout(descriptor, data)
        return self._layouts[descriptor["name"]]

    def _send_descriptor(self, uid: str) -> None:
        if uid in self._unsent:
            self._unsent.remove(uid)
            stored = self._layout(self._descriptors[uid], {}).descriptor(self._descriptors[uid])
            self._backlog.add(Waiting("descriptor", stored, stored["name"]))

    def _save(
        self, doc: Document, descriptor: Document | None = None, is_measured: bool = False
    ) -> Path | None:
        try:
            if self._folder and is_measured:
                size_bytes = sum(np.asarray(value).nbytes for value in doc["data"].values())
                self._folder.check_writable(2 * size_bytes + self._backlog.size_bytes)
            return self._journal.add(doc, descriptor)
        except (OSError, ValueError) as error:
            self._fail(f"an event of {descriptor['name']!r}" if descriptor else "the stop document", error)
            return None

    def _fail(self, what: str, error: BaseException) -> None:
        cause = str(error) if isinstance(error, OSError) else f"{type(error).__name__}: {error}"
        first_line, *_ = cause.split("\n")
        failure = CatalogError(
            f"Could not store {what}: {first_line.rstrip('.')}. Check the catalog's disk or "
            "server. Nothing from before it is lost."
        )
        failure.__cause__ = error
        if self._failure:
            logger.error("%s", failure)
        self._failure = self._failure or failure
        self._backlog.is_halted = True  # later events stay in the journal, and in order

    def _raise_once(self) -> None:
        if self._failure and not self._has_raised:
            self._has_raised = True
            raise self._failure

    def _plain(self, doc: Document) -> Document:
        return plain(doc, self._catalog.context.api_key)
