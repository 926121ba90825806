import pytest

from bluesky_autostm.catalog import open_catalog
from tests.catalog import format_1, format_2


@pytest.fixture(autouse=True)
def journals_of_servers_stay_out_of_home(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))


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
def catalog(tmp_path_factory):
    """One folder for the tests that only add runs to it."""
    catalog = open_catalog(tmp_path_factory.mktemp("shared") / "Müller's data; 3 & 4")
    yield catalog
    catalog.context.close()


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    """Five simulated runs, by scan_id: tune by ei_ucb, tune by auto, track, count, and a killed tune."""
    folder = tmp_path_factory.mktemp("format_1")
    emitted = format_1.unpack(folder)
    catalog = open_catalog(folder)
    catalog.folder, catalog.emitted = folder, emitted
    yield catalog
    catalog.context.close()


@pytest.fixture(scope="session")
def explored(tmp_path_factory):
    """Simulated runs of format 2: a night with its steps, `map_spectra` and `bias_series`."""
    folder = tmp_path_factory.mktemp("format_2")
    emitted = format_2.unpack(folder)
    catalog = open_catalog(folder)
    catalog.folder, catalog.emitted = folder, emitted
    yield catalog
    catalog.context.close()
