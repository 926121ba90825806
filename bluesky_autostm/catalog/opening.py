"""The two ways into a catalog. Tiled takes seconds to import, so it loads on first use."""

from collections.abc import Callable
from os import PathLike, fspath
from pathlib import Path
from typing import Any, TypeAlias

Catalog: TypeAlias = Any  # bluesky_tiled_plugins.CatalogOfBlueskyRuns
BlueskyRun: TypeAlias = Any  # one of its entries


def open_catalog(
    location: str | PathLike[str], *, api_key: str | None = None, create: bool = True
) -> Catalog:
    """Open the catalog in a folder, or at the URL of a Tiled server.

    A folder that holds no catalog gets a new one, unless `create` is false. A server's key comes from
    `api_key`, from `?api_key=` in the URL, or from the variable TILED_API_KEY.
    """
    text = fspath(location).strip()
    if not text:
        raise ValueError("The catalog's location is empty. Give a folder, or the URL of a Tiled server.")
    if "://" in text or text.lower().startswith(("http:", "https:")):
        from bluesky_autostm.catalog.server import connect

        return connect(text, api_key)
    from bluesky_autostm.catalog.folder import open_folder

    return open_folder(Path(location).expanduser().resolve(), create=create)


def catalog_writer(catalog: Catalog) -> Callable[[str, dict[str, Any]], None]:
    """Return the callback that stores runs in `catalog`: `RE.subscribe(catalog_writer(catalog))`.

    An event is on disk when the callback returns. If it cannot be stored the callback raises
    `CatalogError`, which ends the plan.
    """
    from bluesky_autostm.catalog.writer import CatalogWriter

    return CatalogWriter(catalog)
