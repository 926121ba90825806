"""Writing runs."""

from typing import Any


def catalog_writer(catalog: Any) -> Any:
    """Return the callback that stores each document as it comes."""
    from bluesky_tiled_plugins import TiledWriter

    return TiledWriter(catalog, batch_size=1, normalizer=None)
