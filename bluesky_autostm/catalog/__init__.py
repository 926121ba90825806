"""Opening, writing and asking a catalog of runs."""

from bluesky_autostm.catalog.errors import CatalogBusy, CatalogError
from bluesky_autostm.catalog.history import (
    best_settings,
    earlier_trials,
    last_scan_id,
    runs_table,
    tip_history,
)
from bluesky_autostm.catalog.night import StoredNight, read_night
from bluesky_autostm.catalog.opening import catalog_writer, open_catalog
from bluesky_autostm.catalog.queries import (
    by_date,
    by_material,
    by_night,
    by_objective,
    by_outcome,
    by_plan,
    by_policy,
    by_sample,
    by_score,
    by_tip,
)
from bluesky_autostm.catalog.run import StoredRun, rescore

__all__ = [
    "CatalogBusy",
    "CatalogError",
    "StoredNight",
    "StoredRun",
    "best_settings",
    "by_date",
    "by_material",
    "by_night",
    "by_objective",
    "by_outcome",
    "by_plan",
    "by_policy",
    "by_sample",
    "by_score",
    "by_tip",
    "catalog_writer",
    "earlier_trials",
    "last_scan_id",
    "open_catalog",
    "read_night",
    "rescore",
    "runs_table",
    "tip_history",
]
