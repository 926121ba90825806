import pytest

from bluesky_autostm import open_catalog
from harness.bench import bench, small
from harness.rigs import KINDS


@pytest.fixture
def lab():
    """The oxide, with no sockets."""
    with bench(sample=small("oxide")) as rig:
        yield rig


@pytest.fixture(params=KINDS[1:])
def wired(request):
    """The oxide, over each back end."""
    with bench(request.param, small("oxide")) as rig:
        yield rig


@pytest.fixture
def catalog(tmp_path):
    catalog = open_catalog(tmp_path / "catalog")
    yield catalog
    catalog.context.close()
