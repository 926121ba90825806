from tests.catalog.conftest import catalog, simulated  # noqa: F401 - fixtures
