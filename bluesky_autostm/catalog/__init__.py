"""Opening, writing and asking a catalog of runs."""

from bluesky_autostm.catalog.opening import open_catalog
from bluesky_autostm.catalog.run import StoredRun, earlier_trials
from bluesky_autostm.catalog.writer import catalog_writer

__all__ = ["StoredRun", "catalog_writer", "earlier_trials", "open_catalog"]
