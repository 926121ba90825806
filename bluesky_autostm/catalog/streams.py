"""Adding to a run that is already in the catalog. TiledWriter can only write a run from its start."""

import time
from collections.abc import Mapping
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
            store_event(run, layout.descriptor(descriptor), layout.event(event))

    queue_of(catalog.context).submit(store).result()


def store_event(run: Run, descriptor: Document, event: Document) -> None:
    """Add an event to `run`, unless it is there. An earlier attempt that was cut short is completed."""
    name, streams = descriptor["name"], run.base
    stream = streams[name].base if name in streams else None
    parts = dict(stream.items()) if stream is not None else {}
    times = list(parts[ROWS].read(["time"])["time"]) if ROWS in parts else []
    if not times:
        if stream is not None:
            stream.delete(recursive=True, external_only=False)
        tags = {"tiled_access_tags": list(run.access_tags)} if run.access_tags else {}
        write = tiled_writer(_StoredAlready(streams))
        write("start", compose_run(uid=descriptor["run_start"], metadata=tags).start_doc)
        write("descriptor", descriptor)
        write("event", event | {"descriptor": descriptor["uid"]})
    elif event["time"] not in times and not name.startswith(ATOMS):  # a frame has one set of atoms
        row = {"seq_num": event["seq_num"], "time": event["time"], **event["data"]}
        row |= {f"ts_{key}": stamp for key, stamp in event["timestamps"].items()}
        for key in parts.keys() - {ROWS}:
            parts[key].patch(row.pop(key)[np.newaxis], offset=len(times), extend=True)
        parts[ROWS].append_partition(0, pyarrow.Table.from_pylist([row]))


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
