import pytest

from bluesky_autostm.catalog import open_catalog


@pytest.fixture
def opened():
    """Opens catalogs, and closes them after the test."""
    catalogs = []

    def open_(location, **options):
        catalogs.append(open_catalog(location, **options))
        return catalogs[-1]

    yield open_
    for catalog in catalogs:
        catalog.context.close()


@pytest.fixture(scope="session")
def shared_catalog(tmp_path_factory):
    """One folder for the tests that only add runs to it."""
    catalog = open_catalog(tmp_path_factory.mktemp("shared") / "Müller's data; 3 & 4")
    yield catalog
    catalog.context.close()
