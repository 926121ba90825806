"""A simulated microscope served over Channel Access."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from .audit import Envelope
from .database import make_database
from .instrument import Instrument
from .physics import Microscope, Sample, make_sample
from .server import Server

PREFIX = "SIM:STM:"
LOOPBACK = "127.0.0.1"


def make_instrument(
    sample: str | Sample = "graphene",
    seed: int = 0,
    speedup: float = math.inf,
    limits: Any = None,
    **microscope: Any,
) -> Instrument:
    """Build a microscope whose audit holds clients to `limits`; other keywords go to `Microscope`."""
    scope = Microscope(make_sample(sample) if isinstance(sample, str) else sample, seed=seed, **microscope)
    return Instrument(scope, speedup, envelope=limits and Envelope.like(limits))


class SimulatedIOC:
    """An IOC over an instrument, which runs while it is entered. Port 0 takes any free one."""

    def __init__(
        self, instrument: Instrument, prefix: str = PREFIX, *, interface: str = LOOPBACK, port: int = 0
    ) -> None:
        self.instrument = instrument
        self.pv_prefix = prefix
        self._server = Server(lambda: make_database(instrument, prefix), interface, port)

    @property
    def address(self) -> str:
        interface = self._server.interface
        return f"{LOOPBACK if interface == '0.0.0.0' else interface}:{self._server.port}"

    @property
    def prefix(self) -> str:
        """What `EpicsSTM` takes: the PV prefix with the address before it, so that no search is needed."""
        return f"{self.address}/{self.pv_prefix}"

    @property
    def environment(self) -> dict[str, str]:
        """The variables with which any other client finds this IOC's `pv_prefix`, and looks nowhere else."""
        return {"EPICS_CA_ADDR_LIST": self.address, "EPICS_CA_AUTO_ADDR_LIST": "NO"}

    def start(self) -> None:
        """Start; after `kill`, on the same port and over the same instrument."""
        self._server.start()

    def kill(self) -> None:
        """Drop every client without warning. The microscope carries on."""
        self._server.stop()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


@contextmanager
def simulated_ioc(
    sample: str | Sample = "graphene",
    seed: int = 0,
    speedup: float = math.inf,
    *,
    limits: Any = None,
    prefix: str = PREFIX,
    interface: str = LOOPBACK,
    port: int = 0,
    **microscope: Any,
) -> Iterator[SimulatedIOC]:
    """Serve a simulated microscope from a thread, on a free loopback port unless told otherwise.

    `speedup` is microscope seconds in a wall-clock second. With `limits`, `instrument.violations` records
    every step outside them. Other keywords, such as `tip` and `environment`, go to `Microscope`.
    """
    instrument = make_instrument(sample, seed, speedup, limits, **microscope)
    with SimulatedIOC(instrument, prefix, interface=interface, port=port) as ioc:
        yield ioc
