"""Zarr storage that survives a power cut, and in which a lost file is an error and does not read as zeros."""

import asyncio
import os
from itertools import product
from pathlib import Path
from typing import Any, Self

import numpy as np
import zarr
from tiled.adapters.zarr import ZarrArrayAdapter
from tiled.ndslice import NDBlock, NDSlice
from tiled.utils import path_from_uri
from zarr.abc.buffer import Buffer
from zarr.storage import LocalStore

from bluesky_autostm.catalog.errors import CatalogError
from bluesky_autostm.model import CHANNELS, device_name

_EVERY_CHUNK = "every_chunk_is_stored"  # an attribute of the array; format 1 left out chunks of zeros
_EVERYTHING = NDSlice(...)
_SMALL_BYTES = 33_000  # a row of 4096 doubles
_SMALL_ROWS_PER_CHUNK = 128


class _FlushingStore(LocalStore):
    """A folder whose files are on the disk before they take their names, so the journal can let them go."""

    async def set(self, key: str, value: Buffer) -> None:
        await asyncio.to_thread(self._write, self.root / key, value.to_bytes())

    @staticmethod
    def _write(path: Path, content: bytes) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".partial")
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


class CheckedZarrAdapter(ZarrArrayAdapter):
    """Tiled's adapter for Zarr arrays, but it stores chunks of zeros too and checks that a chunk exists."""

    def __init__(self, path: Path, structure: Any, **fields: Any) -> None:
        self._path = path
        opened = zarr.open_array(_FlushingStore(path), zarr_format=3)
        self._zarr = opened.with_config({"write_empty_chunks": True})
        super().__init__(self._zarr, structure, **fields)

    @classmethod
    def from_catalog(cls, data_source: Any, node: Any, /) -> Self:
        path = path_from_uri(data_source.assets[0].data_uri)
        if not (path / "zarr.json").exists():
            raise _missing(path / "zarr.json")
        return cls(path, data_source.structure, metadata=node.metadata_, specs=node.specs)

    def write(self, data: np.ndarray, slice: NDSlice = _EVERYTHING) -> None:
        if self._zarr.ndim == 2 and self._zarr.shape[0] == 1 and self._zarr.nbytes <= _SMALL_BYTES:
            # Tiled would give each spectrum a file, and list all files again in its index after each one.
            shape, dtype = self._zarr.shape, self._zarr.dtype
            chunks = (_SMALL_ROWS_PER_CHUNK, shape[1])
            zarr.create_array(self._path, shape=shape, chunks=chunks, dtype=dtype, overwrite=True)
            CheckedZarrAdapter.__init__(self, self._path, self.structure())
        self._zarr.attrs[_EVERY_CHUNK] = True
        super().write(data, slice)

    def read(self, slice: NDSlice = _EVERYTHING) -> np.ndarray:
        self._check(slice)
        return super().read(slice)

    def read_block(self, block: NDBlock, slice: NDSlice = _EVERYTHING) -> np.ndarray:
        self._check(block.slice_from_chunks(self.structure().chunks))
        return super().read_block(block, slice)

    def _check(self, selection: Any) -> None:
        events = selection[0] if selection else ...
        wanted = np.unique(np.arange(self.structure().shape[0])[events] // self._zarr.chunks[0])
        for chunk in product(wanted.tolist(), *map(range, self._zarr.cdata_shape[1:])):
            name = self._zarr.metadata.encode_chunk_key(chunk)
            if not (self._path / name).exists() and not self._may_be_zeros(name):
                raise _missing(self._path / name)

    def _may_be_zeros(self, chunk: str) -> bool:
        """In format 1, a frame's channel is truly zero only in both directions, and never all four are."""
        if self._zarr.attrs.get(_EVERY_CHUNK):
            return False
        stream = self._path.parent
        device = device_name(dict.fromkeys(path.name for path in stream.iterdir()))
        keys = [f"{device}_{channel}" for channel in CHANNELS]
        absent = [key for key in keys if not (stream / key / chunk).exists()]
        return self._path.name not in keys or absent in (keys[:2], keys[2:])


def _missing(path: Path) -> CatalogError:
    return CatalogError(f"The file {path} is missing, so these data cannot be read. Restore it from a copy.")
