import gc
import os

import pytest

from harness.real_scans import SCANS

# With torch and Tiled loaded, a full collection takes a noticeable time. So there are fewer of them.
gc.set_threshold(100_000, 20, 100)

# Before ophyd is imported: Channel Access broadcasts unless it is told not to.
os.environ.update(
    EPICS_CA_AUTO_ADDR_LIST="NO",
    EPICS_CA_ADDR_LIST="127.0.0.1",
    EPICS_CAS_INTF_ADDR_LIST="127.0.0.1",
    EPICS_CAS_AUTO_BEACON_ADDR_LIST="NO",
    EPICS_CAS_BEACON_ADDR_LIST="127.0.0.1",
    EPICS_CA_NAME_SERVERS="",
    MPLBACKEND="Agg",
)


@pytest.fixture(scope="session", autouse=True)
def _lock_files_outside_the_home_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _quicker_stubs():
    from harness.bench import without_stub_traces  # imports ophyd, so only after the variables above

    with without_stub_traces():
        yield


@pytest.fixture(scope="session")
def scans():
    """The folder of real scans. Without it a test skips, except in CI that promises to have it."""
    if not (SCANS / "manifest.json").exists():
        message = f"no real scans in {SCANS}; set AUTOSTM_SCANS to their folder"
        (pytest.fail if os.environ.get("AUTOSTM_REQUIRE_SCANS") else pytest.skip)(message)
    return SCANS


def pytest_collection_modifyitems(items):
    """Put the files that take longest first, so that no worker is left with one at the end."""
    items.sort(key=lambda item: item.path.parent.name not in ("plans", "neighbors", "catalog", "areas"))
