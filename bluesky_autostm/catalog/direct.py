"""Writing to the Tiled server inside this process without going through HTTP.

A request costs 10 to 25 ms, most of it in finding the node again, and a trial takes eight. These classes
answer the few client calls that TiledWriter makes for each event from adapters that they keep open.
What they store is what the requests would have stored.
"""

from dataclasses import asdict, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from sqlalchemy import update
from sqlalchemy.dialects.sqlite import insert
from tiled.catalog import orm
from tiled.catalog.utils import compute_structure_id
from tiled.mimetypes import TILED_SQL_TABLE_MIMETYPE
from tiled.server.schemas import DataSource
from tiled.structures.array import ArrayStructure
from tiled.structures.core import StructureFamily
from tiled.structures.table import TableStructure

from bluesky_autostm.catalog.opening import Catalog
from bluesky_autostm.model import ATOMS, ROWS


class _Node:
    def __init__(self, catalog: Catalog, node: Any, path: tuple[str, ...] = ()) -> None:
        self._catalog = catalog
        self._node = node
        self._path = path
        self._call = catalog.context.http_client.portal.call  # runs a coroutine on the server's loop
        self.uri = "/".join(path)

    def close_stream(self) -> None:
        """Nobody can subscribe to a server inside a process, so there is nobody to tell."""


class DirectContainer(_Node):
    """The catalog, a run or a stream. Calls that are rare go to Tiled's own client."""

    @property
    def base(self) -> Self:
        return self

    @property
    def item(self) -> dict[str, str]:
        return {"id": self._path[-1]}

    def include_data_sources(self) -> Self:
        return self

    def create_container(self, key: str, **fields: Any) -> "DirectContainer":
        return DirectContainer(*self._create(key, StructureFamily.container, **fields))

    def write_array(self, array: np.ndarray, *, key: str, dims: tuple[str, ...], **fields: Any) -> "_Array":
        structure = ArrayStructure.from_array(array, chunks=tuple((n,) for n in array.shape), dims=dims)
        source = DataSource(structure_family=StructureFamily.array, structure=structure)
        stored = _Array(*self._create(key, StructureFamily.array, data_sources=[source], **fields))
        stored.adapter.write(array)
        return stored

    def create_appendable_table(self, schema: Any, *, key: str, **fields: Any) -> "_Table":
        source = DataSource(
            structure_family=StructureFamily.table,
            structure=TableStructure.from_schema(schema),
            mimetype=TILED_SQL_TABLE_MIMETYPE,
        )
        return _Table(*self._create(key, StructureFamily.table, data_sources=[source], **fields))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    @cached_property
    def _client(self) -> Any:
        run, *stream = self._path
        client = self._catalog.include_data_sources()[run]
        return client[stream[0]].base if stream else client

    def _create(
        self, key: str, family: StructureFamily, **fields: Any
    ) -> tuple[Catalog, Any, tuple[str, ...]]:
        node = self._call(partial(self._node.create_node, family, key=key, **fields))
        return self._catalog, node, (*self._path, key)


class _Table(_Node):
    @cached_property
    def append_partition(self) -> Any:
        return self._call(self._node.get_adapter).append_partition


class _Array(_Node):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.adapter = self._call(self._node.get_adapter)
        self.shape = self.adapter.structure().shape
        self.dtype = self.adapter.structure().data_type.to_numpy_dtype()

    def patch(self, array: np.ndarray, offset: tuple[int, ...], extend: bool) -> None:
        self.shape, _ = self.adapter.patch(array, offset, extend)
        self._call(_set_length, self._node, self.shape[0])


def drop_partial_events(catalog: Catalog, tree: Any, uid: str) -> None:
    """Cut each array of a run back to the events that were written in full."""
    call = catalog.context.http_client.portal.call
    if uid not in catalog:
        return
    run = catalog[uid].base
    for name in run:
        if name.startswith(ATOMS):  # there may be thousands, and `add_stream` replaces one that is cut short
            continue
        stream = run[name]
        parts = dict(stream.base.items())
        events = len(parts[ROWS].read(["seq_num"])) if ROWS in parts else 0
        for key, part in parts.items():
            if "external" in stream.metadata["data_keys"].get(key, {}):
                continue
            if not events:
                part.delete(external_only=False)
            elif part.structure_family == StructureFamily.array and len(part) > events:
                call(_set_length, call(tree.lookup_adapter, [uid, name, key]), events)


async def _set_length(node: Any, events: int) -> None:
    """Tell the index how many events an array holds; readers see no further."""
    (source,) = node.node.data_sources
    before = node.structure()
    structure = asdict(replace(before, shape=(events, *before.shape[1:])))
    structure["chunks"] = ((1,) * events, *before.chunks[1:])
    digest = compute_structure_id(structure)
    async with node.context.engine.begin() as index:
        await index.execute(
            insert(orm.Structure).on_conflict_do_nothing(), {"id": digest, "structure": structure}
        )
        await index.execute(
            update(orm.DataSource).where(orm.DataSource.id == source.id), {"structure_id": digest}
        )
