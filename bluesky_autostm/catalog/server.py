"""Reaching a facility's Tiled server without showing its key, and without waiting long on a dead one."""

import os
import time
from typing import Any
from urllib.parse import parse_qs, urlsplit

import httpx2
from tiled.client import Context

from bluesky_autostm.catalog.clients import Catalog, catalog_client
from bluesky_autostm.catalog.errors import CatalogError

_PATIENCE_S = 3.0  # outlasts a dropped connection; Tiled alone would retry for 45 s while the tip waits
_CONNECT_TIMEOUT_S = 5.0


def connect(url: str, api_key: str | None) -> Catalog:
    """Return the catalog at `url`."""
    address, api_key = _split_key(url, api_key)
    try:
        httpx2.get(address, timeout=_CONNECT_TIMEOUT_S)  # Tiled would retry a wrong address for 45 s
        context, path = Context.from_any_uri(address, api_key=api_key)
        fail_promptly(context, address, _PATIENCE_S)
        return catalog_client(context, path)
    except (httpx2.HTTPError, httpx2.InvalidURL, RuntimeError, ValueError) as error:
        raise CatalogError(
            f"Cannot open the catalog at {address}: {str(error).splitlines()[0]} "
            "Check the URL, that the Tiled server runs, and the API key (TILED_API_KEY)."
        ) from None


def fail_promptly(context: Context, address: str, patience_s: float) -> None:
    """Once requests have failed for `patience_s`, raise an error that Tiled's client does not retry."""
    failing_since: float | None = None

    def give_up_in_time(request: httpx2.Request, cause: str) -> None:
        nonlocal failing_since
        failing_since = failing_since or request.extensions["sent_at"]
        if time.monotonic() - failing_since >= patience_s:
            raise CatalogError(f"The catalog at {address} is not working: {cause}.") from None

    def watch(request: httpx2.Request) -> None:
        def trace(_: str, info: dict[str, Any]) -> None:
            if isinstance(error := info.get("exception"), Exception) and not isinstance(error, CatalogError):
                give_up_in_time(request, f"{type(error).__name__} ({error})")

        request.extensions.update(sent_at=time.monotonic(), trace=trace)

    def check(response: httpx2.Response) -> None:
        nonlocal failing_since
        if response.is_server_error:
            response.read()  # a server inside this process raises the error itself here
            give_up_in_time(response.request, f"it answers {response.status_code} {response.reason_phrase}")
        else:
            failing_since = None

    context.http_client.event_hooks["request"].append(watch)
    context.http_client.event_hooks["response"].append(check)


def _split_key(url: str, api_key: str | None) -> tuple[str, str | None]:
    """Return the URL without its query, and the key. No message here repeats either as it was given."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
        raise ValueError(
            "A Tiled server's URL looks like https://host/api/v1/metadata/path, with no user name or "
            "password. Give its key in TILED_API_KEY."
        )
    (in_url, *_) = parse_qs(parts.query).get("api_key", [""])
    api_key = (api_key or in_url or os.environ.get("TILED_API_KEY", "")).strip()
    if not (api_key.isascii() and api_key.isprintable()):
        raise ValueError(
            "The API key holds a line break or another character that no key has. Copy it again."
        )
    return parts._replace(query="", fragment="").geturl(), api_key or None
