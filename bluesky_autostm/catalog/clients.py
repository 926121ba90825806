"""Tiled's clients for a catalog, a run, a stream and an array, extended through `structure_clients`."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from operator import getitem
from typing import Any

import xarray as xr
from bluesky_tiled_plugins import CatalogOfBlueskyRuns
from bluesky_tiled_plugins.clients.bluesky_event_stream import DATAVALUES, BlueskyEventStreamV3
from bluesky_tiled_plugins.clients.bluesky_run import BlueskyRunV3
from tiled.client import Context, from_context
from tiled.client.array import ArrayClient
from tiled.queries import FullText
from tiled.utils import OneShotCachedMap

from bluesky_autostm.catalog.names import original_names, renamed
from bluesky_autostm.model import ROWS

CATALOG_SPEC = {"name": "CatalogOfBlueskyRuns", "version": "3.0"}


def catalog_client(context: Context, path: list[str] | None = None) -> "Catalog":
    """Return the container at `path` as a catalog of runs."""
    node = from_context(context, node_path_parts=path)
    specs = node.item["attributes"]["specs"]
    if not any(spec["name"] == CATALOG_SPEC["name"] for spec in specs):
        specs.append(CATALOG_SPEC)  # any container can hold runs; the spec brings catalog[-1] and TimeRange
    own = {"BlueskyRun": Run, "BlueskyEventStream": Stream, "array": Array}
    sources = dict.fromkeys(node.structure_clients, node.structure_clients) | dict.fromkeys(own, own)
    clients = OneShotCachedMap({name: partial(getitem, source, name) for name, source in sources.items()})
    return Catalog(context, item=node.item, structure_clients=clients)


class Catalog(CatalogOfBlueskyRuns):
    """A catalog in which `FullText` finds text with punctuation, such as "W-1" or "Au(111)"."""

    def search(self, query: Any) -> "Catalog":
        if isinstance(query, FullText) and not _is_search_expression(query.text):
            words = query.text.replace('"', " ").split() or [""]
            query = FullText(" ".join(w if w in ("AND", "OR", "NOT") else f'"{w}"' for w in words))
        return super().search(query)


class Run(BlueskyRunV3):
    """A run whose documents carry the names that Bluesky gave to its signals."""

    def documents(self, fill: bool = False) -> Iterator[tuple[str, Any]]:
        names: dict[str, dict[str, str]] = {}  # by descriptor
        for name, doc in super().documents(fill):
            if name == "descriptor":
                names[doc["uid"]] = original_names(doc["data_keys"])
            own = names.get(doc.get("descriptor", doc.get("uid")))
            yield name, type(doc)(renamed(doc, own)) if own else doc


class Stream(BlueskyEventStreamV3):
    """A stream that knows signals by the names that Bluesky gave them, and reads only whole events."""

    def __getitem__(self, key: Any, *args: Any, **kwargs: Any) -> Any:
        return super().__getitem__(self._stored_name(key), *args, **kwargs)

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(self._stored_name(key))

    def read(self, variables: Iterable[Any] = (DATAVALUES,), dim0: str | None = None) -> xr.Dataset:
        keys = [self._stored_name(key) for key in variables]
        read = partial(super().read, dim0=dim0)
        try:
            data = read(keys)
        except ValueError:  # a running or killed run may hold the arrays of an event, and not yet its row
            if DATAVALUES in keys:
                keys = [key for key in self if key != "seq_num" and not key.startswith("ts_")]
            arrays = set(keys) & set(self.base) - {ROWS}
            rows = read([*set(keys) - arrays, "time"])
            whole = {"time": slice(rows.sizes["time"])}
            data = rows.assign({key: read([key])[key].isel(whole).variable for key in arrays})
        names = original_names(self.metadata["data_keys"])
        # "time" names the events' dimension, so a signal of that name stays "time_" here.
        return data.rename({key: name for key, name in names.items() if key in data and name != "time"})

    def _stored_name(self, key: Any) -> Any:
        names = original_names(self.metadata["data_keys"])
        return next((stored for stored, name in names.items() if name == key), key)


class Array(ArrayClient):
    """An array with the dimensions that its device declared. TiledWriter names them by their sizes."""

    @property
    def dims(self) -> tuple[str, ...] | None:
        stored, declared = self.structure().dims, self.metadata.get("dims", ())
        if stored and len(declared) == len(stored) - 1:
            stored = (stored[0], *declared)
        return stored and tuple(
            f"{name}_{axis}" if name in stored[:axis] else name for axis, name in enumerate(stored)
        )


def _is_search_expression(text: str) -> bool:
    """Say whether SQLite's full-text search can parse `text`."""
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE VIRTUAL TABLE probe USING fts5(metadata)")
        try:
            database.execute("SELECT * FROM probe WHERE metadata MATCH ?", [text]).fetchall()
        except sqlite3.OperationalError:
            return False
    return True
