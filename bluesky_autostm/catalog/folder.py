"""A catalog in a folder: a Tiled server inside this process, and the locks that keep others in step."""

import logging
import os
import shutil
import sqlite3
import threading
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote, unquote

from bluesky_tiled_plugins.exporters import json_seq_exporter
from filelock import FileLock, Timeout
from tiled.catalog import from_uri
from tiled.client import Context, from_context
from tiled.media_type_registration import default_serialization_registry
from tiled.server.app import build_app

from bluesky_autostm.catalog import database
from bluesky_autostm.catalog.database import ARRAYS, INDEX, TABLES
from bluesky_autostm.catalog.direct import DirectContainer, drop_partial_events
from bluesky_autostm.catalog.errors import CatalogBusy, CatalogError
from bluesky_autostm.catalog.opening import Catalog
from bluesky_autostm.catalog.server import CATALOG_SPEC, fail_promptly

logger = logging.getLogger(__name__)

RESERVE_BYTES = 2_000_000  # left free, so that a run can record how it ended and SQLite can still open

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
            if not folder._why_read_only:
                _SERVED[root] = folder
            return folder._share()
    except sqlite3.Error as error:
        raise CatalogError(
            f"Cannot read the catalog in {root}: {error}. Restore it from a copy, or use another folder."
        ) from error


class Folder:
    """Serves the catalog in `root` as `catalog`.

    `writing` is held for each single write, by any thread or process. A writer also holds `run_lock()` from
    a run's start to its stop. The system drops both when a process dies.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.writing = FileLock(root / "write.lock", timeout=30, poll_interval=0.005)
        self._unfinished = root / "unfinished"  # an empty file for each run that may hold half an event
        self._snapshot: TemporaryDirectory[str] | None = None
        self._users = 0
        self._why_read_only = self._prepare()
        self._serve(self._take_snapshot() if self._why_read_only else root)
        self._identity = (root / INDEX).stat().st_ino

    def run_lock(self) -> FileLock:
        """Return a new claim to be the one writer."""
        return FileLock(self.root / "run.lock", blocking=False, thread_local=False)

    def begin_run(self, uid: str, claim: FileLock) -> None:
        """Take `claim` for the run `uid`, or refuse the run."""
        self.check_writable()
        with self.writing:
            try:
                claim.acquire()
            except Timeout:
                raise CatalogBusy(
                    f"Another writer has a run open in {self.root}, and a folder takes one at a time. "
                    "Wait for that run to end, or use another folder or a Tiled server."
                ) from None
            try:
                if claim.lock_counter == 1:
                    database.readdress(self.root / INDEX, self.root / ARRAYS)  # opened by another path since?
                    self._mend_all()
                self._marker(uid).touch()
            except BaseException:
                claim.release()
                raise

    def end_run(self, uid: str, claim: FileLock, *, whole: bool) -> None:
        """Give up `claim`. A run that is not `whole` loses its half-written event."""
        try:
            if whole:
                self._marker(uid).unlink()
            else:
                with self.writing:
                    self._mend(uid)
        finally:
            claim.release()

    def check_writable(self, size_bytes: int = 0) -> None:
        """Raise unless `size_bytes` more can be stored."""
        if self._why_read_only:
            raise CatalogError(f"{self.root} was opened only to read: {self._why_read_only}.")
        if not self._users or self._was_replaced():
            raise CatalogError(f"{self.root} was closed, moved or deleted. Call open_catalog again.")
        if (free := shutil.disk_usage(self.root).free) < size_bytes + RESERVE_BYTES:
            raise CatalogError(f"The disk under {self.root} is full ({free / 1e6:.1f} MB free). Make room.")

    def direct(self, *path: str) -> DirectContainer:
        """Return the catalog, or the run at `path`, as something that TiledWriter can write to quickly."""
        node = self.catalog.context.http_client.portal.call(self._tree.lookup_adapter, list(path))
        return DirectContainer(self.catalog, node, path)

    def _prepare(self) -> str:
        """Ready the folder for use in place, or say why it can only be read."""
        index, arrays = self.root / INDEX, self.root / ARRAYS
        if index.exists():
            if not all(os.access(path, os.W_OK) for path in (self.root, index)):
                return "you may not write there"
            if shutil.disk_usage(self.root).free < RESERVE_BYTES / 10:
                return "its disk was full. Make room, and call open_catalog again"
        for folder in (arrays, self._unfinished):
            folder.mkdir(parents=True, exist_ok=True)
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
        access = "readable_storage" if self._why_read_only else "writable_storage"
        self._tree = from_uri(f"sqlite:///{home / INDEX}", specs=[CATALOG_SPEC], **{access: storage})
        default_serialization_registry.register("BlueskyRun", "application/json-seq", json_seq_exporter)
        logging.getLogger("tiled.server.app").setLevel(logging.WARNING)  # it prints its version
        app = build_app(self._tree)
        app.dependency_overrides = _AppliedOverrides(app.dependency_overrides)
        context = Context.from_app(app, headers={"accept-encoding": "identity"})
        fail_promptly(context, str(self.root), patience_s=0)
        context.folder, self._shut_down, context.close = self, context.close, self._close
        self.catalog = from_context(context)

    def _share(self) -> Catalog:
        """Return a client for one more user, with what a crash has left since mended."""
        self._users += 1
        if not self._why_read_only and any(self._unfinished.iterdir()):
            with self.writing:
                if not self._has_open_run():
                    self._mend_all()
        return from_context(self.catalog.context)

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
        self._shut_down()

    def _was_replaced(self) -> bool:
        index = self.root / INDEX
        return not index.exists() or index.stat().st_ino != self._identity

    def _has_open_run(self) -> bool:
        try:
            with self.run_lock():
                return False
        except Timeout:
            return True

    def _marker(self, uid: str) -> Path:
        return self._unfinished / quote(uid, safe="")

    def _mend_all(self) -> None:
        for marker in self._unfinished.iterdir():
            self._mend(unquote(marker.name))

    def _mend(self, uid: str) -> None:
        try:
            drop_partial_events(self.catalog, self._tree, uid)
            self._marker(uid).unlink()
        except Exception as error:  # the disk may still be full; the run can be read all the same
            logger.warning("Run %s may end in half an event, until it can be mended: %s", uid, error)


class _AppliedOverrides(dict[Any, Any]):
    """Looks empty to FastAPI, which otherwise spends 8 ms a request on inspecting signatures anew.

    Tiled's one override edits the settings object that the original returns, so nothing changes.
    """

    def __bool__(self) -> bool:
        return False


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
