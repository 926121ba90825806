"""A catalog in a folder: a Tiled server inside this process, and the locks that keep others in step."""

import asyncio
import logging
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
import weakref
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bluesky_tiled_plugins.exporters import json_seq_exporter
from filelock import FileLock, Timeout
from tiled.catalog import from_uri
from tiled.client import Context
from tiled.media_type_registration import default_serialization_registry
from tiled.mimetypes import TILED_SQL_TABLE_MIMETYPE, ZARR_MIMETYPE
from tiled.server.app import build_app

import bluesky_autostm.catalog.tiled_internals as database
from bluesky_autostm.catalog.background import queue_of
from bluesky_autostm.catalog.chunks import CheckedZarrAdapter
from bluesky_autostm.catalog.clients import CATALOG_SPEC, Catalog, catalog_client
from bluesky_autostm.catalog.errors import CatalogBusy, CatalogError
from bluesky_autostm.catalog.server import fail_promptly
from bluesky_autostm.catalog.tiled_internals import ARRAYS, INDEX, TABLES

RESERVE_BYTES = 2_000_000  # left free, so that a run can record how it ended and SQLite can still open

_HOLD_OPEN = """
import sqlite3, sys
databases = [sqlite3.connect(path, timeout=30) for path in sys.argv[1:]]
for database in databases:
    database.execute("SELECT count(*) FROM sqlite_master").fetchall()
print("open", flush=True)
sys.stdin.readline()
for database in databases:
    database.close()
"""

_SERVED: dict[Path, "Folder"] = {}
_OPENING = threading.RLock()


def open_folder(root: Path, *, create: bool) -> Catalog:
    """Return the catalog in `root`. However often it is opened, one server in this process serves it."""
    _check_location(root, create)
    try:
        with _OPENING:
            folder = _SERVED.get(root)
            if folder and folder._was_replaced():
                folder._stop()  # Tiled would hand the next server its connections to the old files
                folder = None
            if not folder or folder._prepare():
                folder = Folder(root)
            if not folder.why_read_only:
                _SERVED[root] = folder
            folder._users += 1
            return catalog_client(folder._context)
    except sqlite3.Error as error:
        raise CatalogError(
            f"Cannot read the catalog in {root}: {error}. Restore it from a copy, or use another folder."
        ) from error


class Folder:
    """Serves the catalog in `root`.

    `writing` is held for each single write, by any thread or process. A writer also holds `run_lock()` from
    a run's start to its stop. The system drops both when a process dies.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.writing = FileLock(root / "write.lock", timeout=30, poll_interval=0.005)
        self._snapshot: TemporaryDirectory[str] | None = None
        self._users = 0
        self.why_read_only = self._prepare()
        home = self._take_snapshot() if self.why_read_only else root
        self._let_go = _hold_open(self, home / INDEX, home / TABLES)
        self._serve(home)
        self._identity = (root / INDEX).stat().st_ino

    def run_lock(self) -> FileLock:
        """Return a new claim to be the one writer."""
        return FileLock(self.root / "run.lock", blocking=False, thread_local=False)

    def begin_run(self, claim: FileLock) -> None:
        """Take `claim` for a run, or refuse the run."""
        self.check_writable()
        with self.writing:
            if not claim.is_locked and self._has_open_run():
                raise CatalogBusy(
                    f"Another writer has a run open in {self.root}, and a folder takes one at a time. "
                    "Wait for that run to end, or use another folder or a Tiled server."
                )
            database.readdress(self.root / INDEX, self.root / ARRAYS)  # opened by another path since?
            claim.acquire()

    def check_writable(self, size_bytes: int = 0, *, for_ending: bool = False) -> None:
        """Raise unless `size_bytes` more can be stored. Only a run's ending may use the reserve."""
        if self.why_read_only:
            raise CatalogError(f"{self.root} was opened only to read: {self.why_read_only}.")
        if not self._users or self._was_replaced():
            raise CatalogError(f"{self.root} was closed, moved or deleted. Call open_catalog again.")
        if (free := shutil.disk_usage(self.root).free) < size_bytes + (0 if for_ending else RESERVE_BYTES):
            raise CatalogError(f"The disk under {self.root} is full ({free / 1e6:.1f} MB free). Make room.")

    def _prepare(self) -> str:
        """Ready the folder for use in place, or say why it can only be read."""
        index, arrays = self.root / INDEX, self.root / ARRAYS
        if index.exists():
            if not all(os.access(path, os.W_OK) for path in (self.root, index)):
                return "you may not write there"
            if shutil.disk_usage(self.root).free < RESERVE_BYTES / 10:
                return "its disk was full. Make room, and call open_catalog again"
        arrays.mkdir(parents=True, exist_ok=True)
        with self.writing:
            if not index.exists():
                database.create(self.root)
            database.bring_up_to_date(index)
            if database.stale_addresses(index, arrays):
                if self._has_open_run():
                    return "a run is being written to it under another path"
                database.readdress(index, arrays)
        return ""

    def _take_snapshot(self) -> Path:
        """Copy the databases, which Tiled must be able to write, and leave the images where they are."""
        self._snapshot = TemporaryDirectory(prefix="autostm-catalog-")
        home = Path(self._snapshot.name).resolve()
        for name in (TABLES, INDEX):  # in this order, so that every row copied has its arrays
            database.copy(self.root / name, home / name)
        database.bring_up_to_date(home / INDEX)
        database.readdress(home / INDEX, self.root / ARRAYS)
        return home

    def _serve(self, home: Path) -> None:
        storage = [self.root / ARRAYS, f"sqlite:///{home / TABLES}"]
        access = "readable_storage" if self.why_read_only else "writable_storage"
        tree = from_uri(
            f"sqlite:///{home / INDEX}",
            specs=[CATALOG_SPEC],
            adapters_by_mimetype={
                ZARR_MIMETYPE: CheckedZarrAdapter,
                TILED_SQL_TABLE_MIMETYPE: database.WholeColumnSQLAdapter,
            },
            **{access: storage},
        )
        default_serialization_registry.register("BlueskyRun", "application/json-seq", json_seq_exporter)
        logging.getLogger("tiled.server.app").setLevel(logging.WARNING)  # it prints its version
        app = build_app(tree, tasks={"shutdown": [self._finish_writing]})
        database.skip_idle_override(app)
        self._context = _FolderContext.from_app(app, headers={"accept-encoding": "identity"})
        self._context.folder = self
        fail_promptly(self._context, str(self.root), patience_s=0)
        queue_of(self._context).lock = self.writing

    async def _finish_writing(self) -> None:
        await asyncio.wait([asyncio.wrap_future(queue_of(self._context).hurry())])

    def _close(self) -> None:
        """Stop the server once every user has called `catalog.context.close()`."""
        with _OPENING:
            self._users -= 1
            if self._users == 0:
                self._stop()

    def _stop(self) -> None:
        self._users = 0
        if _SERVED.get(self.root) is self:
            del _SERVED[self.root]
        Context.close(self._context)
        self._let_go()

    def _was_replaced(self) -> bool:
        index = self.root / INDEX
        return not index.exists() or index.stat().st_ino != self._identity

    def _has_open_run(self) -> bool:
        try:
            with self.run_lock():
                return False
        except Timeout:
            return True


class _FolderContext(Context):
    folder: Folder

    def close(self) -> None:
        self.folder._close()


def _hold_open(owner: Folder, *databases: Path) -> weakref.finalize:
    """Keep the databases open in a small child process, until the result is called or this process ends.

    A process loses SQLite's locks on a file when any of its code closes that file, as `shutil.copytree`
    does. The next other process to close the database would then delete the write-ahead log that this one
    still writes to (sqlite.org/howtocorrupt.html, section 2.2). The child's locks prevent that.
    """
    child = subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _HOLD_OPEN, *databases],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,  # out of the reach of Ctrl-C
    )
    if child.stdout and child.stdout.readline().strip() != b"open":
        raise sqlite3.OperationalError(child.communicate()[0].decode().strip().rpartition("\n")[2])
    return weakref.finalize(owner, child.communicate, b"\n")


def folder_of(client: Any) -> Folder | None:
    """Return the folder behind a catalog or a run; None if it is on a server."""
    return getattr(client.context, "folder", None)


def _check_location(root: Path, create: bool) -> None:
    if odd := [character for character in "?#%\n\t" if character in str(root)]:
        raise ValueError(  # without the path, which may be a mistyped URL with a key in it
            f"Tiled cannot keep a catalog under a path with {odd[0]!r} in it. Rename the folder, or begin "
            "a server's address with http:// or https://."
        )
    if root.is_file():
        raise NotADirectoryError(f"{root} is a file. Give the folder that holds {INDEX}, or a new one.")
    if not (root / INDEX).exists():
        if (root / TABLES).exists() and any((root / ARRAYS).glob("*")):
            raise CatalogError(f"{root} holds runs, but its {INDEX} is gone. Restore that from a copy.")
        if not create:
            raise FileNotFoundError(f"There is no catalog in {root}. Give the folder that holds {INDEX}.")
