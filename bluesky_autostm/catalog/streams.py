"""Adding a stream to a run from outside its flow of documents."""

import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import numpy as np
from bluesky_tiled_plugins import TiledWriter
from event_model import compose_run

from bluesky_autostm.catalog.folder import folder_of
from bluesky_autostm.catalog.opening import Catalog
from bluesky_autostm.model import ROWS

_DTYPES = {"b": "boolean", "i": "integer", "u": "integer", "f": "number"}


def tiled_writer(client: Any) -> TiledWriter:
    """Return a TiledWriter that holds nothing back, and keeps even small arrays out of SQL."""
    return TiledWriter(client, batch_size=1, max_array_size=0)


def one_at_a_time(catalog: Catalog) -> AbstractContextManager[Any]:
    """Return the lock to hold while writing. A server sees to that itself."""
    folder = folder_of(catalog)
    return folder.writing if folder else nullcontext()


def add_stream(catalog: Catalog, uid: str, stream: str, data: Mapping[str, Any]) -> None:
    """Store `data` as the one event of a new stream of the run `uid`. A stream that is there is kept."""
    folder = folder_of(catalog)
    if folder:
        folder.check_writable()
    run = catalog[uid].base
    if "stop" in run.metadata and stream in run and ROWS not in run[stream].base:  # an attempt was cut short
        with one_at_a_time(catalog):
            run[stream].base.delete(recursive=True, external_only=False)
    data = {key: value for key, value in data.items() if np.size(value)}
    tags = {"tiled_access_tags": list(run.access_tags)} if run.access_tags else {}
    bundle = compose_run(uid=uid, metadata=tags)
    described = bundle.compose_descriptor(stream, {key: _describe(value) for key, value in data.items()})
    write = tiled_writer(_StoredAlready(folder.direct(uid) if folder else run))
    write("start", bundle.start_doc)
    with one_at_a_time(catalog):
        if stream not in run:
            write("descriptor", described.descriptor_doc)
            write("event", described.compose_event(data, dict.fromkeys(data, time.time())))


class _StoredAlready:
    """Stands for the catalog, and hands TiledWriter an existing run when it asks for a new one."""

    def __init__(self, run: Any) -> None:
        self._run = run

    def include_data_sources(self) -> Self:
        return self

    def create_container(self, **_: Any) -> Any:
        return self._run


def _describe(value: Any) -> Any:
    array = np.asarray(value)
    if array.ndim:
        return {"source": "derived", "dtype": "array", "shape": array.shape, "dtype_numpy": array.dtype.str}
    return {"source": "derived", "dtype": _DTYPES.get(array.dtype.kind, "string"), "shape": []}
