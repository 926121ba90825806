"""A simulated microscope served over Channel Access."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from .audit import Envelope
from .database import make_database
from .instrument import Instrument
from .physics import Lab, Microscope, Sample, make_sample
from .server import Server

PREFIX = "SIM:STM:"
LOOPBACK = "127.0.0.1"


def make_instrument(
    sample: str | Sample = "graphene",
    seed: int = 0,
    speedup: float = math.inf,
    limits: Any = None,
    *,
    lab: str | Lab = "default",
    **microscope: Any,
) -> Instrument:
    """Build a simulated microscope and its controller, with no server.

    Parameters
    ----------
    sample, seed, speedup, limits, lab, **microscope
        As for `simulated_ioc`.

    Returns
    -------
    Instrument
        What `SimulatedIOC` and the Nanonis server serve.

    Examples
    --------
    >>> make_instrument("oxide").status().bias_mV
    1000.0
    """
    sample = make_sample(sample) if isinstance(sample, str) else sample
    scope = Microscope(sample, seed=seed, lab=lab, **microscope)
    return Instrument(scope, speedup, envelope=limits and Envelope.like(limits))


class SimulatedIOC:
    """An IOC that serves a simulated instrument, inside a `with` block or between `start` and `kill`.

    Parameters
    ----------
    instrument
        From `make_instrument`.
    prefix, interface, port, spectra
        As for `simulated_ioc`.

    Examples
    --------
    >>> with SimulatedIOC(make_instrument()) as ioc:
    ...     ioc.pv_prefix
    'SIM:STM:'
    """

    def __init__(
        self,
        instrument: Instrument,
        prefix: str = PREFIX,
        *,
        interface: str = LOOPBACK,
        port: int = 0,
        spectra: str = "all",
    ) -> None:
        self.instrument = instrument
        self.pv_prefix = prefix
        self._server = Server(lambda: make_database(instrument, prefix, spectra), interface, port)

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
    lab: str | Lab = "default",
    prefix: str = PREFIX,
    interface: str = LOOPBACK,
    port: int = 0,
    spectra: str = "all",
    **microscope: Any,
) -> Iterator[SimulatedIOC]:
    """Serve a simulated microscope from a thread, on a free loopback port unless told otherwise.

    Parameters
    ----------
    sample
        A sample, or the name of one.
    seed
        Fixes the noise and the sample's details, and chooses a random laboratory.
    speedup
        Microscope seconds in a wall-clock second. The default never waits.
    limits
        A `Limits`. `ioc.instrument.violations` then records every step outside them.
    lab
        The laboratory: its noise, drift, converters and link. A `Lab`, the name of one, or "random".
    prefix
        What the PV names start with.
    interface, port
        Where to listen. Port 0 takes any free one.
    spectra
        Which PVs for spectra to serve: "all", only the contract's "fixed" group, or "none".
    **microscope
        Passed to `Microscope`, such as `tip` and `environment`.

    Yields
    ------
    SimulatedIOC
        Give its `prefix` to `EpicsSTM`.

    Examples
    --------
    >>> with simulated_ioc("oxide", lab="slow-link") as ioc:
    ...     ioc.instrument.violations
    []
    """
    instrument = make_instrument(sample, seed, speedup, limits, lab=lab, **microscope)
    with SimulatedIOC(instrument, prefix, interface=interface, port=port, spectra=spectra) as ioc:
        yield ioc
