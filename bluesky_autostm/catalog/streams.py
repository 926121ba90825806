"""Adding to a run that is already in the catalog. TiledWriter can only write a run from its start."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow
from bluesky_tiled_plugins import TiledWriter
from event_model import compose_run

from bluesky_autostm.catalog.background import queue_of
from bluesky_autostm.catalog.clients import Catalog, Run
from bluesky_autostm.catalog.folder import folder_of
from bluesky_autostm.catalog.layout import Document, Layout
from bluesky_autostm.model import ATOMS, ROWS


def tiled_writer(client: Any) -> TiledWriter:
    """Return a TiledWriter that holds nothing back, and keeps even small arrays out of SQL."""
    return TiledWriter(client, batch_size=1, max_array_size=0)


def add_stream(catalog: Catalog, uid: str, stream: str, data: Mapping[str, Any]) -> None:
    """Store `data` as the one event of a new stream of the run `uid`. A stream that is there is kept."""
    if folder := folder_of(catalog):
        folder.check_writable()
    data = {key: value for key, value in data.items() if np.size(value)}
    keys: Any = {
        key: {"source": "derived", "dtype": "array", "shape": [], "dtype_numpy": np.asarray(value).dtype.str}
        for key, value in data.items()
    }
    described = compose_run(uid=uid).compose_descriptor(stream, keys)
    descriptor = dict(described.descriptor_doc)
    event = dict(described.compose_event(data, dict.fromkeys(data, time.time())))
    layout = Layout(descriptor, data)  # corrects each key's type and shape

    def store() -> None:
        run = catalog[uid]
        if "stop" in run.metadata or stream not in run.base:  # else the run's own writer may be at it
            store_events(run, layout.descriptor(descriptor), [layout.event(event)])

    queue_of(catalog.context).submit(store).result()


class StoredStream:
    """One stream of a stored run, which may be absent, or cut short in the middle of an event."""

    def __init__(self, run: Run, name: str) -> None:
        self.node = run.base[name].base if name in run.base else None
        self._parts = dict(self.node.items()) if self.node is not None else {}
        rows = self._parts[ROWS].read(["seq_num", "time"]) if ROWS in self._parts else None
        self._found = set() if rows is None else set(zip(rows["seq_num"], rows["time"], strict=True))
        self.count = 0 if rows is None else len(rows)

    def append(self, events: Sequence[Document]) -> None:
        """Add those of `events` that the stream did not hold when opened. It must hold one already."""
        rows = [
            {"seq_num": event["seq_num"], "time": event["time"], **event["data"]}
            | {f"ts_{key}": stamp for key, stamp in event["timestamps"].items()}
            for event in events
            if (event["seq_num"], event["time"]) not in self._found
        ]
        if not rows:
            return
        for key in self._parts.keys() - {ROWS}:
            self._parts[key].patch(np.stack([row.pop(key) for row in rows]), offset=self.count, extend=True)
        self._parts[ROWS].append_partition(0, pyarrow.Table.from_pylist(rows))
        self.count += len(rows)


def store_events(run: Run, descriptor: Document, events: Sequence[Document]) -> None:
    """Add the events that `run` lacks to one of its streams. An attempt that was cut short is completed."""
    stream = StoredStream(run, descriptor["name"])
    if not stream.count:
        if stream.node is not None:
            stream.node.delete(recursive=True, external_only=False)
        tags = {"tiled_access_tags": list(run.access_tags)} if run.access_tags else {}
        write = tiled_writer(_StoredAlready(run.base))
        write("start", compose_run(uid=descriptor["run_start"], metadata=tags).start_doc)
        write("descriptor", descriptor)
        write("event", events[0] | {"descriptor": descriptor["uid"]})
        if len(events) > 1:
            store_events(run, descriptor, events[1:])
    elif not descriptor["name"].startswith(ATOMS):  # a frame has one set of atoms
        stream.append(events)


def store_stop(run: Run, stop: Document) -> None:
    run.update_metadata({"stop": stop}, drop_revision=True)


class _StoredAlready:
    """Stands for the catalog, and hands TiledWriter an existing run when it asks for a new one."""

    def __init__(self, run: Any) -> None:
        self._run = run

    def include_data_sources(self) -> Self:
        return self

    def create_container(self, **_: Any) -> Any:
        return self._run
