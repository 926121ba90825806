"""What bluesky_autostm/catalog/tiled_internals.py assumes of Tiled. Run these before raising its cap."""

import inspect
import sqlite3
from contextlib import closing
from importlib import import_module
from importlib.metadata import version

import pytest


def changed(what):
    return f"Tiled {version('tiled')} changed {what}. Adapt bluesky_autostm/catalog/tiled_internals.py."


@pytest.mark.parametrize(
    "name",
    [
        "tiled.alembic_utils.upgrade",
        "tiled.catalog.alembic_constants.ALEMBIC_DIR",
        "tiled.catalog.alembic_constants.ALEMBIC_INI_TEMPLATE_PATH",
        "tiled.catalog.core.ALL_REVISIONS",
        "tiled.catalog.core.REQUIRED_REVISION",
        "tiled.catalog.core.initialize_catalog_database",
    ],
)
def test_the_names_that_make_and_upgrade_an_index_exist(name):
    module, _, attribute = name.rpartition(".")
    assert hasattr(import_module(module), attribute), changed(name)


def test_a_client_keeps_its_queries_as_request_parameters():
    from tiled.client.container import Container

    assert "self._queries_as_params" in inspect.getsource(Container), changed("Container._queries_as_params")


def test_tables_are_read_through_one_method():
    from tiled.adapters.sql import SQLAdapter

    for read in (SQLAdapter.read, SQLAdapter.read_partition):
        assert "_read_full_table_or_partition(" in inspect.getsource(read), changed("how it reads tables")


def test_the_index_holds_every_location_in_its_assets_table(simulated):
    with closing(sqlite3.connect(simulated.folder / "catalog.db")) as index:
        dump = [line for line in index.iterdump() if str(simulated.folder) in line]
    assert {line.split()[2] for line in dump} == {'"assets"'}, changed("where it keeps the data's locations")


def test_the_one_override_of_a_folders_server_changes_nothing(catalog):
    overrides = catalog.context.http_client.app.dependency_overrides
    assert (len(overrides), bool(overrides)) == (1, False), changed("how it overrides its settings")
