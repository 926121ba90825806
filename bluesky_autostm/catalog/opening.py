"""The two ways into a catalog. Tiled takes seconds to import, so it loads on first use."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

Catalog: TypeAlias = Any  # bluesky_tiled_plugins.CatalogOfBlueskyRuns
BlueskyRun: TypeAlias = Any  # one of its entries

_KEY_PARAMETER = re.compile(r"api[-_ ]?key\W", re.IGNORECASE)
_KEY_IN_URL = re.compile(r"[=&;]|[0-9a-f]{48}", re.IGNORECASE)  # Tiled's keys are 64 hex digits or more


def open_catalog(
    location: str | os.PathLike[str], *, api_key: str | None = None, create: bool = True
) -> Catalog:
    """Open the catalog in a folder, or at the URL of a Tiled server.

    Parameters
    ----------
    location
        A folder, or a URL such as "https://tiled.example.org/api/v1/metadata/stm".
    api_key
        A server's key. By default it comes from `?api_key=` in the URL, or the variable TILED_API_KEY.
    create
        Whether a folder that holds no catalog gets a new one.

    Returns
    -------
    A `CatalogOfBlueskyRuns`. Events that a killed writer had not yet stored are stored first.

    Examples
    --------
    >>> run = open_catalog("stm-data")[-1]  # doctest: +SKIP
    """
    text = os.fspath(location).strip()
    if not text:
        raise ValueError("The catalog's location is empty. Give a folder, or the URL of a Tiled server.")
    is_url = "://" in text or text.lower().startswith(("http:", "https:"))
    _refuse_misplaced_key(text.partition("?")[0], is_url, api_key or os.environ.get("TILED_API_KEY", ""))
    from bluesky_autostm.catalog.folder import open_folder
    from bluesky_autostm.catalog.journal import recover
    from bluesky_autostm.catalog.server import connect

    if is_url:
        catalog = connect(text, api_key)
    else:
        catalog = open_folder(Path(location).expanduser().resolve(), create=create)
    recover(catalog)
    return catalog


def catalog_writer(catalog: Catalog) -> Callable[[str, dict[str, Any]], None]:
    """Return the callback that stores runs in a catalog.

    Parameters
    ----------
    catalog
        What `open_catalog` returned.

    Returns
    -------
    A callback for `RE.subscribe`. An event is on disk when it returns, and reaches the catalog while the
    plan carries on. When `RE(...)` returns, the whole run is there. If storage fails, the callback raises
    `CatalogError`, which ends the plan.

    Examples
    --------
    >>> RE.subscribe(catalog_writer(open_catalog("stm-data")))  # doctest: +SKIP
    """
    from bluesky_autostm.catalog.writer import CatalogWriter

    return CatalogWriter(catalog)


def _refuse_misplaced_key(address: str, is_url: bool, known_key: str) -> None:
    """A key before the "?" would be sent in the path, logged by both sides, or become a folder's name."""
    key = known_key.strip()
    holds_known_key = len(key) >= 16 and key in address  # a short one, such as "secret", is also a word
    if holds_known_key or _KEY_PARAMETER.search(address) or (is_url and _KEY_IN_URL.search(address)):
        raise ValueError(
            "The catalog's location seems to hold an API key in the wrong place, so it is not shown or used. "
            "Write it as https://host/api/v1/metadata/path, and give the key in TILED_API_KEY."
        )
