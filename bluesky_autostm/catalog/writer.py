"""Storing each document as it comes: TiledWriter, with the guards that an unattended run needs."""

import logging
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import numpy as np
from event_model import unpack_event_page

from bluesky_autostm.catalog.errors import CatalogError
from bluesky_autostm.catalog.folder import folder_of
from bluesky_autostm.catalog.metadata import plain
from bluesky_autostm.catalog.opening import Catalog
from bluesky_autostm.catalog.streams import add_stream, one_at_a_time, tiled_writer
from bluesky_autostm.model import ATOMS, RESULT, device_name

logger = logging.getLogger(__name__)

Document = dict[str, Any]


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
            self._runs = {uid: other for uid, other in self._runs.items() if other is not run or not run}
        return run(name, doc) if run else None

    def _begin(self, start: Document) -> None:
        self._latest_uid = uid = start["uid"]
        self._runs[uid] = None  # stays so if the run is refused
        key = (str(self._folder.root) if self._folder else self._catalog.uri, uid)
        if key not in self._open_runs:
            self._runs[uid] = self._open_runs[key] = _RunWriter(self._catalog, start, self._claim)


class _RunWriter:
    """Writes one run.

    The first failure raises, which ends the plan. After it the plan's last words are stored if they can be,
    but never raise again and so cut its clean-up short. A further frame does raise: it would be lost.
    """

    def __init__(self, catalog: Catalog, start: Document, claim: Any) -> None:
        self._catalog = catalog
        self._folder = folder_of(catalog)
        self._start = start
        self._claim = claim
        self._tiled = tiled_writer(self._folder.direct() if self._folder else catalog)
        self._descriptors: dict[str, Document] = {}
        self._shapes: dict[str, dict[str, tuple[int, ...]]] = {}  # of each stream's first event
        self._result: Document | None = None
        self._failure: CatalogError | None = None
        self._broken_streams: set[str] = set()
        if self._folder:
            self._folder.begin_run(start["uid"], claim)
        try:
            self._write("start", self._plain(start))
        except BaseException:
            self._end()
            raise

    def __call__(self, name: str, doc: Any) -> None:
        if name == "descriptor":
            self._descriptors[doc["uid"]] = doc
            self._write(name, doc | {"configuration": self._plain(doc.get("configuration", {}))}, doc["name"])
        elif name == "event":
            self._event(doc)
        elif name == "event_page":
            for event in unpack_event_page(doc):
                self._event(event)
        elif name == "stop":
            self._stop(doc)
        else:
            self._write(name, doc)

    def _event(self, event: Any) -> None:
        descriptor = self._descriptors[event["descriptor"]]
        stream = descriptor["name"]
        if self._failure and device_name(event["data"]):
            raise self._failure
        data = _typed(event["data"], descriptor["data_keys"])
        shapes = {
            key: value.shape
            for key, value in data.items()
            if isinstance(value, np.ndarray) and None not in descriptor["data_keys"][key]["shape"]
        }
        if shapes != self._shapes.setdefault(stream, shapes):
            self._refuse_shape(stream, event["seq_num"], shapes, data)
        data = {key: value for key, value in data.items() if 0 not in shapes.get(key, ())}  # Zarr holds none
        self._write("event", event | {"data": data}, stream)
        if stream == RESULT:
            self._result = self._plain(data)

    def _refuse_shape(
        self, stream: str, seq_num: int, shapes: dict[str, tuple[int, ...]], data: Document
    ) -> None:
        """Keep an event that Tiled would pad with zeros in a stream of its own, and end the plan."""
        first = self._shapes[stream]
        key = next(key for key in shapes | first if shapes.get(key) != first.get(key))
        kept = f"{stream}_misfit_{seq_num}"
        add_stream(self._catalog, self._start["uid"], kept, data)
        raise ValueError(
            f"{key} changed shape from {first.get(key)} to {shapes.get(key)}, and the stream {stream!r} "
            f"holds one shape only. This event is kept in the stream {kept!r}. Give each number of pixels "
            "and lines its own run, or its own stream with trigger_and_read(..., name=)."
        )

    def _stop(self, doc: Document) -> None:
        stop = self._plain(doc) | ({"result": self._result} if self._result else {})
        try:
            if "uid" in doc:
                self._write("stop", stop)
        finally:
            self._end()

    def _write(self, name: str, doc: Document, stream: str = "") -> None:
        if stream in self._broken_streams:
            return
        try:
            if self._folder and name == "event" and device_name(doc["data"]):
                self._folder.check_writable(sum(np.asarray(value).nbytes for value in doc["data"].values()))
            with one_at_a_time(self._catalog):
                if name == "stop" and self._broken_streams:
                    # TiledWriter would first try the failed event again.
                    self._catalog[self._start["uid"]].update_metadata({"stop": doc}, drop_revision=True)
                else:
                    self._tiled(name, doc)
        except Exception as error:
            if stream:
                self._broken_streams.add(stream)
            if stream.startswith(ATOMS):  # analysis ends no run, and an AtomsCallback may come first
                logger.info("Did not store %s: %s", stream, error)
                return
            failure = CatalogError(
                f"Could not store the {name} document{stream and f' of {stream!r}'}: {_first_line(error)} "
                "All before it is stored. Check the catalog's disk or server."
            )
            if self._failure:
                logger.error("%s", failure)
                return
            self._failure = failure
            raise failure from error

    def _end(self) -> None:
        if self._folder:
            self._folder.end_run(self._start["uid"], self._claim, whole=not self._broken_streams)

    def _plain(self, doc: Document) -> Document:
        return plain(doc, self._catalog.context.api_key)


def _typed(data: Document, data_keys: Document) -> Document:
    """Give each value its declared type: a table's columns take theirs from its first row."""
    typed = dict(data)
    for key, value in data.items():
        declared = data_keys[key]
        if "external" in declared or None in declared["shape"]:
            continue
        if declared["dtype"] == "array":
            typed[key] = np.asarray(value)
        elif declared["dtype"] == "number" and not np.ndim(value):
            typed[key] = np.nan if value is None else float(value)
        elif declared["dtype"] == "string":
            typed[key] = plain(value)
    return typed


def _first_line(error: Exception) -> str:
    text = str(error) if isinstance(error, OSError) else f"{type(error).__name__}: {error}"
    return text.partition("\n")[0].rstrip(".") + "."
