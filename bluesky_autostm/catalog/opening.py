"""Opening a catalog."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any


def open_catalog(location: str | Path) -> Any:
    """Open the catalog in a folder, or on a Tiled server."""
    from bluesky_tiled_plugins.exporters import json_seq_exporter
    from tiled.catalog import from_uri as sql_catalog
    from tiled.client import Context, from_context, from_uri
    from tiled.media_type_registration import default_serialization_registry as formats
    from tiled.server.app import build_app

    if str(location).startswith(("http://", "https://")):
        return from_uri(str(location))
    root = Path(location).expanduser().resolve()
    (root / "arrays").mkdir(parents=True, exist_ok=True)
    tree = sql_catalog(
        f"sqlite:///{root}/catalog.db",
        init_if_not_exists=True,
        writable_storage=[root / "arrays", f"sqlite:///{root}/tables.db"],
        specs=[{"name": "CatalogOfBlueskyRuns", "version": "3.0"}],
    )
    for name in ("catalog.db", "tables.db"):
        with closing(sqlite3.connect(root / name, timeout=30)) as db:
            db.execute("PRAGMA journal_mode=WAL")
    formats.register("BlueskyRun", "application/json-seq", json_seq_exporter)
    return from_context(Context.from_app(build_app(tree)))
