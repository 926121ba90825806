"""Files that hold a run's documents until Tiled has them, so that neither a kill nor an outage loses one."""

import hashlib
import json
import logging
import shutil
from itertools import count
from pathlib import Path
from urllib.parse import quote, unquote

import numpy as np
from filelock import FileLock, Timeout
from platformdirs import user_state_path

from bluesky_autostm.catalog.background import queue_of
from bluesky_autostm.catalog.clients import Catalog
from bluesky_autostm.catalog.folder import folder_of
from bluesky_autostm.catalog.layout import Document
from bluesky_autostm.catalog.metadata import plain
from bluesky_autostm.catalog.streams import store_events, store_stop

logger = logging.getLogger(__name__)


class Journal:
    """The waiting documents of one run, a file each. Raises `Timeout` while another writer has them."""

    def __init__(self, catalog: Catalog, uid: str) -> None:
        self._catalog = catalog
        self._uid = uid
        self.path = _home(catalog) / quote(uid, safe="")
        self._numbers = count()
        self._lock = FileLock(f"{self.path}.lock", blocking=False, thread_local=False)
        self._lock.acquire()
        self.path.mkdir(exist_ok=True)

    def add(self, doc: Document, descriptor: Document | None = None) -> Path:
        """Save an event with its descriptor, or a stop document. Delete the file once Tiled has it."""
        data = doc.get("data", {})
        arrays = {key: value for key, value in data.items() if isinstance(value, np.ndarray)}
        if arrays:
            doc = doc | {"data": data | dict.fromkeys(arrays)}
        header = json.dumps([doc, descriptor, list(arrays)], default=plain)
        draft = self.path / "draft"
        with draft.open("wb") as file:
            np.savez(file, *arrays.values(), header=header.encode())
        return draft.rename(self.path / f"{next(self._numbers):09}.npz")

    def replay(self) -> None:
        """Store what is waiting. What cannot be stored stays, and is logged."""
        try:
            if any(self.path.glob("*.npz")):
                if folder := folder_of(self._catalog):
                    folder.check_writable(for_ending=True)
                queue_of(self._catalog.context).submit(self._store_all).result()
        except Exception as error:
            logger.warning(
                "Part of run %s waits in %s, and the next open_catalog tries again to store it: %r",
                *(self._uid, self.path, error),
            )

    def close(self) -> None:
        if not any(self.path.glob("*.npz")):
            shutil.rmtree(self.path, ignore_errors=True)
            Path(self._lock.lock_file).unlink(missing_ok=True)
        self._lock.release()

    def _store_all(self) -> None:
        run = self._catalog[self._uid]
        pages: dict[str, list[tuple[Path, Document, Document | None]]] = {}  # by stream
        errors = []
        for entry in sorted(self.path.glob("*.npz")):
            try:
                doc, descriptor = _load(entry)
            except Exception as error:
                errors.append(error)
            else:
                pages.setdefault(descriptor["name"] if descriptor else "", []).append(
                    (entry, doc, descriptor)
                )
        for page in pages.values():
            entries, docs, (descriptor, *_) = zip(*page, strict=True)
            try:
                store_events(run, descriptor, docs) if descriptor else store_stop(run, docs[-1])
            except Exception as error:
                errors.append(error)
            else:
                for entry in entries:
                    entry.unlink()
        if errors:
            raise errors[0]


def recover(catalog: Catalog) -> None:
    """Store whatever writers that were killed, or whose storage failed, left in their journals."""
    folder = folder_of(catalog)
    for path in _home(catalog).glob("*/"):
        if folder and folder.why_read_only:
            logger.warning("The last events of run %s wait in %s, which is read-only.", path.name, path)
            continue
        try:
            journal = Journal(catalog, unquote(path.name))
        except Timeout:
            continue  # its run is still open
        journal.replay()
        journal.close()


def _home(catalog: Catalog) -> Path:
    if folder := folder_of(catalog):
        return folder.root / "journal"
    server = hashlib.sha256(catalog.uri.encode()).hexdigest()[:16]
    return user_state_path("bluesky-autostm") / "journal" / server


def _load(entry: Path) -> tuple[Document, Document | None]:
    with np.load(entry) as saved:
        doc, descriptor, arrays = json.loads(saved["header"].item())
        for number, key in enumerate(arrays):
            doc["data"][key] = saved[f"arr_{number}"]
    return doc, descriptor
