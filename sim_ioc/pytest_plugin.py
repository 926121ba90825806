"""The `stm_ioc` fixture: a fresh simulated microscope, on loopback, for each test that asks for one."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .ioc import SimulatedIOC


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "stm_ioc(...): arguments of simulated_ioc for the stm_ioc fixture")


@pytest.fixture
def stm_ioc(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Iterator["SimulatedIOC"]:
    """A running IOC, and the only place where EPICS searches go.

    `@pytest.mark.stm_ioc(sample="oxide", lab="room", ...)` passes arguments to `simulated_ioc`.
    """
    from .ioc import simulated_ioc  # here, since pytest loads this plugin for every project

    marker = request.node.get_closest_marker("stm_ioc")
    with simulated_ioc(*marker.args, **marker.kwargs) if marker else simulated_ioc() as ioc:
        for name, value in ioc.environment.items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv("EPICS_CA_NAME_SERVERS", raising=False)  # a real microscope may be behind one
        yield ioc
