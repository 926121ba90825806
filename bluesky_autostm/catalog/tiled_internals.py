"""All that uses Tiled beyond its public interface: the upkeep of an index, and quicker ways of reading.

pyproject.toml caps Tiled's version for this module, and tests/catalog/test_tiled_internals.py checks it.

Tiled reaches tables.db through a second copy of SQLite, whose locks Python's copy cannot see. So nothing
here opens a tables.db that this process may be serving.
"""

import shutil
import sqlite3
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

import pyarrow
from tiled.adapters.sql import SQLAdapter
from tiled.alembic_utils import upgrade
from tiled.catalog.alembic_constants import ALEMBIC_DIR, ALEMBIC_INI_TEMPLATE_PATH
from tiled.catalog.core import ALL_REVISIONS, REQUIRED_REVISION, initialize_catalog_database
from tiled.client.utils import MSGPACK_MIME_TYPE, handle_error
from tiled.server.settings import get_settings
from tiled.utils import ensure_specified_sql_driver, ensure_uri

from bluesky_autostm.catalog.errors import CatalogError

INDEX = "catalog.db"  # metadata, and where everything else is
TABLES = "tables.db"  # the scalars of every event
ARRAYS = "arrays"  # a Zarr folder for each run, stream and key

_PAGE = 300  # the most runs that Tiled sends at once


def sqlite_uri(path: Path) -> str:
    return ensure_uri(f"sqlite:///{path}")


def create(root: Path) -> None:
    """Make an empty catalog. The index takes its name last, so one that exists is whole."""
    with closing(sqlite3.connect(root / TABLES)) as tables:
        tables.execute("PRAGMA journal_mode=WAL")  # lets other processes read during a run
    draft = root / f"{INDEX}.new"
    for leftover in root.glob(f"{draft.name}*"):
        leftover.unlink()
    initialize_catalog_database(f"sqlite:///{draft}")
    draft.rename(root / INDEX)


def bring_up_to_date(index: Path) -> None:
    """Upgrade an index that an older Tiled made, keeping a copy of it."""
    with closing(sqlite3.connect(index)) as database:
        (revision,) = database.execute("SELECT version_num FROM alembic_version").fetchone()
    if revision not in ALL_REVISIONS:
        raise CatalogError(f"A newer Tiled wrote {index}. Upgrade bluesky-autostm and Tiled here too.")
    if revision != REQUIRED_REVISION:
        copy(index, index.with_name(f"{INDEX}.{revision}.backup"))
        url = ensure_specified_sql_driver(f"sqlite:///{index}")
        with ThreadPoolExecutor(1) as thread:  # it starts an event loop, and a notebook has one running
            thread.submit(upgrade, ALEMBIC_INI_TEMPLATE_PATH, ALEMBIC_DIR, url, "head").result()


def copy(source: Path, target: Path) -> None:
    """Copy a database as of one instant, without writing beside it."""
    if Path(f"{source}-shm").exists():  # it may be in use
        with (
            closing(sqlite3.connect(f"{source.as_uri()}?mode=ro", uri=True)) as original,
            closing(sqlite3.connect(target)) as duplicate,
        ):
            original.backup(duplicate)
        return
    for suffix in ("", "-wal"):
        if Path(f"{source}{suffix}").exists():
            shutil.copyfile(f"{source}{suffix}", f"{target}{suffix}")


def stale_addresses(index: Path, arrays: Path) -> dict[int, str]:
    """Find the assets that a move or a copy left pointing elsewhere: Tiled stores absolute locations."""
    tables, prefix = sqlite_uri(index.with_name(TABLES)), f"{ensure_uri(arrays)}/"
    with closing(sqlite3.connect(index)) as database:
        elsewhere = database.execute(
            "SELECT id, data_uri FROM assets WHERE data_uri != ? AND instr(data_uri, ?) != 1",
            (tables, prefix),
        ).fetchall()
    return {
        asset: tables if uri.startswith("sqlite:") else prefix + "/".join(uri.split("/")[-3:])
        for asset, uri in elsewhere
    }


def readdress(index: Path, arrays: Path) -> None:
    """Point every asset at `arrays`, or at the tables beside `index`."""
    addresses = stale_addresses(index, arrays)
    with closing(sqlite3.connect(index)) as database, database:
        database.executemany(
            "UPDATE assets SET data_uri = ? WHERE id = ?", [(uri, asset) for asset, uri in addresses.items()]
        )


def skip_idle_override(app: Any) -> None:
    """Spare every request a fifth of its time.

    While an app overrides any dependency, FastAPI inspects all of them again for each request. Tiled's one
    override only fills in the settings object that the original returns, so it is needed just once.
    """
    overrides = app.dependency_overrides
    if overrides.keys() == {get_settings} and overrides[get_settings]() is get_settings():
        app.dependency_overrides = _IdleOverrides(overrides)


class _IdleOverrides(dict[Any, Any]):
    """Empty to FastAPI. Tiled still looks its override up here when it starts and stops."""

    def __bool__(self) -> bool:
        return False


class WholeColumnSQLAdapter(SQLAdapter):
    """Tiled's adapter for tables, but it can read a column that begins with over 1024 NaNs.

    SQLite stores NaN as NULL. Its Arrow driver takes a column's type from the first batch of rows, calls
    NULLs integers, and fails at a later fraction. So a table is read in one batch.
    """

    def _read_full_table_or_partition(self, fields: list[str] | None = None, partition: Any = None) -> Any:
        schema = self.structure().arrow_schema_decoded
        wanted = pyarrow.schema(schema.field(name) for name in fields or schema.names)  # else a KeyError
        columns = ", ".join(f'"{name.lower()}"' for name in wanted.names)
        rows = f'FROM "{self.table_name}" WHERE _dataset_id = {self.dataset_id}'  # a stream has one partition
        with closing(self.storage.connect()) as database, database.cursor() as cursor:
            cursor.execute(f"SELECT count(*) {rows}")
            cursor.adbc_statement.set_options(
                **{"adbc.sqlite.query.batch_rows": str(cursor.fetchone()[0] + 1)}
            )
            cursor.execute(f"SELECT {columns} {rows} ORDER BY rowid")
            table = cursor.fetch_arrow_table()
        return table.rename_columns(wanted.names).cast(wanted)


def starts_and_stops(catalog: Any) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Yield each run's start and stop. Tiled's own iterator spends a query on counting each one's streams."""
    url = f"{catalog.item['links']['search']}?page[limit]={_PAGE}"
    wanted = {**catalog._queries_as_params, "fields": "metadata", "omit_links": True}
    while url:
        answer = catalog.context.http_client.get(
            url, params=parse_qs(urlsplit(url).query) | wanted, headers={"Accept": MSGPACK_MIME_TYPE}
        )
        page = handle_error(answer).json()
        for item in page["data"]:
            metadata = item["attributes"]["metadata"]
            if "start" in metadata:
                yield metadata["start"], metadata.get("stop") or {}
        url = page["links"]["next"]
