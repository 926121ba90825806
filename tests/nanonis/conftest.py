import math
from contextlib import ExitStack
from dataclasses import replace

import pytest

from ophyd_devices.stm import Limits, NanonisSTM
from sim_ioc import make_instrument
from sim_ioc.nanonis import serve, wire


def reply(layout, *values):
    return lambda *_: wire.pack(layout, values) + bytes(8)


class Bench:
    """A server that logs its requests, and whose answers a test can override by command."""

    def __init__(self, stack, quirks, speedup, sample, **microscope):
        self._stack = stack
        self.instrument = make_instrument(sample, 0, speedup, Limits(), **microscope)
        self.instrument.raster = replace(self.instrument.raster, pixels=32, lines=16, speed_nm_per_s=312.5)
        self.server = stack.enter_context(serve(self.instrument, quirks=quirks))
        self.address, self.requests, self.overrides = self.server.address, [], {}
        self.true_answer, self.server.answer = self.server.answer, self._answer

    def _answer(self, name, body):
        self.requests.append((name, body))
        return self.overrides.get(name, self.true_answer)(name, body)

    def count(self, name):
        return sum(name == sent for sent, _ in self.requests)

    def refuse(self, *names):
        self.overrides.update(dict.fromkeys(names, lambda *_: b"\0\0\0\1\0\0\0\x0aNeedModule"))

    def stm(self, address=None, **kwargs):
        stm = NanonisSTM(address or self.address, name="stm", **kwargs)
        self._stack.callback(stm.destroy)
        return stm


@pytest.fixture
def bench():
    with ExitStack() as stack:
        yield lambda *quirks, speedup=math.inf, sample="graphene", **more: Bench(
            stack, quirks, speedup, sample, **more
        )
