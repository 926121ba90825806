from contextlib import ExitStack
from dataclasses import replace

import pytest
from bluesky import RunEngine

from harness.rigs import KINDS, rig


@pytest.fixture(params=KINDS)
def make(request):
    """Builds rigs of each kind, with a small frame. Whatever a test does, it must stay inside the limits."""
    rigs = []
    with ExitStack() as stack:

        def make(*args, **kwargs):
            rigs.append(stack.enter_context(rig(request.param, *args, **kwargs)))
            instrument = rigs[-1].instrument
            instrument.raster = replace(instrument.raster, pixels=32, lines=16, speed_nm_per_s=320)
            return rigs[-1]

        make.kind = request.param
        yield make
    assert [each.instrument.violations for each in rigs] == [[]] * len(rigs)


@pytest.fixture
def r(make):
    return make()


@pytest.fixture(scope="session")
def shared_engine():
    return RunEngine(context_managers=[])


@pytest.fixture
def RE(shared_engine):
    yield shared_engine
    if shared_engine.state != "idle":
        shared_engine.halt()
